package harness

import (
	"bytes"
	"cmp"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"
	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/tools/harness/monitor"
	"github.com/aloft/aloft/internal/tools/harness/perf"
	"github.com/aloft/aloft/internal/tools/harness/report"
	"github.com/aloft/aloft/internal/tools/harness/testlist"
)

// contextBytes is roughly the GPU memory that a CUDA context uses before the engine allocates any.
const contextBytes = 520 << 20

// machine is the one that the tests run on.
type machine struct {
	*monitor.Monitor
	room perf.Room
	// facts describe the machine, with the additions and overrides of --match.
	facts testlist.Facts
}

func survey(o *Options) (*machine, error) {
	watch, err := monitor.Open()
	if err != nil && o.ClockFile != "" {
		return nil, err
	} else if err != nil {
		o.Log.Warn("the GPUs cannot be seen: " + err.Error())
		watch = new(monitor.Monitor)
	}
	m := &machine{Monitor: watch}
	if o.Device != "cpu" && len(m.GPUs) > 0 {
		if err := m.findRoom(); err != nil {
			o.Log.Warn("the GPUs cannot be used: " + err.Error())
		}
	}
	if m.facts = m.ownFacts(); o.Device == "cuda" && m.room.GPUs == 0 {
		err = errors.New("--device is cuda, and there is no GPU to use")
	} else {
		err = override(m.facts, o.Match)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *machine) findRoom() error {
	usable, err := cuda.BusIDs()
	if err != nil {
		return err
	}
	capability, cores := int(10*m.capability()+0.5), 0
	m.room.GPUs, m.room.FreeBytes = min(len(usable), len(m.GPUs)), 1<<62
	for _, device := range m.GPUs {
		if memory, err := device.Memory.Get(); err == nil {
			m.room.FreeBytes = min(m.room.FreeBytes, int64(memory.FreeBytes)-contextBytes)
		}
		cores, _ = device.Cores.Get()
	}
	// NVML reports neither shared memory nor the SM count. Estimates do, since both barely affect the memory needed.
	sharedKiB := cmp.Or(map[int]int{80: 163, 90: 227, 100: 227}[capability], 99)
	m.room.GPU = cuda.GPU{Capability: capability, Multiprocessors: max(cores/128, 1), SharedBytes: sharedKiB << 10}
	return nil
}

// capability returns the compute capability of the first GPU, or 0.
func (m *machine) capability() float64 {
	if len(m.GPUs) == 0 {
		return 0
	}
	text, _ := m.GPUs[0].ComputeCapability.Get()
	capability, _ := strconv.ParseFloat(text, 64)
	return capability
}

// ownFacts describes this machine under TensorRT-LLM's names for the facts. Those that are unavailable stay empty.
func (m *machine) ownFacts() testlist.Facts {
	capability, name, gpuMiB := m.capability(), "", uint64(0)
	if len(m.GPUs) > 0 {
		memory, _ := m.GPUs[0].Memory.Get()
		name, gpuMiB = monitor.Name(m.GPUs[0]), memory.TotalBytes>>20
	}
	memory, _ := mem.VirtualMemory()
	memory = cmp.Or(memory, new(mem.VirtualMemoryStat))
	distribution, _, version, _ := host.PlatformInformation()
	cpu, _ := host.KernelArch()
	hostname, _ := os.Hostname()
	facts := testlist.Facts{}
	for fact, value := range map[string]any{
		"gpu": name, "gpu_memory": gpuMiB, "system_gpu_count": len(m.GPUs), "compute_capability": fmt.Sprintf("%.1f", capability),
		"supports_fp8": capability >= 8.9, "supports_tf32": capability >= 8, "supports_int8": capability >= 6.1,
		"cpu": cpu, "sysname": runtime.GOOS, "is_linux": runtime.GOOS == "linux", "is_aarch64": runtime.GOARCH == "arm64",
		"linux_distribution_name": distribution, "linux_version": version, "hostname": hostname,
		"host_mem_total_mib": memory.Total >> 20, "host_mem_available_mib": memory.Available >> 20,
	} {
		facts[fact] = fmt.Sprint(value)
	}
	return facts
}

func override(facts testlist.Facts, match string) error {
	if match == "" {
		return nil
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal([]byte(match), &given); err != nil {
		return fmt.Errorf(`--match must be a JSON object, such as '{"stage": "pre_merge"}': %w`, err)
	}
	for name, value := range given {
		if bytes.ContainsAny(value[:1], "[{n") {
			return fmt.Errorf("--match: %s must be a text, a number, true or false", name)
		}
		text := string(value)
		_ = json.Unmarshal(value, &text) // if this fails, a number stays as it was written
		facts[strings.ToLower(name)] = text
	}
	return nil
}

// architecture names the GPU's architecture as a list's prefix full:sm90/ does.
func (m *machine) architecture() string {
	capability, _ := strconv.ParseFloat(m.facts["compute_capability"], 64)
	return fmt.Sprintf("sm%.0f", 10*capability)
}

// hardware names what perf cases run on, as a baseline does.
func (m *machine) hardware() string {
	name := cmp.Or(cpuid.CPU.BrandName, runtime.GOARCH)
	if m.room.GPUs > 0 {
		name = monitor.Name(m.GPUs[0])
	}
	return strings.Join(strings.Fields(name), "_")
}

// properties returns TensorRT-LLM's session properties, followed by aloft's own. Those about TensorRT stay empty.
func (m *machine) properties(o *Options) (fields report.Fields) {
	facts, values := m.ownFacts(), map[string]string{}
	if u, err := user.Current(); err == nil {
		values["username"] = u.Username
	}
	if build, err := buildinfo.ReadFile(o.Binary); err == nil {
		values["aloft_version"] = build.Main.Version
		for _, setting := range build.Settings {
			values[map[string]string{"vcs.revision": "trt_change_id", "vcs.time": "commit_timestamp"}[setting.Key]] = setting.Value
		}
	}
	kernel, _ := host.KernelVersion()
	values["os_properties"] = strings.Join([]string{facts["linux_distribution_name"], facts["linux_version"], runtime.GOOS, kernel}, " ")
	values["cpu_properties"] = fmt.Sprintf("%s, %d threads, %s MiB", cpuid.CPU.BrandName, runtime.GOMAXPROCS(0), facts["host_mem_total_mib"])
	if len(m.GPUs) > 0 {
		values["gpu_properties"] = fmt.Sprintf("%s, %s MiB, compute capability %s", facts["gpu"], facts["gpu_memory"], facts["compute_capability"])
	}
	values["start_timestamp"], values["hostname"] = report.Timestamp(time.Now()), facts["hostname"]
	values["nvidia_driver_version"], values["nvidia_device_count"] = m.Driver, facts["system_gpu_count"]
	values["binary"], values["against"], values["baseline"] = o.Binary, o.Against, o.BaselineFile
	for name := range strings.FieldsSeq(`username start_timestamp hostname ip nvidia_driver_version nvidia_device_count os_properties cpu_properties
		gpu_properties trt_change_id trt_branch commit_timestamp cuda_version cublas_version cudnn_version aloft_version binary against baseline`) {
		fields = append(fields, report.Field{Name: name, Value: values[name]})
	}
	return fields
}
