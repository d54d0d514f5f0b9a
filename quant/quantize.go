// Package quant parses quantization schemes and turns float tensors into packed int1..8 and float8 ones.
package quant

import (
	"context"
	"fmt"
	"sync"

	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Method is a way to choose scales and codes. The empty Method is the default, which is MinMax.
type Method string

// MinMax takes each block's scale from its range. Its codes, scales and zero points are torchao's, bit for bit.
const MinMax Method = "minmax"

// Validate reports an unknown method.
func (m Method) Validate() error {
	if m != "" && m != MinMax {
		return fmt.Errorf("unknown quantization method %q: use %s", string(m), MinMax)
	}
	return nil
}

// Quantize returns src in the weight format of a scheme such as "int4,group=32,asym". See [ParseScheme].
func Quantize(src tensor.Source, scheme string, method Method) (*tensor.Tensor, error) {
	s, err := ParseScheme(scheme)
	if err != nil {
		return nil, err
	}
	stored, _, err := slab.Layout(src)
	if err != nil {
		return nil, err
	}
	lazy, err := Lazy(src, s.WeightFormat(stored), method)
	if err != nil {
		return nil, err
	}
	return slab.All(context.Background(), lazy)
}

// Lazy returns a source that converts the rows of src to format as they are read. A dense format is a plain cast.
// Reading fails on a NaN, an infinity, or a value too large for the format.
// A source that is already in the format is returned as it is, unchecked.
func Lazy(src tensor.Source, format tensor.Format, method Method) (tensor.Source, error) {
	if err := method.Validate(); err != nil {
		return nil, err
	}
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
	case format.Shift == tensor.Offset || format.Super > 0 || format.Code == tensor.NL4:
		return nil, fmt.Errorf("the %s method cannot make %v", MinMax, format)
	case !format.Quantized() && !format.Code.IsFloat():
		return nil, fmt.Errorf("%v codes need a scale type", format.Code)
	}
	q := &lazy{src: src, from: from, format: format, shape: shape, layout: l}
	q.ranges = sync.OnceValues(q.scan)
	return q, nil
}

type lazy struct {
	src          tensor.Source
	format       tensor.Format
	shape        []int
	from, layout tensor.Layout
	ranges       func() ([]minmax.Range, error)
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

func (q *lazy) convert(lo, hi int) (*tensor.Tensor, error) {
	values, err := q.values(lo, hi)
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

// values returns rows of the source as finite floats.
func (q *lazy) values(lo, hi int) ([]float32, error) {
	start := lo - lo%slab.Step(q.from, 1)
	part, err := slab.Read(q.src, start, hi)
	if err != nil {
		return nil, err
	}
	values, err := part.Float32()
	if err != nil {
		return nil, err
	}
	values = values[(lo-start)*q.layout.Cols:]
	for i, v := range values {
		if !minmax.Finite(v) {
			return nil, q.badValue(lo, i, v)
		}
	}
	return values, nil
}

func (q *lazy) badValue(firstRow, index int, v float32) error {
	return fmt.Errorf("row %d, column %d is %v, which cannot become %v", firstRow+index/q.layout.Cols, index%q.layout.Cols, v, q.format)
}

func (q *lazy) checkScales(out *tensor.Tensor) error {
	count := len(out.Scales) * 8 / q.format.Scale.Bits()
	scales, err := (&tensor.Tensor{Shape: []int{count}, Format: tensor.Format{Code: q.format.Scale}, Data: out.Scales}).Float32()
	for _, s := range scales {
		if !minmax.Finite(s) {
			return fmt.Errorf("values are too large for %v from %v: use wider floats, such as scale=f32", q.format, q.format.Model)
		}
	}
	return err
}

// scan finds the ranges of blocks that span all rows, in a pass of its own.
func (q *lazy) scan() ([]minmax.Range, error) {
	ranges := make([]minmax.Range, q.layout.Grid.Cols)
	rows := max(1<<18/max(q.layout.Cols, 1), 1)
	for lo := 0; lo < q.layout.Rows; lo += rows {
		values, err := q.values(lo, min(lo+rows, q.layout.Rows))
		if err != nil {
			return nil, err
		}
		minmax.Widen(ranges, values, q.layout)
	}
	return ranges, nil
}
