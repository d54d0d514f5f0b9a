package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// lanes is one turn of a loop over a register of floats. On the last, Y15 or K1 masks those that exist, and the others load as 0.
type lanes struct {
	*gen
	offset gp
	masked bool
}

func (l lanes) load(p gp, v vec) {
	switch src := at(p, 0).Idx(l.offset, 1); {
	case !l.masked:
		l.VMOVUPS(src, v)
	case l.avx512:
		l.VMOVUPS_Z(src, reg.K1, v)
	default:
		l.VMASKMOVPS(src, y(15), v)
	}
}

func (l lanes) store(v vec, p gp) {
	switch dst := at(p, 0).Idx(l.offset, 1); {
	case !l.masked:
		l.VMOVUPS(v, dst)
	case l.avx512:
		l.VMOVUPS(v, reg.K1, dst)
	default:
		l.VMASKMOVPS(v, y(15), dst)
	}
}

// keep zeroes the lanes that do not exist.
func (l lanes) keep(v vec) {
	if l.masked && l.avx512 {
		l.VMOVUPS_Z(v, reg.K1, v)
	} else if l.masked {
		l.VPAND(y(15), v, v)
	}
}

// each emits body for count floats.
func (g *gen) each(count gp, body func(lanes)) {
	offset := g.GP64()
	g.XORQ(offset, offset)
	g.while(count, 16/g.halves(), func() {
		body(lanes{g, offset, false})
		g.advance(offset, line/g.halves())
	})
	g.TESTQ(count, count)
	g.unless(g.JZ, func() {
		if g.avx512 {
			mask := g.GP64()
			g.XORQ(mask, mask)
			g.BTSQ(count, mask)
			g.DECQ(mask)
			g.KMOVQ(mask, reg.K1)
		} else {
			g.VMOVQ(count, reg.X15)
			g.VPBROADCASTD(reg.X15, y(15))
			g.VPCMPGTD(g.table([8]uint32{0, 1, 2, 3, 4, 5, 6, 7}), y(15), y(15))
		}
		body(lanes{g, offset, true})
	})
}

// elementwise emits a routine that loads its inputs into Y0 on, its scalars into Y8 on, and stores Y0.
func (g *gen) elementwise(name, signature string, inputs, scalars []string, body func()) {
	g.function(name, signature, func() {
		dst, pointers := g.base("dst"), []gp{}
		for _, in := range inputs {
			pointers = append(pointers, g.base(in))
		}
		for i, scalar := range scalars {
			g.broadcast(scalar, g.v(8+i))
		}
		g.each(g.length("dst"), func(l lanes) {
			for i, p := range pointers {
				l.load(p, g.v(i))
			}
			body()
			l.store(g.v(0), dst)
		})
	})
}

func (g *gen) vectors() {
	x, xy := []string{"x"}, []string{"x", "y"}
	g.elementwise("add", "(dst, x, y []float32)", xy, nil, func() { g.VADDPS(y(1), y(0), y(0)) })
	g.elementwise("mul", "(dst, x, y []float32)", xy, nil, func() { g.VMULPS(y(1), y(0), y(0)) })
	g.elementwise("scale", "(dst, x []float32, a float32)", x, []string{"a"}, func() { g.VMULPS(y(8), y(0), y(0)) })
	g.elementwise("blend", "(dst, x, y []float32, a, b float32)", xy, []string{"a", "b"}, func() {
		g.VMULPS(y(8), y(0), y(0))
		g.VFMADD231PS(y(9), y(1), y(0))
	})
	g.exponentiators()
	g.elementwise("exactGELU", activation, x, nil, g.exactGELU)
	g.elementwise("softCap", activation, x, []string{"limit"}, g.softCap)
	g.function("normalize", "(dst, x, weight []float32, mean, scale float64)", g.normalize)
	g.function("rotate", "(dst, x, angles []float32)", g.rotate)
	g.function("sum", "(x []float32) float64", func() { g.moment(false) })
	g.function("squares", "(x []float32, mean float64) float64", func() { g.moment(true) })
	g.function("maximum", "(x []float32) float32", func() { g.extreme(-1, g.VMAXPS) })
	g.function("minimum", "(x []float32) float32", func() { g.extreme(1, g.VMINPS) })
	g.function("index", "(x []float32, value float32) int", g.index)
}

const activation = "(dst, x []float32, limit float32)"

// exponentiators emits the vector routines that are bound by arithmetic, and so gain from wide registers.
func (g *gen) exponentiators() {
	x := []string{"x"}
	g.elementwise("silu", activation, x, nil, func() {
		g.VPXOR(g.dwords(1<<31), g.v(0), g.v(1))
		g.overOnePlusExp()
	})
	g.elementwise("gelu", activation, x, nil, func() {
		slope := -2 * math.Sqrt(2/math.Pi)
		g.VMULPS(g.floats(float32(slope*0.044715)), g.v(0), g.v(1))
		g.VFMADD213PS(g.floats(float32(slope)), g.v(0), g.v(1))
		g.VMULPS(g.v(0), g.v(1), g.v(1))
		g.overOnePlusExp()
	})
	g.function("exp", "(x []float32, peak float32) float32", g.exponentials)
}

