package gguf

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/internal/slab"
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

func (r *rows) ReadRows(lo, hi int) (*tensor.Tensor, error) { return slab.Fresh(r, lo, hi) }

func (r *rows) FillRows(dst *tensor.Tensor, lo int) error {
	if r.format.Code == tensor.E4M3 {
		copy(dst.Scales, codec.Bytes([]float32{r.scale}))
	}
	if r.head == 0 {
		return r.stored.FillRows(dst, r.first+lo)
	}
	count := dst.Shape[0]
	start, end := r.first+lo-lo%r.head, r.first+codec.RoundUp(lo+count, r.head)
	format, _ := r.stored.Type.Format() // which open checked
	return slab.Borrow(format, end-start, dst.Shape[1], func(heads *tensor.Tensor) error {
		err := r.stored.FillRows(heads, start)
		// Every type's scales belong to single rows, so each plane moves in the same way.
		for _, plane := range [][2][]byte{{dst.Data, heads.Data}, {dst.Scales, heads.Scales}, {dst.Zeros, heads.Zeros}} {
			size := len(plane[1]) / (end - start)
			for row := range count {
				copy(plane[0][row*size:], plane[1][(r.place(lo+row)-start)*size:][:size])
			}
		}
		return err
	})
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
