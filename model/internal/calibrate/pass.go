// Package calibrate learns from a language model's graph running on sample text: how much each matrix's errors matter,
// and GPTQ's codes. It runs one node at a time over all the text, so that only that node's weights are in memory.
// It knows ops and no families. docs/quantizing.md describes the methods.
package calibrate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// Job is a model and the text to run it on.
type Job struct {
	Device *runtime.Device
	// Graph is one step of the model. Its Params have the formats that are wanted. Its Quantize nodes are passed over.
	Graph *ir.Graph
	// Originals has, by the name of its Param, each matrix that is to be quantized, as it is stored.
	Originals map[string]tensor.Source
	Text      [][]int
	// Progress is told the share of the work that is done.
	Progress func(done, total int)
}

// pass holds the values of a graph's nodes for all tokens.
type pass struct {
	machine
	Job
	logits *ir.Node
	// weights stand in for the sources of Params.
	weights map[string]tensor.Source
	inputs  map[string][]int32
	// starts has the first token of each sequence, and then the count of all.
	starts []int
	values map[*ir.Node]matrix
	// scored is the tokens that a Gather takes.
	scored struct{ lo, hi int }
}

func newPass(ctx context.Context, job Job) *pass {
	p := &pass{
		machine: machine{ctx: ctx, device: job.Device}, Job: job, logits: job.Graph.Find(engine.Logits),
		weights: maps.Clone(job.Originals), inputs: map[string][]int32{}, starts: []int{0}, values: map[*ir.Node]matrix{},
	}
	for _, sequence := range job.Text {
		for position, id := range sequence {
			p.inputs["ids"], p.inputs["positions"] = append(p.inputs["ids"], int32(id)), append(p.inputs["positions"], int32(position))
		}
		p.starts = append(p.starts, len(p.inputs["ids"]))
	}
	p.scored.hi = p.tokens()
	return p
}

func (p *pass) tokens() int { return p.starts[len(p.starts)-1] }

// origin returns the node that computes n's value, since this pass neither rounds activations nor caches them.
func origin(n *ir.Node) *ir.Node {
	switch n.Op.(type) {
	case ir.Quantize:
		return origin(n.Inputs[0])
	case ir.Store:
		return origin(n.Inputs[1])
	}
	return n
}

// operands returns the computed nodes that n reads.
func operands(n *ir.Node) (list []*ir.Node) {
	for _, in := range n.Inputs {
		if in = origin(in); !ir.IsLeaf(in.Op) {
			list = append(list, in)
		}
	}
	return list
}

// steps returns the nodes that compute something, up to the logits.
func (p *pass) steps() []*ir.Node {
	nodes := p.Graph.Nodes[:slices.Index(p.Graph.Nodes, p.logits)+1]
	return slices.DeleteFunc(slices.Clone(nodes), func(n *ir.Node) bool { return ir.IsLeaf(n.Op) || origin(n) != n })
}

// forward visits steps in order, and drops each value after its last reader unless keep wants it.
func (p *pass) forward(steps []*ir.Node, keep func(*ir.Node) bool, visit func(i int, n *ir.Node)) {
	last := map[*ir.Node]*ir.Node{}
	for _, n := range steps {
		for _, in := range operands(n) {
			last[in] = n
		}
	}
	for i, n := range steps {
		if p.err != nil {
			return
		}
		visit(i, n)
		for _, in := range operands(n) {
			if last[in] == n && !keep(in) {
				delete(p.values, in)
			}
		}
	}
}

func is[T ir.Op](n *ir.Node) bool {
	_, ok := n.Op.(T)
	return ok
}

// value returns a node's value, computing it and what it needs unless they are held.
func (p *pass) value(n *ir.Node) matrix {
	n = origin(n)
	out, ok := p.values[n]
	if ok {
		return out
	}
	switch op := n.Op.(type) {
	case ir.Gather:
		out = p.value(n.Inputs[0]).band(p.scored.lo, p.scored.hi)
	case ir.Attention:
		out = p.attend(op, p.value(n.Inputs[0]), p.value(n.Inputs[1]), p.value(n.Inputs[2]))
	case ir.Embedding:
		out = p.rows(p.source(n.Inputs[0]), p.inputs[n.Inputs[1].Name])
	default:
		out = p.rowwise(n)
	}
	if p.err == nil && minmax.FirstNotFinite(out.data[:out.rows*out.cols]) >= 0 {
		p.fail(fmt.Errorf("%s gives values that are not finite on the calibration text, so its weights are damaged", n.Name))
	}
	p.values[n] = out
	return out
}

