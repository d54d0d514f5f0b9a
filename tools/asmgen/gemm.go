package main

// A microkernel takes a panel through up to tileTokens tokens. Y0 to Y11 hold the sums, two for each token;
// Y12 and Y13 hold a line of weights, Y14 a token's columns in every lane, and Y15 a product.
const tileTokens = 6

const (
	narrowSignature = "(c [][16]float32, w []byte, affines [][2][16]float32, x, next []byte, xStride int, " + walk + ")"
	floatSignature  = "(c, w, x []float32, wScale *[16]float32, xScales []float32, next []byte, tokens, k, cStride, wStride, xStride, scaleStride int)"
)

func (g *gen) gemms() {
	g.function("gemmNarrow", narrowSignature, func() { g.gemmInt(false) })
	g.function("gemmWide", "(c [][16]float32, w []int16, affines [][2][16]float32, x, next []byte, xStride int, "+walk+")", func() { g.gemmInt(true) })
	g.function("gemmFloat", floatSignature, g.gemmFloat)
	g.function("prefetch", "(data []byte)", func() {
		data := g.base("data")
		g.while(g.length("data"), line, func() {
			g.PREFETCHT1(at(data, 0))
			g.advance(data, line)
		})
	})
	g.function("finish", "(dst, residual []float32, c [][16]float32, bias *[16]float32, stride int)", g.finish)
}

// rows addresses the tokens of a tile from a pointer for every three, and a stride in bytes.
type rows struct {
	*gen
	pointers []gp
	stride   gp
}

func (g *gen) rows(first, stride gp, tokens int) rows {
	r := rows{g, []gp{g.copyOf(first)}, stride}
	for 3*len(r.pointers) < tokens {
		next := g.GP64()
		g.LEAQ(at(r.pointers[len(r.pointers)-1], 0).Idx(stride, 2), next)
		g.ADDQ(stride, next)
		r.pointers = append(r.pointers, next)
	}
	return r
}

func (r rows) at(token, offset int) mem {
	m := at(r.pointers[token/3], offset)
	if token%3 == 0 {
		return m
	}
	return m.Idx(r.stride, uint8(token%3))
}

func (r rows) move(bytes int) {
	for _, p := range r.pointers {
		r.advance(p, bytes)
	}
}

// fetcher returns what emits a prefetch of the following lines of the argument next, while it has any.
func (g *gen) fetcher(lines int) func() {
	next, end := g.base("next"), g.length("next")
	g.ADDQ(next, end)
	return func() {
		g.CMPQ(next, end)
		g.unless(g.JAE, func() {
			for i := range lines {
				g.PREFETCHT1(at(next, i*line))
			}
			g.advance(next, lines*line)
		})
	}
}

func (g *gen) skipRows(p, stride gp, count int) {
	bytes := g.GP64()
	g.IMUL3Q(imm(count), stride, bytes)
	g.ADDQ(bytes, p)
}

// gemmInt sums a stretch in registers, as 16-bit pairs of bytes or 32-bit pairs of words, and adds it to c in memory.
func (g *gen) gemmInt(wide bool) {
	// The steps are those of half a block.
	steps, multiply, add := quads/2, g.VPMADDUBSW, g.VPADDW
	if wide {
		steps, multiply, add = quads, g.VPMADDWD, g.VPADDD
	}
	c, first, stride, left := g.base("c"), g.base("x"), g.arg("xStride"), g.length("c")
	fetch := g.fetcher(steps)
	for _, tokens := range []int{tileTokens, 2, 1} {
		g.while(left, tokens, func() {
			w, affines, x := g.base("w"), g.base("affines"), g.rows(first, stride, tokens)
			sum := func(lo, hi int) {
				for step := lo; step < hi; step++ {
					g.VMOVDQU(at(w, step*line), y(12))
					g.VMOVDQU(at(w, step*line+half), y(13))
					for i := range 2 * tokens {
						if i%2 == 0 {
							g.VPBROADCASTD(x.at(i/2, 4*step), y(14))
						}
						sumInto(step == 0, y(i), y(15), func(dst vec) { multiply(y(14), y(12+i%2), dst) }, add)
					}
				}
			}
			g.while(g.length("affines"), 1, func() {
				fetch()
				sum(0, steps)
				g.CMPB(g.field("Stretch"), u8(block))
				g.unless(g.JNE, func() {
					sum(steps, 2*steps)
					g.advance(w, steps*line)
					x.move(4 * steps)
				})
				g.CMPB(g.field("Shift"), u8(offsetShift))
				g.either(g.JNE,
					func() { g.rescale(c, affines, x, tokens, 4*steps, wide, true) },
					func() { g.rescale(c, affines, x, tokens, 4*steps, wide, false) })
				g.advance(w, steps*line)
				g.advance(affines, affine)
				x.move(4*steps + trailer)
			})
			g.advance(c, tokens*line)
			g.skipRows(first, stride, tokens)
		})
	}
}

