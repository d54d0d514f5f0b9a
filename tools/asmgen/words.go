package main

import "github.com/mmcloughlin/avo/reg"

func (g *gen) wordRoutines() {
	g.function("encodeSteps", "(dst []byte, x []float32, scale, zero, lo, hi float32)", g.encodeSteps)
	g.function("decodeSteps", "(dst []float32, codes []byte, scale, zero float32)", g.decodeSteps)
	g.function("centre", "(dst []int16, codes []byte, zero int)", g.centre)
	g.function("gemmInt32", "(c, w, x []float32, tokens, k, cStride, xStride int)", g.gemmInt32)
	g.function("sumWords", "(c []float32, w, x, next []int16, places, runs []int, pairs, cStride int)", g.sumWords)
	g.function("spreadTiles", "(dst, x []int16, places []int, channels, rowStride, dstStride int)", g.spreadTiles)
	g.function("gatherTiles", "(c, products []float32, tiles, cStride int)", g.gatherTiles)
}

// stepEncoder loads encodeSteps' arguments into registers 8 to 11, and returns what turns floats into int32 codes.
// That clamps before it rounds, which gives the same since the bounds are whole.
func (g *gen) stepEncoder() func(src mem, v vec) {
	scale, zero, lo, hi := g.v(8), g.v(9), g.v(10), g.v(11)
	for i, name := range []string{"scale", "zero", "lo", "hi"} {
		g.broadcast(name, g.v(8+i))
	}
	g.VSUBPS(zero, lo, lo)
	g.VSUBPS(zero, hi, hi)
	g.VCVTPS2DQ(zero, zero)
	return func(src mem, v vec) {
		g.VMOVUPS(src, v)
		g.VDIVPS(scale, v, v)
		g.VMAXPS(lo, v, v)
		g.VMINPS(hi, v, v)
		g.VCVTPS2DQ(v, v)
		g.VPADDD(zero, v, v)
	}
}

func (g *gen) encodeSteps() {
	dst, x, count := g.base("dst"), g.base("x"), g.length("x")
	encode, order := g.stepEncoder(), y(12)
	g.VMOVDQU(g.table([8]uint32{0, 4, 1, 5, 2, 6, 3, 7}), order)
	codes := func(count int) {
		for i := range count {
			encode(at(x, i*half), y(i))
		}
		g.advance(x, count*half)
	}
	g.while(count, 32, func() {
		codes(4)
		g.packBytes(order)
		g.VMOVDQU(y(0), at(dst, 0))
		g.advance(dst, 32)
	})
	g.while(count, 8, func() {
		codes(1)
		g.storeBytes(g.VPACKSSWB, at(dst, 0))
		g.advance(dst, 8)
	})
}

func (g *gen) decodeSteps() {
	dst, codes, count := g.base("dst"), g.base("codes"), g.length("codes")
	g.broadcast("scale", y(8))
	g.broadcast("zero", y(9))
	for _, unroll := range []int{4, 1} {
		g.while(count, 8*unroll, func() {
			for i := range unroll {
				g.VPMOVSXBD(at(codes, 8*i), y(0))
				g.VCVTDQ2PS(y(0), y(0))
				g.VSUBPS(y(9), y(0), y(0))
				g.VMULPS(y(8), y(0), y(0))
				g.VMOVUPS(y(0), at(dst, i*half))
			}
			g.advance(codes, 8*unroll)
			g.advance(dst, unroll*half)
		})
	}
}

func (g *gen) centre() {
	dst, codes := g.base("dst"), g.base("codes")
	g.VMOVQ(g.arg("zero"), reg.X1)
	g.VPBROADCASTW(reg.X1, y(1))
	g.while(g.length("codes"), 16, func() {
		g.VPMOVSXBW(at(codes, 0), y(0))
		g.VPSUBW(y(1), y(0), y(0))
		g.VMOVDQU(y(0), at(dst, 0))
		g.advance(codes, 16)
		g.advance(dst, half)
	})
}

// addLine adds to each token's sums the product of a line of weights with the token's dword.
func (g *gen) addLine(w mem, tokens int, x func(token int) mem, multiply func(...op)) {
	g.VMOVDQU(w, y(12))
	g.VMOVDQU(w.Offset(half), y(13))
	for t := range tokens {
		g.VPBROADCASTD(x(t), y(14))
		multiply(y(14), y(12), y(15))
		multiply(y(14), y(13), y(14))
		g.VPADDD(y(15), y(2*t), y(2*t))
		g.VPADDD(y(14), y(2*t+1), y(2*t+1))
	}
}

// storeSums writes the sums of the tokens, and moves c past them.
func (g *gen) storeSums(c gp, tokens int, add bool) {
	stride := g.arg("cStride")
	for t := range tokens {
		for h := range 2 {
			if add {
				g.VPADDD(at(c, h*half), y(2*t+h), y(2*t+h))
			}
			g.VMOVDQU(y(2*t+h), at(c, h*half))
		}
		g.LEAQ(at(c, 0).Idx(stride, 4), c)
	}
}

func (g *gen) zeroSums(tokens int) {
	for i := range 2 * tokens {
		g.zero(y(i))
	}
}

func (g *gen) gemmInt32() {
	c, first, left, stride := g.base("c"), g.base("x"), g.arg("tokens"), g.arg("xStride")
	g.SHLQ(u8(2), stride)
	for _, tokens := range []int{tileTokens, 1} {
		g.while(left, tokens, func() {
			g.zeroSums(tokens)
			w, x := g.base("w"), g.rows(first, stride, tokens)
			g.while(g.arg("k"), 1, func() {
				g.addLine(at(w, 0), tokens, func(t int) mem { return x.at(t, 0) }, g.VPMULLD)
				g.advance(w, line)
				x.move(4)
			})
			g.storeSums(c, tokens, true)
			g.skipRows(first, stride, tokens)
		})
	}
}

