// Package convert changes the format of a tensor source as it is read, a few rows at a time.
package convert

import (
	"fmt"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/internal/search"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Options says how integer codes are chosen. Float8 ones always come from each block's range, which no search improves on.
type Options struct {
	// Rounds is the effort of the search. With 0 there is none, and codes are torchao's.
	Rounds int
	// Squares, if set, returns the mean square of the input that each column will meet, or nil if that is unknown.
	// It is called once, when rows are first read.
	Squares func() ([]float32, error)
}

// Lazy returns src in another format. A source that is already in the format is returned as it is.
func Lazy(src tensor.Source, format tensor.Format, opts Options) (tensor.Source, error) {
	stored, from, err := slab.Layout(src)
	if err != nil {
		return nil, err
	}
	_, shape := src.Describe()
	l, err := format.Layout(shape...)
	switch {
	case err != nil:
		return nil, err
	case stored == format:
		return src, nil
	case format.Super > 0 || format.Code == tensor.NL4:
		return nil, fmt.Errorf("%v can be read but not made", format)
	case format.Shift == tensor.Offset && opts.Rounds == 0:
		return nil, fmt.Errorf("the minmax method cannot make %v: use asym, or the method search", format)
	case !format.Quantized() && !format.Code.IsFloat():
		return nil, fmt.Errorf("%v codes need a scale type", format.Code)
	}
	q := &lazy{src: src, from: from, format: format, shape: shape, layout: l}
	if format.Code.IsInt() {
		q.rounds = opts.Rounds
	}
	q.ranges, q.grids = sync.OnceValues(q.scanRanges), sync.OnceValues(q.scanGrids)
	q.weights = sync.OnceValues(func() (_ []float32, err error) {
		var squares []float32
		if opts.Squares != nil {
			squares, err = opts.Squares()
		}
		return search.Weights(squares, l.Cols), err
	})
	return q, nil
}

type lazy struct {
	src          tensor.Source
	format       tensor.Format
	shape        []int
	from, layout tensor.Layout
	rounds       int
	weights      func() ([]float32, error)
	// For blocks that span all rows, which take passes of their own.
	ranges func() ([]minmax.Range, error)
	grids  func() ([]search.Grid, error)
}

func (q *lazy) Describe() (tensor.Format, []int) { return q.format, q.shape }

func (q *lazy) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	step := slab.Step(q.layout, 1)
	if lo < 0 || hi < lo || hi > q.layout.Rows || lo%step != 0 {
		return nil, fmt.Errorf("cannot read rows %d to %d of a %v tensor of %d rows", lo, hi, q.format, q.layout.Rows)
	}
	// A block's scale depends on all its rows, even those not asked for.
	end := min(hi+(step-hi%step)%step, q.layout.Rows)
	out, err := tensor.New(q.format, end-lo, q.layout.Cols)
	if err != nil {
		return nil, err
	}
	var pasting sync.Mutex // the parts of a tensor-wide block share one scale
	err = parallel.Ranges((end-lo+step-1)/step, step*q.layout.Cols, func(first, last int) error {
		part, err := q.convert(lo+first*step, min(lo+last*step, end))
		if err != nil {
			return err
		}
		pasting.Lock()
		defer pasting.Unlock()
		return slab.Paste(out, first*step, part)
	})
	if err != nil {
		return nil, err
	}
	return out.ReadRows(0, hi-lo)
}

// buffers spares the collector four bytes for each weight of a bf16 model.
var buffers = sync.Pool{New: func() any { return new([]float32) }}

func (q *lazy) convert(lo, hi int) (*tensor.Tensor, error) {
	buffer := buffers.Get().(*[]float32)
	defer buffers.Put(buffer)
	values, err := q.values(buffer, lo, hi)
	if err != nil {
		return nil, err
	}
	shape := []int{hi - lo, q.layout.Cols}
	if !q.format.Quantized() {
		for i, v := range values {
			if !minmax.Finite(q.format.Code.Round(v)) {
				return nil, q.badValue(lo, i, v)
			}
		}
		return tensor.FromFloat32(values, shape...).Cast(q.format.Code)
	}
	if q.rounds > 0 {
		return q.search(values, shape)
	}
	var ranges []minmax.Range
	if q.layout.Grid.Rows == 1 && hi > lo {
		if ranges, err = q.ranges(); err != nil {
			return nil, err
		}
	}
	out, err := minmax.Rule{Format: q.format}.Quantize(values, shape, ranges)
	if err != nil {
		return nil, err
	}
	return out, q.checkScales(out)
}

