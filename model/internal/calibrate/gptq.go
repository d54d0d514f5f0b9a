package calibrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/convert"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/search"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// tiedDamping holds back the corrections to a table that is also looked up, where they are plain error.
const tiedDamping = 0.1

// GPTQ quantizes each original that a Linear reads, on the inputs that the layers before it give once they are quantized.
// It returns them by name.
func GPTQ(ctx context.Context, job Job) (map[string]tensor.Source, error) {
	p, codes := newPass(ctx, job), map[string]tensor.Source{}
	steps := p.steps()
	end, total := 0, 0
	for i, n := range steps {
		if p.quantizes(n) {
			end, total = i+1, total+size(n.Inputs[1])
		}
	}
	var h hessian
	var input *ir.Node // of h
	progress := 0
	p.Progress(0, total)
	p.forward(steps[:end], func(*ir.Node) bool { return false }, func(i int, n *ir.Node) {
		if p.quantizes(n) {
			w := n.Inputs[1]
			if x := origin(n.Inputs[0]); x != input {
				h = hessian{} // frees it
				h, input = p.hessian(p.value(x), p.damping(n)), x
			}
			t := p.round(p.Originals[w.Name], w.Type.Format, h, func(count int) {
				progress += count
				p.Progress(progress, total)
			})
			if p.err != nil {
				p.err = fmt.Errorf("%s: %w", n.Name, p.err)
				return
			}
			p.weights[w.Name], codes[w.Name] = t, t
		}
		if i < end-1 && p.err == nil {
			p.value(n)
		}
	})
	return codes, p.err
}

func (p *pass) quantizes(n *ir.Node) bool {
	return is[ir.Linear](n) && p.Originals[n.Inputs[1].Name] != nil
}

func size(param *ir.Node) int { return param.Type.Shape[0].Size * param.Type.Shape[1].Size }

func (p *pass) damping(linear *ir.Node) float32 {
	damp := damping(p.value(linear.Inputs[0]))
	if slices.ContainsFunc(p.Graph.Nodes, func(n *ir.Node) bool { return is[ir.Embedding](n) && n.Inputs[0] == linear.Inputs[1] }) {
		damp += tiedDamping
	}
	return damp
}

// round returns src in a format. The scales are searched for first, so groups stay as they lie whatever the order of rounding.
func (m *machine) round(src tensor.Source, format tensor.Format, h hessian, advance func(weights int)) *tensor.Tensor {
	plain, err := convert.Lazy(src, format, convert.Options{Rounds: search.Thorough, Squares: func() ([]float32, error) { return h.costs, nil }})
	if m.fail(err); m.err != nil {
		return nil
	}
	out, err := slab.All(m.ctx, plain)
	if m.fail(err); err != nil {
		return nil
	}
	l, _ := out.Layout()
	// Each band uploads the whole factor, so it needs enough rows to be worth that.
	rows := codec.RoundUp(2048, slab.Step(l, 1))
	for lo := 0; lo < l.Rows && m.err == nil; lo += rows {
		hi := min(lo+rows, l.Rows)
		part, err := out.ReadRows(lo, hi)
		if m.fail(err); err == nil {
			m.recode(part, m.floats(src, lo, hi), h)
		}
		advance((hi - lo) * l.Cols)
	}
	return out
}

// recode replaces the codes of t, which stands for w, and keeps its scales. It uses up w.
func (m *machine) recode(t *tensor.Tensor, w matrix, h hessian) {
	_, scales, zeros, err := t.Unpack()
	if m.fail(err); err != nil {
		return
	}
	l, _ := t.Layout()
	r := rounding{machine: m, hessian: h, format: t.Format, layout: l, scales: scales, zeros: zeros, errors: w, codes: make([]int8, w.rows*w.cols)}
	r.targets = newMatrix(w.rows, w.cols)
	eachRow(r.targets, func(i int, row []float32) {
		for j, column := range h.order {
			row[j] = w.row(i)[column]
		}
		copy(w.row(i), row)
	})
	for _, column := range h.order {
		r.groups = append(r.groups, column/l.Block.Cols)
	}
	r.columns(0, w.cols)
	each(l.Rows, l.Cols, func(i int) { codec.Pack(t.Data[i*l.RowBytes:], r.codes[i*l.Cols:][:l.Cols], t.Format.Code.Bits()) })
}

// rounding is a band of rows whose columns are in the Hessian's order, but for those of codes.
type rounding struct {
	*machine
	hessian
	format        tensor.Format
	layout        tensor.Layout
	scales, zeros []float32
	groups        []int
	// targets is the weights plus what has been carried to them. errors is the weights, less their values once rounded.
	targets, errors matrix
	codes           []int8
}

// columns rounds from hi−1 down to lo. Halving leaves most of the carrying to large products.
func (r *rounding) columns(lo, hi int) {
	const few = 32
	if hi-lo <= few {
		each(r.targets.rows, few*few, func(i int) { r.row(i, lo, hi) })
		return
	}
	middle := lo + codec.RoundUp((hi-lo)/2, few/2)
	r.columns(middle, hi)
	r.addProduct(r.targets.strip(lo, middle), r.errors.strip(middle, hi), r.carry.band(lo, middle).strip(middle, hi), 1)
	r.columns(lo, middle)
}

func (r *rounding) row(i, lo, hi int) {
	targets, errors, codes := r.targets.row(i), r.errors.row(i), r.codes[i*r.layout.Cols:]
	first := i / r.layout.Block.Rows * r.layout.Grid.Cols
	for j := hi - 1; j >= lo; j-- {
		target, later := targets[j], errors[j+1:hi]
		for k, carry := range r.carry.row(j)[j+1:][:len(later)] {
			target += float32(carry * later[k])
		}
		code, value := r.nearest(target, r.scales[first+r.groups[j]], r.zeros[first+r.groups[j]])
		codes[r.order[j]] = code
		errors[j] -= value
	}
}

// nearest returns the code whose value is nearest x, and that value.
func (r *rounding) nearest(x, scale, zero float32) (int8, float32) {
	if r.format.Code.IsFloat8() {
		format := float8.E4M3
		if r.format.Code == tensor.E5M2 {
			format = float8.E5M2
		}
		code := format.Saturate(x / scale)
		return int8(code), format.Decode(code) * scale
	}
	half := float32(int(1) << (r.format.Code.Bits() - 1))
	if r.format.Shift == tensor.Offset {
		q := search.Nearest((x-zero)/scale, 2*half-1)
		return int8(q - half), float32(q*scale) + zero
	}
	q := search.Nearest(x/scale+zero+half, 2*half-1) - half
	return int8(q), (q - zero) * scale
}
