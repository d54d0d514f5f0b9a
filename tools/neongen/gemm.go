package main

// A microkernel takes 16 rows by tileTokens tokens. It keeps a register of x for each token, two lines of weights,
// and four sums for each token.
const (
	tileTokens = 4

	tileX, tileW, tileSums vec = 0, 4, 12
)

// signedStretches is how many stretches gemmNarrow makes signed at once.
const signedStretches = 32

func (f *file) gemms() {
	f.function("gemmNarrow", "(c []Vector, w []byte, affines []Affine, x, next []byte, xStride int, walk Walk)", (*gen).gemmNarrow)
	f.function("gemmWide", "(c []Vector, w []int16, affines []Affine, x, next []byte, xStride int, walk Walk)", (*gen).gemmWide)
	f.function("gemmFloat", "(c, w, x []float32, wScale *Vector, xScales []float32, next []byte, tokens, k, cStride, wStride, xStride, scaleStride int)", (*gen).gemmFloat)
	f.function("finish", "(dst, residual []float32, c []Vector, bias *Vector, stride int)", (*gen).finish)
	f.function("prefetch", "(data []byte)", func(g *gen) {
		data, left := g.base("data"), g.length("data")
		g.while(left, line, func() {
			g.emit("PRFM (%s), PLDL2KEEP", data)
			g.advance(data, line)
		})
	})
}

// fetcher returns what emits a prefetch of one more line of next, while any remain.
func (g *gen) fetcher() func() {
	next, end := g.base("next"), g.length("next")
	g.skip(end, next)
	return func() {
		g.emit("CMP %s, %s", end, next)
		g.unless("BHS", func() {
			g.emit("PRFM (%s), PLDL2KEEP", next)
			g.advance(next, line)
		})
	}
}

// tiles emits body for whole tiles of tokens and for each smaller one, with a pointer to each token's x.
func (g *gen) tiles(tokens, x, stride gp, body func(xs []gp)) {
	var xs []gp
	for range tileTokens {
		xs = append(xs, g.register())
	}
	for ; len(xs) > 0; xs = xs[:len(xs)-1] {
		g.while(tokens, len(xs), func() {
			for _, p := range xs {
				g.set(p, x)
				g.skip(x, stride)
			}
			body(xs)
		})
	}
}

// weights says what an integer sum was taken over.
type weights int

const (
	// unsigned codes are as stored, and are small enough for SDOT.
	unsigned weights = iota
	// signed codes are 128 less, and so must their zero points be.
	signed
	// centred codes have lost their zero points already.
	centred
)

// stretchEnd holds the float steps of a stretch, which all integer products share so that their bits agree.
type stretchEnd struct {
	weights weights
	offsets bool
	// Scales and shifts start four registers each, and trailer holds x's scale and sum.
	scales, shifts, trailer, spare vec
}

// addStretch adds the sum of quarter q to c. The sum stays an exact integer until it is scaled.
func (g *gen) addStretch(e stretchEnd, c, sum, q vec) {
	if g.op(scvtf, sum, sum); e.offsets {
		if e.weights == signed {
			g.lane(fmlaLane, sum, g.floats(128), e.trailer, 1)
		}
		g.lane(fmulLane, e.spare, e.shifts+q, e.trailer, 1)
		g.op(fmla, e.spare, sum, e.scales+q)
		g.lane(fmlaLane, c, e.spare, e.trailer, 0)
		return
	}
	if e.weights != centred {
		g.lane(fmlsLane, sum, e.shifts+q, e.trailer, 1)
	}
	g.lane(fmulLane, e.spare, e.scales+q, e.trailer, 0)
	g.op(fmla, c, sum, e.spare)
}

// signZeros suits the zero points from v on to signed codes.
func (g *gen) signZeros(v vec) {
	for q := range vec(4) {
		g.op(fsub, v+q, v+q, g.floats(128))
	}
}

// intPanel is some stretches of weights, and the first token's records for them.
type intPanel struct {
	weights              weights
	w, affines, count, x gp
}

// intTiles emits the product of a panel with every token. Multiply adds cols columns to the integer sums,
// which leave no registers for c: that stays in the cache.
func (g *gen) intTiles(p intPanel, fetch func(), cols int, multiply func(w gp, xs []gp)) {
	c, shift, stretch := g.base("c"), g.field("Shift"), g.field("Stretch")
	w, affines, count, left := g.register(), g.register(), g.register(), g.register()
	g.tiles(g.length("c"), g.fresh("MOVD", p.x), g.arg("xStride"), func(xs []gp) {
		g.set(w, p.w)
		g.set(affines, p.affines)
		g.set(count, p.count)
		g.while(count, 1, func() {
			fetch()
			g.clear(tileSums, vec(4*len(xs)))
			g.set(left, stretch)
			g.repeat(left, cols, func() { multiply(w, xs) })
			g.load(tileW, 8, affines, 0)
			g.advance(affines, affine)
			g.either(shift, offsetShift, func(offsets bool) {
				e, pair := stretchEnd{p.weights, offsets, tileW, tileW + 4, tileX, tileX + 1}, tileX+2
				if p.weights == signed && !offsets {
					g.signZeros(e.shifts)
				}
				for t, x := range xs {
					g.take(e.trailer, x, trailer)
					for q := vec(0); q < 4; q += 2 {
						g.load(pair, 2, c, t*line+int(q)*quarter)
						g.addStretch(e, pair, tileSums+vec(4*t)+q, q)
						g.addStretch(e, pair+1, tileSums+vec(4*t)+q+1, q+1)
						g.store(pair, 2, c, t*line+int(q)*quarter)
					}
				}
			})
		})
		g.advance(c, len(xs)*line)
	})
}

