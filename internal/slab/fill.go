package slab

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/tensor"
)

// cached is the size of a piece that stays in a core's own cache from one stage to the next, in elements.
const cached = 1 << 18

// Filler is a source that can write to its reader's memory, so that a model is read without making garbage.
type Filler interface {
	tensor.Source
	// FillRows overwrites all of dst, a matrix of the source's format and width, with the rows from first on.
	// The caller has checked them as ReadRows would. Calls may be concurrent.
	FillRows(dst *tensor.Tensor, first int) error
}

// Fresh is ReadRows for a Filler.
func Fresh(src Filler, lo, hi int) (*tensor.Tensor, error) {
	format, l, err := Layout(src)
	if err != nil {
		return nil, err
	}
	if lo < 0 || hi < lo || hi > l.Rows {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", lo, hi, l.Rows)
	}
	part, err := tensor.New(format, hi-lo, l.Cols)
	if err != nil || lo == hi {
		return part, err
	}
	return part, src.FillRows(part, lo)
}

var spares = sync.Pool{New: func() any { return new(tensor.Tensor) }}

// Borrow lends use a matrix that holds whatever it held last.
func Borrow(format tensor.Format, rows, cols int, use func(*tensor.Tensor) error) error {
	l, err := format.Layout(rows, cols)
	if err != nil {
		return err
	}
	t := spares.Get().(*tensor.Tensor)
	defer spares.Put(t)
	resize := func(plane []byte, size int) []byte { return slices.Grow(plane[:0], size)[:size] }
	t.Format, t.Shape = format, append(t.Shape[:0], rows, cols)
	t.Data, t.Scales, t.Zeros = resize(t.Data, l.DataBytes), resize(t.Scales, l.ScaleBytes), resize(t.Zeros, l.ZeroBytes)
	return use(t)
}

// Spread visits all rows of src from several goroutines, in pieces that start at multiples of align and last only for
// the visit. Unless src is a Filler, it is read in order, by the caller's goroutine.
func Spread(ctx context.Context, src tensor.Source, align int, visit func(row int, part *tensor.Tensor) error) error {
	format, l, err := Layout(src)
	if err != nil {
		return err
	}
	step := Step(l, align)
	filler, ok := src.(Filler)
	if !ok {
		return Each(ctx, src, 0, l.Rows, align, func(row int, whole *tensor.Tensor) error {
			own, _ := whole.Layout() // Each checked it
			return parallel.Ranges(codec.CeilDiv(own.Rows, step), step*l.Cols, func(lo, hi int) error {
				part, err := whole.ReadRows(lo*step, min(hi*step, own.Rows))
				if err != nil {
					return err
				}
				return visit(row+lo*step, part)
			})
		})
	}
	// Each goroutine has one run of rows, so that two seldom wait for the same fresh page.
	rows := codec.RoundUp(max(cached/max(l.Cols, 1), 1), step)
	return parallel.Ranges(codec.CeilDiv(l.Rows, step), step*l.Cols/4, func(lo, hi int) (err error) {
		for row, end := lo*step, min(hi*step, l.Rows); row < end && err == nil; row += rows {
			if err = ctx.Err(); err != nil {
				break
			}
			err = Borrow(format, min(rows, end-row), l.Cols, func(part *tensor.Tensor) error {
				if err := filler.FillRows(part, row); err != nil {
					return err
				}
				return visit(row, part)
			})
		}
		return err
	})
}
