package main

import (
	"fmt"
	"slices"
)

// intCode is a type of packed integers. With nl4, they index a table.
type intCode struct {
	name string
	bits int
	nl4  bool
}

func intCodes() (all []intCode) {
	for bits := 1; bits <= 8; bits++ {
		all = append(all, intCode{fmt.Sprint("Int", bits), bits, false})
	}
	return append(all, intCode{"NL4", 4, true})
}

// nl4Table returns codec.NL4's values plus bias.
func (g *gen) nl4Table(bias int) vec {
	var halves [2]uint64
	for i, v := range [16]int{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113} {
		halves[i/8] |= uint64(byte(v+bias)) << (i % 8 * 8)
	}
	return g.table(halves[0], halves[1])
}

func (f *file) unpackers() {
	for _, code := range intCodes() {
		if code.bits < 8 {
			f.function("unpack"+code.name, "(dst, src []byte)", func(g *gen) { g.unpack(code) })
		}
	}
	f.function("widen", "(dst []int16, src []byte, affines []Affine, walk Walk)", (*gen).widen)
	f.function("toFloat", "(dst []float32, src []byte, affine *Affine)", func(g *gen) { g.toFloats(false) })
	f.function("toValues", "(dst []float32, src []byte, affine *Affine)", func(g *gen) { g.toFloats(true) })
	f.function("stageNarrow", "(dst, codes []byte, scales []float32, step, stretch int)", (*gen).stageNarrow)
}

// unpackHalf unpacks half h of the block at w, in the eleven registers from first on. It calls use for two quarters
// of a quad at a time, from quarter q on, which lie in v and the register after it.
func (g *gen) unpackHalf(code intCode, w gp, h int, first vec, use func(v vec, quad, q int)) {
	codes, spare, lines := first, first+2, first+3
	for q := 0; q < 4; q += 2 {
		var loaded []int
		source := func(index int) vec {
			if !slices.Contains(loaded, index) {
				g.load(lines+vec(2*len(loaded)), 2, w, index*line+q*quarter)
				loaded = append(loaded, index)
			}
			return lines + vec(2*slices.Index(loaded, index))
		}
		for quad := 4 * h; quad < 4*h+4; quad++ {
			if code.bits == 8 {
				use(source(quad), quad, q)
				continue
			}
			for width, low := 4, 0; width > 0; width >>= 1 {
				if code.bits&width != 0 {
					from := source(low + quad*width/8)
					g.plane(codes, from, spare, width, quad*width%8, low)
					g.plane(codes+1, from+1, spare, width, quad*width%8, low)
					low += width
				}
			}
			use(codes, quad, q)
		}
	}
}

// plane moves width bits of each byte, from bit at of src to bit low of dst. The lowest plane clears the rest.
func (g *gen) plane(dst, src, spare vec, width, at, low int) {
	switch {
	case low == 0 && at+width == 8:
		g.shift(ushrB, dst, src, at)
		return
	case at > low:
		g.shift(ushrB, spare, src, at-low)
	case at < low:
		g.shift(shlB, spare, src, low-at)
	default:
		spare = src
	}
	if mask := g.bytes((1<<width - 1) << low); low == 0 {
		g.op(and, dst, spare, mask)
	} else {
		g.op(bit, dst, spare, mask)
	}
}

func (g *gen) unpack(code intCode) {
	dst, src := g.base("dst"), g.base("src")
	g.while(g.length("dst"), 8*line, func() {
		for h := range 2 {
			g.unpackHalf(code, src, h, 0, func(v vec, quad, q int) {
				if code.nl4 {
					g.op(tbl, v, g.nl4Table(128), v)
					g.op(tbl, v+1, g.nl4Table(128), v+1)
				}
				g.store(v, 2, dst, quad*line+q*quarter)
			})
		}
		g.advance(dst, 8*line)
		g.advance(src, code.bits*line)
	})
}

// deal loads a line of 16-bit pairs. V and V+2 get the first of each, and V+1 and V+3 the second.
func (g *gen) deal(v vec, p gp) {
	g.emit("VLD2.P 32(%s), [V%d.H8, V%d.H8]", p, v, v+1)
	g.emit("VLD2.P 32(%s), [V%d.H8, V%d.H8]", p, v+2, v+3)
}

func (g *gen) widen() {
	const codes, zeros, pairs vec = 0, 4, 8
	dst, src, affines := g.base("dst"), g.base("src"), g.base("affines")
	shift, stretch, left := g.field("Shift"), g.field("Stretch"), g.register()
	g.clear(zeros, 4)
	g.while(g.length("affines"), 1, func() {
		g.emit("CMP $%d, %s", offsetShift, shift)
		g.unless("BEQ", func() {
			g.load(zeros, 4, affines, line)
			for v := zeros; v < zeros+4; v++ {
				g.op(fcvtns, v, v)
				g.op(trn1H, v, v, v)
			}
		})
		g.set(left, stretch)
		g.repeat(left, 4, func() {
			g.deal(codes, src)
			for i := range vec(8) {
				g.op(zipB[i%2], pairs+i, codes+i/4+i&2, g.words(0))
				g.op(subH, pairs+i, pairs+i, zeros+i%4)
			}
			g.store(pairs, 8, dst, 0)
			g.advance(dst, 2*line)
		})
		g.advance(affines, affine)
	})
}

// column puts one column of a quarter of a quad in dst, as kernel.Set's Float or Values gives it.
func (g *gen) column(dst, codes vec, col int, offsets bool, scale, shift vec) {
	// An index beyond the table gives zero.
	rows := 0xFFFFFF04_FFFFFF00 + uint64(col)*(1<<32+1)
	g.op(tbl, dst, codes, g.table(rows, rows+8*(1<<32+1)))
	if g.op(scvtf, dst, dst); offsets {
		g.op(fmul, dst, dst, scale)
		g.op(fadd, dst, dst, shift)
	} else {
		g.op(fsub, dst, dst, shift)
	}
}

func (g *gen) toFloats(offsets bool) {
	const codes, values, scales, shifts vec = 0, 4, 8, 12
	dst, src := g.base("dst"), g.base("src")
	g.load(scales, 8, g.arg("affine"), 0)
	g.while(g.length("src"), line, func() {
		g.load(codes, 4, src, 0)
		for col := range 4 {
			for q := range vec(4) {
				g.column(values+q, codes+q, col, offsets, scales+q, shifts+q)
			}
			g.store(values, 4, dst, col*line)
		}
		g.advance(src, line)
		g.advance(dst, 4*line)
	})
}

func (g *gen) stageNarrow() {
	const codes, scale, sum vec = 0, 1, 2
	dst, src, scales, step, left := g.base("dst"), g.base("codes"), g.base("scales"), g.stride("step"), g.length("codes")
	g.either(g.arg("stretch"), half, func(short bool) {
		g.while(left, block, func() {
			g.emit("FMOVS (%s), F%d", scales, scale)
			g.skip(scales, step)
			for h := range 2 {
				if short || h == 0 {
					g.op(zero, sum)
				}
				g.take(codes, src, half)
				g.put(codes, dst, half)
				if g.op(sdot, sum, codes, g.bytes(1)); short || h == 1 {
					g.op(addv, sum, sum)
					g.op(scvtf, sum, sum)
					g.emit("FSTPS.P (F%d, F%d), %d(%s)", scale, sum, trailer, dst)
				}
			}
		})
	})
}
