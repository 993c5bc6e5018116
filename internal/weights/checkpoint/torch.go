package checkpoint

import (
	"archive/zip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// torch.save writes a pickle in which each tensor is a view of a storage, and the storages' bytes beside
// it: as the members of a zip archive or, before PyTorch 1.6, one after another.

const (
	zipMagic = "PK\x03\x04"
	// streamMagic is the older form's first number, as a pickle holds it.
	streamMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

	maxDimensions = 8
	maxNameBytes  = 1024
)

// torchType is an element type, under its name in safetensors.
type torchType struct {
	dtype string
	bytes int
}

// torchTypes maps PyTorch's storage classes, and the dtypes that have no storage class.
var torchTypes = map[global]torchType{
	"torch.DoubleStorage": {"F64", 8}, "torch.FloatStorage": {"F32", 4}, "torch.HalfStorage": {"F16", 2}, "torch.BFloat16Storage": {"BF16", 2},
	"torch.LongStorage": {"I64", 8}, "torch.IntStorage": {"I32", 4}, "torch.ShortStorage": {"I16", 2}, "torch.CharStorage": {"I8", 1},
	"torch.ByteStorage": {"U8", 1}, "torch.BoolStorage": {"BOOL", 1}, "torch.storage.UntypedStorage": {"U8", 1},
	"torch.float8_e4m3fn": {"F8_E4M3", 1}, "torch.float8_e5m2": {"F8_E5M2", 1},
	"torch.uint16": {"U16", 2}, "torch.uint32": {"U32", 4}, "torch.uint64": {"U64", 8},
}

const (
	orderedDict           global = "collections.OrderedDict"
	rebuildTensor         global = "torch._utils._rebuild_tensor_v2"
	rebuildTyped          global = "torch._utils._rebuild_tensor_v3"
	rebuildParameter      global = "torch._utils._rebuild_parameter"
	rebuildParameterState global = "torch._utils._rebuild_parameter_with_state"
	rebuildAttributes     global = "torch._tensor._rebuild_from_type_v2"
)

func belongsInStateDict(g global) bool {
	_, isType := torchTypes[g]
	return isType || slices.Contains([]global{
		orderedDict, rebuildTensor, rebuildTyped, rebuildParameter, rebuildParameterState, rebuildAttributes, "torch.Tensor",
	}, g)
}

// view is a tensor whose entry's Span still counts from the start of its storage.
type view struct {
	entry
	storage
}

type storage struct {
	key          string
	count, bytes int // the number of elements, and the size of each
}

// readTorch lists the tensors of a state dict, and checks that each lies inside the file.
func readTorch(file io.ReaderAt, fileBytes int64) (map[string]entry, error) {
	start := make([]byte, min(fileBytes, 32))
	if _, err := file.ReadAt(start, 0); err != nil && len(start) > 0 {
		return nil, err
	}
	read := readTorchStream
	if strings.HasPrefix(string(start), zipMagic) {
		read = readTorchArchive
	} else if !strings.Contains(string(start), streamMagic) {
		return nil, fmt.Errorf("not a whole file of torch.save: it starts with %.8q; a Git LFS pointer needs `git lfs pull`", start)
	}
	views, spans, err := read(file, fileBytes)
	if err != nil {
		return nil, err
	}
	entries := make(map[string]entry, len(views))
	for name, v := range views {
		span, ok := spans[v.key]
		if !ok || v.Span[1] > span[1]-span[0] {
			return nil, fmt.Errorf("tensor %q reaches past its storage %.40q", name, v.key)
		}
		v.Span = [2]int64{span[0] + v.Span[0], span[0] + v.Span[1]}
		entries[name] = v.entry
	}
	return entries, nil
}

var errBigEndian = errors.New("it was saved on a big-endian machine")

// readTorchArchive returns the tensors, and where each storage lies in the file.
func readTorchArchive(file io.ReaderAt, fileBytes int64) (map[string]view, map[string][2]int64, error) {
	archive, err := zip.NewReader(file, fileBytes)
	if err != nil {
		return nil, nil, fmt.Errorf("the archive is cut short or damaged: %w", err)
	}
	var root any
	spans := map[string][2]int64{}
	for _, member := range archive.File {
		start, err := member.DataOffset()
		switch {
		case err != nil || start > fileBytes || member.UncompressedSize64 > uint64(fileBytes-start) && member.Method == zip.Store:
			return nil, nil, fmt.Errorf("the archive's member %.100q is damaged", member.Name)
		case member.Method != zip.Store:
			return nil, nil, fmt.Errorf("the archive's member %.100q is compressed, and torch.save compresses none", member.Name)
		}
		data := io.NewSectionReader(file, start, int64(member.UncompressedSize64))
		_, name, _ := strings.Cut(member.Name, "/")
		if key, ok := strings.CutPrefix(name, "data/"); ok {
			spans[key] = [2]int64{start, start + data.Size()}
		} else if name == "byteorder" && data.Size() != int64(len("little")) {
			return nil, nil, errBigEndian
		} else if name == "data.pkl" && root == nil {
			if root, _, err = unpickle(data, belongsInStateDict); err != nil {
				return nil, nil, err
			}
		}
	}
	views, err := stateDict(root)
	return views, spans, err
}

// readTorchStream is readTorchArchive for the older form. Its pickles are a magic number, a version, the
// machine's sizes, the state dict and the order of the storages, each of which starts with its count.
func readTorchStream(file io.ReaderAt, fileBytes int64) (map[string]view, map[string][2]int64, error) {
	var pickles [5]any
	var at int64
	for i := range pickles {
		value, length, err := unpickle(io.NewSectionReader(file, at, fileBytes-at), belongsInStateDict)
		if err != nil {
			return nil, nil, err
		}
		pickles[i], at = value, at+length
	}
	for key, value := range itemsOf(pickles[2]) {
		if key == "little_endian" && value == false {
			return nil, nil, errBigEndian
		}
	}
	views, err := stateDict(pickles[3])
	if err != nil {
		return nil, nil, err
	}
	storages, spans := map[string]storage{}, map[string][2]int64{}
	for _, v := range views {
		storages[v.key] = v.storage
	}
	order, ok := pickles[4].(*object)
	if !ok {
		return nil, nil, errPickleDamaged
	}
	for _, item := range order.items {
		key, _ := item.(string)
		s, ok := storages[key]
		if !ok {
			return nil, nil, fmt.Errorf("storage %.40q belongs to no tensor of the state dict", key)
		}
		end := at + lengthBytes + int64(s.count*s.bytes)
		if end > fileBytes {
			return nil, nil, cutShort(fileBytes, end)
		}
		var count [lengthBytes]byte
		if _, err := file.ReadAt(count[:], at); err != nil {
			return nil, nil, err
		}
		if binary.LittleEndian.Uint64(count[:]) != uint64(s.count) {
			return nil, nil, fmt.Errorf("storage %.40q is damaged: it does not start with its length", key)
		}
		spans[key], at = [2]int64{at + lengthBytes, end}, end
	}
	if at < fileBytes {
		return nil, nil, tooLong(fileBytes, at)
	}
	return views, spans, nil
}

// itemsOf yields the values of a dict whose keys are strings, and nothing for anything else.
func itemsOf(dict any) func(yield func(string, any) bool) {
	return func(yield func(string, any) bool) {
		o, ok := dict.(*object)
		for i := 0; ok && (o.class == dictClass || o.class == orderedDict) && i+1 < len(o.items); i += 2 {
			if key, isString := o.items[i].(string); isString && !yield(key, o.items[i+1]) {
				return
			}
		}
	}
}

// stateDict finds the tensors in a dict. It passes over plain values, such as a count of steps.
func stateDict(root any) (map[string]view, error) {
	views := map[string]view{}
	for name, value := range itemsOf(root) {
		call, ok := value.(*object)
		if !ok {
			continue
		}
		if len(name) > maxNameBytes {
			return nil, fmt.Errorf("the name %.40q passes the limit of %d bytes", name, maxNameBytes)
		}
		if views[name], ok = viewOf(call); !ok {
			return nil, fmt.Errorf("%q is no dense tensor, and the file must hold a model's state_dict() and nothing around it", name)
		}
	}
	if len(views) == 0 {
		return nil, errors.New("it holds no dict of tensors")
	}
	return views, nil
}

// viewOf reads the arguments with which PyTorch would rebuild a tensor.
func viewOf(call *object) (v view, ok bool) {
	if call.class == rebuildParameter || call.class == rebuildParameterState {
		if call = argument[*object](call.args, 0); call == nil {
			return v, false
		}
	}
	class, args := call.class, call.args
	if class == rebuildAttributes {
		class, args = argument[global](args, 0), argument[tuple](args, 2)
	}
	// An id is ("storage", class, key, device, count), and in the older form a sixth item that is None.
	id, _ := argument[persistent](args, 0).id.(tuple)
	element, known := torchTypes[argument[global](id, 1)]
	v.storage = storage{argument[string](id, 2), argument[int](id, 4), element.bytes}
	arguments := 6 // the storage, the offset, the shape, the strides, requires_grad and hooks
	if class == rebuildTyped {
		element, arguments = torchTypes[argument[global](args, 6)], 7
	}
	// A further argument would say that the numbers are to be negated.
	if class != rebuildTensor && class != rebuildTyped || len(args) != arguments || !known || element.bytes == 0 ||
		argument[any](id, 5) != nil || v.count < 0 || v.count > maxOffset || len(v.key) > maxNameBytes {
		return v, false
	}
	offset, shape, strides := sizes(args[1:2]), sizes(args[2]), sizes(args[3])
	if offset == nil || shape == nil || strides == nil || len(shape) != len(strides) {
		return v, false
	}
	v.entry, ok = stridedEntry(element, offset[0], shape, strides)
	return v, ok
}

// argument returns args[index], or the zero value if that is absent or has another type.
func argument[T any](args tuple, index int) (value T) {
	if index < len(args) {
		value, _ = args[index].(T)
	}
	return value
}

// sizes converts a tuple of at most maxDimensions sizes, and returns nil for anything else.
func sizes(value any) []int {
	items, ok := value.(tuple)
	if !ok || len(items) > maxDimensions {
		return nil
	}
	list := make([]int, len(items))
	for i, item := range items {
		if list[i], ok = item.(int); !ok || list[i] < 0 || list[i] > maxOffset {
			return nil
		}
	}
	return list
}
