//go:build linux && cgo

// Libtriton is aloft as a backend of Triton, which serves the model tensorrt_llm:
//
//	go build -buildmode=c-shared -o libtriton_tensorrtllm.so ./cmd/libtriton
package main

// // Triton has these symbols by the time that it loads the library.
// #cgo LDFLAGS: -Wl,--unresolved-symbols=ignore-all
// #include "triton.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"time"
	"unsafe"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

// This is the oldest version of Triton's backend API that has cancellation.
const apiMajor, apiMinor = 1, 16

// model is an aloft server that listens on no port. All Triton instances of the model share its engine.
type model struct {
	repository.Model
	server  *serve.Server
	service *triton.Service
	// open counts each instance's running requests in a *sync.WaitGroup, since one instance can be unloaded alone.
	open sync.Map

	publishing     sync.WaitGroup
	stopPublishing func()
}

// models finds a *model by Triton's handle.
var models sync.Map

func main() {}

//export TRITONBACKEND_Initialize
func TRITONBACKEND_Initialize(unsafe.Pointer) unsafe.Pointer {
	var major, minor C.uint32_t
	err := fromC(C.TRITONBACKEND_ApiVersion(&major, &minor))
	if err == nil && (major != apiMajor || minor < apiMinor) {
		err = serve.Refuse(http.StatusNotImplemented, "unsupported", "Triton's backend API is %d.%d, and aloft needs %d.%d", major, minor, apiMajor, apiMinor)
	}
	return toC(err)
}

//export TRITONBACKEND_ModelInitialize
func TRITONBACKEND_ModelInitialize(handle unsafe.Pointer) unsafe.Pointer {
	m, err := load(handle)
	if err != nil {
		return toC(err)
	}
	var ctx context.Context
	ctx, m.stopPublishing = context.WithCancel(context.Background())
	m.publishing.Go(func() { m.publishMetrics(ctx) })
	models.Store(handle, m)
	return nil
}

//export TRITONBACKEND_ModelInstanceExecute
func TRITONBACKEND_ModelInstanceExecute(instance unsafe.Pointer, requests *unsafe.Pointer, count C.uint32_t) unsafe.Pointer {
	m, err := modelOf(instance)
	if err == nil {
		for _, request := range unsafe.Slice(requests, count) {
			m.start(instance, request)
		}
	}
	return toC(err)
}

//export TRITONBACKEND_ModelInstanceFinalize
func TRITONBACKEND_ModelInstanceFinalize(instance unsafe.Pointer) unsafe.Pointer {
	m, err := modelOf(instance)
	if err == nil {
		m.requestsOf(instance).Wait()
		m.open.Delete(instance)
	}
	return toC(err)
}

//export TRITONBACKEND_ModelFinalize
func TRITONBACKEND_ModelFinalize(handle unsafe.Pointer) unsafe.Pointer {
	found, loaded := models.LoadAndDelete(handle)
	if !loaded {
		return nil
	}
	m := found.(*model)
	m.stopPublishing()
	m.publishing.Wait()
	return toC(m.server.Unload(m.Name))
}

func (m *model) requestsOf(instance unsafe.Pointer) *sync.WaitGroup {
	requests, _ := m.open.LoadOrStore(instance, new(sync.WaitGroup))
	return requests.(*sync.WaitGroup)
}

func modelOf(instance unsafe.Pointer) (*model, error) {
	var handle unsafe.Pointer
	if err := fromC(C.TRITONBACKEND_ModelInstanceModel(instance, &handle)); err != nil {
		return nil, err
	}
	m, _ := models.Load(handle)
	return m.(*model), nil
}

func load(handle unsafe.Pointer) (*model, error) {
	config, err := configOf(handle)
	if err != nil {
		return nil, err
	}
	m := &model{}
	if m.Model, err = repository.FromConfig(config.Name, config, engine.Options{MaxQueueSize: serve.DefaultQueueSize}); err != nil {
		return nil, err
	}
	if m.Engine = m.Name; m.Weights == "" {
		return nil, fmt.Errorf("%s has no gpt_model_path", m.Name)
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if m.server, err = serve.New(serve.Config{ModelName: m.Name, StallTimeout: time.Hour, Log: log}); err != nil {
		return nil, err
	}
	read := func() ([]repository.Model, error) { return []repository.Model{m.Model}, nil }
	if m.service, err = triton.Mount(m.server, triton.Source{Read: read, Open: repository.Model.Opener}); err != nil {
		return nil, err
	}
	return m, m.service.LoadAll(context.Background())
}

func configOf(handle unsafe.Pointer) (*inference.ModelConfig, error) {
	var message unsafe.Pointer
	if err := fromC(C.TRITONBACKEND_ModelConfig(handle, 1, &message)); err != nil {
		return nil, err
	}
	defer C.TRITONSERVER_MessageDelete(message)
	var text *C.char
	var size C.size_t
	if err := fromC(C.TRITONSERVER_MessageSerializeToJson(message, &text, &size)); err != nil {
		return nil, err
	}
	config := &inference.ModelConfig{}
	return config, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(C.GoBytes(unsafe.Pointer(text), C.int(size)), config)
}

// errorCodes maps HTTP statuses to Triton's error codes. Any other status becomes an invalid argument.
var errorCodes = map[int]C.int{
	http.StatusInternalServerError: 1, http.StatusNotFound: 2, http.StatusServiceUnavailable: 4, http.StatusNotImplemented: 5, serve.StatusClientLeft: 7,
}

const invalidArgument = 3

func toC(err error) unsafe.Pointer {
	if err == nil {
		return nil
	}
	message := C.CString(err.Error())
	defer C.free(unsafe.Pointer(message))
	return C.TRITONSERVER_ErrorNew(cmp.Or(errorCodes[serve.AsError(err).Status], invalidArgument), message)
}

// fromC converts a Triton error to a Go error, and takes ownership of it.
func fromC(failure unsafe.Pointer) error {
	if failure == nil {
		return nil
	}
	defer C.TRITONSERVER_ErrorDelete(failure)
	return errors.New(C.GoString(C.TRITONSERVER_ErrorMessage(failure)))
}
