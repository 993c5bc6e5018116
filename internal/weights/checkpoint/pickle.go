package checkpoint

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A pickle is a program for Python's stack machine. unpickle runs no code and builds only inert data: where
// Python would import a name or call it, unpickle only records the name and the arguments.

// Limits on a pickle. A state dict takes about 32 opcodes and 130 bytes for each tensor.
const (
	maxPickleBytes   = 32 << 20
	maxPickleOpcodes = 1 << 21
	maxPickleString  = 1 << 16
)

// Besides these, a pickle's values are nil, bool, int and string.
type (
	tuple []any
	// global is an imported name, such as "torch.FloatStorage".
	global string
	// persistent refers to something outside the pickle.
	persistent struct{ id any }
	// object is a list, a dict, or the result of a call. The items of a dict are its keys and values in turn.
	object struct {
		class global
		args  tuple
		items []any
	}
	// opaque stands for a number whose value no tensor needs: a float, or an integer past 64 bits.
	opaque struct{}
)

const listClass, dictClass global = "list", "dict"

// unpickler keeps its first error, after which reads return zeros.
type unpickler struct {
	in      *bufio.Reader
	read    int64
	allowed func(global) bool
	stack   []any
	marks   []int
	memo    map[int]any
	err     error
}

// unpickle reads one pickle, and returns its value and its length. A name that is not allowed is an error.
func unpickle(in io.Reader, allowed func(global) bool) (value any, length int64, err error) {
	u := &unpickler{in: bufio.NewReader(in), allowed: allowed, memo: map[int]any{}}
	for range maxPickleOpcodes {
		opcode := byte(u.unsigned(1))
		if opcode == '.' { // STOP
			value = u.pop()
			return value, u.read, u.err
		}
		if u.step(opcode); u.err != nil {
			return nil, 0, u.err
		}
	}
	return nil, 0, fmt.Errorf("its pickle has more than %d opcodes", maxPickleOpcodes)
}

// step does one of the opcodes that protocols 2 to 5 use for a state dict.
func (u *unpickler) step(opcode byte) {
	switch opcode {
	case 0x80: // PROTO
		u.bytes(1)
	case 0x95: // FRAME
		u.bytes(8)

	case 'N': // NONE
		u.push(nil)
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		u.push(opcode == 0x88)
	case 'K': // BININT1
		u.push(u.unsigned(1))
	case 'M': // BININT2
		u.push(u.unsigned(2))
	case 'J': // BININT
		u.push(signed(u.bytes(4)))
	case 0x8a: // LONG1
		u.push(signed(u.bytes(u.unsigned(1))))
	case 'G': // BINFLOAT
		u.bytes(8)
		u.push(opaque{})
	case 0x8c, 'U', 'C': // SHORT_BINUNICODE, SHORT_BINSTRING, SHORT_BINBYTES
		u.push(string(u.bytes(u.unsigned(1))))
	case 'X', 'T', 'B': // BINUNICODE, BINSTRING, BINBYTES
		u.push(string(u.bytes(u.unsigned(4))))

	case '(': // MARK
		u.marks = append(u.marks, len(u.stack))
	case ')': // EMPTY_TUPLE
		u.push(tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		u.push(u.popLast(int(opcode - 0x84)))
	case 't': // TUPLE
		u.push(u.popMarked())
	case ']': // EMPTY_LIST
		u.push(&object{class: listClass})
	case '}': // EMPTY_DICT
		u.push(&object{class: dictClass})
	case 'a': // APPEND
		u.extend(u.popLast(1))
	case 's': // SETITEM
		u.extend(u.popLast(2))
	case 'e', 'u': // APPENDS, SETITEMS
		u.extend(u.popMarked())

	case 'q': // BINPUT
		u.memo[u.unsigned(1)] = u.top()
	case 'r': // LONG_BINPUT
		u.memo[u.unsigned(4)] = u.top()
	case 0x94: // MEMOIZE
		u.memo[len(u.memo)] = u.top()
	case 'h': // BINGET
		u.recall(u.unsigned(1))
	case 'j': // LONG_BINGET
		u.recall(u.unsigned(4))

	case 'c': // GLOBAL
		u.pushGlobal(u.line(), u.line())
	case 0x93: // STACK_GLOBAL
		name, module := as[string](u, u.pop()), as[string](u, u.pop())
		u.pushGlobal(module, name)
	case 'R': // REDUCE
		args, class := as[tuple](u, u.pop()), as[global](u, u.pop())
		u.push(&object{class: class, args: args})
	case 'b': // BUILD, whose attributes, such as a state dict's _metadata, hold no weights
		u.pop()
	case 'Q': // BINPERSID
		u.push(persistent{u.pop()})
	default:
		u.fail(fmt.Errorf("its pickle has the opcode %#02x, which no state dict needs", opcode))
	}
}

var errPickleDamaged = errors.New("its pickle is damaged")

func (u *unpickler) fail(err error) {
	if u.err == nil {
		u.err = err
	}
}

func (u *unpickler) bytes(n int) []byte {
	if u.read += int64(n); n > maxPickleString || u.read > maxPickleBytes {
		u.fail(fmt.Errorf("its pickle passes the limit of %d MiB, or of %d KiB for a string", maxPickleBytes>>20, maxPickleString>>10))
	}
	if u.err != nil {
		return nil
	}
	data := make([]byte, n)
	if _, err := io.ReadFull(u.in, data); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		u.fail(errors.New("the file is cut short within its pickle"))
	} else if err != nil {
		u.fail(err)
	}
	return data
}