func (p *pass) source(param *ir.Node) tensor.Source {
	if src := p.weights[param.Name]; src != nil {
		return src
	}
	return param.Op.(ir.Param).Source
}

// floats reads some rows of a source.
func (m *machine) floats(src tensor.Source, lo, hi int) matrix {
	_, l, err := slab.Layout(src)
	out := newMatrix(hi-lo, max(l.Cols, 1))
	if m.fail(err); m.err == nil {
		start := lo - lo%slab.Step(l, 1)
		m.err = slab.Each(m.ctx, src, start, hi, 1, func(row int, part *tensor.Tensor) error {
			values, err := part.Float32()
			if skip := max(lo-row, 0) * l.Cols; err == nil {
				copy(out.data[max(row-lo, 0)*l.Cols:], values[skip:])
			}
			return err
		})
	}
	return out
}

// rows reads the listed rows of a table.
func (m *machine) rows(table tensor.Source, ids []int32) matrix {
	_, shape := table.Describe()
	out, first := newMatrix(len(ids), shape[1]), map[int32]int{}
	for i, id := range ids {
		if at, seen := first[id]; seen {
			copy(out.row(i), out.row(at))
		} else {
			first[id] = i
			copy(out.row(i), m.floats(table, int(id), int(id)+1).data)
		}
	}
	return out
}

// rowwise runs a node whose tokens do not see each other.
func (p *pass) rowwise(n *ir.Node) matrix {
	var b ir.Builder
	var in []*ir.Node
	values, rows := map[string]matrix{}, 0
	for i, from := range n.Inputs {
		if is[ir.Param](from) {
			in = append(in, b.Add(from.Name, ir.Param{Source: p.source(from)}))
			continue
		}
		name, value := fmt.Sprint("x", i), p.value(from)
		values[name], rows, in = value, value.rows, append(in, rowsOf(&b, name, value.cols))
	}
	out := newMatrix(rows, n.Type.Width().Size)
	p.load(&b, b.Add(n.Name, n.Op, in...), func(_ *runtime.Session, run func(matrix, feed)) {
		for lo := 0; lo < rows; lo += batchRows {
			hi, inputs := min(lo+batchRows, rows), feed{}
			for name, value := range values {
				inputs[name] = value.band(lo, hi).tensor()
			}
			run(out.band(lo, hi), inputs)
		}
	})
	return out
}

// attend runs each sequence through a cache of its own.
func (p *pass) attend(op ir.Attention, q, k, v matrix) matrix {
	var b ir.Builder
	slots := indices(&b, "slots", "tokens")
	store := func(name string) *ir.Node {
		return b.Add(name+".store", ir.Store{}, b.Add(name+".cache", ir.State{Code: tensor.F32, Cols: k.cols}), rowsOf(&b, name, k.cols), slots)
	}
	node := b.Add("attention", op, rowsOf(&b, "q", q.cols), store("k"), store("v"),
		indices(&b, "pages", "pages"), indices(&b, "firsts", "tokens"), indices(&b, "lengths", "tokens"))
	out := newMatrix(q.rows, q.cols)
	p.load(&b, node, func(s *runtime.Session, run func(matrix, feed)) {
		for i, sequence := range p.Text {
			lo, hi, n := p.starts[i], p.starts[i+1], len(sequence)
			p.fail(s.GrowState(p.ctx, codec.RoundUp(n, ir.PageSize)))
			run(out.band(lo, hi), feed{
				"q": q.band(lo, hi).tensor(), "k": k.band(lo, hi).tensor(), "v": v.band(lo, hi).tensor(),
				"slots": count(0, 1, n), "pages": count(0, 1, codec.CeilDiv(n, ir.PageSize)), "firsts": count(0, 0, n), "lengths": count(1, 1, n),
			})
		}
	})
	return out
}

// count returns n indices that go up in steps.
func count(first, step, n int) *tensor.Tensor {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(first + i*step)
	}
	return tensor.FromInt32(values)
}
