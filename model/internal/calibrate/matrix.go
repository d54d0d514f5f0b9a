package calibrate

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// matrix is a view of row-major floats.
type matrix struct {
	data               []float32
	rows, cols, stride int
}

func newMatrix(rows, cols int) matrix { return wrap(make([]float32, rows*cols), cols) }

func wrap(data []float32, cols int) matrix { return matrix{data, len(data) / cols, cols, cols} }

func (m matrix) row(i int) []float32 { return m.data[i*m.stride:][:m.cols] }

// band views rows lo to hi−1, and strip views those columns.
func (m matrix) band(lo, hi int) matrix {
	return matrix{m.data[min(lo*m.stride, len(m.data)):], hi - lo, m.cols, m.stride}
}

func (m matrix) strip(lo, hi int) matrix { return matrix{m.data[lo:], m.rows, hi - lo, m.stride} }

// tensor shares m's memory if its rows are adjacent.
func (m matrix) tensor() *tensor.Tensor {
	if m.stride == m.cols {
		return tensor.FromFloat32(m.data[:m.rows*m.cols], m.rows, m.cols)
	}
	return m.clone().tensor()
}

func (m matrix) clone() matrix {
	c := newMatrix(m.rows, m.cols)
	c.set(m)
	return c
}

func (m matrix) set(from matrix) {
	for i := range m.rows {
		copy(m.row(i), from.row(i))
	}
}

// add adds sign × from.
func (m matrix) add(from matrix, sign float32) {
	eachRow(m, func(i int, row []float32) {
		for j, v := range from.row(i)[:len(row)] {
			row[j] += sign * v
		}
	})
}

func (m matrix) transposed() matrix {
	const tile = 16
	t := newMatrix(m.cols, m.rows)
	each(codec.CeilDiv(m.rows, tile), tile*m.cols, func(band int) {
		lo, hi := band*tile, min((band+1)*tile, m.rows)
		for j := range m.cols {
			dst, at := t.data[j*t.stride+lo:][:hi-lo], lo*m.stride+j
			for i := range dst {
				dst[i], at = m.data[at], at+m.stride
			}
		}
	})
	return t
}

// each calls body in parallel for the indices below n, each of which stands for cost elements of work.
func each(n, cost int, body func(i int)) {
	_ = parallel.Ranges(n, cost, func(lo, hi int) error { // the body cannot fail
		for i := lo; i < hi; i++ {
			body(i)
		}
		return nil
	})
}

func eachRow(m matrix, body func(i int, row []float32)) {
	each(m.rows, m.cols, func(i int) { body(i, m.row(i)) })
}

// machine runs small graphs on a device. After its first error, cancellation included, it does nothing and its results
// are zeros, so that arithmetic reads without checks.
type machine struct {
	ctx    context.Context
	device *runtime.Device
	err    error
}

func (m *machine) fail(err error) {
	if m.err == nil {
		m.err = err
	}
}

// load finishes a graph of one output, and calls use with a function that runs it into dst, whose rows are adjacent.
func (m *machine) load(b *ir.Builder, out *ir.Node, use func(s *runtime.Session, run func(dst matrix, inputs feed))) {
	g, err := b.Finish(out)
	if m.fail(err); m.err != nil {
		return
	}
	s, err := m.device.Load(m.ctx, (*graph.Graph)(ir.Seal(g)))
	if m.fail(err); err != nil {
		return
	}
	defer s.Close()
	use(s, func(dst matrix, inputs feed) {
		if m.err == nil {
			m.err = s.RunInto(m.ctx, inputs, feed{out.Name: {Data: slices.Clip(dst.tensor().Data)}})
		}
	})
}

type feed = map[string]*tensor.Tensor

// batchRows bounds a run's scratch.
const batchRows = 512

func rowsOf(b *ir.Builder, name string, cols int) *ir.Node {
	return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "tokens"}, {Size: cols}}}})
}

func indices(b *ir.Builder, name, symbol string) *ir.Node {
	return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: symbol}}}})
}

// product returns x·wᵀ.
func (m *machine) product(x, w matrix) matrix {
	out := newMatrix(x.rows, w.rows)
	m.products(x, w, func(lo int, part matrix) { out.band(lo, lo+part.rows).set(part) })
	return out
}

// addProduct adds sign × x·wᵀ to dst.
func (m *machine) addProduct(dst, x, w matrix, sign float32) {
	m.products(x, w, func(lo int, part matrix) { dst.band(lo, lo+part.rows).add(part, sign) })
}

// products visits x·wᵀ in bands of rows.
func (m *machine) products(x, w matrix, visit func(lo int, part matrix)) {
	if x.rows == 0 || x.cols == 0 {
		return
	}
	var b ir.Builder
	y := b.Add("y", ir.Linear{}, rowsOf(&b, "x", x.cols), b.Add("w", ir.Param{Source: w.tensor()}))
	m.load(&b, y, func(_ *runtime.Session, run func(matrix, feed)) {
		const rows = batchRows / 2
		buffer := newMatrix(min(rows, x.rows), w.rows)
		for lo := 0; lo < x.rows && m.err == nil; lo += rows {
			part := buffer.band(0, min(rows, x.rows-lo))
			run(part, feed{"x": x.band(lo, lo+part.rows).tensor()})
			visit(lo, part)
		}
	})
}
