package train

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/autodiff"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// The inputs and outputs that training adds to a graph.
const (
	scaleInput = "#scale"
	// finiteOutput is 1 if the loss and all gradients are finite. So is stepOutput, and a run that asks for that takes a step.
	finiteOutput = "#finite"
	stepOutput   = "#step"
)

func factorInput(i int) string { return fmt.Sprint("#factor", i) }

func gradientOutput(weight string) string { return weight + "#gradient" }

// settings returns the inputs that the trainer supplies: the loss scale, then the optimizer's factors.
func settings() []*ir.Node {
	var nodes []*ir.Node
	for i := range 1 + len(factors{}) {
		in := ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(1)}}
		nodes = append(nodes, &ir.Node{Name: factorInput(i - 1), Op: in, Type: in.Type})
	}
	nodes[0].Name = scaleInput
	return nodes
}

// stepOf returns the template of a step, given that of the forward pass.
func (p *plan) stepOf(forward *ir.Template) *ir.Template {
	t := &ir.Template{
		Inputs:   slices.Concat(forward.Inputs, settings()),
		Settings: forward.Settings,
		Settle:   func(contents map[string]*tensor.Tensor) *ir.Template { return p.stepOf(forward.Settle(contents)) },
	}
	if p.criterion != nil {
		t.Inputs = append(t.Inputs, p.criterion.own...)
	}
	t.Lower = func(shapes map[string][]int) (*ir.Graph, error) {
		g, err := forward.Lower(shapes)
		if err == nil && p.criterion != nil {
			g, err = p.criterion.after(g, shapes)
		}
		if err != nil {
			return nil, err
		}
		return autodiff.Rewrite(g, p.castsOf, p.extend)
	}
	return t
}

func (p *plan) castsOf(linear *ir.Node) *autodiff.Casts {
	if strings.Contains(linear.Name, float8Mark) {
		return p.casts
	}
	return nil
}

// check finds the faults of a step now, if its sizes are fixed.
func (p *plan) check() error {
	shapes := map[string][]int{}
	for _, in := range p.template.Inputs {
		if shapes[in.Name] = in.Type.Sizes(); slices.Contains(shapes[in.Name], 0) || slices.Contains(p.template.Settings, in.Name) {
			return nil
		}
	}
	_, err := p.template.Lower(shapes)
	return err
}

// extend adds the gradients and the updates. Each update keeps the old value unless everything is finite.
func (p *plan) extend(t *autodiff.Tape) {
	loss := t.Find(p.lossNode)
	if loss.Type.Format != ir.Float || ir.Count(loss.Type.Sizes()) != 1 {
		t.Failf("output %s must be one float to serve as the loss, not %v", p.loss, loss.Type)
	}
	var given, weights []*ir.Node
	for _, in := range settings() {
		given = append(given, t.Add(in.Name, in.Op))
	}
	for _, name := range p.weights {
		if t.Find(name) == nil {
			t.Failf("the values of %s are never read, so it cannot train: freeze it", name)
		}
		weights = append(weights, t.Find(name))
	}
	a, b := ir.Arg(0), ir.Arg(1)
	gradients, total := t.Gradients(loss, given[0], weights...), t.Total(loss)
	if !slices.ContainsFunc(gradients, func(g *ir.Node) bool { return g != nil }) {
		t.Failf("no gradient reaches a weight from output %s", p.loss)
	}
	for i, w := range weights {
		if gradients[i] == nil {
			t.Output(gradientOutput(w.Name), t.Map(w.Name+".no_gradient", ir.Num(0), w))
			continue
		}
		if p.scaled {
			gradients[i] = t.Map(w.Name+".unscaled", a.Div(b), gradients[i], given[0])
		}
		t.Output(gradientOutput(w.Name), gradients[i])
		total = t.Map(w.Name+".checked", a.Add(b), total, t.Total(gradients[i]))
	}
	finite := t.Map("finite", a.Do(ir.Magnitude).Do(ir.Below, ir.Num(math.MaxFloat32)), total)
	t.Output(finiteOutput, finite)
	t.Output(stepOutput, finite)
	for i, u := range t.Updates {
		t.Updates[i].Value, t.Updates[i].With = t.Map(u.Variable.Name+".next", a.Do(ir.Choose, b, ir.Arg(2)), finite, u.Value, u.Variable), stepOutput
	}
	for i, w := range weights {
		if gradients[i] != nil { // as in PyTorch, such a weight does not even decay
			p.step(t, append([]*ir.Node{w, gradients[i], finite}, given[1:]...))
		}
	}
}

// step updates one weight. The operands are that, its gradient, whether to step, and the factors.
func (p *plan) step(t *autodiff.Tape, operands []*ir.Node) {
	w := operands[0]
	argument := func(n *ir.Node) *ir.Expr {
		operands = append(operands, n)
		return ir.Arg(len(operands) - 1)
	}
	assign := func(variable *ir.Node, next func(old *ir.Expr) *ir.Expr) *ir.Expr {
		old := argument(variable)
		e := ir.Arg(2).Do(ir.Choose, next(old), old)
		value := t.Map(variable.Name+".next", e, operands...)
		return argument(t.Add(variable.Name+".update", ir.Assign{With: stepOutput}, variable, value))
	}
	u := update{weight: ir.Arg(0), gradient: ir.Arg(1), moment: func(name string, next func(*ir.Expr) *ir.Expr) *ir.Expr {
		zeros := tensor.FromFloat32(p.zeros[:ir.Count(w.Type.Sizes())], w.Type.Sizes()...)
		return assign(t.Add(w.Name+"#"+name, ir.Variable{Initial: zeros}), next)
	}}
	for i := range u.factors {
		u.factors[i] = ir.Arg(3 + i)
	}
	assign(w, func(*ir.Expr) *ir.Expr { return p.optimizer.update(u) })
}

// checkData reports the first of the inputs that holds a bad value.
func (p *plan) checkData(inputs map[string]*tensor.Tensor, what string, bad func(float32) bool) error {
	for _, in := range p.template.Inputs {
		if t := inputs[in.Name]; t != nil && t.Format == ir.Float {
			if i := slices.IndexFunc(slab.Floats(t), bad); i >= 0 {
				return fmt.Errorf("input %s has %s at element %d", in.Name, what, i)
			}
		}
	}
	return nil
}
