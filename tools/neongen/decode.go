package main

// floatCode is a type that widens to f32.
type floatCode struct {
	name string
	size int
}

var (
	uint8Code, int8Code = floatCode{"Uint8", 1}, floatCode{"Int8", 1}
	e4m3, e5m2          = floatCode{"E4M3", 1}, floatCode{"E5M2", 1}
	f16, bf16, f32      = floatCode{"F16", 2}, floatCode{"BF16", 2}, floatCode{"F32", 4}
)

// e4m3Gain is how much too small an e4m3 is when its fields are read as an f16's.
const e4m3Gain = 256

func (f *file) decoders() {
	for _, code := range []floatCode{uint8Code, e4m3, e5m2, f16, bf16, f32} {
		f.function("decode"+code.name, "(dst []float32, src []byte, rows, cols, dstStride, srcStride int)", func(g *gen) { g.decode(code) })
	}
	f.function("decodeSuper", "(dst []float32, shared, src []byte, rows, dstStride, srcStride int)", (*gen).decodeSuper)
	f.function("transpose", "(dst, src []float32, cols int)", (*gen).transpose)
}

// widenFloats puts 16 codes in the four registers from v on. Its e4m3 is e4m3Gain too small, and has no NaN.
// It prefers zips to widening shifts, which Arm's cores run on fewer pipes.
func (g *gen) widenFloats(code floatCode, v vec, p gp, offset int) {
	switch code.size {
	case 4:
		g.load(v, 4, p, offset)
		return
	case 2:
		g.emit("FLDPQ %d(%s), (F%d, F%d)", offset, p, v+1, v+3)
	default:
		g.load(v+3, 1, p, offset)
		for h := range 2 {
			switch to := v + vec(2*h+1); code {
			case uint8Code:
				g.op(zipB[h], to, v+3, g.words(0))
			case int8Code:
				g.shift(sshllB[h], to, v+3, 0)
			case e5m2:
				g.op(zipB[h], to, g.words(0), v+3)
			default:
				// Times 128, a signed code is an f16 but for a second copy of its sign in bit 14.
				g.shift(sshllB[h], to, v+3, 7)
				g.op(and, to, to, g.words(0xBFFFBFFF))
			}
		}
	}
	for i := range vec(4) {
		switch to, from := v+i, v+(i|1); code {
		case uint8Code:
			g.op(zipH[i%2], to, from, g.words(0))
			g.op(scvtf, to, to)
		case int8Code:
			g.op(sxtlH[i%2], to, from)
			g.op(scvtf, to, to)
		case bf16:
			g.op(zipH[i%2], to, g.words(0), from)
		default:
			g.op(fcvtlH[i%2], to, from)
		}
	}
}

func (g *gen) decode(code floatCode) {
	dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.stride("dstStride"), g.arg("srcStride")
	cols, to, from, left := g.arg("cols"), g.register(), g.register(), g.register()
	g.while(g.arg("rows"), 1, func() {
		g.set(to, dst)
		g.set(from, src)
		g.set(left, cols)
		g.while(left, 16, func() {
			if g.widenFloats(code, 0, from, 0); code == e4m3 {
				g.mendE4M3(from)
			}
			g.store(0, 4, to, 0)
			g.advance(to, line)
			g.advance(from, 16*code.size)
		})
		g.skip(dst, dstStride)
		g.skip(src, srcStride)
	})
}

// mendE4M3 gives V0 to V3 their true size, and sets every bit of those whose code is NaN.
func (g *gen) mendE4M3(codes gp) {
	const nan, wide, wider = 4, 5, 6
	g.load(nan, 1, codes, 0)
	g.op(orr, nan, nan, g.bytes(0x80))
	g.op(cmeqB, nan, nan, g.bytes(0xFF))
	for i := range vec(4) {
		if i%2 == 0 {
			g.op(zipB[i/2], wide, nan, nan)
		}
		g.op(zipH[i%2], wider, wide, wide)
		g.op(fmul, i, i, g.floats(e4m3Gain))
		g.op(orr, i, i, wider)
	}
}

// multiples puts 16 int8, times the scales from shared on, in the registers from v on.
func (g *gen) multiples(v, shared vec, p gp) {
	g.widenFloats(int8Code, v, p, 0)
	for i := range vec(4) {
		g.op(fmul, v+i, v+i, shared+i)
	}
}

func (g *gen) decodeSuper() {
	dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.stride("dstStride"), g.arg("srcStride")
	g.widenFloats(f16, 4, g.base("shared"), 0)
	g.while(g.arg("rows"), 1, func() {
		g.multiples(0, 4, src)
		g.store(0, 4, dst, 0)
		g.skip(dst, dstStride)
		g.skip(src, srcStride)
	})
}

// transpose turns four squares of 4 × 4 at a time, which make four whole lines.
func (g *gen) transpose() {
	const rows, pairs, lines vec = 0, 4, 8
	dst, src, stride, row := g.base("dst"), g.base("src"), g.stride("cols"), g.register()
	g.while(g.arg("cols"), 4, func() {
		g.set(row, src)
		for square := range vec(4) {
			for i := range vec(4) {
				g.load(rows+i, 1, row, 0)
				g.skip(row, stride)
			}
			for i := range vec(4) {
				g.op(trn[i%2], pairs+i, rows+i&2, rows+i&2+1)
			}
			for col := range vec(4) {
				g.op(zipD[col/2], lines+4*col+square, pairs+col%2, pairs+col%2+2)
			}
		}
		g.store(lines, 16, dst, 0)
		g.advance(dst, 4*line)
		g.advance(src, quarter)
	})
}
