package resolve

import (
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
)

const (
	llama       = "../../../testdata/models/llama"
	llama1B     = "../../../bench/shapes/llama-3.2-1b.json"
	llama8B     = "../../../bench/shapes/llama-3.1-8b.json"
	firstFormat = "../../../testdata/engines/v1"
)

func filesAt(t *testing.T, path string) source.Source {
	t.Helper()
	files, err := source.Open(path, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { files.Close() })
	return files
}

func h100s(layout world.Layout, freeBytes int64) Hardware {
	h100 := cuda.GPU{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10}
	return Alike(CUDA, layout, world.Device{TotalBytes: 80 * gib, FreeBytes: freeBytes}, h100.Footprint)
}

// wantError takes options as the commands spell them.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(invalid.AsFlags(err.Error()), part) {
			t.Errorf("got error %v, want one that says %q", err, part)
		}
	}
}

func TestResolveChangesNothingAndLogsNothing(t *testing.T) {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	options := func() Options {
		return Options{
			DType: "BFloat16", Quantization: "int8", DeviceIDs: []int{1, 0}, Log: logger, KVCache: KVCacheOptions{Tokens: 256},
			LoRA: LoRAOptions{Adapters: []NamedAdapter{{"qv", "../../../testdata/adapters/llama-qv"}}},
		}
	}
	given, files := options(), Files{filesAt(t, firstFormat), filesAt(t, llama)}
	var plans []*Plan
	for range 2 {
		plan, err := Resolve(files, given, h100s(world.Layout{TP: 2, PP: 1, CP: 1}, 8*gib))
		if err != nil {
			t.Fatal(err)
		}
		plans = append(plans, plan)
	}
	if !reflect.DeepEqual(given, options()) || log.Len() > 0 {
		t.Errorf("the options became %+v, and the log has %q", given, &log)
	}
	if a, b := plans[0], plans[1]; !reflect.DeepEqual(a.Config, b.Config) || !slices.Equal(a.Remarks, b.Remarks) {
		t.Errorf("the same inputs gave %+v with %v, and then %+v with %v", a.Config, a.Remarks, b.Config, b.Remarks)
	}
	for _, want := range []string{"is changed from int8", "the draft model has", "memory plan", "lowered from 4096 to 256"} {
		if !slices.ContainsFunc(plans[0].Remarks, func(r Remark) bool { return strings.Contains(r.Text, want) }) {
			t.Errorf("%q is not among the remarks %v", want, plans[0].Remarks)
		}
	}
}

func TestAnErrorSaysWhichOptionToChange(t *testing.T) {
	for _, c := range []struct {
		option  invalid.Option
		files   Files
		options Options
	}{
		{option: invalid.Device, options: Options{Device: "tpu"}},
		{option: invalid.Threads, options: Options{Threads: -1}},
		{option: invalid.SchedulerPolicy, options: Options{Policy: sched.Policy{Capacity: "fastest"}}},
		{option: invalid.TokensPerBlock, options: Options{KVCache: KVCacheOptions{TokensPerBlock: 48}}},
		{option: invalid.DeviceIDs, options: Options{DeviceIDs: []int{1, 1}}},
		{option: invalid.MaxSeqLen, options: Options{MaxSeqLen: 4097}},
		{option: invalid.MaxSeqLen, options: Options{MaxSeqLen: 1024, KVCache: KVCacheOptions{Tokens: 256}}},
		{option: invalid.MemoryLimit, options: Options{KVCache: KVCacheOptions{MemoryLimit: mib}}},
		{option: invalid.HostCacheSize, options: Options{KVCache: KVCacheOptions{HostBytes: 1}}},
		{option: invalid.LoRA, options: Options{LoRA: LoRAOptions{Adapters: []NamedAdapter{{"a", t.TempDir()}}}}},
		{option: invalid.PPSize, files: Files{Model: filesAt(t, firstFormat)}, options: Options{Layout: world.Layout{PP: 2}}},
		{option: invalid.Quantization, files: Files{Model: filesAt(t, llama8B)}},
		{option: invalid.DraftModel, files: Files{Draft: filesAt(t, llama8B)}},
	} {
		if c.files.Model == nil {
			c.files.Model = filesAt(t, llama)
		}
		_, err := Resolve(c.files, c.options, h100s(world.Single, 8*gib))
		if blamed, ok := errors.AsType[*invalid.OptionError](err); !ok || blamed.Option != c.option {
			t.Errorf("%v is not blamed by %#v: %[2]v", c.option, err)
		}
	}
}

