package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// More predicates of VCMPPS. The last two hold for a NaN.
const (
	less     = u8(1)
	notEqual = u8(4)
	notLess  = u8(5)
)

// verb emits a kernel.Verb that loads its operands into Y0 on, and stores Y0. A repeated operand is read from the stack.
func (g *gen) verb(name string, arity, unroll int, body func()) {
	g.function(name, "(dst, a, b, c []float32)", func() {
		dst, count := g.base("dst"), g.length("dst")
		var pointers, steps []gp
		for _, operand := range []string{"a", "b", "c"}[:arity] {
			p, step, repeated := g.base(operand), g.GP64(), g.AllocLocal(unroll*half)
			g.MOVQ(imm(unroll*half), step)
			g.CMPQ(g.length(operand), imm(1))
			g.unless(g.JNE, func() {
				g.VBROADCASTSS(at(p, 0), y(0))
				for i := range unroll {
					g.VMOVUPS(y(0), repeated.Offset(i*half))
				}
				g.LEAQ(repeated, p)
				g.XORQ(step, step)
			})
			pointers, steps = append(pointers, p), append(steps, step)
		}
		g.while(count, 8*unroll, func() {
			for i := range unroll {
				for j, p := range pointers {
					g.VMOVUPS(at(p, i*half), y(j))
				}
				body()
				g.VMOVUPS(y(0), at(dst, i*half))
			}
			for j, p := range pointers {
				g.ADDQ(steps[j], p)
			}
			g.advance(dst, unroll*half)
		})
		g.each(count, func(l lanes) {
			for j, p := range pointers {
				l.load(p, y(j))
			}
			body()
			l.store(y(0), dst)
		})
	})
}

func (g *gen) verbs() {
	const light, heavy = 4, 1
	compare := func(predicate u8) {
		g.VCMPPS(predicate, y(1), y(0), y(0))
		g.VPAND(g.floats(1), y(0), y(0))
	}
	g.verb("through", 1, light, func() {})
	g.verb("negate", 1, light, func() { g.VPXOR(g.dwords(signBit), y(0), y(0)) })
	g.verb("magnitude", 1, light, func() { g.VPAND(g.dwords(signBit-1), y(0), y(0)) })
	g.verb("nearest", 1, light, func() { g.VROUNDPS(u8(8), y(0), y(0)) })
	g.verb("floor", 1, light, func() { g.VROUNDPS(u8(9), y(0), y(0)) })
	g.verb("sqrt", 1, heavy, func() { g.VSQRTPS(y(0), y(0)) })
	g.verb("plus", 2, light, func() { g.VADDPS(y(1), y(0), y(0)) })
	g.verb("minus", 2, light, func() { g.VSUBPS(y(1), y(0), y(0)) })
	g.verb("product", 2, light, func() { g.VMULPS(y(1), y(0), y(0)) })
	g.verb("quotient", 2, heavy, func() { g.VDIVPS(y(1), y(0), y(0)) })
	g.verb("lesser", 2, light, g.lesser)
	g.verb("greater", 2, light, g.greater)
	g.verb("below", 2, light, func() { compare(less) })
	g.verb("equal", 2, light, func() { compare(equal) })
	g.verb("choose", 3, light, func() {
		g.VCMPPS(notEqual, g.floats(0), y(0), y(0))
		g.VBLENDVPS(y(0), y(1), y(2), y(0))
	})
	g.verb("fromInt", 1, light, func() { g.VCVTDQ2PS(y(0), y(0)) })
	g.verb("toInt", 1, heavy, g.toInt)
	g.verb("roundE4M3", 1, heavy, func() { g.roundFloat8(3, 0x1p-6, 448) })
	g.verb("roundE5M2", 1, heavy, func() { g.roundFloat8(2, 0x1p-14, 57344) })
	g.verb("roundBF16", 1, heavy, g.roundBF16)
	g.verb("roundF16", 1, light, func() {
		g.VCVTPS2PH(u8(0), y(0), reg.X0)
		g.VCVTPH2PS(reg.X0, y(0))
	})
	g.verb("erf", 1, heavy, g.erf)
	g.verb("tanh", 1, heavy, func() {
		g.VMOVUPS(y(0), y(1))
		g.tanh()
	})
	g.verb("sigmoid", 1, heavy, func() {
		g.VPXOR(g.dwords(signBit), y(0), y(1))
		g.VMOVUPS(g.floats(1), y(0))
		g.overOnePlusExp()
	})
	g.verb("exponential", 1, heavy, func() { g.inDoubles(func(int) { g.expDouble() }) })
	g.verb("log", 1, heavy, func() { g.inDoubles(func(int) { g.logDouble() }) })
	g.verb("power", 2, heavy, g.power)
}

