package checkpoint

import (
	"archive/zip"
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The files in testdata come from scripts/torch_files.py.
var torchForms = []string{"archive.bin", "protocol-5.bin", "stream.bin"}

func readFile(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	check(t, err)
	return data
}

func count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// contents returns some of a tensor's elements.
func contents(t testing.TB, file io.ReaderAt, e entry, first, n int) []byte {
	t.Helper()
	size := elementFormats[e.DType].Size()
	data := make([]byte, n*size)
	if read, err := e.elements(file).ReadAt(data, int64(first*size)); read < len(data) {
		t.Fatalf("%+v: %v", e, err)
	}
	return data
}

func wantTheTensors(t *testing.T, file io.ReaderAt, size int64) {
	t.Helper()
	plain := bytes.NewReader(readFile(t, "tensors.safetensors"))
	want, err := readHeader(plain, plain.Size())
	check(t, err)
	got, err := readTorch(file, size)
	check(t, err)
	names := slices.Sorted(maps.Keys(want))
	if !slices.Equal(slices.Sorted(maps.Keys(got)), names) {
		t.Fatalf("got %v, want %v", slices.Sorted(maps.Keys(got)), names)
	}
	random := rand.New(rand.NewPCG(1, 0))
	for _, name := range names {
		g, w := got[name], want[name]
		if !slices.Equal(g.Shape, w.Shape) || strings.Replace(g.DType, "F64", "F32", 1) != w.DType {
			t.Fatalf("%s is %+v, want %+v", name, g, w)
		}
		all := count(w.Shape)
		for first, n, i := 0, all, 0; name != "mask" && i < 20; i++ {
			if !bytes.Equal(contents(t, file, g, first, n), contents(t, plain, w, first, n)) {
				t.Errorf("%s differs in the %d elements from %d on", name, n, first)
			}
			first = random.IntN(all + 1)
			n = random.IntN(all - first + 1)
		}
	}
}

func TestTorchFilesHoldTheSameTensorsAsSafetensors(t *testing.T) {
	for _, form := range torchForms {
		t.Run(form, func(t *testing.T) {
			file := bytes.NewReader(readFile(t, form))
			wantTheTensors(t, file, file.Size())
		})
	}
}

// sparse leaves a hole for each large run of zeros.
type sparse struct{ *os.File }

var zeros = make([]byte, 1<<24)

func (s sparse) Write(data []byte) (int, error) {
	if len(data) < 1<<12 || !bytes.Equal(data, zeros[:len(data)]) {
		return s.File.Write(data)
	}
	_, err := s.Seek(int64(len(data)), io.SeekCurrent)
	return len(data), err
}

// repack copies the members of archive.bin, as edit leaves them.
func repack(t testing.TB, into *zip.Writer, edit func(*zip.FileHeader, []byte) []byte) {
	data := readFile(t, "archive.bin")
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	for _, member := range archive.File {
		start, err := member.DataOffset()
		check(t, err)
		header := &zip.FileHeader{Name: member.Name}
		content := edit(header, data[start:][:member.UncompressedSize64])
		w, err := into.CreateHeader(header)
		check(t, err)
		_, err = w.Write(content)
		check(t, err)
	}
	check(t, into.Close())
}

func TestAnArchivePastFourGiB(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "large.bin"))
	check(t, err)
	defer file.Close()
	const size = 1<<32 + 1<<24
	archive := zip.NewWriter(sparse{file})
	w, err := archive.CreateRaw(&zip.FileHeader{Name: "archive/data/large", CompressedSize64: size, UncompressedSize64: size})
	for range size / len(zeros) {
		check(t, err)
		_, err = w.Write(zeros)
	}
	repack(t, archive, func(_ *zip.FileHeader, content []byte) []byte { return content })
	end, err := file.Seek(0, io.SeekEnd)
	check(t, err)
	wantTheTensors(t, file, end)
}

// withMember returns archive.bin with other contents for one member.
func withMember(t testing.TB, name string, method uint16, content []byte) []byte {
	var file bytes.Buffer
	repack(t, zip.NewWriter(&file), func(header *zip.FileHeader, own []byte) []byte {
		if header.Name != "archive/"+name {
			return own
		}
		header.Method = method
		return content
	})
	return file.Bytes()
}

func TestTorchFilesThatAreRefused(t *testing.T) {
	stream := readFile(t, "stream.bin")
	pickled := func(text string) []byte { return withMember(t, "data.pkl", zip.Store, []byte(text)) }
	for want, file := range map[string][]byte{
		`names "torch.nn.modules.linear.Linear"`: readFile(t, "module.bin"),
		`names "os.getcwd"`:                      pickled("\x80\x02cos\ngetcwd\n)R."),
		`names "time.time"`:                      pickled("\x80\x04\x8c\x04time\x8c\x04time\x93)R."),
		`"state_dict" is no dense tensor`:        readFile(t, "nested.bin"),
		`"w" is no dense tensor`:                 readFile(t, "negated.bin"),
		"holds no dict of tensors":               pickled("\x80\x02]."),
		"opcode 0x69":                            pickled("(ios\ngetcwd\n."),
		"more than 2097152 opcodes":              pickled(strings.Repeat("N", maxPickleOpcodes+1)),
		"64 KiB for a string":                    pickled("X\xff\xff\xff\x7f"),
		"reaches past its storage":               withMember(t, "data/0", zip.Store, make([]byte, 239)),
		"is compressed":                          withMember(t, "data/0", zip.Deflate, make([]byte, 240)),
		"big-endian":                             withMember(t, "byteorder", zip.Store, []byte("big")),
		"on a big-endian":                        bytes.Replace(stream, []byte("little_endianq\x02\x88"), []byte("little_endianq\x02\x89"), 1),
		"its tensors end after":                  append(slices.Clone(stream), 0),
		"git lfs pull":                           []byte("version https://git-lfs.github.com/spec/v1\n"),
	} {
		_, err := readTorch(bytes.NewReader(file), int64(len(file)))
		wantError(t, err, want)
	}
}

func TestATorchFileThatIsCutAnywhereIsRefused(t *testing.T) {
	for _, form := range torchForms {
		file := readFile(t, form)
		for size := 0; size < len(file); size += 7 {
			_, err := readTorch(bytes.NewReader(file[:size]), int64(size))
			wantError(t, err)
		}
	}
}

// checkTorch requires that a file is refused on one line, or else that all its tensors can be read.
func checkTorch(t *testing.T, file []byte) {
	entries, err := readTorch(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		wantError(t, err)
	}
	for _, e := range entries {
		if _, readable := elementFormats[e.DType]; readable {
			all := count(e.Shape)
			n := min(all, 100)
			contents(t, bytes.NewReader(file), e, 0, n)
			contents(t, bytes.NewReader(file), e, all-n, n)
		}
	}
}

func FuzzReadTorch(f *testing.F) {
	for _, form := range append([]string{"module.bin", "nested.bin"}, torchForms...) {
		f.Add(readFile(f, form))
	}
	f.Fuzz(checkTorch)
}

func TestReadTorchSurvivesAnyByte(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	for _, form := range torchForms {
		whole := readFile(t, form)
		for range 1500 {
			file := slices.Clone(whole)
			file[random.IntN(len(file))] = byte(random.Uint32())
			checkTorch(t, file)
		}
	}
}
