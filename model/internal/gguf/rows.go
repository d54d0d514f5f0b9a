package gguf

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/tensor"
)

// rows is count outputs of a stored tensor, from first on, in transformers' order.
type rows struct {
	stored       gguf.Tensor
	format       tensor.Format
	first, count int
	// head, if not 0, is the width of heads that are stored with their two halves interleaved.
	head int
	// scale serves E4M3 codes.
	scale float32
}

// place returns where an output is stored. Row i of a head's first half is at 2i, and of its second at 2i+1.
func (r *rows) place(row int) int {
	if r.head == 0 {
		return r.first + row
	}
	i, half := row%r.head, r.head/2
	return r.first + row - i + i%half*2 + i/half
}

func (r *rows) Describe() (tensor.Format, []int) { return r.format, []int{r.count, r.stored.Shape[1]} }

func (r *rows) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	if lo < 0 || hi < lo || hi > r.count {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", lo, hi, r.count)
	}
	unit := max(r.head, 1)
	start, end := r.first+lo-lo%unit, r.first+codec.RoundUp(hi, unit)
	part, err := r.stored.ReadRows(start, end)
	if err != nil {
		return nil, err
	}
	if r.head > 0 && end > start {
		// Every type's scales belong to single rows, so each plane moves in the same way.
		for _, plane := range []*[]byte{&part.Data, &part.Scales, &part.Zeros} {
			size := len(*plane) / (end - start)
			moved := make([]byte, 0, (hi-lo)*size)
			for row := lo; row < hi; row++ {
				moved = append(moved, (*plane)[(r.place(row)-start)*size:][:size]...)
			}
			*plane = moved
		}
	}
	if part.Shape[0], part.Format = hi-lo, r.format; r.format.Code == tensor.E4M3 && hi > lo {
		part.Scales = codec.Bytes([]float32{r.scale})
	}
	return part, nil
}

// vector reads a bias or a norm, whose outputs are its elements.
func (r *rows) vector() (tensor.Source, error) {
	all, err := floats(r.stored)
	if err != nil {
		return nil, err
	}
	values := make([]float32, r.count)
	for i := range values {
		values[i] = all[r.place(i)]
	}
	return tensor.FromFloat32(values), nil
}

// floats reads a tensor of one row.
func floats(t gguf.Tensor) ([]float32, error) {
	row, err := t.ReadRows(0, 1)
	if err != nil {
		return nil, err
	}
	return row.Float32()
}
