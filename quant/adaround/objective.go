package adaround

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// objective is a layer's squared error as a function of Δ, the change in its weights. With X the rows that it now reads
// and E the error that the float weights make on them, that is ‖XΔᵀ + E‖² / rows.
type objective interface {
	// gather finishes a program whose input "x" is a block of X and whose output "miss" is that block of E.
	gather(p *program, x, miss *ir.Node)
	// take runs that program on a block with so many rows, and finish follows the last.
	take(ctx context.Context, s *runtime.Session, inputs tensors, rows int) error
	finish(ctx context.Context, s *runtime.Session) error
	// define returns a function that gives, for a Δ, half the gradient and each output's error, give or take a constant.
	define(p *program) func(delta *ir.Node) (pull, loss *ir.Node)
	// parts returns the inputs that steps take in turn. The gradient and the error are means over them.
	parts() []tensors
}

// program builds a graph whose inner nodes need no names.
type program struct {
	ir.Builder
	count int
}

func (p *program) op(op ir.Op, inputs ...*ir.Node) *ir.Node {
	p.count++
	return p.Add(fmt.Sprint(ir.Kind(op), p.count), op, inputs...)
}

func (p *program) apply(e *ir.Expr, operands ...*ir.Node) *ir.Node {
	return p.op(ir.Map{Formula: e.Formula()}, operands...)
}

func (p *program) input(name string, shape ...int) *ir.Node {
	return p.Add(name, ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(shape...)}})
}

func (p *program) param(b block) *ir.Node { return p.op(ir.Param{Source: b.Tensor}) }

func (p *program) load(ctx context.Context, d *runtime.Device, outputs ...*ir.Node) (*runtime.Session, error) {
	g, err := p.Finish(outputs...)
	if err != nil {
		return nil, err
	}
	return d.Load(ctx, (*graph.Graph)(ir.Seal(g)))
}

// moments holds H = XᵀX / rows and C = EᵀX / rows. The error is Δ(HΔᵀ + 2Cᵀ), so a step sees all the rows in one product.
type moments struct {
	sides
	rows int
	sums tensors
}

func (m *moments) gather(p *program, x, miss *ir.Node) {
	accumulate := func(name string, left *ir.Node, height int) {
		sum := p.Add(name, ir.Variable{Initial: newBlock(m.groups, height, m.inputs).Tensor})
		p.op(ir.Assign{}, sum, p.apply(ir.Arg(0).Add(ir.Arg(1).Mul(ir.Num(1/float32(m.rows)))), sum, p.op(ir.MatMul{TransposeA: true}, left, x)))
	}
	accumulate("H", x, m.inputs)
	accumulate("C", miss, m.outputs)
}

func (*moments) take(ctx context.Context, s *runtime.Session, inputs tensors, _ int) error {
	return s.RunInto(ctx, inputs, nil)
}

func (m *moments) finish(ctx context.Context, s *runtime.Session) (err error) {
	m.sums, err = s.Variables(ctx)
	return err
}

func (m *moments) define(p *program) func(delta *ir.Node) (pull, loss *ir.Node) {
	h, c := p.param(block{m.sums["H"]}), p.param(block{m.sums["C"]})
	return func(delta *ir.Node) (pull, loss *ir.Node) {
		pull = p.apply(ir.Arg(0).Add(ir.Arg(1)), p.op(ir.MatMul{}, delta, h), c)
		return pull, p.op(ir.Reduce{Reduction: ir.Sum, Lo: 2, Hi: 3}, p.apply(ir.Arg(0).Mul(ir.Arg(1).Add(ir.Arg(2))), delta, pull, c))
	}
}

func (*moments) parts() []tensors { return []tensors{{}} }

// samples holds X and E on the host, and gives each step a block of them. That is cheaper where rows are long.
type samples struct {
	rows int
	// places is where each row that is still to come goes among the blocks. That shuffles them, and leaves a few places zero.
	places  []int
	x, miss []block
	result  tensor.Tensor
}

func newSamples(s sides, rows, blockRows int, random *rand.Rand) *samples {
	blocks := codec.CeilDiv(rows, blockRows)
	o := &samples{rows: rows, places: random.Perm(blocks * blockRows)}
	for range blocks {
		o.x, o.miss = append(o.x, newBlock(s.groups, blockRows, s.inputs)), append(o.miss, newBlock(s.groups, blockRows, s.outputs))
	}
	return o
}

func (*samples) gather(_ *program, _, _ *ir.Node) {}

func (o *samples) take(ctx context.Context, s *runtime.Session, inputs tensors, rows int) error {
	if err := s.RunInto(ctx, inputs, tensors{"miss": &o.result}); err != nil {
		return err
	}
	x, miss, size := block{inputs["x"]}, block{&o.result}, o.result.Shape[1]
	for i, place := range o.places[:rows] {
		for g := range x.Shape[0] {
			copy(o.x[place/size].row(g, place%size), x.row(g, i))
			copy(o.miss[place/size].row(g, place%size), miss.row(g, i))
		}
	}
	o.places = o.places[rows:]
	return nil
}

func (*samples) finish(context.Context, *runtime.Session) error { return nil }

func (o *samples) define(p *program) func(delta *ir.Node) (pull, loss *ir.Node) {
	x, miss := p.input("x", o.x[0].Shape...), p.input("miss", o.miss[0].Shape...)
	rows := ir.Num(float32(o.rows) / float32(len(o.x))) // in a block, on average
	return func(delta *ir.Node) (pull, loss *ir.Node) {
		share := p.apply(ir.Arg(0).Add(ir.Arg(1)).Div(rows), p.op(ir.MatMul{TransposeB: true}, x, delta), miss)
		return p.op(ir.MatMul{TransposeA: true}, share, x), p.op(ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}, p.apply(ir.Arg(0).Mul(ir.Arg(0)).Mul(rows), share))
	}
}

func (o *samples) parts() (parts []tensors) {
	for i, x := range o.x {
		parts = append(parts, tensors{"x": x.Tensor, "miss": o.miss[i].Tensor})
	}
	return parts
}