func TestARemoteRankRecordsItsOwnProgramAndCanBeTheTightest(t *testing.T) {
	hardware := h100s(world.Single, 8*gib)
	hardware.Processes = 2
	hardware.Ranks = append(hardware.Ranks, Rank{
		Index: 1, Remote: true, Device: world.Device{ID: "elsewhere", FreeBytes: 11 * mib},
		Footprint: func(program *op.Model, _ op.Config) (op.Footprint, error) {
			if program != nil {
				t.Error("rank 0's process recorded the program of rank 1")
			}
			return op.Footprint{WeightBytes: mib, BlockBytes: []int64{mib}}, nil
		},
	})
	plan, err := Resolve(Files{Model: filesAt(t, llama)}, Options{}, hardware)
	if err != nil {
		t.Fatal(err)
	}
	if plan.Options.Layout.TP != 2 || !slices.Equal(plan.Config.Blocks, []int{9}) {
		t.Errorf("got %v and the blocks %v", plan.Options.Layout, plan.Config.Blocks)
	}
}

func TestTheFirstRankOfEachStageStandsForAll(t *testing.T) {
	files, options := Files{Model: filesAt(t, llama1B)}, Options{Layout: world.Layout{TP: 2, PP: 3, CP: 2}}
	some := h100s(options.Layout, 4*gib)
	all := Hardware{Kind: CUDA}
	for index := range options.Layout.Size() {
		rank := some.Ranks[0]
		rank.Index, rank.ID = index, strconv.Itoa(index)
		all.Ranks = append(all.Ranks, rank)
	}
	got, gotErr := Resolve(files, options, some)
	want, wantErr := Resolve(files, options, all)
	if err := errors.Join(gotErr, wantErr); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got.Config, want.Config) || got.Memory != want.Memory {
		t.Errorf("three ranks gave %+v with %v, and all twelve %+v with %v", got.Config, got.Memory, want.Config, want.Memory)
	}
}

func TestModelsShareTheMemoryForCachesEqually(t *testing.T) {
	const free = 70 * gib
	hardware := h100s(world.Single, free)
	large, small, tiny := Input{Files{Model: filesAt(t, llama8B)}, Options{}, hardware}, Input{Files{Model: filesAt(t, llama1B)}, Options{}, hardware}, Input{Files{Model: filesAt(t, llama)}, Options{KVCache: KVCacheOptions{Tokens: 256}}, hardware}
	plans, err := Together(large, small, tiny)
	if err != nil {
		t.Fatal(err)
	}
	spare := int64(free)
	for _, p := range plans {
		spare -= p.Memory.WeightBytes + p.Memory.ScratchBytes
	}
	for _, p := range plans[:2] { // the tiny model leaves them nearly all of its third
		if got := float64(p.Memory.KVBytes) / (0.95 * float64(spare)); got < 0.499 || got > 0.501 {
			t.Errorf("%s has %.4f of the budget", p.Source.About().Name, got)
		}
	}
	if want := plans[1].Memory.DeviceBytes() + plans[2].Memory.DeviceBytes(); plans[0].SiblingBytes != want {
		t.Errorf("the others take %d bytes, and the plan says %d", want, plans[0].SiblingBytes)
	}

	_, err = Together(large, large, large, large, large)
	wantError(t, err, llama8B+": the model is too large", "for the other models")
}

func TestModelsAndTheirDraftModelsKeepWithinTheirLimitsTogether(t *testing.T) {
	files := filesAt(t, llama)
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{CPU, CUDA}).Draw(t, "kind")
		device := world.Device{FreeBytes: rapid.Int64Range(gib, 64*gib).Draw(t, "free")}
		cache := KVCacheOptions{MemoryLimit: rapid.Int64Range(0, 64*gib).Draw(t, "limit"), HostBytes: rapid.SampledFrom([]int64{0, gib}).Draw(t, "host")}
		inputs := make([]Input, rapid.IntRange(1, 4).Draw(t, "models"))
		for i := range inputs {
			footprint := op.Footprint{WeightBytes: rapid.Int64Range(0, 4*gib).Draw(t, "weights"), BlockBytes: []int64{rapid.Int64Range(1, 8*mib).Draw(t, "block")}}
			inputs[i] = Input{Files{Model: files}, Options{KVCache: cache}, Alike(name, world.Single, device, func(*op.Model, op.Config) (op.Footprint, error) { return footprint, nil })}
			if rapid.Bool().Draw(t, "draft") {
				inputs[i].Draft = files
			}
		}
		plans, err := Together(inputs...)
		if _, tooLarge := errors.AsType[*TooLargeError](err); tooLarge {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		var taken, onHost int64
		for _, p := range plans {
			taken, onHost = taken+p.Memory.DeviceBytes(), onHost+p.Memory.HostKVBytes
			if p.Draft != nil {
				taken += p.Draft.Memory.DeviceBytes()
			}
		}
		if name == CPU {
			taken += onHost
		}
		if taken > device.FreeBytes || cache.MemoryLimit > 0 && taken+kinds[name].overheadBytes > cache.MemoryLimit || onHost > cache.HostBytes+4 {
			t.Fatalf("the models take %d bytes, and %d of host cache", taken, onHost)
		}
	})
}