// clamp keeps v within bounds, and a NaN as it is.
func (g *gen) clamp(v, spare vec, least, greatest float32) {
	g.VMOVUPS(g.floats(least), spare)
	g.VMAXPS(v, spare, v)
	g.VMOVUPS(g.floats(greatest), spare)
	g.VMINPS(v, spare, v)
}

// reduce writes Y1 as n ln 2 + r. It leaves r in Y1, 2ⁿ in Y2 and (eʳ − 1) / r in Y3.
// The bounds make 2ⁿ exactly 0 or infinite where the exponential is out of range.
func (g *gen) reduce(greatest float32) {
	const (
		anchor = 0x1.8p23 + 127 // adding it leaves n's biased exponent in the low bits
		ln2Top = 0x1.62e4p-1    // short enough that its product with n is exact
	)
	g.clamp(g.v(1), g.v(2), -88, greatest)
	g.VMOVUPS(g.floats(anchor), g.v(2))
	g.VFMADD231PS(g.floats(math.Log2E), g.v(1), g.v(2))
	g.VSUBPS(g.floats(anchor), g.v(2), g.v(3))
	g.VPSLLD(u8(23), g.v(2), g.v(2))
	g.VFNMADD231PS(g.floats(ln2Top), g.v(3), g.v(1))
	g.VFNMADD231PS(g.floats(math.Ln2-ln2Top), g.v(3), g.v(1))
	g.VMOVUPS(g.floats(1.0/5040), g.v(3))
	for _, factorial := range []float32{720, 120, 24, 6, 2, 1} {
		g.VFMADD213PS(g.floats(1/factorial), g.v(1), g.v(3))
	}
}

// exp replaces Y1 by its exponential.
func (g *gen) exp() {
	g.reduce(88.7)
	g.VFMADD213PS(g.floats(1), g.v(3), g.v(1))
	g.VMULPS(g.v(2), g.v(1), g.v(1))
}

// overOnePlusExp divides Y0 by 1 + exp(Y1).
func (g *gen) overOnePlusExp() {
	g.exp()
	g.VADDPS(g.floats(1), g.v(1), g.v(1))
	g.VDIVPS(g.v(1), g.v(0), g.v(0))
}

// normalTail leaves erfc(|Y0| × factor) / 2 in Y5, and 1 in Y2. Formula 7.1.26 of Abramowitz and Stegun is within 10⁻⁷.
func (g *gen) normalTail(factor float64) {
	t, tail := y(4), y(5)
	g.VMULPS(g.floats(float32(-factor*factor)), y(0), y(1))
	g.VMULPS(y(0), y(1), y(1))
	g.exp()
	g.VMOVUPS(g.floats(1), y(2))
	g.VPAND(g.dwords(signBit-1), y(0), t)
	g.VFMADD132PS(g.floats(float32(0.3275911*factor)), y(2), t)
	g.VDIVPS(t, y(2), t)
	g.VMOVUPS(g.floats(1.061405429/2), tail)
	for _, a := range []float32{-1.453152027, 1.421413741, -0.284496736, 0.254829592} {
		g.VFMADD213PS(g.floats(a/2), t, tail)
	}
	g.VMULPS(t, y(1), y(1))
	g.VMULPS(y(1), tail, tail)
}

func (g *gen) exactGELU() {
	g.normalTail(1 / math.Sqrt2)
	g.VSUBPS(y(5), y(2), y(2))
	g.VBLENDVPS(y(0), y(5), y(2), y(2))
	g.VMULPS(y(2), y(0), y(0))
}

func (g *gen) softCap() {
	g.VDIVPS(y(8), y(0), y(1))
	g.tanh()
	g.VMULPS(y(8), y(0), y(0))
}

// tanh takes Y1 to Y0. It is e / (e + 2) with e = exp(2u) − 1, which keeps its digits near 0.
func (g *gen) tanh() {
	g.VADDPS(y(1), y(1), y(1))
	g.reduce(40)
	g.VMULPS(y(3), y(1), y(1))
	g.VSUBPS(g.floats(1), y(2), y(3))
	g.VFMADD213PS(y(3), y(2), y(1))
	g.VADDPS(g.floats(2), y(1), y(2))
	g.VDIVPS(y(2), y(1), y(0))
}

func (g *gen) exponentials() {
	x := g.base("x")
	g.broadcast("peak", g.v(8))
	g.zero(g.v(0))
	g.each(g.length("x"), func(l lanes) {
		l.load(x, g.v(1))
		g.VSUBPS(g.v(8), g.v(1), g.v(1))
		g.exp()
		l.keep(g.v(1))
		l.store(g.v(1), x)
		g.VADDPS(g.v(1), g.v(0), g.v(0))
	})
	g.fold(g.v(0), g.v(1), plain(g.VADDPS))
	g.VMOVSS(reg.X0, g.result(0))
}