// multiplyLine adds a line of weights, times one lane of each token's x, to the sums.
func (g *gen) multiplyLine(in instruction, w gp, offset, tokens, lane int) {
	from := tileW + vec(lane%2*4)
	g.load(from, 4, w, offset)
	for i := range vec(4 * tokens) {
		g.lane(in, tileSums+i, from+i%4, tileX+i/4, lane)
	}
}

func (g *gen) takeX(xs []gp, size int) {
	for t, x := range xs {
		g.take(tileX+vec(t), x, size)
	}
}

// gemmNarrow first copies the weights with their top bits flipped, since SDOT's are signed. Flipping them in the
// microkernel would add an instruction to every four.
func (g *gen) gemmNarrow() {
	p := intPanel{signed, g.local(signedStretches * block * 16), g.base("affines"), g.register(), g.base("x")}
	w, stretches, stretch, to, fetch := g.base("w"), g.length("affines"), g.field("Stretch"), g.register(), g.fetcher()
	g.repeat(stretches, signedStretches, func() {
		g.emit("MOVD $%d, %s", signedStretches, p.count)
		g.emit("CMP %s, %s", p.count, stretches)
		g.emit("CSEL LT, %s, %s, %[2]s", stretches, p.count)
		g.emit("MUL %s, %s, %s", stretch, p.count, temp)
		g.set(to, p.w)
		g.while(temp, 8, func() {
			g.load(0, 8, w, 0)
			for v := range vec(8) {
				g.op(eor, v, v, g.bytes(0x80))
			}
			g.store(0, 8, to, 0)
			g.advance(w, 2*line)
			g.advance(to, 2*line)
		})
		g.intTiles(p, fetch, half, func(w gp, xs []gp) {
			g.takeX(xs, half)
			for quad := range 4 {
				g.multiplyLine(sdotLane, w, quad*line, len(xs), quad)
			}
			g.advance(w, 4*line)
		})
		g.advance(p.affines, signedStretches*affine)
		g.emit("ADD $%d, %s, %s", trailer, stretch, temp)
		g.emit("MADD %s, %s, %s, %[2]s", temp, p.x, p.count)
	})
}

func (g *gen) gemmWide() {
	p := intPanel{centred, g.base("w"), g.base("affines"), g.length("affines"), g.base("x")}
	g.intTiles(p, g.fetcher(), 4, func(w gp, xs []gp) {
		g.takeX(xs, 8)
		for col := range vec(4) {
			pair := tileW + col/2*4
			if col%2 == 0 {
				g.deal(pair, w)
			}
			for i := range vec(4 * len(xs)) {
				g.lane(smlalLane[i%2], tileSums+i, pair+i&2+col%2, tileX+i/4, int(col))
			}
		}
	})
}

// addScaled adds four sums, times wScale × lane 0 of xScale, to a line of c. It overwrites five registers from spare on.
func (g *gen) addScaled(c gp, offset int, sums, wScale, xScale, spare vec) {
	g.load(spare, 4, c, offset)
	for q := range vec(4) {
		g.lane(fmulLane, spare+4, wScale+q, xScale, 0)
		g.op(fmla, spare+q, sums+q, spare+4)
	}
	g.store(spare, 4, c, offset)
}

func (g *gen) gemmFloat() {
	c, first, wScale, xScales, k := g.base("c"), g.base("w"), g.arg("wScale"), g.base("xScales"), g.arg("k")
	cStride, wStride, scaleStride := g.stride("cStride"), g.stride("wStride"), g.stride("scaleStride")
	w, left, fetch := g.register(), g.register(), g.fetcher()
	g.tiles(g.arg("tokens"), g.base("x"), g.stride("xStride"), func(xs []gp) {
		g.clear(tileSums, vec(4*len(xs)))
		g.set(w, first)
		g.set(left, k)
		for _, cols := range []int{4, 1} {
			g.while(left, cols, func() {
				fetch()
				g.takeX(xs, 4*cols)
				for col := range cols {
					g.multiplyLine(fmlaLane, w, 0, len(xs), col)
					g.skip(w, wStride)
				}
			})
		}
		const scales, xScale, spare vec = 0, 4, 5
		g.load(scales, 4, wScale, 0)
		for t := range xs {
			g.emit("FMOVS (%s), F%d", xScales, xScale)
			g.addScaled(c, 0, tileSums+vec(4*t), scales, xScale, spare)
			g.skip(c, cStride)
			g.skip(xScales, scaleStride)
		}
	})
}

func (g *gen) finish() {
	const sums, bias, residuals vec = 0, 4, 8
	dst, residual, c, tokens, stride := g.base("dst"), g.base("residual"), g.base("c"), g.length("c"), g.stride("stride")
	g.load(bias, 4, g.arg("bias"), 0)
	plus := func(v vec) {
		for q := range vec(4) {
			g.op(fadd, sums+q, sums+q, v+q)
		}
	}
	g.either(g.length("residual"), 0, func(none bool) {
		g.while(tokens, 1, func() {
			g.load(sums, 4, c, 0)
			if plus(bias); !none {
				g.load(residuals, 4, residual, 0)
				plus(residuals)
				g.skip(residual, stride)
			}
			g.store(sums, 4, dst, 0)
			g.advance(c, line)
			g.skip(dst, stride)
		})
	})
}
