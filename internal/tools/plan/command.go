package plan

import (
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// command returns the shell command that serves one replica of a setup.
func (q Question) command(s Setup) string {
	var words []string
	if perNode := q.Machine.GPUsPerNode; s.Size() > perNode {
		words = strings.Fields(fmt.Sprintf("mpirun -n %d -N %d --hostfile HOSTS --bind-to none", s.Size(), perNode))
	}
	words = append(words, "aloft", "serve", q.Model)
	unless := func(preset any, flag string, value any) {
		if value != preset {
			words = append(words, flag, fmt.Sprint(value))
		}
	}
	unless("none", "--quantization", s.Quantization)
	unless("auto", "--kv-cache-dtype", s.KVCacheDType)
	unless(1, "--tp-size", s.TP)
	unless(1, "--pp-size", s.PP)
	unless(1, "--cp-size", s.CP)
	words = append(words, q.Flags...)
	return q.Machine.hideLeftOut() + shellescape.QuoteCommand(words)
}

// hideLeftOut returns a CUDA_VISIBLE_DEVICES setting that hides the GPUs left out of the plan. It lists the
// usable GPUs by UUID, since CUDA has its own numbering when the GPUs differ.
func (m *Machine) hideLeftOut() string {
	if m.LeftOut == nil {
		return ""
	}
	var uuids []string
	for _, index := range m.usable {
		uuid, _ := m.report.Devices[index].UUID.Get() // a usable GPU answers
		uuids = append(uuids, uuid)
	}
	return "CUDA_VISIBLE_DEVICES=" + shellescape.Quote(strings.Join(uuids, ",")) + " "
}