// doubles puts eight floats in Y0 and Y1 as float64.
func (l lanes) doubles(p gp) {
	if !l.masked {
		l.VCVTPS2PD(at(p, 0).Idx(l.offset, 1), y(0))
		l.VCVTPS2PD(at(p, 16).Idx(l.offset, 1), y(1))
		return
	}
	l.load(p, y(0))
	l.VEXTRACTF128(u8(1), y(0), reg.X1)
	l.VCVTPS2PD(reg.X0, y(0))
	l.VCVTPS2PD(reg.X1, y(1))
}

func (g *gen) normalize() {
	dst, x, weight := g.base("dst"), g.base("x"), g.base("weight")
	g.VBROADCASTSD(g.address("mean"), y(8))
	g.VBROADCASTSD(g.address("scale"), y(9))
	g.each(g.length("dst"), func(l lanes) {
		l.doubles(x)
		for h := range 2 {
			g.VSUBPD(y(8), y(h), y(h))
			g.VMULPD(y(9), y(h), y(h))
			g.VCVTPD2PSY(y(h), y(h).AsX())
		}
		g.VINSERTF128(u8(1), reg.X1, y(0), y(0))
		l.load(weight, y(1))
		g.VMULPS(y(1), y(0), y(0))
		l.store(y(0), dst)
	})
}

func (g *gen) moment(squares bool) {
	x := g.base("x")
	if g.zero(y(2), y(3)); squares {
		g.VBROADCASTSD(g.address("mean"), y(8))
	}
	g.each(g.length("x"), func(l lanes) {
		l.doubles(x)
		for h := range 2 {
			if !squares {
				g.VADDPD(y(h), y(2+h), y(2+h))
				continue
			}
			if g.VSUBPD(y(8), y(h), y(h)); l.masked {
				g.VEXTRACTI128(u8(h), y(15), reg.X4)
				g.VPMOVSXDQ(reg.X4, y(4))
				g.VPAND(y(4), y(h), y(h))
			}
			g.VFMADD231PD(y(h), y(h), y(2+h))
		}
	})
	g.VADDPD(y(3), y(2), y(2))
	g.VEXTRACTF128(u8(1), y(2), reg.X3)
	g.VADDPD(reg.X3, reg.X2, reg.X2)
	g.VHADDPD(reg.X2, reg.X2, reg.X2)
	g.VMOVSD(reg.X2, g.result(0))
}

func (g *gen) rotate() {
	count := g.length("dst")
	g.SHRQ(u8(1), count)
	var low, high [3]gp
	for i, name := range []string{"x", "angles", "dst"} {
		low[i], high[i] = g.base(name), g.GP64()
		g.LEAQ(at(low[i], 0).Idx(count, 4), high[i])
	}
	g.each(count, func(l lanes) {
		for i, p := range []gp{low[0], high[0], low[1], high[1]} {
			l.load(p, y(i))
		}
		g.VMULPS(y(2), y(0), y(4))
		g.VFNMADD231PS(y(3), y(1), y(4))
		g.VMULPS(y(2), y(1), y(5))
		g.VFMADD231PS(y(3), y(0), y(5))
		l.store(y(4), low[2])
		l.store(y(5), high[2])
	})
}

// The predicates of VCMPPS.
const (
	equal     = u8(0)
	unordered = u8(3)
)

// extreme starts from the infinity of that sign.
func (g *gen) extreme(sign int, keep func(...op)) {
	x := g.base("x")
	g.VMOVUPS(g.floats(float32(math.Inf(sign))), y(0))
	g.zero(y(1))
	g.each(g.length("x"), func(l lanes) {
		if l.load(x, y(2)); l.masked {
			g.VBLENDVPS(y(15), y(2), y(0), y(2))
		}
		keep(y(2), y(0), y(0))
		g.VCMPPS(unordered, y(2), y(2), y(2))
		g.VPOR(y(2), y(1), y(1))
	})
	g.fold(y(0), y(2), plain(keep))
	g.fold(y(1), y(2), g.VPOR)
	g.VPOR(y(1), y(0), y(0))
	g.VMOVSS(reg.X0, g.result(0))
}

func (g *gen) index() {
	x, place, hits, done := g.base("x"), g.GP64(), g.GP32(), g.label()
	g.MOVQ(imm(-1), place)
	g.broadcast("value", y(8))
	g.each(g.length("x"), func(l lanes) {
		l.load(x, y(0))
		g.VCMPPS(equal, y(8), y(0), y(0))
		l.keep(y(0))
		g.VMOVMSKPS(y(0), hits)
		g.TESTL(hits, hits)
		g.unless(g.JZ, func() {
			g.BSFL(hits, place.As32())
			g.SHRQ(u8(2), l.offset)
			g.ADDQ(l.offset, place)
			g.JMP(done)
		})
	})
	g.Label(string(done))
	g.MOVQ(place, g.result(0))
}
