package aloft

import (
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"testing"
)

func TestEveryOptionReachesTheEngine(t *testing.T) {
	samples := map[reflect.Kind]any{
		reflect.String: "x", reflect.Bool: true, reflect.Int: 1, reflect.Int64: int64(1), reflect.Float64: 1.0,
		reflect.Slice: []int{1}, reflect.Pointer: slog.Default(),
	}
	for field := range reflect.TypeFor[Options]().Fields() {
		var o Options
		reflect.ValueOf(&o).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(samples[field.Type.Kind()]))
		if reflect.ValueOf(o.internal()).IsZero() {
			t.Errorf("%s has no effect", field.Name)
		}
	}
}

func TestAnErrorNamesTheFieldThatWasSet(t *testing.T) {
	const model = "testdata/models/llama"
	for _, o := range []Options{
		{Device: "tpu"}, {Threads: -1}, {DType: "fp8"}, {Quantization: "int3"}, {KVCacheDType: "int8"}, {TPSize: -1}, {PPSize: -1}, {CPSize: -1},
		{DeviceIDs: []int{-1}}, {MaxBatchSize: -1}, {MaxNumTokens: -1}, {MaxSeqLen: 1 << 20}, {MaxQueueSize: -1},
		{BatchingType: "x"}, {SchedulerPolicy: "x"}, {ChunkingPolicy: "x"}, {KVCacheFraction: 2}, {KVCacheTokens: -1},
		{MemoryLimit: 1}, {GPUMemoryUtilization: 2}, {HostCacheSize: 1}, {TokensPerBlock: 3}, {DraftModel: t.TempDir()}, {MaxDraftLen: -1},
		{MaxLoRAs: -1}, {MaxLoRARank: -1}, {LoRACacheSize: -1},
	} {
		_, err := Open(t.Context(), model, o)
		blamed, ok := errors.AsType[*OptionError](err)
		if !ok {
			t.Errorf("%+v: %v blames no option", o, err)
			continue
		}
		field := reflect.ValueOf(o).FieldByName(string(blamed.Option))
		if !field.IsValid() || field.IsZero() || !strings.Contains(err.Error(), "Options."+string(blamed.Option)) || strings.Contains(err.Error(), "--") {
			t.Errorf("%+v: %q blames %s", o, err, string(blamed.Option))
		}
	}
	if _, err := Open(t.Context(), t.TempDir(), Options{}); err == nil || errors.As(err, new(*OptionError)) {
		t.Errorf("an empty folder gave %#v", err)
	}
}
