package weights

import (
	"fmt"
	"path"
	"strings"
)

// module returns the module whose weights spec asks for, or nil if they cannot be quantized.
func (f *file) module(spec Spec) *module {
	if f.importer == nil || len(spec.Shape) != 2 || path.Ext(spec.Name) != ".weight" {
		return nil
	}
	outputs, inputs := spec.Shape[0], spec.Shape[1]
	if spec.Parts > 1 {
		outputs = Axis{spec.Parts, fmt.Sprint(spec.Parts)}.Times(outputs)
	}
	m := &module{file: f, name: f.find(moduleOf(spec.Name)), class: "Linear", rows: outputs.Size, cols: inputs.Size, keys: outputs.Key + ", " + inputs.Key}
	if last := path.Ext("." + m.name); strings.Contains(last, "embed") || last == ".wte" || last == ".wpe" {
		m.class = "Embedding"
	} else if spec.Transposed {
		m.class = "Conv1D"
	}
	return m
}

// quantized returns packed weights and the order of their columns, or nil for plain floats.
func (f *file) quantized(spec Spec) (*matrix, []int32, error) {
	m := f.module(spec)
	if m == nil {
		return nil, nil, nil
	}
	x := f.importer.matrix(m)
	if f.importer.activations(m); m.err != nil || x == nil { // which checks their tensors, even if they go unused
		return nil, nil, m.err
	}
	x.rows, x.cols = m.rows, m.cols
	if _, err := x.format.Layout(x.rows, x.cols); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", f.Where(spec.Name), err)
	}
	x, order := x.sorted()
	if spec.Parts > 1 {
		x = x.window(spec.Part*spec.Shape[0].Size, spec.Shape[0].Size)
	}
	return x, order, nil
}

// Input serves InputOf. A tied head has an input of its own, and the table's weights.
func (f *file) Input(spec Spec) (in Input, err error) {
	m := f.module(spec)
	if m == nil {
		return in, nil
	}
	in.Activations = f.importer.activations(m)
	for name, alias := range f.aliases {
		if alias == moduleOf(spec.Name) {
			spec.Name = name + ".weight"
		}
	}
	x, order, err := f.quantized(spec)
	if err != nil {
		return in, err
	}
	if x != nil {
		in.Weights, in.Order = x.format, order
	}
	return in, m.err
}
