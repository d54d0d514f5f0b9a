package split

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// partOf returns a rank's part of a source. A source that quantizes as it is read still sees whole rows and blocks,
// so the part has the codes and scales that it has on one device.
func partOf(src tensor.Source, c cut, rank int) (tensor.Source, error) {
	if s, ok := src.(*Stored); ok {
		return s.part(c, rank)
	}
	if !c.divides() {
		return src, nil
	}
	format, shape := src.Describe()
	p := &part{src: src, cut: c, rank: rank, format: format, shape: c.typeOf(ir.Type{Shape: ir.Fixed(shape...)}, rank).Sizes()}
	if len(shape) != 2 || c.repeat > 1 {
		return p, nil
	}
	lo, hi := c.span(rank, shape[c.axis])
	if c.axis == 0 {
		return slab.Band(src, lo, hi-lo)
	}
	return columns{p, lo}, nil
}

// part serves any cut of dense elements. It reads the whole source each time, which suits the vectors and the weights in
// training that it is for.
type part struct {
	src    tensor.Source
	cut    cut
	rank   int
	format tensor.Format
	shape  []int
}

func (p *part) Describe() (tensor.Format, []int) { return p.format, p.shape }

func (p *part) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	all, err := slab.Whole(context.Background(), p.src)
	if err != nil {
		return nil, err
	}
	out, err := tensor.New(p.format, p.shape...)
	if err != nil {
		return nil, err
	}
	takePart(out.Data, all.Data, p.cut, p.rank, p.cut.period(all.Shape)*p.format.Code.Bits()/8)
	return out.ReadRows(lo, hi)
}

// takePart copies a rank's share of each period of all.
func takePart(dst, all []byte, c cut, rank, period int) {
	for lo, hi := c.span(rank, period); len(all) > 0; all = all[period:] {
		dst = dst[copy(dst, all[lo:hi]):]
	}
}

// columns is the part of a matrix that starts at a column, on a whole byte and a whole block.
type columns struct {
	*part
	first int
}

func (c columns) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	rows, err := slab.Read(c.src, lo, hi)
	if err != nil {
		return nil, err
	}
	out, err := tensor.New(c.format, hi-lo, c.shape[1])
	if err != nil || lo == hi {
		return out, err
	}
	from, _ := rows.Layout()
	copyColumns(out.Data, rows.Data, hi-lo, c.first*c.format.Code.Bits()/8)
	if !c.format.Quantized() {
		return out, nil
	}
	// Before the first column lie as many bytes of each plane as a row of that width has.
	var before tensor.Layout
	if from.Grid.Cols > 1 {
		before, _ = c.format.Layout(1, c.first)
	}
	copyColumns(out.Scales, rows.Scales, from.Grid.Rows, before.ScaleBytes)
	copyColumns(out.Zeros, rows.Zeros, from.Grid.Rows, before.ZeroBytes)
	return out, nil
}

// copyColumns fills each row of dst from the same row of src, less its first bytes.
func copyColumns(dst, src []byte, rows, skip int) {
	narrow, wide := len(dst)/rows, len(src)/rows
	for row := range rows {
		copy(dst[row*narrow:][:narrow], src[row*wide+skip:])
	}
}

// orderPart returns a rank's part of a Permute's order, which counts from the rank's own first column.
func orderPart(order *ir.Node, c cut, rank int) (*tensor.Tensor, error) {
	values := orderOf(order)
	lo, hi := c.span(rank, len(values))
	out, err := tensor.New(ir.Index, hi-lo)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", order.Name, err)
	}
	for i, column := range values[lo:hi] {
		codec.View[int32](out.Data)[i] = column - int32(lo)
	}
	return out, nil
}
