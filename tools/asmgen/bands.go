package main

// bandPanels and bandTokens are the sides of sumBand's microkernel, whose sums take 24 registers.
const bandPanels, bandTokens = 4, 6

// bands emits the AVX-512 routines of an integer convolution.
func (g *gen) bands() {
	g.function("sumBand", "(c []float32, starts []int32, w, x []byte, places, runs []int, quads, cStride int)", g.sumBand)
	g.function("encodeSteps", "(dst []byte, x []float32, scale, zero, lo, hi float32)", g.encodeStepsWide)
	g.function("decodeSteps", "(dst []float32, codes []byte, scale, zero float32)", g.decodeStepsWide)
}

// sumBand keeps each token's place in a register, as sumWords does, and the lines of a quad in Z24 on.
func (g *gen) sumBand() {
	for panels := bandPanels; panels > 0; panels-- {
		g.CMPQ(g.length("starts"), imm(panels*line/4))
		g.unless(g.JNE, func() {
			c, places, left := g.base("c"), g.base("places"), g.length("places")
			for tokens := bandTokens; tokens > 0; tokens-- {
				g.while(left, tokens, func() { g.bandTile(c, places, panels, tokens) })
			}
		})
	}
}

func (g *gen) bandTile(c, places gp, panels, tokens int) {
	sum := func(t, p int) vec { return z(t*panels + p) }
	offsets, starts := make([]gp, tokens), g.base("starts")
	for t := range offsets {
		offsets[t] = g.GP64()
		g.MOVQ(at(places, 8*t), offsets[t])
		for p := range panels {
			g.VMOVDQU(at(starts, p*line), sum(t, p))
		}
	}
	g.advance(places, 8*tokens)
	w, runs := g.base("w"), g.base("runs")
	g.while(g.length("runs"), 1, func() {
		x := g.base("x")
		g.ADDQ(at(runs, 0), x)
		g.while(g.arg("quads"), 1, func() {
			for p := range panels {
				g.VMOVDQU(at(w, p*line), z(24+p))
			}
			for t := range tokens {
				g.VPBROADCASTD(at(x, 0).Idx(offsets[t], 1), z(28+t%4))
				for p := range panels {
					g.VPDPBUSD(z(24+p), z(28+t%4), sum(t, p))
				}
			}
			g.advance(w, panels*line)
			g.advance(x, 4)
		})
		g.advance(runs, 8)
	})
	stride := g.arg("cStride")
	for t := range tokens {
		for p := range panels {
			g.VMOVDQU(sum(t, p), at(c, p*line))
		}
		g.LEAQ(at(c, 0).Idx(stride, 4), c)
	}
}

// encodeStepsWide is encodeSteps for whole lines.
func (g *gen) encodeStepsWide() {
	dst, x := g.base("dst"), g.base("x")
	encode := g.stepEncoder()
	g.while(g.length("x"), 16, func() {
		encode(at(x, 0), z(0))
		g.VPMOVDB(z(0), z(0).AsX())
		g.VMOVUPS(z(0).AsX(), at(dst, 0))
		g.advance(x, line)
		g.advance(dst, 16)
	})
}

func (g *gen) decodeStepsWide() {
	dst, codes := g.base("dst"), g.base("codes")
	g.broadcast("scale", z(8))
	g.broadcast("zero", z(9))
	g.while(g.length("codes"), 16, func() {
		g.VPMOVSXBD(at(codes, 0), z(0))
		g.VCVTDQ2PS(z(0), z(0))
		g.VSUBPS(z(9), z(0), z(0))
		g.VMULPS(z(8), z(0), z(0))
		g.VMOVUPS(z(0), at(dst, 0))
		g.advance(codes, 16)
		g.advance(dst, line)
	})
}
