package checkpoint

import (
	"bytes"
	"hash/crc32"
	"io"
)

// Fingerprint is equal for copies of a checkpoint. It reads only samples of the weights, which tell
// two fine-tunes apart but do not find damage.
func (c *Checkpoint) Fingerprint() (uint32, error) {
	const samplesPerFile, sampleBytes = 64, 256
	sum := crc32.NewIEEE()
	sum.Write(bytes.Join(bytes.Fields(c.Config), nil))
	for _, file := range c.files {
		info, err := file.Stat()
		if err != nil {
			return 0, err
		}
		for i := range int64(samplesPerFile) {
			if _, err := io.Copy(sum, io.NewSectionReader(file, info.Size()*i/samplesPerFile, sampleBytes)); err != nil {
				return 0, err
			}
		}
	}
	return sum.Sum32(), nil
}