// sumWords keeps each token's place in a register, which indexes one pointer that moves along the runs.
// What changes only between tiles is on the stack.
func (g *gen) sumWords() {
	const unroll = 4
	c, places, left, end := g.AllocLocal(8), g.AllocLocal(8), g.length("places"), g.AllocLocal(8)
	next, last := g.base("next"), g.length("next")
	g.LEAQ(at(next, 0).Idx(last, 2), last)
	g.MOVQ(last, end)
	g.MOVQ(g.base("c"), c)
	g.MOVQ(g.base("places"), places)
	for tokens := tileTokens; tokens > 0; tokens-- {
		g.while(left, tokens, func() {
			g.zeroSums(tokens)
			offsets, list := make([]gp, tokens), g.GP64()
			g.MOVQ(places, list)
			for t := range offsets {
				offsets[t] = g.GP64()
				g.MOVQ(at(list, 8*t), offsets[t])
			}
			g.ADDQ(imm(8*tokens), places)
			w, runs := g.base("w"), g.base("runs")
			g.while(g.length("runs"), 1, func() {
				x, pairs := g.base("x"), g.arg("pairs")
				g.ADDQ(at(runs, 0), x)
				g.ADDQ(at(runs, 0), x)
				for _, lines := range []int{unroll, 1} {
					g.while(pairs, lines, func() {
						if lines == unroll {
							g.CMPQ(next, end)
							g.unless(g.JAE, func() {
								g.PREFETCHT1(at(next, 0))
								g.PREFETCHT1(at(next, line))
								g.advance(next, 2*line)
							})
						}
						for i := range lines {
							g.addLine(at(w, i*line), tokens, func(t int) mem { return at(x, 4*i).Idx(offsets[t], 2) }, g.VPMADDWD)
						}
						g.advance(w, lines*line)
						g.advance(x, 4*lines)
					})
				}
				g.advance(runs, 8)
			})
			to := g.GP64()
			g.MOVQ(c, to)
			g.storeSums(to, tokens, false)
			g.MOVQ(to, c)
		})
	}
}

// spreading lists the points of four pixels: each is one pixel plus or minus another.
func (g *gen) spreading(point int) (first, second int, combine func(...op)) {
	if combine = g.VPSUBW; point == 1 {
		combine = g.VPADDW
	}
	return [...]int{0, 1, 2, 1}[point], [...]int{2, 2, 1, 3}[point], combine
}

func (g *gen) spreadTiles() {
	dst, places, pixel, triple, dstStride := g.base("dst"), g.base("places"), g.arg("channels"), g.GP64(), g.arg("dstStride")
	g.ADDQ(pixel, pixel)
	g.LEAQ(at(pixel, 0).Idx(pixel, 2), triple)
	g.while(g.length("places"), 1, func() {
		rows, stride := []gp{g.base("x"), g.GP64(), g.GP64(), g.GP64()}, g.arg("rowStride")
		g.ADDQ(at(places, 0), rows[0])
		g.ADDQ(at(places, 0), rows[0])
		for r := 1; r < 4; r++ {
			g.LEAQ(at(rows[r-1], 0).Idx(stride, 2), rows[r])
		}
		source := func(r, col int) mem {
			m := at(rows[r], 0)
			return [...]mem{m, m.Idx(pixel, 1), m.Idx(pixel, 2), m.Idx(triple, 1)}[col]
		}
		g.while(g.arg("channels"), 16, func() {
			to := g.copyOf(dst)
			for r := range 4 {
				first, second, combine := g.spreading(r)
				for col := range 4 {
					g.VMOVDQU(source(first, col), y(col))
					combine(source(second, col), y(col), y(col))
				}
				for col := range 4 {
					first, second, combine := g.spreading(col)
					combine(y(second), y(first), y(4))
					g.VMOVDQU(y(4), at(to, 0))
					g.LEAQ(at(to, 0).Idx(dstStride, 2), to)
				}
			}
			for _, p := range append(rows, dst) {
				g.advance(p, half)
			}
		})
		g.advance(places, 8)
	})
}

func (g *gen) gatherTiles() {
	upper, lower, products, stride, tiles := g.base("c"), g.arg("tiles"), g.base("products"), g.arg("cStride"), g.arg("tiles")
	g.IMULQ(stride, lower)
	g.LEAQ(at(upper, 0).Idx(lower, 8), lower)
	gather := func(a op, b, c vec, d op, first, second vec) {
		g.VPADDD(a, b, first)
		g.VPADDD(c, first, first)
		g.VPSUBD(c, b, second)
		g.VPSUBD(d, second, second)
	}
	g.while(tiles, 1, func() {
		for h := range 2 {
			for r := range 4 {
				row := at(products, 4*r*line+h*half)
				g.VMOVDQU(row.Offset(line), y(8))
				g.VMOVDQU(row.Offset(2*line), y(9))
				gather(row, y(8), y(9), row.Offset(3*line), y(r), y(4+r))
			}
			for col := range 2 {
				gather(y(4*col), y(4*col+1), y(4*col+2), y(4*col+3), y(8), y(9))
				for r, p := range []gp{upper, lower} {
					to := at(p, h*half)
					if col == 1 {
						to = to.Idx(stride, 4)
					}
					g.VPSRAD(u8(2), y(8+r), y(8+r))
					g.VMOVDQU(y(8+r), to)
				}
			}
		}
		g.advance(products, 16*line)
		g.LEAQ(at(upper, 0).Idx(stride, 8), upper)
		g.LEAQ(at(lower, 0).Idx(stride, 8), lower)
	})
}
