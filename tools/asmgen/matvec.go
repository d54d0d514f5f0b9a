package main

import "fmt"

// lookAhead is how far, in bytes, a matrix-vector kernel prefetches. The hardware's own prefetcher stops at each page.
// It fetches into L2, which can have more misses under way than L1.
const lookAhead = 8192

const matVecSignature = "(c *[16]float32, w, scales, zeros, x []byte, " + walk + ")"

func (g *gen) matVecs() {
	for bits := 1; bits < 8; bits++ {
		g.function(fmt.Sprint("matVecInt", bits), matVecSignature, func() { g.matVecInt(g.packedSums(bits)) })
	}
	g.function("matVecInt8", matVecSignature, func() { g.matVecInt(g.nibbleSums(8, g.byteNibbles)) })
	g.function("matVecNL4", matVecSignature, func() {
		g.VMOVDQU(g.nl4Table(0, 15), y(10))
		g.VMOVDQU(g.nl4Table(4, 15), y(11))
		g.matVecInt(g.nibbleSums(4, g.tableNibbles))
	})
	const pair = "(c *[2][16]float32, w0, w1 []byte, x []float32, affines *[2][2][16]float32, xScale float32)"
	for _, code := range floatCodes() {
		g.function("matVec"+code.name, pair, func() { g.matVecFloat(code) })
	}
	g.function("matVecQuads", pair, func() { g.matVecQuads(false) })
	g.function("matVecOffsets", pair, func() { g.matVecQuads(true) })
}

// summer is the part of matVecInt that depends on the code.
type summer struct {
	bits int
	// add adds one quad's products, with x's four codes in Y12, to sums that quad 0 starts.
	add func(w mem, quad int)
	// total leaves the sums so far in Y6 and Y7.
	total func()
}

// matVecInt keeps, for each half: the result in Y0, the scales in Y2, the zero points or offsets in Y4 and a
// stretch's sums in Y6. It branches on the walk, which costs less than a kernel for each and is always predicted.
func (g *gen) matVecInt(s summer) {
	w, x, left, done := g.base("w"), g.base("x"), g.length("x"), g.label()
	groups := g.groupReader()
	sum := func(lo, hi int) {
		for quad := lo; quad < hi; quad++ {
			if quad < s.bits {
				g.PREFETCHT1(at(w, lookAhead+quad*line))
			}
			g.VPBROADCASTD(at(x, 4*quad), g.v(12))
			s.add(at(w, 0), quad)
		}
	}
	g.zero(g.v(0), g.v(1))
	top, halves, rest := g.label(), g.label(), g.label()
	g.Label(string(top))
	groups.next()
	sum(0, quads/2)
	g.CMPB(g.field("Stretch"), u8(block))
	g.JNE(halves)
	g.Label(string(rest))
	sum(quads/2, quads)
	s.total()
	g.addStretch(at(x, block), groups.shift)
	g.advance(w, s.bits*line)
	g.advance(x, block+trailer)
	g.SUBQ(imm(block+trailer), left)
	g.JG(top)
	g.JMP(done)

	// A stretch ends in the middle of the block. Stepping over its trailer puts the next where a whole block's end is.
	g.Label(string(halves))
	s.total()
	g.addStretch(at(x, block/2), groups.shift)
	g.advance(x, trailer)
	g.SUBQ(imm(trailer), left)
	g.CMPQ(left, imm(block/2))
	g.JLE(done)
	groups.next()
	g.zero(g.v(6), g.v(7), g.v(8), g.v(9))
	g.JMP(rest)

	g.Label(string(done))
	c := g.arg("c")
	for h := range g.halves() {
		g.VMOVUPS(g.v(h), at(c, h*half))
	}
}

// addStretch rounds as rescale does.
func (g *gen) addStretch(trailer mem, shift gp) {
	g.VBROADCASTSS(trailer, g.v(12))
	g.VBROADCASTSS(trailer.Offset(4), g.v(13))
	for h := range g.halves() {
		g.VCVTDQ2PS(g.v(6+h), g.v(6+h))
	}
	g.CMPQ(shift, imm(offsetShift))
	g.either(g.JNE, func() {
		for h := range g.halves() {
			g.VMULPS(g.v(4+h), g.v(13), g.v(14))
			g.VFMADD213PS(g.v(14), g.v(2+h), g.v(6+h))
			g.VFMADD231PS(g.v(12), g.v(6+h), g.v(h))
		}
	}, func() {
		for h := range g.halves() {
			g.VFNMADD231PS(g.v(4+h), g.v(13), g.v(6+h))
			g.VMULPS(g.v(2+h), g.v(12), g.v(14))
			g.VFMADD231PS(g.v(14), g.v(6+h), g.v(h))
		}
	})
}

// sumInto emits sum = product if this is the first, and otherwise sum += product. It may overwrite spare.
func sumInto(first bool, sum, spare vec, product func(dst vec), add func(...op)) {
	if first {
		product(sum)
		return
	}
	product(spare)
	add(spare, sum, sum)
}

// packedSums adds quads in 16 bits for as long as depth × 2 × (2ᵇ − 1) × 128 stays below 2¹⁵.
func (g *gen) packedSums(bits int) summer {
	g.planeMasks(bits)
	depth := min(1<<(7-bits), quads)
	widen := func(first bool, h int) {
		sumInto(first, y(6+h), y(13), func(dst vec) { g.VPMADDWD(g.words(1), y(8+h), dst) }, g.VPADDD)
	}
	return summer{bits, func(w mem, quad int) {
		for h := range 2 {
			g.codes(bits, w, quad, h, y(13), y(14))
			sumInto(quad%depth == 0, y(8+h), y(13), func(dst vec) { g.VPMADDUBSW(y(12), y(13), dst) }, g.VPADDW)
			if depth < quads && quad%depth == depth-1 {
				widen(quad < depth, h)
			}
		}
	}, func() {
		for h := 0; h < 2 && depth == quads; h++ {
			widen(true, h)
		}
	}}
}

// nibbleSums multiplies each nibble of a byte apart, because two whole bytes' products can saturate.
// Split puts the low and the high ones of half a quad in Y13 and Y14.
func (g *gen) nibbleSums(bits int, split func(w mem, quad, h int)) summer {
	g.planeMasks(4)
	return summer{bits, func(w mem, quad int) {
		for h := range 2 {
			split(w, quad, h)
			for n, nibble := range []vec{y(13), y(14)} {
				sumInto(quad == 0, y(6+2*n+h), nibble, func(dst vec) { g.VPMADDUBSW(y(12), nibble, dst) }, g.VPADDW)
			}
		}
	}, func() {
		for h := range 2 {
			g.VPMADDWD(g.words(1), y(6+h), y(6+h))
			g.VPMADDWD(g.words(16), y(8+h), y(13))
			g.VPADDD(y(13), y(6+h), y(6+h))
		}
	}}
}

func (g *gen) byteNibbles(w mem, quad, h int) {
	g.VMOVDQU(w.Offset(quad*line+h*half), y(13))
	g.VPSRLW(u8(4), y(13), y(14))
	g.VPAND(g.planeMask(4), y(13), y(13))
	g.VPAND(g.planeMask(4), y(14), y(14))
}

// tableNibbles looks each up in the tables in Y10 and Y11.
func (g *gen) tableNibbles(w mem, quad, h int) {
	g.codes(4, w, quad, h, y(14), y(13))
	g.VPSHUFB(y(14), y(10), y(13))
	g.VPSHUFB(y(14), y(11), y(14))
}
