package main

// grid is the parameter that holds a kernel.Grid.
const grid = "grid struct{ Rows, Cols, DstStride, SrcStride int }"

func (g *gen) side(name string) gp { return g.Load(g.Param("grid").Field(name), g.GP64()) }

// rowwise emits a routine whose body has src in Y1 and the named operands in Y0 and Y2, and leaves dst in Y0.
// Those other than dst are one row.
func (g *gen) rowwise(name, signature string, operands []string, body func()) {
	g.function(name, "("+signature+" []float32, "+grid+")", func() {
		dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.side("DstStride"), g.side("SrcStride")
		pointers := []gp{dst, dst}[:len(operands)]
		for i, operand := range operands {
			if operand != "dst" {
				pointers[i] = g.base(operand)
			}
		}
		g.while(g.side("Rows"), 1, func() {
			g.each(g.side("Cols"), func(l lanes) {
				l.load(src, y(1))
				for i, p := range pointers {
					l.load(p, y(2*i))
				}
				body()
				l.store(y(0), dst)
			})
			g.LEAQ(at(dst, 0).Idx(dstStride, 4), dst)
			g.LEAQ(at(src, 0).Idx(srcStride, 4), src)
		})
	})
}

func (g *gen) grids() {
	dst := []string{"dst"}
	g.rowwise("combineSum", "dst, src", dst, func() { g.VADDPS(y(1), y(0), y(0)) })
	g.rowwise("combineGreatest", "dst, src", dst, g.greater)
	g.rowwise("combineLeast", "dst, src", dst, g.lesser)
	g.rowwise("mulAdd", "dst, src, w", []string{"dst", "w"}, func() { g.VFMADD231PS(y(2), y(1), y(0)) })
	for _, name := range []string{"rescale", "rescaleInts"} {
		g.rowwise(name, "dst, src, scales, bias", []string{"scales", "bias"}, func() {
			if name == "rescaleInts" {
				g.VCVTDQ2PS(y(1), y(1))
			}
			g.VMULPS(y(1), y(0), y(0))
			g.VADDPS(y(2), y(0), y(0))
		})
	}
	g.function("flip", "(dst, src []float32, "+grid+")", g.flip)
}

// flip takes whole blocks of eight rows by four columns.
func (g *gen) flip() {
	dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.side("DstStride"), g.side("SrcStride")
	g.SHLQ(u8(2), dstStride)
	g.SHLQ(u8(2), srcStride)
	g.while(g.side("Rows"), 8, func() {
		to, from := g.copyOf(dst), g.rows(src, srcStride, 8)
		g.while(g.side("Cols"), 4, func() {
			g.turn(func(r int) mem { return from.at(r, 0) }, func(int) {
				g.VMOVUPS(y(0), at(to, 0))
				g.ADDQ(dstStride, to)
			})
			from.move(16)
		})
		g.advance(dst, half)
		g.skipRows(src, srcStride, 8)
	})
}

// turn loads four values from each of eight rows, and calls store with each of their columns in Y0.
func (g *gen) turn(row func(r int) mem, store func(col int)) {
	for r := range 4 {
		g.VMOVUPS(row(r), y(r).AsX())
		g.VINSERTF128(u8(1), row(4+r), y(r), y(r))
	}
	for r := 0; r < 4; r += 2 {
		g.VUNPCKLPS(y(r+1), y(r), y(4+r))
		g.VUNPCKHPS(y(r+1), y(r), y(5+r))
	}
	for col := range 4 {
		g.VSHUFPS([]u8{0x44, 0xEE}[col%2], y(6+col/2), y(4+col/2), y(0))
		store(col)
	}
}