func (g *gen) rescale(c, affines gp, x rows, tokens, scaleAt int, wide, offsets bool) {
	if !wide {
		g.VMOVDQU(g.words(1), y(12))
	}
	for t := range tokens {
		if g.VBROADCASTSS(x.at(t, scaleAt), y(14)); offsets || !wide {
			g.VBROADCASTSS(x.at(t, scaleAt+4), y(13))
		}
		for h := range 2 {
			sum, out := y(2*t+h), at(c, t*line+h*half)
			if !wide {
				g.VPMADDWD(y(12), sum, sum)
			}
			scale, shift := at(affines, h*half), at(affines, line+h*half)
			if g.VCVTDQ2PS(sum, sum); offsets {
				g.VMULPS(shift, y(13), y(15))
				g.VFMADD132PS(scale, y(15), sum)
				g.VFMADD213PS(out, y(14), sum)
			} else {
				if !wide {
					g.VFNMADD231PS(shift, y(13), sum)
				}
				g.VMULPS(scale, y(14), y(15))
				g.VFMADD213PS(out, y(15), sum)
			}
			g.VMOVUPS(sum, out)
		}
	}
}

func (g *gen) gemmFloat() {
	const unroll = 4
	c, first, xScales, left := g.base("c"), g.base("x"), g.base("xScales"), g.arg("tokens")
	wStride, xStride := g.arg("wStride"), g.arg("xStride")
	g.SHLQ(u8(2), wStride)
	g.SHLQ(u8(2), xStride)
	fetch := g.fetcher(1)
	for tokens := tileTokens; tokens > 0; tokens-- {
		g.while(left, tokens, func() {
			g.zeroSums(tokens)
			w, x, k := g.base("w"), g.rows(first, xStride, tokens), g.arg("k")
			for _, cols := range []int{unroll, 1} {
				g.while(k, cols, func() {
					fetch()
					for col := range cols {
						g.VMOVUPS(at(w, 0), y(12))
						g.VMOVUPS(at(w, half), y(13))
						g.ADDQ(wStride, w)
						for t := range tokens {
							g.VBROADCASTSS(x.at(t, 4*col), y(14))
							g.VFMADD231PS(y(14), y(12), y(2*t))
							g.VFMADD231PS(y(14), y(13), y(2*t+1))
						}
					}
					x.move(4 * cols)
				})
			}
			wScale, cStride, scaleStride := g.arg("wScale"), g.arg("cStride"), g.arg("scaleStride")
			for t := range tokens {
				g.VBROADCASTSS(at(xScales, 0), y(14))
				for h := range 2 {
					g.VMULPS(at(wScale, h*half), y(14), y(15))
					g.VFMADD213PS(at(c, h*half), y(15), y(2*t+h))
					g.VMOVUPS(y(2*t+h), at(c, h*half))
				}
				g.LEAQ(at(c, 0).Idx(cStride, 4), c)
				g.LEAQ(at(xScales, 0).Idx(scaleStride, 4), xScales)
			}
			g.skipRows(first, xStride, tokens)
		})
	}
}

func (g *gen) finish() {
	dst, residual, c, bias, stride := g.base("dst"), g.base("residual"), g.base("c"), g.arg("bias"), g.arg("stride")
	left, present, ahead := g.length("c"), g.length("residual"), g.GP64()
	// Each token is on a line of its own, too far from the last for the hardware to foresee.
	g.IMUL3Q(imm(4*12), stride, ahead)
	loop := func(withResidual bool) {
		g.while(left, 1, func() {
			g.CMPQ(left, imm(12))
			g.unless(g.JLE, func() {
				if g.PREFETCHT0(at(dst, 0).Idx(ahead, 1)); withResidual {
					g.PREFETCHT0(at(residual, 0).Idx(ahead, 1))
				}
			})
			for h := range 2 {
				g.VMOVUPS(at(c, h*half), y(0))
				if g.VADDPS(at(bias, h*half), y(0), y(0)); withResidual {
					g.VADDPS(at(residual, h*half), y(0), y(0))
				}
				g.VMOVUPS(y(0), at(dst, h*half))
			}
			g.advance(c, line)
			g.LEAQ(at(dst, 0).Idx(stride, 4), dst)
			g.LEAQ(at(residual, 0).Idx(stride, 4), residual)
		})
	}
	g.TESTQ(present, present)
	g.unless(g.JZ, func() { loop(true) })
	loop(false)
}