func (u *unpickler) unsigned(size int) int {
	var padded [4]byte
	copy(padded[:], u.bytes(size))
	return int(binary.LittleEndian.Uint32(padded[:]))
}

// signed decodes a little-endian integer in two's complement.
func signed(data []byte) any {
	if len(data) > 8 {
		return opaque{}
	}
	var padded [8]byte
	copy(padded[8-len(data):], data)
	return int(int64(binary.LittleEndian.Uint64(padded[:])) >> (8 * (8 - len(data))))
}

func (u *unpickler) line() string {
	line, err := u.in.ReadSlice('\n')
	if u.read += int64(len(line)); err != nil {
		u.fail(errPickleDamaged)
	}
	return strings.TrimSuffix(string(line), "\n")
}

func (u *unpickler) push(value any) { u.stack = append(u.stack, value) }

func (u *unpickler) pushGlobal(module, name string) {
	g := global(module + "." + name)
	if !u.allowed(g) {
		u.fail(fmt.Errorf("its pickle names %.100q, and only tensors are read: save the model's state_dict(), or safetensors", g))
	}
	u.push(g)
}

func (u *unpickler) recall(index int) {
	value, ok := u.memo[index]
	if !ok {
		u.fail(errPickleDamaged)
	}
	u.push(value)
}

func (u *unpickler) top() any {
	if len(u.stack) == 0 {
		u.fail(errPickleDamaged)
		return nil
	}
	return u.stack[len(u.stack)-1]
}

func (u *unpickler) pop() any {
	value := u.top()
	u.stack = u.stack[:max(len(u.stack)-1, 0)]
	return value
}

func (u *unpickler) popLast(n int) tuple {
	if n < 0 || n > len(u.stack) {
		u.fail(errPickleDamaged)
		return nil
	}
	first := len(u.stack) - n
	values := slices.Clone(u.stack[first:])
	u.stack = u.stack[:first]
	return values
}

func (u *unpickler) popMarked() tuple {
	if len(u.marks) == 0 {
		u.fail(errPickleDamaged)
		return nil
	}
	mark := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.popLast(len(u.stack) - mark)
}

func (u *unpickler) extend(items tuple) {
	if container := as[*object](u, u.top()); container != nil {
		container.items = append(container.items, items...)
	}
}

func as[T any](u *unpickler, value any) T {
	typed, ok := value.(T)
	if !ok {
		u.fail(errPickleDamaged)
	}
	return typed
}
