package adaround

import (
	"context"
	"maps"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// The rectified sigmoid is h(V) = σ(V)(ζ − γ) + γ. V stays within ±edge, just inside where h would be clamped to 0 or 1,
// so that a weight which gets there early still has a gradient and can come back.
const (
	gamma, zeta = -0.1, 1.1
	edge        = 2.3978
)

// choices has each weight's two codes. With h from 0 to 1, the weight changes by Δ = down + h × step.
type choices struct {
	down, step block
	// start is the h that leaves the weight as it is.
	start block
	// The loss is unit × Σ the outputs' errors + Σ penalty × (1 − |2h − 1|^β).
	unit    float32
	penalty block
}

// descent is Adam on V, as a program on the device.
type descent struct {
	session *runtime.Session
	parts   []tensors
}

func newDescent(ctx context.Context, d *runtime.Device, o objective, c choices) (*descent, error) {
	var p program
	shape := c.start.Shape
	start := newBlock(shape[0], shape[1], shape[2])
	for i, h := range c.start.values() {
		start.values()[i] = float32(min(max(math.Log(float64((h-gamma)/(zeta-h))), -edge), edge))
	}
	zeros := ir.Variable{Initial: newBlock(shape[0], shape[1], shape[2]).Tensor}
	v, mean, square, step := p.Add("V", ir.Variable{Initial: start.Tensor}), p.Add("mean", zeros), p.Add("square", zeros), p.param(c.step)
	beta, rate, correction := p.input("beta", 1, 1, 1), p.input("rate", 1, 1, 1), p.input("correction", 1, 1, 1)
	a, one := ir.Arg, ir.Num(1)

	sigmoid := a(0).Do(ir.Sigmoid)
	h := sigmoid.Mul(ir.Num(zeta - gamma)).Add(ir.Num(gamma))
	at := o.define(&p)
	pull, _ := at(p.apply(a(1).Add(h.Mul(a(2))), v, p.param(c.down), step))

	// The penalty's slope in h is −2β t |t|^(β−2), for t = 2h − 1. A β of 0 turns it off.
	t := h.Add(h).Sub(one)
	power := t.Do(ir.Magnitude).Do(ir.Greater, ir.Num(1e-9)).Do(ir.Log).Mul(a(4).Sub(ir.Num(2))).Do(ir.Greater, ir.Num(-40)).Do(ir.Exp)
	slope := a(1).Mul(a(2)).Mul(ir.Num(c.unit)).Sub(a(3).Mul(a(4)).Mul(t).Mul(power))
	gradient := p.apply(slope.Mul(sigmoid).Mul(one.Sub(sigmoid)).Mul(ir.Num(2*(zeta-gamma))), v, pull, step, p.param(c.penalty), beta)

	// The tiny terms keep a vanishing gradient from leaving subnormal numbers, which are slow.
	nextMean := p.apply(a(0).Mul(ir.Num(0.9)).Add(a(1).Mul(ir.Num(0.1))).Add(ir.Num(1e-30)), mean, gradient)
	nextSquare := p.apply(a(0).Mul(ir.Num(0.999)).Add(a(1).Mul(a(1)).Add(ir.Num(1e-30)).Mul(ir.Num(0.001))), square, gradient)
	moved := a(0).Sub(a(1).Mul(a(3)).Div(a(2).Do(ir.Sqrt).Mul(a(4)).Add(ir.Num(1e-8))))
	nextV := p.apply(moved.Clamp(ir.Num(-edge), ir.Num(edge)), v, nextMean, nextSquare, rate, correction)
	p.op(ir.Assign{With: "stepped"}, v, nextV)
	p.op(ir.Assign{With: "stepped"}, mean, nextMean)
	p.op(ir.Assign{With: "stepped"}, square, nextSquare)

	_, loss := at(p.input("delta", shape...))
	session, err := p.load(ctx, d, p.Add("stepped", ir.Reshape{Shape: []int{1}}, beta), p.Add("errors", ir.Reshape{Shape: []int{shape[0] * shape[1]}}, loss))
	return &descent{session, o.parts()}, err
}

// step takes step t, counted from 0, of so many. The penalty starts after a fifth of them, and β then falls from 20 to 2.
func (d *descent) step(ctx context.Context, t, steps int, rate float64) error {
	beta := 0.0
	if 5*t >= steps {
		beta = 2 + 9*(1+math.Cos(math.Pi*float64(5*t-steps)/float64(4*steps)))
	}
	inputs := maps.Clone(d.parts[t%len(d.parts)])
	for name, value := range map[string]float64{
		"beta": beta, "rate": rate / (1 - math.Pow(0.9, float64(t+1))), "correction": 1 / math.Sqrt(1-math.Pow(0.999, float64(t+1))),
	} {
		inputs[name] = tensor.FromFloat32([]float32{float32(value)}, 1, 1, 1)
	}
	return d.session.RunInto(ctx, inputs, tensors{"stepped": {}})
}

// errors returns each output's error on all the rows, give or take a constant.
func (d *descent) errors(ctx context.Context, delta block) ([]float64, error) {
	means, result := make([]float64, delta.Shape[0]*delta.Shape[1]), block{&tensor.Tensor{}}
	for _, part := range d.parts {
		inputs := maps.Clone(part)
		inputs["delta"] = delta.Tensor
		if err := d.session.RunInto(ctx, inputs, tensors{"errors": result.Tensor}); err != nil {
			return nil, err
		}
		for i, e := range result.values() {
			means[i] += float64(e) / float64(len(d.parts))
		}
	}
	return means, nil
}
