package onnx

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// planes is a packed tensor in the terms of DequantizeLinear: a matrix of codes, with a scale for all, for each row
// or for each block of a row. Shifts holds zero points or offsets in the shape of the scales.
type planes struct {
	format         tensor.Format
	layout         tensor.Layout
	codes          []byte
	scales, shifts []float32
}

func split(ctx context.Context, src tensor.Source) (p planes, err error) {
	if p.format, p.layout, err = slab.Layout(src); err != nil {
		return p, err
	}
	across := p.layout.Grid.Cols
	err = slab.Each(ctx, src, 0, p.layout.Rows, 1, func(_ int, part *tensor.Tensor) error {
		codes, scales, shifts, err := part.Unpack()
		if err != nil {
			return err
		}
		if p.format.Code.IsFloat8() {
			p.codes = append(p.codes, part.Data...)
		} else {
			for _, code := range codes {
				p.codes = append(p.codes, byte(int(code)))
			}
		}
		for row := range part.Shape[0] {
			at := row / p.layout.Block.Rows * across
			p.scales, p.shifts = append(p.scales, scales[at:at+across]...), append(p.shifts, shifts[at:at+across]...)
		}
		return nil
	})
	return p, err
}

// codeType returns the narrowest type that holds a format's codes, among those that runtimes have.
func codeType(f tensor.Format) network.Elem {
	narrow := f.Code.IsInt() && f.Code.Bits() <= 4
	switch {
	case f.Code == tensor.E4M3:
		return network.E4M3
	case f.Code == tensor.E5M2:
		return network.E5M2
	case f.Shift == tensor.Offset && narrow:
		return network.Uint4
	case f.Shift == tensor.Offset:
		return network.Uint8
	case narrow:
		return network.Int4
	}
	return network.Int8
}

// dequantize replaces a packed constant with its codes, and returns them times their scales.
// It leaves any offsets for finishPacked, as the value made as "offsets".
func (e *exporter) dequantize(name string, p planes) string {
	l, elem := p.layout, codeType(p.format)
	codes := &network.Constant{Elem: elem, Shape: []int{l.Rows, l.Cols}, Data: p.codes}
	if elem.IsFloat() {
		codes.Data, codes.Source = nil, &tensor.Tensor{Shape: codes.Shape, Format: tensor.Format{Code: p.format.Code}, Data: p.codes}
	}
	e.out.Constants[name], e.elems[name] = codes, elem
	grid, attrs := []int{l.Rows, l.Grid.Cols}, network.Attrs{"axis": 1, "block_size": l.Block.Cols}
	switch {
	case l.Grid == tensor.Block{Rows: 1, Cols: 1}:
		grid, attrs = nil, nil
	case l.Grid.Cols == 1:
		grid, attrs = grid[:1], network.Attrs{"axis": 0}
	}
	scales, shifts := p.scales[:count(grid)], p.shifts[:count(grid)]
	inputs := []string{name, e.constant("scale", network.Floats(scales, grid...))}
	if p.format.Shift == tensor.Offset {
		e.once("offsets", name, func() string { return e.offsets(shifts, l) })
	} else if !elem.IsFloat() {
		zeros := &network.Constant{Elem: elem, Shape: grid}
		for _, zero := range shifts {
			zeros.Data = append(zeros.Data, byte(int(zero)))
		}
		inputs = append(inputs, e.constant("zero_point", zeros))
	}
	return e.op("DequantizeLinear", attrs, inputs...)
}

// offsets returns a value that broadcasts to the matrix of codes.
func (e *exporter) offsets(values []float32, l tensor.Layout) string {
	offsets := e.constant("offset", network.Floats(values, len(values)/l.Grid.Cols, l.Grid.Cols))
	if l.Grid.Cols == 1 {
		return offsets
	}
	blocks := make([]int, l.Cols)
	for col := range blocks {
		blocks[col] = col / l.Block.Cols
	}
	return e.op("Gather", network.Attrs{"axis": 1}, offsets, e.ints(blocks...))
}

// finishPacked adds offsets to what dequantize gave, rounds if asked to, and restores the shape.
func (e *exporter) finishPacked(name, values string, format tensor.Format, shape []int, rounds bool) string {
	what, round := "exact", func(value string) string { return value }
	if model, half := map[tensor.DType]network.Elem{tensor.F16: network.F16, tensor.BF16: network.BF16}[format.Model]; half && rounds {
		what, round = "rounded", func(value string) string { return e.cast(e.cast(value, model), network.F32) }
	}
	return e.once(what, name, func() string {
		if values = round(values); format.Shift == tensor.Offset {
			values = round(e.op("Add", nil, values, e.made[[2]string{"offsets", name}]))
		}
		if !slices.Equal(shape, e.out.Constants[name].Shape) {
			values = e.op("Reshape", nil, values, e.ints(shape...))
		}
		return values
	})
}
