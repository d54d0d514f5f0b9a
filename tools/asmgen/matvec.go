package main

import "fmt"

// lookAhead is how far, in bytes, a matrix-vector kernel prefetches. The hardware's own prefetcher stops at each page.
const lookAhead = 4096

func (g *gen) matVecs() {
	for bits := 1; bits <= 8; bits++ {
		g.function(fmt.Sprint("matVecInt", bits), "(c *[16]float32, w, scales, zeros, x []byte, scaleType uint8, group, zeroStep int)",
			func() { g.matVecInt(bits) })
	}
	const pair = "(c *[2][16]float32, w0, w1 []byte, x []float32, affines *[2][2][16]float32, xScale float32)"
	for _, code := range floatCodes() {
		g.function("matVec"+code.name, pair, func() { g.matVecFloat(code) })
	}
	g.function("matVecQuads", pair, g.matVecQuads)
}

// matVecInt keeps, for each half: the result in Y0, the scales in Y2, the zero points in Y4 and a block's sums in Y6.
func (g *gen) matVecInt(bits int) {
	w, scales, zeros, x := g.base("w"), g.base("scales"), g.base("zeros"), g.base("x")
	scaleType, zeroStep, inGroup := g.Load(g.Param("scaleType"), g.GP64()), g.arg("zeroStep"), g.GP64()
	g.XORQ(inGroup, inGroup)
	g.zero(y(0), y(1))
	g.planeMasks([]int{bits, 4}[bits/8])
	g.while(g.length("x"), narrowRecord, func() {
		g.TESTQ(inGroup, inGroup)
		g.unless(g.JNZ, func() {
			g.Load(g.Param("group"), inGroup)
			g.nextScales(scales, scaleType)
			g.widenFloats("Uint8", at(zeros, 0), mem{}, y(4), y(5))
			g.PREFETCHT0(at(zeros, lookAhead/8))
			g.ADDQ(zeroStep, zeros)
		})
		g.DECQ(inGroup)
		if bits == 8 {
			g.byteSums(w, x)
		} else {
			g.packedSums(bits, w, x)
		}
		g.VBROADCASTSS(at(x, 32), y(12))
		g.VBROADCASTSS(at(x, 36), y(13))
		for h := range 2 {
			g.VCVTDQ2PS(y(6+h), y(6+h))
			g.VFNMADD231PS(y(4+h), y(13), y(6+h))
			g.VMULPS(y(2+h), y(12), y(14))
			g.VFMADD231PS(y(14), y(6+h), y(h))
		}
		g.advance(w, bits*line)
		g.advance(x, narrowRecord)
	})
	c := g.arg("c")
	g.VMOVUPS(y(0), at(c, 0))
	g.VMOVUPS(y(1), at(c, half))
}

// nextScales branches on the type, which costs less than a kernel for each and is always predicted.
func (g *gen) nextScales(scales, scaleType gp) {
	done := g.label()
	read := func(code string, size int) {
		g.widenFloats(code, at(scales, 0), mem{}, y(2), y(3))
		g.advance(scales, 16*size)
	}
	g.PREFETCHT0(at(scales, lookAhead/4))
	g.CMPQ(scaleType, imm(bf16Code))
	g.unless(g.JNE, func() { read("BF16", 2); g.JMP(done) })
	g.CMPQ(scaleType, imm(f16Code))
	g.unless(g.JNE, func() { read("F16", 2); g.JMP(done) })
	read("F32", 4)
	g.Label(string(done))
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
func (g *gen) packedSums(bits int, w, x gp) {
	depth := min(1<<(7-bits), quads)
	for quad := range quads {
		if quad < bits {
			g.PREFETCHT0(at(w, lookAhead+quad*line))
		}
		g.VPBROADCASTD(at(x, 4*quad), y(12))
		for h := range 2 {
			g.codes(bits, at(w, 0), quad, h, y(13), y(14))
			sumInto(quad%depth == 0, y(8+h), y(13), func(dst vec) { g.VPMADDUBSW(y(12), y(13), dst) }, g.VPADDW)
			if quad%depth == depth-1 {
				sumInto(quad < depth, y(6+h), y(13), func(dst vec) { g.VPMADDWD(g.words(1), y(8+h), dst) }, g.VPADDD)
			}
		}
	}
}

// byteSums multiplies each nibble apart, because two whole bytes' products can saturate.
func (g *gen) byteSums(w, x gp) {
	for quad := range quads {
		g.PREFETCHT0(at(w, lookAhead+quad*line))
		g.VPBROADCASTD(at(x, 4*quad), y(12))
		for h := range 2 {
			g.VMOVDQU(at(w, quad*line+h*half), y(13))
			g.VPSRLW(u8(4), y(13), y(14))
			for n, nibble := range []vec{y(13), y(14)} {
				g.VPAND(planeMask(4), nibble, nibble)
				sumInto(quad == 0, y(6+2*n+h), nibble, func(dst vec) { g.VPMADDUBSW(y(12), nibble, dst) }, g.VPADDW)
			}
		}
	}
	for h := range 2 {
		g.VPMADDWD(g.words(1), y(6+h), y(6+h))
		g.VPMADDWD(g.words(16), y(8+h), y(13))
		g.VPADDD(y(13), y(6+h), y(6+h))
	}
}
