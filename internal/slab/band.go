package slab

import (
	"fmt"

	"github.com/vkquant/vkquant/tensor"
)

// Band returns count rows of src, from first on, as a source with the same values.
// If first lies inside a block of scales, each row gets a copy of its own.
func Band(src tensor.Source, first, count int) (tensor.Source, error) {
	format, l, err := Layout(src)
	if err != nil {
		return nil, err
	}
	if first < 0 || count < 0 || first+count > l.Rows {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", first, first+count, l.Rows)
	}
	b := &band{src: src, format: format, first: first, shape: []int{count, l.Cols}, step: Step(l, 1)}
	if first%b.step != 0 {
		b.format.Block.Rows = 1
	} else if filler, ok := src.(Filler); ok {
		return filledBand{b, filler}, nil
	}
	return b, nil
}

type filledBand struct {
	*band
	whole Filler
}

func (b filledBand) FillRows(dst *tensor.Tensor, first int) error {
	return b.whole.FillRows(dst, b.first+first)
}

type band struct {
	src         tensor.Source
	format      tensor.Format
	shape       []int
	first, step int
}

func (b *band) Describe() (tensor.Format, []int) { return b.format, b.shape }

func (b *band) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	if lo < 0 || hi < lo || hi > b.shape[0] {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", lo, hi, b.shape[0])
	}
	if b.first%b.step == 0 {
		return b.src.ReadRows(b.first+lo, b.first+hi)
	}
	out, err := tensor.New(b.format, hi-lo, b.shape[1])
	if err != nil {
		return nil, err
	}
	for row, end := b.first+lo, b.first+hi; row < end; {
		start := row - row%b.step
		block, err := Read(b.src, start, min(start+b.step, end))
		if err != nil {
			return nil, err
		}
		for ; row < start+block.Shape[0]; row++ {
			one, err := block.ReadRows(row-start, row-start+1)
			if err == nil {
				err = Paste(out, row-b.first-lo, one)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return out, nil
}
