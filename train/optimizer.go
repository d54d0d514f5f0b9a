package train

import (
	"cmp"
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
)

// Optimizer is an [SGD] or an [AdamW].
type Optimizer interface {
	// factors returns the numbers that change from step to step, for the step of that count.
	factors(rate float64, count int) factors
	// update returns what a weight becomes.
	update(u update) *ir.Expr
}

// factors are worked out by the host in float64, as PyTorch does, and are inputs of the graph.
type factors [3]float64

// update is the terms from which an optimizer writes one weight's step.
type update struct {
	weight, gradient *ir.Expr
	factors          [len(factors{})]*ir.Expr
	// moment declares state that starts at 0 and changes as next says. It returns the new value.
	moment func(name string, next func(old *ir.Expr) *ir.Expr) *ir.Expr
}

func number(x float64) *ir.Expr { return ir.Num(float32(x)) }

// SGD is torch.optim.SGD.
type SGD struct{ Momentum, WeightDecay float64 }

func (SGD) factors(rate float64, _ int) factors { return factors{rate} }

func (o SGD) update(u update) *ir.Expr {
	g := u.gradient
	if o.WeightDecay != 0 {
		g = g.Add(u.weight.Mul(number(o.WeightDecay)))
	}
	if o.Momentum != 0 {
		g = u.moment("momentum", func(old *ir.Expr) *ir.Expr { return old.Mul(number(o.Momentum)).Add(g) })
	}
	return u.weight.Sub(g.Mul(u.factors[0]))
}

// AdamW is torch.optim.AdamW, but for the default WeightDecay, which is none.
type AdamW struct {
	// Beta1, Beta2 and Epsilon default to 0.9, 0.999 and 1e-8.
	Beta1, Beta2, Epsilon float64
	WeightDecay           float64
}

func (o AdamW) factors(rate float64, count int) factors {
	return factors{rate / (1 - math.Pow(o.Beta1, float64(count))), math.Sqrt(1 - math.Pow(o.Beta2, float64(count))), 1 - rate*o.WeightDecay}
}

func (o AdamW) update(u update) *ir.Expr {
	g, w, size, correction, kept := u.gradient, u.weight, u.factors[0], u.factors[1], u.factors[2]
	mean := u.moment("mean", func(old *ir.Expr) *ir.Expr { return old.Add(g.Sub(old).Mul(number(1 - o.Beta1))) })
	square := u.moment("square", func(old *ir.Expr) *ir.Expr { return old.Mul(number(o.Beta2)).Add(g.Mul(number(1 - o.Beta2)).Mul(g)) })
	if o.WeightDecay != 0 {
		w = w.Mul(kept)
	}
	return w.Sub(size.Mul(mean).Div(square.Do(ir.Sqrt).Div(correction).Add(number(o.Epsilon))))
}

// within reports whether all values are at least 0 and below a limit.
func within(limit float64, values ...float64) bool {
	for _, v := range values {
		if !(v >= 0 && v < limit) {
			return false
		}
	}
	return true
}

// withDefaults checks an optimizer and fills it in.
func withDefaults(optimizer Optimizer) (Optimizer, error) {
	switch o := optimizer.(type) {
	case nil:
		return withDefaults(AdamW{})
	case SGD:
		if !within(math.MaxFloat32, o.Momentum, o.WeightDecay) {
			return nil, fmt.Errorf("the settings of SGD must be finite and not negative, not %+v", o)
		}
		return o, nil
	case AdamW:
		o = AdamW{cmp.Or(o.Beta1, 0.9), cmp.Or(o.Beta2, 0.999), cmp.Or(o.Epsilon, 1e-8), o.WeightDecay}
		if !within(1, o.Beta1, o.Beta2) || !within(math.MaxFloat32, o.Epsilon, o.WeightDecay) || o.Epsilon < 0x1p-126 {
			return nil, fmt.Errorf("the betas of AdamW must be below 1, its epsilon an f32 above 0, and nothing negative, not %+v", o)
		}
		return o, nil
	}
	return nil, fmt.Errorf("the optimizer must be a train.SGD or a train.AdamW, not a %T", optimizer)
}
