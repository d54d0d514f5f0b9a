package main

// matVecFloat keeps the sums of two panels in Y0 to Y3.
func (g *gen) matVecFloat(code floatCode) {
	panels, x, k := []gp{g.base("w0"), g.base("w1")}, g.base("x"), g.length("x")
	g.columnMasks(code)
	var spill mem
	if code.size == 1 {
		aligned := g.GP64()
		g.LEAQ(g.AllocLocal(5*half).Offset(half-1), aligned)
		g.ANDQ(imm(-half), aligned)
		spill = at(aligned, 0)
	}
	g.zero(y(0), y(1), y(2), y(3))
	for _, cols := range []int{8, 1} {
		g.while(k, cols, func() {
			for col := 0; col < cols; col += 2 {
				count, offset := min(cols, 2), 16*code.size*col
				for i := range count {
					g.VBROADCASTSS(at(x, 4*(col+i)), y(6+i))
				}
				for p, w := range panels {
					for ahead := (offset + line - 1) / line * line; ahead < offset+16*code.size*count; ahead += line {
						g.PREFETCHT1(at(w, lookAhead/2+ahead))
					}
					g.columns(code, at(w, offset), spill, count, p)
				}
			}
			for _, w := range panels {
				g.advance(w, 16*code.size*cols)
			}
			g.advance(x, 4*cols)
		})
	}
	for p := 0; p < 2 && code.alternates(); p++ {
		g.VUNPCKLPS(y(2*p+1), y(2*p), y(4))
		g.VUNPCKHPS(y(2*p+1), y(2*p), y(5))
		g.VPERM2F128(u8(0x20), y(5), y(4), y(2*p))
		g.VPERM2F128(u8(0x31), y(5), y(4), y(2*p+1))
	}
	for i := 0; i < 4 && code.name == "E4M3"; i++ {
		g.VMULPS(g.floats(e4m3Gain), y(i), y(i))
	}
	g.addScaled(false)
}

// addScaled ends a kernel of two panels, whose sums may hold the weights' scales already.
func (g *gen) addScaled(scaled bool) {
	c, affines := g.arg("c"), g.arg("affines")
	g.broadcast("xScale", y(6))
	for i := range 4 {
		scale := y(6)
		if !scaled {
			scale = y(4)
			g.VMULPS(at(affines, i/2*affine+i%2*half), y(6), scale)
		}
		g.VFMADD213PS(at(c, i*half), scale, y(i))
		g.VMOVUPS(y(i), at(c, i*half))
	}
}

// matVecQuads keeps the sums in Y0 to Y3, the zero points or offsets in Y8 to Y11 and a quad of each panel in Y12 to Y15.
func (g *gen) matVecQuads(offsets bool) {
	panels, x, affines := []gp{g.base("w0"), g.base("w1")}, g.base("x"), g.arg("affines")
	for i := range 4 {
		g.zero(y(i))
		g.VMOVUPS(at(affines, i/2*affine+line+i%2*half), y(8+i))
	}
	g.while(g.length("x"), 4, func() {
		for i := range 4 {
			g.VMOVDQU(at(panels[i/2], i%2*half), y(12+i))
		}
		for col := range 4 {
			g.VMOVDQU(g.picker(0x80808000+uint32(col)), y(5))
			g.VBROADCASTSS(at(x, 4*col), y(6))
			for i := range 4 {
				g.VPSHUFB(y(5), y(12+i), y(4))
				g.VCVTDQ2PS(y(4), y(4))
				g.shift(offsets, at(affines, i/2*affine+i%2*half), y(8+i), y(4))
				g.VFMADD231PS(y(6), y(4), y(i))
			}
		}
		for _, w := range panels {
			g.PREFETCHT1(at(w, lookAhead/2))
			g.advance(w, line)
		}
		g.advance(x, 16)
	})
	g.addScaled(offsets)
}

// alternates reports whether a code's sums hold the even rows and the odd rows, in place of the two halves.
// Parting codes that way needs no shuffle.
func (c floatCode) alternates() bool { return c.size == 1 || c.name == "BF16" }

// columnMasks loads Y8 to Y10 for columns.
func (g *gen) columnMasks(code floatCode) {
	for i, mask := range map[string][]uint32{"E4M3": {0xBFFFBFFF, 0x00800080, 0x80008000}, "E5M2": {0xFF00FF00}, "BF16": {0xFFFF0000}}[code.name] {
		g.VMOVDQU(g.dwords(mask), y(8+i))
	}
}

// columns adds one or two columns of a panel, times Y6 and Y7, to its sums.
func (g *gen) columns(code floatCode, w, spill mem, count, panel int) {
	if code.size == 1 {
		g.float8Columns(code, w, spill, count, panel)
		return
	}
	for i := range count {
		if column := w.Offset(16 * code.size * i); code.alternates() {
			g.VMOVDQU(column, y(5))
			g.VPSLLD(u8(16), y(5), y(4))
			g.VPAND(y(8), y(5), y(5))
		} else {
			g.widenFloats(code.name, column, mem{}, y(4), y(5))
		}
		g.VFMADD231PS(y(6+i), y(4), y(2*panel))
		g.VFMADD231PS(y(6+i), y(5), y(2*panel+1))
	}
}

// float8Columns goes by way of f16. Its e4m3 is e4m3Gain too small, and has no NaN.
// The second column passes through memory, because extracting it would take a port from the conversions.
func (g *gen) float8Columns(code floatCode, w, spill mem, count, panel int) {
	r := func(i int) op { return [...]op{y(i).AsX(), y(i)}[count-1] }
	for odd := range 2 {
		switch {
		case code.name == "E4M3":
			// Times 128, a signed code is an f16 but for a second copy of its sign in bit 14.
			g.VPMADDUBSW(w, r(9+odd), r(4))
			g.VPAND(r(8), r(4), r(4))
		case odd == 0:
			g.VMOVDQU(w, r(4))
			g.VPSLLW(u8(8), r(4), r(4))
		default:
			g.VPAND(w, r(8), r(4))
		}
		place := spill.Offset((2*panel + odd) * half)
		if count == 2 {
			g.VMOVDQA(y(4), place)
		}
		for i, column := range []op{y(4).AsX(), place.Offset(half / 2)}[:count] {
			g.VCVTPH2PS(column, y(5))
			g.VFMADD231PS(y(6+i), y(5), y(2*panel+odd))
		}
	}
}