// lesser and greater combine Y1 into Y0 as Go's min and max do. The instructions give their second operand for a NaN
// or two zeros, so they run both ways round.
func (g *gen) lesser() {
	g.VMINPS(y(1), y(0), y(2))
	g.VMINPS(y(0), y(1), y(0))
	g.VPOR(y(2), y(0), y(0))
}

func (g *gen) greater() {
	g.VCMPPS(unordered, y(1), y(0), y(3))
	g.VMAXPS(y(1), y(0), y(2))
	g.VMAXPS(y(0), y(1), y(0))
	g.VPAND(y(2), y(0), y(0))
	g.VPOR(y(3), y(0), y(0))
}

// toInt mends the least int32, which the conversion gives for all that is out of range.
func (g *gen) toInt() {
	g.VCMPPS(notLess, g.floats(0x1p31), y(0), y(1))
	g.VCMPPS(equal, y(0), y(0), y(2))
	g.VCVTTPS2DQ(y(0), y(0))
	g.VPXOR(y(1), y(0), y(0))
	g.VPAND(y(2), y(0), y(0))
}

// roundFloat8 adds a power of two whose last place is that of the narrow type, and takes it away again.
func (g *gen) roundFloat8(digits int, leastNormal, largest float32) {
	magnitude, anchor := y(1), y(2)
	g.VPAND(g.dwords(signBit-1), y(0), magnitude)
	g.VPXOR(magnitude, y(0), y(0))
	g.clamp(magnitude, anchor, 0, largest)
	g.VPAND(g.dwords(infinity), magnitude, anchor)
	g.VMAXPS(g.floats(leastNormal), anchor, anchor)
	g.VMULPS(g.floats(float32(math.Ldexp(1, 23-digits))), anchor, anchor)
	g.VADDPS(anchor, magnitude, magnitude)
	g.VSUBPS(anchor, magnitude, magnitude)
	g.VPOR(magnitude, y(0), y(0))
}

func (g *gen) roundBF16() {
	g.VCMPPS(unordered, y(0), y(0), y(2))
	g.VPSRLD(u8(16), y(0), y(1))
	g.VPAND(g.dwords(1), y(1), y(1))
	g.VPADDD(g.dwords(0x7FFF), y(0), y(0))
	g.VPADDD(y(1), y(0), y(0))
	g.VPOR(y(2), y(0), y(0))
	g.VPAND(g.dwords(0xFFFF0000), y(0), y(0))
}

// erf takes Taylor's series below 1, where the formula for the tail would cancel.
func (g *gen) erf() {
	const terms = 11
	tail, square, series := y(5), y(1), y(3)
	g.normalTail(1)
	g.VFNMADD132PS(g.floats(2), y(2), tail)
	g.VPAND(g.dwords(signBit), y(0), y(4))
	g.VPOR(y(4), tail, tail)
	g.VMULPS(y(0), y(0), square)
	g.zero(series)
	for n := terms - 1.0; n >= 0; n-- {
		g.VFMADD213PS(g.floats(float32(math.Pow(-1, n)*2/math.SqrtPi/(math.Gamma(n+1)*(2*n+1)))), square, series)
	}
	g.VMULPS(y(0), series, series)
	g.VCMPPS(less, y(2), square, square)
	g.VBLENDVPS(square, series, tail, y(0))
}

