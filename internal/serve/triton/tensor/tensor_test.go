package tensor

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/go-json-experiment/json"
	"pgregory.net/rapid"
)

func TestStackPads(t *testing.T) {
	got := Stack(Matrix([]int32{1, 2, 3}), Matrix([]int32{4}, []int32{5}), Matrix[int32]())
	if want := "[3 2 3] [1 2 3 -1 -1 -1 4 -1 -1 5 -1 -1 -1 -1 -1 -1 -1 -1]"; fmt.Sprint(got.Shape, got.Values) != want {
		t.Errorf("got %v", got)
	}
}

func TestJSONKeepsEveryBitOrFails(t *testing.T) {
	seed := Tensor{Type: Uint64}
	if err := seed.DecodeJSON([]byte("[[18446744073709551615], [0]]")); err != nil || !reflect.DeepEqual(seed.Values, []uint64{1<<64 - 1, 0}) {
		t.Errorf("got %v, %v", seed, err)
	}
	for _, text := range []string{"4294967297", "1.5", `"1"`, "null", "true", "[{}]"} {
		if bad := (Tensor{Type: Int32}); bad.DecodeJSON([]byte(text)) == nil {
			t.Errorf("%s became %v", text, bad.Values)
		}
	}
}

// FuzzDecodeBinary holds that what is accepted fills its shape and encodes to the same bytes.
func FuzzDecodeBinary(f *testing.F) {
	f.Add("BYTES", int64(1), int64(2), []byte("\x01\x00\x00\x00a\x00\x00\x00\x00"))
	f.Add("BYTES", int64(1), int64(1<<30), []byte("\xff\xff\xff\xff"))
	f.Add("INT32", int64(1<<32), int64(1<<32), []byte{})
	f.Add("UINT64", int64(-1), int64(-1), make([]byte, 8))
	f.Add("FP32", int64(2), int64(1), make([]byte, 8))
	f.Add("BOOL", int64(1), int64(1), []byte{2})
	f.Fuzz(func(t *testing.T, typ string, rows, width int64, data []byte) {
		tensor := Tensor{Type: Type(typ), Shape: []int64{rows, width}}
		if tensor.DecodeBinary(data) != nil {
			return
		}
		again, err := tensor.AppendBinary(nil)
		lossy := tensor.Type == Bool || tensor.Type == FP32 // any byte but 0 is true, and a NaN may turn quiet
		if err != nil || rows < 0 || float64(tensor.Len()) != float64(rows)*float64(width) || len(again) != len(data) || !lossy && string(again) != string(data) {
			t.Errorf("%q became %v and then %q, %v", data, tensor, again, err)
		}
	})
}

func TestSharedRowsEncodeAsCopiedOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		matrix := rapid.SliceOfN(rapid.SliceOfN(rapid.Float32(), 3, 3), 0, 3)
		var shared, copied []Tensor
		for _, beams := range rapid.SliceOfN(rapid.SliceOfN(matrix, 1, 3), 1, 3).Draw(t, "pieces") {
			var sharedBeams, copiedBeams []Tensor
			for _, rows := range beams {
				sharedBeams, copiedBeams = append(sharedBeams, SharedMatrix(rows)), append(copiedBeams, Matrix(rows...))
			}
			shared, copied = append(shared, Stack(sharedBeams...)), append(copied, Stack(copiedBeams...))
		}
		describe := func(whole Tensor) string {
			data, err := whole.AppendBinary(nil)
			text, jsonErr := json.Marshal(whole.Values)
			if err != nil || jsonErr != nil || len(data) != whole.BinarySize() {
				t.Fatal(err, jsonErr, len(data))
			}
			return fmt.Sprintf("%v %d %x %s", whole.Shape, whole.Len(), data, text)
		}
		if got, want := describe(Stack(shared...)), describe(Stack(copied...)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
