package main

import "github.com/mmcloughlin/avo/reg"

const (
	signBit  = 1 << 31
	infinity = 0x7F800000
	quietNaN = 0x7FC00000
)

func (g *gen) encoders() {
	const encode = "(dst []byte, x []float32, multiplier float32)"
	g.function("span", "(x []float32) (below, above float32)", g.span)
	g.function("quantizeGroups", "(dst []byte, scales, x []float32)", g.quantizeGroups)
	g.function("encodeInt8", "(dst []byte, x []float32, multiplier, zero, least float32)", g.encodeInt8)
	g.function("encodeE4M3", encode, func() { g.encodeFloat8(3, 7, 0x7E) })
	g.function("encodeE5M2", encode, func() { g.encodeFloat8(2, 15, 0x7B) })
	g.function("encodeF16", encode, func() {
		g.eights(2, func(dst mem) {
			g.clamp(y(0), y(1), -65504, 65504)
			g.VCVTPS2PH(u8(0), y(0), dst)
		})
	})
}

// span relies on the order of the bits: as unsigned, the negative values are the greatest; as signed, the others.
func (g *gen) span() {
	x := g.base("x")
	g.VMOVDQU(g.dwords(signBit), y(0))
	g.zero(y(1))
	g.each(g.length("x"), func(l lanes) {
		l.load(x, y(2))
		g.VPMAXUD(y(2), y(0), y(0))
		g.VPMAXSD(y(2), y(1), y(1))
	})
	g.fold(y(0), y(2), plain(g.VPMAXUD))
	g.fold(y(1), y(2), plain(g.VPMAXSD))
	g.VPXOR(g.dwords(signBit), y(0), y(0))
	g.VMOVSS(reg.X0, g.result(0))
	g.VMOVSS(reg.X1, g.result(1))
}

func (g *gen) quantizeGroups() {
	dst, scales, x := g.base("dst"), g.base("scales"), g.base("x")
	magnitude, order, one, peak, overflow := y(8), y(9), y(10), y(4), y(6)
	g.VMOVDQU(g.dwords(signBit-1), magnitude)
	g.VMOVDQU(g.table([8]uint32{0, 4, 1, 5, 2, 6, 3, 7}), order)
	g.VMOVUPS(g.floats(1), one)
	g.while(g.length("x"), 32, func() {
		for i := range 4 {
			sumInto(i == 0, peak, y(5), func(dst vec) { g.VPAND(at(x, i*half), magnitude, dst) }, g.VPMAXSD)
		}
		g.fold(peak, y(5), plain(g.VPMAXSD))
		g.VPCMPGTD(g.dwords(infinity-1), peak, overflow)
		g.VDIVPS(g.floats(127), peak, peak)
		g.VMAXPS(g.floats(0x1p-126), peak, peak)
		g.VDIVPS(peak, one, y(5))
		g.VBLENDVPS(overflow, g.dwords(quietNaN), peak, peak)
		g.VMOVSS(peak.AsX(), at(scales, 0))
		for i := range 4 {
			g.VMULPS(at(x, i*half), y(5), y(i))
			g.VCVTPS2DQ(y(i), y(i))
		}
		g.packBytes(order)
		g.VPANDN(y(0), overflow, y(0))
		g.VMOVDQU(y(0), at(dst, 0))
		g.advance(dst, 32)
		g.advance(scales, 4)
		g.advance(x, 4*half)
	})
}

// eights emits body for each whole eight of x × multiplier, in Y0. The caller gives the rest to the Go twin.
func (g *gen) eights(size int, body func(dst mem)) {
	dst, x := g.base("dst"), g.base("x")
	g.broadcast("multiplier", y(8))
	g.while(g.length("x"), 8, func() {
		g.VMULPS(at(x, 0), y(8), y(0))
		body(at(dst, 0))
		g.advance(dst, 8*size)
		g.advance(x, half)
	})
}

// packBytes narrows the dwords of Y0 to Y3 into Y0. Order undoes the mixing of their halves.
func (g *gen) packBytes(order vec) {
	g.VPACKSSDW(y(1), y(0), y(0))
	g.VPACKSSDW(y(3), y(2), y(2))
	g.VPACKSSWB(y(2), y(0), y(0))
	g.VPERMD(y(0), order, y(0))
}

// storeBytes narrows the dwords of Y0.
func (g *gen) storeBytes(pack func(...op), dst mem) {
	g.VEXTRACTI128(u8(1), y(0), reg.X1)
	g.VPACKSSDW(reg.X1, reg.X0, reg.X0)
	pack(reg.X0, reg.X0, reg.X0)
	g.VMOVQ(reg.X0, dst)
}

func (g *gen) encodeInt8() {
	for i, name := range []string{"zero", "least"} {
		g.broadcast(name, y(9+i))
		g.VCVTPS2DQ(y(9+i), y(9+i))
	}
	g.eights(1, func(dst mem) {
		g.clamp(y(0), y(1), -256, 256)
		g.VCVTPS2DQ(y(0), y(0))
		g.VPADDD(y(9), y(0), y(0))
		g.VPMAXSD(y(10), y(0), y(0))
		g.storeBytes(g.VPACKSSWB, dst)
	})
}

// encodeFloat8 takes each branch of package float8's encoder and chooses among their results.
func (g *gen) encodeFloat8(digits, bias, largest uint32) {
	dropped, anchor := 23-digits, (128-bias-digits+23)<<23
	magnitude, normal, small, test := y(1), y(2), y(3), y(4)
	g.eights(1, func(dst mem) {
		g.VPAND(g.dwords(signBit-1), y(0), magnitude)
		g.VPSRLD(u8(dropped), magnitude, normal)
		g.VPAND(g.dwords(1), normal, normal)
		g.VPADDD(g.dwords(1<<(dropped-1)-1), normal, normal)
		g.VPADDD(magnitude, normal, normal)
		g.VPSRLD(u8(dropped), normal, normal)
		g.VPSUBD(g.dwords((127-bias)<<digits), normal, normal)
		g.VPMINSD(g.dwords(largest), normal, normal)

		g.VADDPS(g.dwords(anchor), magnitude, small)
		g.VPSUBD(g.dwords(anchor), small, small)
		g.VPCMPGTD(g.dwords((128-bias)<<23-1), magnitude, test)
		g.VBLENDVPS(test, normal, small, normal)
		g.VPCMPGTD(g.dwords(infinity), magnitude, test)
		g.VBLENDVPS(test, g.dwords(0x7F), normal, normal)

		g.VPXOR(magnitude, y(0), y(0))
		g.VPSRLD(u8(24), y(0), y(0))
		g.VPOR(normal, y(0), y(0))
		g.storeBytes(g.VPACKUSWB, dst)
	})
}
