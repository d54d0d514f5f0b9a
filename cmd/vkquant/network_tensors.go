package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// fileType is how a safetensors file holds an element type of a network.
type fileType struct {
	elem network.Elem
	name string
	// code is that of a float other than f64. Integers have a width in bytes, and a range as far as an int32 holds it.
	code          tensor.DType
	bytes, lo, hi int
}

// fileTypes has the type that a name stands for before any that only borrow it.
var fileTypes = []fileType{
	{elem: network.F32, name: "F32", code: tensor.F32},
	{elem: network.F16, name: "F16", code: tensor.F16},
	{elem: network.BF16, name: "BF16", code: tensor.BF16},
	{elem: network.E4M3, name: "F8_E4M3", code: tensor.E4M3},
	{elem: network.E5M2, name: "F8_E5M2", code: tensor.E5M2},
	{elem: network.F64, name: "F64"},
	{network.Int64, "I64", 0, 8, math.MinInt32, math.MaxInt32},
	{network.Int32, "I32", 0, 4, math.MinInt32, math.MaxInt32},
	{network.Int16, "I16", 0, 2, math.MinInt16, math.MaxInt16},
	{network.Uint16, "U16", 0, 2, 0, math.MaxUint16},
	{network.Int8, "I8", 0, 1, math.MinInt8, math.MaxInt8},
	{network.Uint8, "U8", 0, 1, 0, math.MaxUint8},
	{network.Bool, "BOOL", 0, 1, 0, 1},
	{network.Int4, "I8", 0, 1, -8, 7},
	{network.Uint4, "U8", 0, 1, 0, 15},
}

func findType(match func(fileType) bool) (fileType, bool) {
	if i := slices.IndexFunc(fileTypes, match); i >= 0 {
		return fileTypes[i], true
	}
	return fileType{}, false
}

func typeOf(elem network.Elem) (fileType, bool) {
	return findType(func(t fileType) bool { return t.elem == elem })
}

// readNetworkInputs returns a file's tensor for each input, as runs take it. It leaves their shapes to the session.
func (a *app) readNetworkInputs(path string, g *graph.Graph) (map[string]*tensor.Tensor, error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	inputs := map[string]*tensor.Tensor{}
	for _, port := range networkOf(g).Inputs {
		t, ok := f.Tensor(port.Name)
		if !ok {
			return nil, fmt.Errorf("%s has no tensor for the input %s (%s), only %q", path, port.Name, describePort(port), f.Names())
		}
		if inputs[port.Name], err = readTensor(t, port); err != nil {
			return nil, fmt.Errorf("%s: tensor %s %w", path, port.Name, err)
		}
	}
	for _, name := range f.Names() {
		if inputs[name] == nil {
			a.say(fmt.Sprintf("%s: tensor %s is ignored, since the network has no such input", path, name))
		}
	}
	return inputs, nil
}

// readTensor takes floats of any width for a float port, and integers of any width for another.
func readTensor(t safetensors.Tensor, port network.Port) (*tensor.Tensor, error) {
	to, _ := typeOf(port.Elem)
	from, known := findType(func(f fileType) bool { return f.name == t.DType })
	if !known || from.elem.IsFloat() != port.Elem.IsFloat() {
		return nil, fmt.Errorf("is %s, and the network takes %v", t.DType, port.Elem)
	}
	shape, data := slices.Clone(t.Shape), slices.Clone(t.Data) // the copy is aligned
	if len(shape) == 0 && len(port.Shape) == 0 {
		shape = []int{1}
	}
	if len(shape) == 0 || len(data) == 0 {
		return nil, fmt.Errorf("has the shape %v, and the network takes %s, with no empty axis", t.Shape, describePort(port))
	}
	if port.Elem.IsFloat() {
		values, err := decodeFloats(data, from, to)
		return tensor.FromFloat32(values, shape...), err
	}
	words := make([]int32, len(data)/from.bytes)
	for i := range words {
		var v int64
		for j, b := range data[i*from.bytes:][:from.bytes] {
			v |= int64(b) << (8 * j)
		}
		if spare := 64 - 8*from.bytes; from.lo < 0 {
			v = v << spare >> spare
		}
		if words[i] = int32(v); v < int64(to.lo) || v > int64(to.hi) {
			return nil, fmt.Errorf("holds %d at element %d, and an input of %v takes %d to %d", v, i, port.Elem, to.lo, to.hi)
		}
	}
	return tensor.FromInt32(words, shape...), nil
}

// decodeFloats rounds values to the port's type. Infinities pass, since masks hold them.
func decodeFloats(data []byte, from, to fileType) (values []float32, err error) {
	if from.elem == network.F64 {
		for _, v := range codec.View[float64](data) {
			values = append(values, float32(v))
		}
	} else if values, err = (&tensor.Tensor{Shape: []int{8 * len(data) / from.code.Bits()}, Format: tensor.Format{Code: from.code}, Data: data}).Float32(); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(values, codec.IsNaN); i >= 0 {
		return nil, fmt.Errorf("holds NaN at element %d", i)
	}
	return roundTo(to, values)
}

func roundTo(to fileType, values []float32) ([]float32, error) {
	if to.code == 0 || to.code == tensor.F32 {
		return values, nil
	}
	narrow, err := tensor.FromFloat32(values).Cast(to.code)
	if err != nil {
		return nil, err
	}
	return narrow.Float32()
}

// declared returns a run's result in the type and rank that the network gives its output.
func declared(t *tensor.Tensor, port network.Port) (safetensors.Tensor, error) {
	to, known := typeOf(port.Elem)
	if !known || port.Elem.IsFloat() != t.Format.Code.IsFloat() {
		to, _ = typeOf(map[bool]network.Elem{true: network.F32, false: network.Int64}[t.Format.Code.IsFloat()])
	}
	out := safetensors.Tensor{Name: port.Name, DType: to.name, Shape: t.Shape}
	if port.Shape != nil && len(port.Shape) == 0 && len(t.Data) == 4 {
		out.Shape = []int{}
	}
	switch {
	case to.elem == network.F64:
		wide := make([]float64, len(t.Data)/4)
		for i, v := range codec.View[float32](t.Data) {
			wide[i] = float64(v)
		}
		out.Data = codec.Bytes(wide)
	case to.elem.IsFloat():
		narrow, err := t.Cast(to.code)
		if err != nil {
			return out, err
		}
		out.Data = narrow.Data
	default:
		for _, v := range codec.View[int32](t.Data) {
			for j := range to.bytes {
				out.Data = append(out.Data, byte(v>>(8*j)))
			}
		}
	}
	return out, nil
}
