package main

func (f *file) matVecs() {
	for _, code := range intCodes() {
		f.function("matVec"+code.name, "(c *Vector, w, scales, zeros, x []byte, walk Walk)", func(g *gen) { g.matVecInt(code) })
	}
	const twoPanels = "(c *[2]Vector, w0, w1 []byte, x []float32, affines *[2]Affine, xScale float32)"
	for _, code := range []floatCode{e4m3, e5m2, f16, bf16, f32} {
		f.function("matVec"+code.name, twoPanels, func(g *gen) { g.matVecFloat(code) })
	}
	f.function("matVecQuads", twoPanels, func(g *gen) { g.matVecQuads(false) })
	f.function("matVecOffsets", twoPanels, func(g *gen) { g.matVecQuads(true) })
}

// matVecInt takes a stretch each turn. No integer sum outlives one, so a core can overlap their chains of SDOT.
func (g *gen) matVecInt(code intCode) {
	const totals, sums, scales, shifts, record, work vec = 0, 4, 8, 12, 16, 17
	kind := unsigned
	if code.bits == 8 || code.nl4 {
		kind = signed
	}
	w, x, end, stretch := g.base("w"), g.base("x"), g.length("x"), g.field("Stretch")
	// Midway is 1 between the two stretches of a block.
	groups, midway := g.groupReader(kind, scales, shifts, work), g.fresh("MOVD", "ZR")
	multiply := func(h int) {
		for i := h; i < code.bits; i += 2 {
			g.prefetch(w, lookAhead+i*line)
		}
		g.take(record, x, half)
		g.unpackHalf(code, w, h, work, func(v vec, quad, q int) {
			for i := range vec(2) {
				if code.nl4 {
					g.op(tbl, v+i, g.nl4Table(0), v+i)
				} else if kind == signed {
					g.op(eor, v+i, v+i, g.bytes(0x80))
				}
				g.lane(sdotLane, sums+vec(q)+i, v+i, record, quad%4)
			}
		})
	}
	g.skip(end, x)
	g.clear(totals, 4)
	top, second, summed := g.label(), g.label(), g.label()
	g.mark(top)
	groups.next()
	g.clear(sums, 4)
	g.emit("CBNZ %s, %s", midway, second)
	multiply(0)
	g.emit("MOVD $1, %s", midway)
	g.emit("CMP $%d, %s", half, stretch)
	g.emit("BEQ %s", summed)
	g.mark(second)
	multiply(1)
	g.set(midway, "ZR")
	g.advance(w, code.bits*line)
	g.mark(summed)
	g.take(record, x, trailer)
	g.either(groups.shift, offsetShift, func(offsets bool) {
		for q := range vec(4) {
			g.addStretch(stretchEnd{kind, offsets, scales, shifts, record, work}, totals+q, sums+q, q)
		}
	})
	g.emit("CMP %s, %s", end, x)
	g.emit("BLO %s", top)
	g.store(totals, 4, g.arg("c"), 0)
}

// matVecFloat keeps the sums of two panels in V0 to V7.
func (g *gen) matVecFloat(code floatCode) {
	const values, columns vec = 8, 12
	panels, x, k := []gp{g.base("w0"), g.base("w1")}, g.base("x"), g.length("x")
	g.clear(0, 8)
	for _, cols := range []int{4, 1} {
		g.while(k, cols, func() {
			g.take(values, x, 4*cols)
			for col := range cols {
				for p, w := range panels {
					offset, column := 16*code.size*col, columns+vec(4*p)
					if offset%line == 0 {
						g.prefetch(w, lookAhead+offset)
					}
					g.widenFloats(code, column, w, offset)
					for q := range vec(4) {
						g.lane(fmlaLane, vec(4*p)+q, column+q, values, col)
					}
				}
			}
			for _, w := range panels {
				g.advance(w, 16*code.size*cols)
			}
		})
	}
	for v := vec(0); v < 8 && code == e4m3; v++ {
		g.op(fmul, v, v, g.floats(e4m3Gain))
	}
	g.addPanels(false)
}

// addPanels adds V0 to V7 to c. They may hold the weights' scales already.
func (g *gen) addPanels(scaled bool) {
	const scales, xScale, spare vec = 8, 12, 13
	c, affines := g.arg("c"), g.arg("affines")
	g.emit("FMOVS %s, F%d", g.place("xScale"), xScale)
	for p := range 2 {
		if !scaled {
			g.load(scales, 4, affines, p*affine)
			g.addScaled(c, p*line, vec(4*p), scales, xScale, spare)
			continue
		}
		g.load(spare, 4, c, p*line)
		for q := range vec(4) {
			g.lane(fmlaLane, spare+q, vec(4*p)+q, xScale, 0)
		}
		g.store(spare, 4, c, p*line)
	}
}

func (g *gen) matVecQuads(offsets bool) {
	const affines, values, codes, column vec = 8, 24, 25, 26
	panels, x := []gp{g.base("w0"), g.base("w1")}, g.base("x")
	g.clear(0, 8)
	g.load(affines, 16, g.arg("affines"), 0)
	g.while(g.length("x"), 4, func() {
		g.take(values, x, quarter)
		for sum := range vec(8) {
			w, scale := panels[sum/4], affines+sum/4*8+sum%4
			if sum%4 == 0 {
				g.prefetch(w, lookAhead)
			}
			g.take(codes, w, quarter)
			for col := range 4 {
				g.column(column, codes, col, offsets, scale, scale+4)
				g.lane(fmlaLane, sum, column, values, col)
			}
		}
	})
	g.addPanels(offsets)
}