func (g *gen) qwords(v uint64) mem {
	lo, hi := uint32(v), uint32(v>>32)
	return g.table([8]uint32{lo, hi, lo, hi, lo, hi, lo, hi})
}

func (g *gen) float64s(v float64) mem { return g.qwords(math.Float64bits(v)) }

// inDoubles has body replace each half of Y0, as float64 in Y2. The range of those spares it all cases of overflow and underflow.
func (g *gen) inDoubles(body func(h int)) {
	for h := range 2 {
		g.widenHalf(y(0), h, y(2))
		body(h)
		g.VCVTPD2PSY(y(2), y(8+h).AsX())
	}
	g.VINSERTF128(u8(1), reg.X9, y(8), y(0))
}

func (g *gen) widenHalf(v vec, h int, dst vec) {
	if h == 1 {
		g.VEXTRACTF128(u8(1), v, dst.AsX())
		v = dst
	}
	g.VCVTPS2PD(v.AsX(), dst)
}

// expDouble replaces Y2 by its exponential, to within 10⁻⁹.
func (g *gen) expDouble() {
	const anchor = 0x1.8p52 + 1023
	x, twos, sum := y(2), y(3), y(4)
	g.VMOVUPS(g.float64s(-200), sum)
	g.VMAXPD(x, sum, x)
	g.VMOVUPS(g.float64s(200), sum)
	g.VMINPD(x, sum, x)
	g.VMOVUPS(g.float64s(anchor), twos)
	g.VFMADD231PD(g.float64s(math.Log2E), x, twos)
	g.VSUBPD(g.float64s(anchor), twos, sum)
	g.VPSLLQ(u8(52), twos, twos)
	g.VFNMADD231PD(g.float64s(math.Ln2), sum, x)
	g.VMOVUPS(g.float64s(1.0/40320), sum)
	for _, factorial := range []float64{5040, 720, 120, 24, 6, 2, 1, 1} {
		g.VFMADD213PD(g.float64s(1/factorial), x, sum)
	}
	g.VMULPD(twos, sum, x)
}

// logDouble replaces Y2 by its logarithm. It writes Y2 as 2ⁿ m with m near 1, and sums 2 atanh((m − 1) / (m + 1)).
func (g *gen) logDouble() {
	x, n, m, square, sum := y(2), y(3), y(4), y(5), y(6)
	least := math.Float64bits(math.Sqrt2 / 2)
	g.VPADDQ(g.qwords(math.Float64bits(1)-least), x, n)
	g.VPAND(g.qwords(1<<52-1), n, m)
	g.VPADDQ(g.qwords(least), m, m)
	g.VPSRLQ(u8(52), n, n)
	g.VPOR(g.float64s(0x1p52), n, n)
	g.VSUBPD(g.float64s(0x1p52+1023), n, n)
	g.VADDPD(g.float64s(1), m, sum)
	g.VSUBPD(g.float64s(1), m, m)
	g.VDIVPD(sum, m, m)
	g.VMULPD(m, m, square)
	g.VMOVUPS(g.float64s(2.0/13), sum)
	for odd := 11.0; odd > 0; odd -= 2 {
		g.VFMADD213PD(g.float64s(2/odd), square, sum)
	}
	g.VMULPD(m, sum, sum)
	g.VFMADD231PD(g.float64s(math.Ln2), n, sum)

	g.VCMPPD(equal, g.float64s(0), x, n)
	g.VBLENDVPD(n, g.float64s(math.Inf(-1)), sum, sum)
	g.VCMPPD(notLess, g.float64s(math.Inf(1)), x, n)
	g.VBLENDVPD(n, x, sum, sum)
	g.VCMPPD(less, g.float64s(0), x, n)
	g.VPOR(n, sum, x)
}

// power gives NaN for a base with its sign set.
func (g *gen) power() {
	g.VPSRAD(u8(31), y(0), y(7))
	g.inDoubles(func(h int) {
		g.logDouble()
		g.widenHalf(y(1), h, y(3))
		g.VMULPD(y(3), y(2), y(2))
		g.expDouble()
	})
	g.VPOR(y(7), y(0), y(0))
}
