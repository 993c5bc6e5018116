//go:build linux && cgo

package main

// #include "triton.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// Triton's constants.
const (
	finalResponse = 1
	releaseAll    = 1
	gpuMemory     = 2
)

// cancellationPeriod is how often Triton is asked whether a client has left.
const cancellationPeriod = 20 * time.Millisecond

var errGPUMemory = errors.New("a tensor is in GPU memory, and aloft reads and writes only the host's")

// start returns only once the request is in the engine's queue, so that a later stop request can find it.
func (m *model) start(instance, request unsafe.Pointer) {
	queued, signal := context.WithCancel(context.Background())
	m.requestsOf(instance).Go(func() {
		defer signal()
		start, r := now(), &triton.Request{Model: m.Name, Decoupled: m.Decoupled, Queued: signal}
		err := m.answer(request, r)
		end := now()
		problem := fromC(C.TRITONBACKEND_ModelInstanceReportStatistics(instance, request, C.bool(err == nil), start, start, end, end))
		if err == nil {
			rows := C.uint64_t(r.Inputs[0].Shape[0])
			problem = cmp.Or(problem, fromC(C.TRITONBACKEND_ModelInstanceReportBatchStatistics(instance, rows, start, start, end, end)))
		}
		if problem = cmp.Or(problem, fromC(C.TRITONBACKEND_RequestRelease(request, releaseAll))); problem != nil {
			m.server.Log().Error("cannot give a request back to Triton", "cause", problem)
		}
	})
	<-queued.Done()
}

// answer sends exactly one final response, with the error if there is one.
func (m *model) answer(request unsafe.Pointer, r *triton.Request) error {
	var factory unsafe.Pointer
	if err := fromC(C.TRITONBACKEND_ResponseFactoryNew(&factory, request)); err != nil {
		return err
	}
	defer C.TRITONBACKEND_ResponseFactoryDelete(factory)
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() { watch(ctx, factory, cancel) })
	defer watcher.Wait()
	defer cancel()

	ended := false
	err := m.server.Handle(ctx, "execute", "triton", func(c *serve.Call) error {
		if err := read(request, r); err != nil {
			return err
		}
		return m.service.Infer(c, r, func(outputs []tensor.Tensor, final bool) error {
			ended = final
			return respond(factory, outputs, final, nil)
		})
	})
	if !ended {
		return errors.Join(err, respond(factory, nil, true, err))
	}
	return err
}

func watch(ctx context.Context, factory unsafe.Pointer, cancel func()) {
	ticker := time.NewTicker(cancellationPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			var cancelled C.bool
			if fromC(C.TRITONBACKEND_ResponseFactoryIsCancelled(factory, &cancelled)) != nil || bool(cancelled) {
				cancel()
			}
		}
	}
}

func read(request unsafe.Pointer, r *triton.Request) error {
	var text *C.char
	var inputs, outputs C.uint32_t
	if err := cmp.Or(
		fromC(C.TRITONBACKEND_RequestId(request, &text)),
		fromC(C.TRITONBACKEND_RequestInputCount(request, &inputs)),
		fromC(C.TRITONBACKEND_RequestOutputCount(request, &outputs)),
	); err != nil {
		return err
	}
	r.ID = C.GoString(text)
	for i := range inputs {
		t, err := readInput(request, i)
		if err != nil {
			return err
		}
		r.Inputs = append(r.Inputs, t)
	}
	known := trtllm.Tokens.Outputs()
	for i := range outputs {
		if err := fromC(C.TRITONBACKEND_RequestOutputName(request, i, &text)); err != nil {
			return err
		}
		// If the client names no outputs, Triton requests every output that the configuration lists.
		if name := C.GoString(text); slices.ContainsFunc(known, func(s trtllm.Spec) bool { return s.Name == name }) {
			r.Outputs = append(r.Outputs, name)
		}
	}
	return nil
}

func readInput(request unsafe.Pointer, index C.uint32_t) (t tensor.Tensor, err error) {
	var (
		input         unsafe.Pointer
		name          *C.char
		typ           C.int
		shape         *C.int64_t
		rank, buffers C.uint32_t
	)
	if err := fromC(C.TRITONBACKEND_RequestInputByIndex(request, index, &input)); err != nil {
		return t, err
	}
	if err := fromC(C.TRITONBACKEND_InputProperties(input, &name, &typ, &shape, &rank, nil, &buffers)); err != nil {
		return t, err
	}
	t.Name, t.Type = C.GoString(name), tensor.Type(C.GoString(C.TRITONSERVER_DataTypeString(typ)))
	if _, err := trtllm.Tokens.Input(t.Name); err != nil {
		return t, err
	}
	if t.Shape = slices.Clone(unsafe.Slice((*int64)(shape), rank)); rank == 1 {
		t.Shape = append(t.Shape, 1) // NVIDIA's configuration makes Triton drop this dimension
	}
	var data []byte
	for i := range buffers {
		var (
			buffer unsafe.Pointer
			size   C.uint64_t
			memory C.int
			device C.int64_t
		)
		if err := fromC(C.TRITONBACKEND_InputBuffer(input, i, &buffer, &size, &memory, &device)); err != nil {
			return t, err
		}
		if memory == gpuMemory {
			return t, errGPUMemory
		}
		data = append(data, unsafe.Slice((*byte)(buffer), size)...)
	}
	if err := t.DecodeBinary(data); err != nil {
		return t, serve.Invalid("invalid_value", t.Name, "%v", err)
	}
	return t, nil
}

func respond(factory unsafe.Pointer, outputs []tensor.Tensor, final bool, err error) error {
	var response unsafe.Pointer
	if err := fromC(C.TRITONBACKEND_ResponseNewFromFactory(&response, factory)); err != nil {
		return err
	}
	for _, t := range outputs {
		err = cmp.Or(err, writeOutput(response, t))
	}
	flags, failure := C.uint32_t(0), toC(err)
	if final {
		flags = finalResponse
	}
	return cmp.Or(fromC(C.TRITONBACKEND_ResponseSend(response, flags, failure)), fromC(failure))
}

func writeOutput(response unsafe.Pointer, t tensor.Tensor) error {
	data, err := t.AppendBinary(nil)
	if err != nil {
		return err
	}
	var texts cStrings
	defer texts.free()
	name, typ := texts.add(t.Name), texts.add(string(t.Type))
	var (
		output, buffer unsafe.Pointer
		memory         C.int
		device         C.int64_t
	)
	shape, rank := (*C.int64_t)(&t.Shape[0]), C.uint32_t(len(t.Shape))
	if err := fromC(C.TRITONBACKEND_ResponseOutput(response, &output, name, C.TRITONSERVER_StringToDataType(typ), shape, rank)); err != nil {
		return err
	}
	if err := fromC(C.TRITONBACKEND_OutputBuffer(output, &buffer, C.uint64_t(len(data)), &memory, &device)); err != nil {
		return err
	}
	if memory == gpuMemory {
		return errGPUMemory
	}
	copy(unsafe.Slice((*byte)(buffer), len(data)), data)
	return nil
}

// now reads the clock that Triton's statistics use.
func now() C.uint64_t {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // every Linux has this clock
	return C.uint64_t(t.Nano())
}
