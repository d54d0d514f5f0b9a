package main

import "math"

// clamp keeps v within bounds, and a NaN as it is.
func (g *gen) clamp(v vec, least, greatest float32) {
	g.op(fmax, v, v, g.floats(least))
	g.op(fmin, v, v, g.floats(greatest))
}

// multiplyAdd sets d, which is neither a nor b, to a × b + c.
func (g *gen) multiplyAdd(d, a, b vec, c float32) {
	g.move(d, g.floats(c))
	g.op(fmla, d, a, b)
}

// polynomial evaluates one at x, from its highest coefficient on. FMLA overwrites its addend, so steps alternate
// between d and spare.
func (g *gen) polynomial(d, spare, x vec, coefficients ...float32) {
	sum := g.floats(coefficients[0])
	for i, c := range coefficients[1:] {
		next := [2]vec{d, spare}[(len(coefficients)-i)%2]
		g.multiplyAdd(next, sum, x, c)
		sum = next
	}
}

// reduce writes V1 as n ln 2 + r. It leaves r in V1, 2ⁿ in V2 and (eʳ − 1) / r in V3, and overwrites V4.
// The bounds make 2ⁿ exactly 0 or infinite where the exponential is out of range.
func (g *gen) reduce(greatest float32) {
	const (
		anchor = 0x1.8p23 + 127 // adding it leaves n's biased exponent in the low bits
		ln2Top = 0x1.62e4p-1    // short enough that its product with n is exact
	)
	g.clamp(1, -88, greatest)
	g.multiplyAdd(2, 1, g.floats(math.Log2E), anchor)
	g.op(fsub, 3, 2, g.floats(anchor))
	g.shift(shl, 2, 2, 23)
	g.op(fmls, 1, 3, g.floats(ln2Top))
	g.op(fmls, 1, 3, g.floats(math.Ln2-ln2Top))
	g.polynomial(3, 4, 1, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 1.0/2, 1)
}

// exp replaces V1 by its exponential.
func (g *gen) exp() {
	g.reduce(88.7)
	g.multiplyAdd(4, 1, 3, 1)
	g.op(fmul, 1, 4, 2)
}

// overOnePlusExp divides V0 by 1 + exp(V1).
func (g *gen) overOnePlusExp() {
	g.exp()
	g.op(fadd, 1, 1, g.floats(1))
	g.op(fdiv, 0, 0, 1)
}

func (g *gen) silu() {
	g.op(fneg, 1, 0)
	g.overOnePlusExp()
}

func (g *gen) gelu() {
	slope := -2 * math.Sqrt(2/math.Pi)
	g.op(fmul, 2, 0, g.floats(float32(slope*0.044715)))
	g.multiplyAdd(1, 2, 0, float32(slope))
	g.op(fmul, 1, 1, 0)
	g.overOnePlusExp()
}

// exactGELU takes the normal distribution's tail from formula 7.1.26 of Abramowitz and Stegun, which is within 10⁻⁷.
func (g *gen) exactGELU() {
	const t, tail, negative vec = 3, 4, 5
	g.op(fmul, 1, 0, g.floats(-0.5))
	g.op(fmul, 1, 1, 0)
	g.exp()
	g.op(fabs, 2, 0)
	g.multiplyAdd(t, 2, g.floats(0.3275911/math.Sqrt2), 1)
	g.op(fdiv, t, g.floats(1), t)
	g.polynomial(tail, 2, t, 1.061405429/2, -1.453152027/2, 1.421413741/2, -0.284496736/2, 0.254829592/2)
	g.op(fmul, 1, 1, t)
	g.op(fmul, tail, tail, 1)
	g.op(fsub, 2, g.floats(1), tail)
	g.shift(sshr, negative, 0, 31)
	g.op(bit, 2, tail, negative)
	g.op(fmul, 0, 0, 2)
}

// softCap uses tanh u = e / (e + 2) with e = exp(2u) − 1, which keeps its digits near 0.
func (g *gen) softCap() {
	g.op(fdiv, 1, 0, scalars)
	g.op(fadd, 1, 1, 1)
	g.reduce(40)
	g.op(fmul, 1, 1, 3)
	g.op(fsub, 3, 2, g.floats(1))
	g.op(fmla, 3, 1, 2)
	g.op(fadd, 2, 3, g.floats(2))
	g.op(fdiv, 0, 3, 2)
	g.op(fmul, 0, 0, scalars)
}

func (g *gen) exponentials() {
	src, dst := g.base("x"), g.base("x")
	g.broadcast("peak", scalars)
	g.clear(partials, 4)
	g.each(g.length("x"), func(l lanes) {
		l.read(1, src)
		g.op(fsub, 1, 1, scalars)
		g.exp()
		if l.write(1, dst); l.count == 1 {
			g.emit("FMOVS F1, F1") // clears the other lanes
		}
		g.op(fadd, l.partial, l.partial, 1)
	})
	g.gather(fadd, partials)
	g.op(faddp, 0, partials, partials)
	g.op(faddp, 0, 0, 0)
	g.emit("FMOVS F0, %s", g.place("total"))
}
