//go:build linux && cgo

package main

// #include "triton.h"
import "C"

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Triton's constants.
const (
	gaugeKind       = 1
	stringParameter = 0
)

// metricsPeriod is how often the engine's gauges are pushed to Triton, which does not poll for them.
const metricsPeriod = 100 * time.Millisecond

// families holds Triton's metric family handles by name. Models share them, so they are never deleted.
var families sync.Map

// gauges holds Triton's metric handles for one model, by name and labels.
type gauges map[string]unsafe.Pointer

// publishMetrics copies the nv_trt_llm metric families to Triton until ctx ends. Triton provides the others itself.
func (m *model) publishMetrics(ctx context.Context) {
	registry, handles := prometheus.NewRegistry(), gauges{}
	registry.MustRegister(m.service.ModelMetrics())
	defer handles.delete()
	for ticks := time.Tick(metricsPeriod); ; {
		if err := handles.update(registry); err != nil {
			m.server.Log().Warn("Triton takes no metrics from the engine", "cause", err)
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (g gauges) update(from prometheus.Gatherer) error {
	gathered, err := from.Gather()
	if err != nil {
		return err
	}
	for _, family := range gathered {
		if !strings.HasPrefix(family.GetName(), "nv_trt_llm_") {
			continue
		}
		for _, metric := range family.Metric {
			key := fmt.Sprint(family.GetName(), metric.Label)
			if g[key] == nil {
				handle, err := newGauge(family, metric.Label)
				if err != nil {
					return err
				}
				g[key] = handle
			}
			if err := fromC(C.TRITONSERVER_MetricSet(g[key], C.double(metric.Gauge.GetValue()))); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g gauges) delete() {
	for _, handle := range g {
		_ = fromC(C.TRITONSERVER_MetricDelete(handle)) // fails only if the family has been deleted
	}
}

func newGauge(family *dto.MetricFamily, labels []*dto.LabelPair) (gauge unsafe.Pointer, err error) {
	var texts cStrings
	defer texts.free()
	handle, known := families.Load(family.GetName())
	if !known {
		var fresh unsafe.Pointer
		if err := fromC(C.TRITONSERVER_MetricFamilyNew(&fresh, gaugeKind, texts.add(family.GetName()), texts.add(family.GetHelp()))); err != nil {
			return nil, err
		}
		handle, _ = families.LoadOrStore(family.GetName(), fresh)
	}
	parameters := make([]unsafe.Pointer, len(labels))
	for i, label := range labels {
		parameters[i] = C.TRITONSERVER_ParameterNew(texts.add(label.GetName()), stringParameter, unsafe.Pointer(texts.add(label.GetValue())))
		defer C.TRITONSERVER_ParameterDelete(parameters[i])
	}
	err = fromC(C.TRITONSERVER_MetricNew(&gauge, handle.(unsafe.Pointer), &parameters[0], C.uint64_t(len(parameters))))
	return gauge, err
}

// cStrings collects C strings so that they can be freed together.
type cStrings []*C.char

func (s *cStrings) add(text string) *C.char {
	*s = append(*s, C.CString(text))
	return (*s)[len(*s)-1]
}

func (s *cStrings) free() {
	for _, text := range *s {
		C.free(unsafe.Pointer(text))
	}
}
