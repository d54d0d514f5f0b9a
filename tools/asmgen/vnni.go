package main

import "fmt"

// The AVX-512 products. A line is one register, and each token's operand is broadcast from memory by the instruction
// that uses it. They round as the AVX2 ones do.

// wideTile is the tokens of a microkernel: enough sums to hide a product's latency on two ports.
const wideTile = 12

func (g *gen) vnni() {
	g.function("gemmNarrow", narrowSignature, g.gemmVNNI)
	g.function("gemmFloat", floatSignature, g.gemmFloatWide)
	for bits := 1; bits <= 8; bits++ {
		g.function(fmt.Sprint("matVecInt", bits), matVecSignature, func() { g.matVecInt(g.dotSums(bits, false)) })
	}
	g.function("matVecNL4", matVecSignature, func() { g.matVecInt(g.dotSums(4, true)) })
}

// dotSums adds even quads in Z6 and odd ones in Z8.
func (g *gen) dotSums(bits int, table bool) summer {
	if g.planeMasks(bits); table {
		g.VMOVDQU(g.nl4Table(0, 0xFF), z(10))
	}
	return summer{bits, func(w mem, quad int) {
		if quad == 0 {
			g.zero(y(6), y(8))
		}
		if bits == 8 {
			g.VMOVDQU(w.Offset(quad*line), z(13))
		} else if g.codes(bits, w, quad, 0, z(13), z(14)); table {
			g.VPSHUFB(z(13), z(10), z(13))
		}
		g.VPDPBUSD(z(12), z(13), z(6+quad%2*2))
	}, func() { g.VPADDD(z(8), z(6), z(6)) }}
}

// gemmVNNI keeps a stretch's sums in Z0 on, and the results in Z12 on.
func (g *gen) gemmVNNI() {
	const steps = quads / 2
	c, first, stride, left := g.base("c"), g.base("x"), g.arg("xStride"), g.length("c")
	fetch := g.fetcher(steps)
	for _, tokens := range []int{wideTile, 8, 4, 2, 1} {
		g.while(left, tokens, func() {
			w, affines, x := g.base("w"), g.base("affines"), g.rows(first, stride, tokens)
			sum := func(lo, hi int) {
				for step := lo; step < hi; step++ {
					g.VMOVDQU(at(w, step*line), z(24))
					for t := range tokens {
						g.VPDPBUSD_BCST(x.at(t, 4*step), z(24), z(t))
					}
				}
			}
			for t := range tokens {
				g.VMOVUPS(at(c, t*line), z(wideTile+t))
			}
			g.while(g.length("affines"), 1, func() {
				fetch()
				for t := range tokens {
					g.zero(y(t))
				}
				sum(0, steps)
				g.CMPB(g.field("Stretch"), u8(block))
				g.unless(g.JNE, func() {
					sum(steps, 2*steps)
					g.advance(w, steps*line)
					x.move(4 * steps)
				})
				g.VMOVUPS(at(affines, 0), z(25))
				g.VMOVUPS(at(affines, line), z(26))
				g.CMPB(g.field("Shift"), u8(offsetShift))
				g.either(g.JNE, func() { g.rescaleWide(x, tokens, 4*steps, true) }, func() { g.rescaleWide(x, tokens, 4*steps, false) })
				g.advance(w, steps*line)
				g.advance(affines, affine)
				x.move(4*steps + trailer)
			})
			for t := range tokens {
				g.VMOVUPS(z(wideTile+t), at(c, t*line))
			}
			g.advance(c, tokens*line)
			g.skipRows(first, stride, tokens)
		})
	}
}

func (g *gen) rescaleWide(x rows, tokens, scaleAt int, offsets bool) {
	scale, shift, spare := z(25), z(26), z(27)
	for t := range tokens {
		sum, result, xScale, xSum := z(t), z(wideTile+t), x.at(t, scaleAt), x.at(t, scaleAt+4)
		if g.VCVTDQ2PS(sum, sum); offsets {
			g.VMULPS_BCST(xSum, shift, spare)
			g.VFMADD231PS(scale, sum, spare)
			g.VFMADD231PS_BCST(xScale, spare, result)
		} else {
			g.VFNMADD231PS_BCST(xSum, shift, sum)
			g.VMULPS_BCST(xScale, scale, spare)
			g.VFMADD231PS(spare, sum, result)
		}
	}
}

func (g *gen) gemmFloatWide() {
	const unroll = 4
	first, left, wStride, xStride := g.base("x"), g.arg("tokens"), g.arg("wStride"), g.arg("xStride")
	g.SHLQ(u8(2), wStride)
	g.SHLQ(u8(2), xStride)
	fetch := g.fetcher(1)
	for _, tokens := range []int{wideTile, 8, 7, 6, 5, 4, 3, 2, 1} {
		g.while(left, tokens, func() {
			for t := range tokens {
				g.zero(y(t))
			}
			w, x, k := g.base("w"), g.rows(first, xStride, tokens), g.arg("k")
			for _, cols := range []int{unroll, 1} {
				g.while(k, cols, func() {
					fetch()
					for col := range cols {
						g.VMOVUPS(at(w, 0), z(24))
						g.ADDQ(wStride, w)
						for t := range tokens {
							g.VFMADD231PS_BCST(x.at(t, 4*col), z(24), z(t))
						}
					}
					x.move(4 * cols)
				})
			}
			// There are no registers to keep these two in, so they are worked out from the tokens done.
			c, xScales, cStride, scaleStride := g.arg("tokens"), g.GP64(), g.arg("cStride"), g.arg("scaleStride")
			g.SUBQ(left, c)
			g.MOVQ(c, xScales)
			g.IMULQ(cStride, c)
			g.IMULQ(scaleStride, xScales)
			g.LEAQ(at(g.base("c"), 0).Idx(c, 4), c)
			g.LEAQ(at(g.base("xScales"), 0).Idx(xScales, 4), xScales)
			g.VMOVUPS(at(g.arg("wScale"), 0), z(25))
			for t := range tokens {
				g.VMULPS_BCST(at(xScales, 0), z(25), z(24))
				g.VFMADD213PS(at(c, 0), z(24), z(t))
				g.VMOVUPS(z(t), at(c, 0))
				g.LEAQ(at(c, 0).Idx(cStride, 4), c)
				g.LEAQ(at(xScales, 0).Idx(scaleStride, 4), xScales)
			}
			g.skipRows(first, xStride, tokens)
		})
	}
}
