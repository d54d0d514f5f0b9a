package fake

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/search"
	"github.com/vkquant/vkquant/tensor"
)

// View sees a tensor as [Outer, Across, Inner]. Its format applies to the matrix [Outer × Inner, Across].
type View struct {
	Outer, Across, Inner int
	// Group is the length of a block along Across, and Blocks counts those of the whole tensor.
	Group, Blocks int
}

// View returns the view of a shape. The groups of a convolution's filters lie along their input channels, as ONNX's blocks do.
func (q Quantizer) View(shape []int) (v View, err error) {
	count := 1
	for _, n := range shape {
		count *= n
	}
	switch {
	case count == 0 || len(shape) == 0 || q.Weights && len(shape) < 2 || q.Axis == 1 && len(shape) != 2:
		return v, fmt.Errorf("the shape %v has no rows to quantize", shape)
	case !q.Weights:
		v = View{Outer: count / shape[len(shape)-1], Across: shape[len(shape)-1]}
	case q.Axis == 1:
		v = View{Outer: 1, Across: shape[0]}
	case q.Format.Block.Cols == 0:
		v = View{Outer: shape[0], Across: count / shape[0]}
	default:
		v = View{Outer: shape[0], Across: shape[1]}
	}
	v.Inner = count / v.Outer / v.Across
	l, err := q.Format.Layout(v.Outer*v.Inner, v.Across)
	v.Group, v.Blocks = l.Block.Cols, l.Grid.Rows*l.Grid.Cols
	return v, err
}

// Restore takes values from the matrix's order to the tensor's. They are its elements, or one for each block.
func (v View) Restore(values []float32) []float32 { return swap(values, v.Outer, v.Inner) }

func (v View) matrix(values []float32) []float32 {
	return swap(values, v.Outer, len(values)/v.Outer/v.Inner)
}

// swap exchanges the last two axes of values [count, rows, any].
func swap(values []float32, count, rows int) []float32 {
	if len(values) == 1 || rows == 1 || len(values) == count*rows {
		return values
	}
	out, size := make([]float32, len(values)), len(values)/count
	for i, x := range values {
		at, cols := i%size, size/rows
		out[i-at+at%cols*rows+at/cols] = x
	}
	return out
}

// Quantize returns weights as a packed matrix. The state, of which a and b are the parts, is nil if there is no observer.
func (q Quantizer) Quantize(values []float32, v View, a, b []float32) (*tensor.Tensor, error) {
	if i := minmax.FirstNotFinite(values); i >= 0 {
		return nil, fmt.Errorf("element %d is %v", i, values[i])
	}
	values = slices.Clone(v.matrix(values))
	for i, x := range values {
		values[i] = q.Format.Model.Round(x) // training may have left more bits
	}
	out, err := q.encode(values, v, a, b)
	if err != nil {
		return nil, err
	}
	scales := &tensor.Tensor{Shape: []int{v.Blocks}, Format: tensor.Format{Code: q.Format.Scale}, Data: out.Scales}
	decoded, err := scales.Float32()
	if minmax.FirstNotFinite(decoded) >= 0 {
		return nil, fmt.Errorf("its values are too large for %v: use scale=f32", q.Format)
	}
	return out, err
}

func (q Quantizer) encode(values []float32, v View, a, b []float32) (*tensor.Tensor, error) {
	rule, shape := q.Rule(), []int{v.Outer * v.Inner, v.Across}
	if q.Search && q.Format.Code.IsInt() {
		l, _ := q.Format.Layout(shape...)
		grids := search.Grids(q.Format, l, values, search.Weights(nil, v.Across), search.Quick)
		for i, g := range grids {
			if math.Abs(float64(g.Scale)) < float64(rule.Floor) {
				grids[i].Scale = float32(math.Copysign(float64(rule.Floor), float64(g.Scale)))
			}
		}
		return search.Encode(q.Format, l, values, grids)
	}
	var ranges []minmax.Range
	if q.Observes() {
		if len(a) != v.Blocks || len(b) != v.Blocks {
			return nil, fmt.Errorf("its observer has %d ranges, not %d", len(a), v.Blocks)
		}
		a, b, ranges = v.matrix(a), v.matrix(b), make([]minmax.Range, v.Blocks)
		for i := range ranges {
			ranges[i], _ = q.Range(a[i], b[i])
		}
	}
	return rule.Quantize(values, shape, ranges)
}

// Groups returns the number of blocks along Across.
func (v View) Groups() int { return codec.CeilDiv(v.Across, v.Group) }