func (q *lazy) search(values []float32, shape []int) (*tensor.Tensor, error) {
	weights, err := q.weights()
	if err != nil {
		return nil, err
	}
	l, _ := q.format.Layout(shape...)
	var grids []search.Grid
	if q.layout.Grid.Rows > 1 || len(values) == 0 {
		grids = search.Grids(q.format, l, values, weights, q.rounds)
	} else if grids, err = q.grids(); err != nil {
		return nil, err
	}
	for _, g := range grids {
		if !minmax.Finite(g.Scale) || !minmax.Finite(g.Offset) {
			return nil, q.tooLarge()
		}
	}
	return search.Encode(q.format, l, values, grids)
}

// values returns rows of the source as finite floats, which may be in the buffer.
func (q *lazy) values(buffer *[]float32, lo, hi int) ([]float32, error) {
	start := lo - lo%slab.Step(q.from, 1)
	part, err := slab.Read(q.src, start, hi)
	if err != nil {
		return nil, err
	}
	var values []float32
	if count := len(part.Data) / 2; part.Format == (tensor.Format{Code: tensor.BF16}) {
		values = slices.Grow((*buffer)[:0], count)[:count]
		codec.DecodeBF16(values, part.Data)
		*buffer = values
	} else if values, err = part.Float32(); err != nil {
		return nil, err
	}
	values = values[(lo-start)*q.layout.Cols:]
	if i := minmax.FirstNotFinite(values); i >= 0 {
		return nil, q.badValue(lo, i, values[i])
	}
	return values, nil
}

func (q *lazy) badValue(firstRow, index int, v float32) error {
	return fmt.Errorf("row %d, column %d is %v, which cannot become %v", firstRow+index/q.layout.Cols, index%q.layout.Cols, v, q.format)
}

func (q *lazy) checkScales(out *tensor.Tensor) error {
	count := len(out.Scales) * 8 / q.format.Scale.Bits()
	scales, err := (&tensor.Tensor{Shape: []int{count}, Format: tensor.Format{Code: q.format.Scale}, Data: out.Scales}).Float32()
	if minmax.FirstNotFinite(scales) >= 0 {
		return q.tooLarge()
	}
	return err
}

func (q *lazy) tooLarge() error {
	return fmt.Errorf("values are too large for %v from %v: use wider floats, such as scale=f32", q.format, q.format.Model)
}

// scan visits all rows in order, in pieces that depend on the shape alone.
func (q *lazy) scan(visit func(values []float32)) error {
	rows := max(1<<18/max(q.layout.Cols, 1), 1)
	var buffer []float32
	for lo := 0; lo < q.layout.Rows; lo += rows {
		values, err := q.values(&buffer, lo, min(lo+rows, q.layout.Rows))
		if err != nil {
			return err
		}
		visit(values)
	}
	return nil
}

func (q *lazy) scanRanges() ([]minmax.Range, error) {
	ranges := make([]minmax.Range, q.layout.Grid.Cols)
	return ranges, q.scan(func(values []float32) { minmax.Widen(ranges, values, q.layout) })
}

func (q *lazy) scanGrids() ([]search.Grid, error) {
	weights, err := q.weights()
	l, fits := q.layout, make([]*search.Fit, q.layout.Grid.Cols)
	for g := range fits {
		fits[g] = search.NewFit(q.format, q.rounds)
	}
	grids := make([]search.Grid, len(fits))
	for pass := 0; pass < search.Passes && err == nil; pass++ {
		err = q.scan(func(values []float32) {
			for row := range slices.Chunk(values, l.Cols) {
				for g, fit := range fits {
					lo, hi := g*l.Block.Cols, min((g+1)*l.Block.Cols, l.Cols)
					fit.Add(row[lo:hi], weights[lo:hi])
				}
			}
		})
		for g, fit := range fits {
			fit.Next()
			grids[g] = fit.Best()
		}
	}
	return grids, err
}
