package main

// bandPanels and bandTokens are the sides of sumBand's microkernel, whose sums take 24 registers.
const bandPanels, bandTokens = 4, 6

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
	for t := range tokens {
		for p := range panels {
			g.VMOVDQU(sum(t, p), at(c, (t*panels+p)*line))
		}
	}
	g.advance(c, tokens*panels*line)
}
