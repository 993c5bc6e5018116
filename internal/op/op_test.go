package op

import (
	"reflect"
	"testing"
)

// fill gives every pointer and slice under v a target, and collects the values, weights and tensors.
func fill(v reflect.Value, found map[any]bool) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		switch v.Interface().(type) {
		case *Value, *Weight, *Tensor:
			found[v.Interface()] = true
		default:
			fill(v.Elem(), found)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), found)
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, found)
		}
	default:
	}
}

// A parameter that an op forgets to list would be left out of engines, and stay random when one is opened.
func TestOpsListAllTheirOperands(t *testing.T) {
	for _, o := range []Op{
		&Embed{}, &Norm{}, &Linear{}, &Add{}, &Mul{}, &Attention{}, &LatentAttention{}, &JointNorm{}, &ShardRMS{}, &Route{}, &Experts{}, &Conv{}, &Recurrence{}, &GatedNorm{}, &Pick{}, &Collective{}, &Output{},
	} {
		unlisted := map[any]bool{}
		fill(reflect.ValueOf(o).Elem(), unlisted)
		m := Model{Main: Program{o}}
		for _, v := range append(Reads(o), Writes(o)...) {
			delete(unlisted, v)
		}
		for _, w := range m.Weights() {
			delete(unlisted, w)
		}
		for _, vector := range m.Vectors() {
			delete(unlisted, vector)
		}
		for operand := range unlisted {
			t.Errorf("%T does not list a %T", o, operand)
		}
	}
}
