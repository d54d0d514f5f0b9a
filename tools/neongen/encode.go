package main

const (
	signBit  = 1 << 31
	infinity = 0x7F800000
	quietNaN = 0x7FC00000
)

func (f *file) encoders() {
	const encode = "(dst []byte, x []float32, multiplier float32)"
	f.function("span", "(x []float32) (below, above float32)", (*gen).span)
	f.function("quantizeGroups", "(dst []byte, scales, x []float32)", (*gen).quantizeGroups)
	f.function("encodeInt8", "(dst []byte, x []float32, multiplier, zero, least float32)", (*gen).encodeInt8)
	f.function("encodeE4M3", encode, func(g *gen) { g.encode(1, func() { g.toFloat8(3, 7, 0x7E) }) })
	f.function("encodeE5M2", encode, func(g *gen) { g.encode(1, func() { g.toFloat8(2, 15, 0x7B) }) })
	f.function("encodeF16", encode, func(g *gen) {
		g.encode(2, func() {
			g.clamp(0, -65504, 65504)
			g.op(fcvtnH, 0, 0)
		})
	})
}

// span relies on the order of the bits: as unsigned, the negative values are the greatest; as signed, the others.
func (g *gen) span() {
	x := g.base("x")
	g.fill(partials, g.words(signBit))
	g.clear(partials+4, 4)
	g.each(g.length("x"), func(l lanes) {
		l.read(0, x)
		g.op(umax, l.partial, l.partial, 0)
		g.op(smax, l.partial+4, l.partial+4, 0)
	})
	g.gather(umax, partials)
	g.gather(smax, partials+4)
	g.op(umaxv, 0, partials)
	g.op(fabs, 0, 0)
	g.op(smaxv, 1, partials+4)
	g.emit("FMOVS F0, %s", g.place("below"))
	g.emit("FMOVS F1, %s", g.place("above"))
}

func (g *gen) quantizeGroups() {
	const peak, finite, inverse vec = 8, 9, 10
	dst, scales, x := g.base("dst"), g.base("scales"), g.base("x")
	g.while(g.length("x"), block, func() {
		g.load(0, 8, x, 0)
		g.advance(x, 4*block)
		for v := range vec(8) {
			g.op(fabs, peak+v, v)
		}
		g.gather(umax, peak)
		g.gather(umax, peak+4)
		g.op(umax, peak, peak, peak+4)
		g.op(umaxv, peak, peak)
		g.emit("VDUP V%d.S[0], V%[1]d.S4", peak)
		g.op(cmgt, finite, g.words(infinity), peak)
		g.emit("FDIVS F%d, F%d", g.floats(127), peak)
		g.op(fmax, peak, peak, g.floats(0x1p-126))
		g.emit("FDIVS F%d, F%d, F%d", peak, g.floats(1), inverse)
		g.op(bif, peak, g.words(quietNaN), finite)
		g.put(peak, scales, 4)
		for v := range vec(8) {
			g.lane(fmulLane, v, v, inverse, 0)
			g.op(fcvtns, v, v)
		}
		for v := range vec(4) {
			g.op(uzp1H, v, 2*v, 2*v+1)
		}
		for v := range vec(2) {
			g.op(uzp1B, v, 2*v, 2*v+1)
			g.op(and, v, v, finite)
		}
		g.store(0, 2, dst, 0)
		g.advance(dst, block)
	})
}

// encode emits convert for x × multiplier in V0. That leaves a byte in each lane, or four f16 side by side.
func (g *gen) encode(size int, convert func()) {
	dst, x := g.base("dst"), g.base("x")
	g.broadcast("multiplier", scalars)
	g.each(g.length("x"), func(l lanes) {
		l.read(0, x)
		g.op(fmul, 0, 0, scalars)
		if convert(); size == 1 {
			g.op(tbl, 0, 0, g.words(0x0C080400))
		}
		g.put(0, dst, size*l.count)
	})
}

func (g *gen) encodeInt8() {
	const zeroPoint, least vec = 1, 2
	for i, name := range []string{"zero", "least"} {
		v := zeroPoint + vec(i)
		g.broadcast(name, v)
		g.op(fcvtns, v, v)
	}
	g.encode(1, func() {
		g.op(fcvtns, 0, 0)
		g.op(sqadd, 0, 0, zeroPoint)
		g.op(smax, 0, 0, least)
		g.op(smin, 0, 0, g.words(127))
	})
}

// toFloat8 takes each branch of package float8's encoder and chooses among their results.
func (g *gen) toFloat8(digits, bias, largest uint32) {
	const magnitude, code, small, test vec = 1, 2, 3, 4
	dropped, anchor := 23-int(digits), g.words((128-bias-digits+23)<<23)
	g.op(fabs, magnitude, 0)
	g.shift(ushr, code, magnitude, dropped)
	g.op(and, code, code, g.words(1))
	g.op(add, code, code, g.words(1<<(dropped-1)-1))
	g.op(add, code, code, magnitude)
	g.shift(ushr, code, code, dropped)
	g.op(sub, code, code, g.words((127-bias)<<digits))
	g.op(smin, code, code, g.words(largest))

	g.op(fadd, small, magnitude, anchor)
	g.op(sub, small, small, anchor)
	g.op(cmgt, test, g.words((128-bias)<<23), magnitude)
	g.op(bit, code, small, test)
	g.op(cmgt, test, magnitude, g.words(infinity))
	g.op(orr, code, code, test)

	g.shift(ushr, 0, 0, 24)
	g.op(bit, 0, code, g.words(0x7F))
}
