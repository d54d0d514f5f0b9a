package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/reg"
)

// floatCode is a code that widens to f32.
type floatCode struct {
	name string
	size int
}

func floatCodes() []floatCode {
	return []floatCode{{"E4M3", 1}, {"E5M2", 1}, {"F16", 2}, {"BF16", 2}, {"F32", 4}}
}

// e4m3Gain undoes the difference between the exponent biases of e4m3 and f16.
const e4m3Gain = 256

// planeMask is the register that holds a plane's bits, where they belong in a code.
func (g *gen) planeMask(width int) vec { return g.v(map[int]int{1: 10, 2: 11, 4: 15}[width]) }

func (g *gen) planeMasks(bits int) {
	for width, low := 4, 0; width > 0; width >>= 1 {
		if bits&width != 0 {
			g.VMOVDQU(g.bytes((1<<width-1)<<low), g.planeMask(width))
			low += width
		}
	}
}

// codes puts one half of a quad of a packed block in dst, one code a byte.
func (g *gen) codes(bits int, block mem, quad, h int, dst, spare vec) {
	for width, low := 4, 0; width > 0; width >>= 1 {
		if bits&width == 0 {
			continue
		}
		part := dst
		if low > 0 {
			part = spare
		}
		var src op = block.Offset((low+quad*width/8)*line + h*half)
		if shift := quad*width%8 - low; shift != 0 {
			if g.VMOVDQU(src, part); shift > 0 {
				g.VPSRLW(u8(shift), part, part)
			} else {
				g.VPSLLW(u8(-shift), part, part)
			}
			src = part
		}
		if g.avx512 && low > 0 {
			const orWithAnd = 0xF8
			g.VPTERNLOGD(u8(orWithAnd), src, g.planeMask(width), dst)
		} else if g.VPAND(src, g.planeMask(width), part); low > 0 {
			g.VPOR(part, dst, dst)
		}
		low += width
	}
}

// nl4Table returns some bits of each of NL4's values plus 128, for VPSHUFB.
func (g *gen) nl4Table(shift int, mask uint32) mem {
	var words [8]uint32
	for i := range half {
		value := [...]int{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}[i%16]
		words[i/4] |= uint32(value+128) >> shift & mask << (i % 4 * 8)
	}
	return g.table(words)
}

// alignedLocal returns size bytes of the stack.
func (g *gen) alignedLocal(size int) mem {
	p := g.GP64()
	g.LEAQ(g.AllocLocal(size+line).Offset(line-1), p)
	g.ANDQ(imm(-line), p)
	return at(p, 0)
}

// widenFloats puts 16 codes in lo and hi as f32. Float8 codes go by way of f16 in a buffer, since converting from
// memory spares the shuffle port.
func (g *gen) widenFloats(code string, src, buffer mem, lo, hi vec) {
	switch code {
	case "E4M3":
		// The shift leaves the sign in bits 15 and 14. Adding one code flips bit 14 only for NaN.
		g.VPMOVSXBW(src, lo)
		g.VPSLLW(u8(7), lo, lo)
		g.VPADDW(g.words(0x80), lo, hi)
		g.VPAND(g.words(0x4000), hi, hi)
		g.VPXOR(hi, lo, lo)
		g.VMOVDQU(lo, buffer)
		src = buffer
	case "E5M2":
		g.VPMOVZXBW(src, lo)
		g.VPSLLW(u8(8), lo, lo)
		g.VMOVDQU(lo, buffer)
		src = buffer
	}
	for h, v := range []vec{lo, hi}[:g.halves()] {
		switch code {
		case "Uint8":
			g.VPMOVZXBD(src.Offset(8*h), v)
			g.VCVTDQ2PS(v, v)
		case "BF16":
			g.VPMOVZXWD(src.Offset(16*h), v)
			g.VPSLLD(u8(16), v, v)
		case "F32":
			g.VMOVUPS(src.Offset(half*h), v)
		default:
			g.VCVTPH2PS(src.Offset(16*h), v)
		}
		if code == "E4M3" {
			g.VMULPS(g.floats(e4m3Gain), v, v)
		}
	}
}

func (g *gen) unpackers() {
	for _, code := range append(floatCodes(), floatCode{"Uint8", 1}) {
		g.function("decode"+code.name, "(dst []float32, src []byte, rows, cols, dstStride, srcStride int)", func() { g.decode(code) })
	}
	g.codeUnpackers()
	g.function("decodeSuper", "(dst []float32, shared, src []byte, rows, dstStride, srcStride int)", g.decodeSuper)
	g.function("widen", "(dst []int16, src []byte, affines [][2][16]float32, "+walk+")", g.widen)
	const toFloat = "(dst []float32, src []byte, affine *[2][16]float32)"
	g.function("toFloat", toFloat, func() { g.toFloat(false) })
	g.function("toValues", toFloat, func() { g.toFloat(true) })
	g.function("transpose", "(dst, src []float32, cols int)", g.transpose)
	g.function("stageNarrow", "(dst, codes []byte, scales []float32, step, stretch int)", func() { g.stage(false) })
	g.function("stageWide", "(dst, codes []byte, scales []float32, step, stretch, zero int)", func() { g.stage(true) })
}

func (g *gen) codeUnpackers() {
	for bits := 1; bits < 8; bits++ {
		g.function(fmt.Sprint("unpackInt", bits), "(dst, src []byte)", func() { g.unpack(bits, false) })
	}
	g.function("unpackNL4", "(dst, src []byte)", func() { g.unpack(4, true) })
}

func (g *gen) decode(code floatCode) {
	dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.arg("dstStride"), g.arg("srcStride")
	var buffer mem
	if code.name[0] == 'E' {
		buffer = g.alignedLocal(half)
	}
	g.while(g.arg("rows"), 1, func() {
		to, from := g.copyOf(dst), g.copyOf(src)
		g.while(g.arg("cols"), 16, func() {
			g.widenFloats(code.name, at(from, 0), buffer, y(0), y(1))
			g.VMOVUPS(y(0), at(to, 0))
			g.VMOVUPS(y(1), at(to, half))
			g.advance(to, line)
			g.advance(from, 16*code.size)
		})
		g.LEAQ(at(dst, 0).Idx(dstStride, 4), dst)
		g.ADDQ(srcStride, src)
	})
}

func (g *gen) unpack(bits int, table bool) {
	dst, src := g.base("dst"), g.base("src")
	if g.planeMasks(bits); table {
		g.VMOVDQU(g.nl4Table(0, 0xFF), g.v(2))
	}
	g.while(g.length("dst"), quads*line, func() {
		for i := range g.halves() * quads {
			quad, h := i/g.halves(), i%g.halves()
			if g.codes(bits, at(src, 0), quad, h, g.v(0), g.v(1)); table {
				g.VPSHUFB(g.v(0), g.v(2), g.v(0))
			}
			g.VMOVDQU(g.v(0), at(dst, quad*line+h*half))
		}
		for i := range bits {
			g.PREFETCHT0(at(src, lookAhead/4+i*line))
		}
		g.advance(dst, quads*line)
		g.advance(src, bits*line)
	})
}

func (g *gen) widen() {
	dst, src, affines := g.base("dst"), g.base("src"), g.base("affines")
	g.VMOVDQU(g.picker(0x80018000), y(4))
	g.VMOVDQU(g.picker(0x80038002), y(5))
	g.zero(y(2), y(3))
	g.while(g.length("affines"), 1, func() {
		g.CMPB(g.field("Shift"), u8(offsetShift))
		g.unless(g.JE, func() {
			for h := range 2 {
				g.VCVTPS2DQ(at(affines, line+h*half), y(2+h))
				g.VPSHUFB(g.picker(0x01000100), y(2+h), y(2+h))
			}
		})
		halfBlock := func() {
			for i := range quads {
				g.VMOVDQU(at(src, i*half), y(0))
				for pair := range 2 {
					g.VPSHUFB(y(4+pair), y(0), y(1))
					g.VPSUBW(y(2+i%2), y(1), y(1))
					g.VMOVDQU(y(1), at(dst, (i/2*2+pair)*line+i%2*half))
				}
			}
			g.advance(dst, quads*line)
			g.advance(src, quads*half)
		}
		halfBlock()
		g.CMPB(g.field("Stretch"), u8(block))
		g.unless(g.JNE, halfBlock)
		g.advance(affines, affine)
	})
}

// shift takes a zero point from the codes in v, or makes them values with their scale and offset.
func (g *gen) shift(offsets bool, scale mem, zero, v vec) {
	if offsets {
		g.VFMADD132PS(scale, zero, v)
	} else {
		g.VSUBPS(zero, v, v)
	}
}

func (g *gen) toFloat(offsets bool) {
	dst, src, affine := g.base("dst"), g.base("src"), g.arg("affine")
	g.VMOVUPS(at(affine, line), y(2))
	g.VMOVUPS(at(affine, line+half), y(3))
	for col := range 4 {
		g.VMOVDQU(g.picker(0x80808000+uint32(col)), y(4+col))
	}
	g.while(g.length("src"), line, func() {
		g.VMOVDQU(at(src, 0), y(0))
		g.VMOVDQU(at(src, half), y(1))
		for i := range 8 {
			g.VPSHUFB(y(4+i/2), y(i%2), y(8))
			g.VCVTDQ2PS(y(8), y(8))
			g.shift(offsets, at(affine, i%2*half), y(2+i%2), y(8))
			g.VMOVUPS(y(8), at(dst, i*half))
		}
		g.advance(dst, 4*line)
		g.advance(src, line)
	})
}

// transpose takes four columns at a time. Rows r and r+4 meet as they are loaded, which leaves 4 × 4 transposes.
func (g *gen) transpose() {
	dst, stride, triple := g.base("dst"), g.arg("cols"), g.GP64()
	g.SHLQ(u8(2), stride)
	g.LEAQ(at(stride, 0).Idx(stride, 2), triple)
	fours := []gp{g.base("src"), g.GP64(), g.GP64(), g.GP64()}
	for i := 1; i < 4; i++ {
		g.LEAQ(at(fours[i-1], 0).Idx(stride, 4), fours[i])
	}
	row := func(r int) mem {
		m := at(fours[r/4], 0)
		return [...]mem{m, m.Idx(stride, 1), m.Idx(stride, 2), m.Idx(triple, 1)}[r%4]
	}
	g.while(g.arg("cols"), 4, func() {
		for h := range 2 {
			g.turn(func(r int) mem { return row(8*h + r) }, func(col int) { g.VMOVUPS(y(0), at(dst, col*line+h*half)) })
		}
		for _, p := range fours {
			g.advance(p, 16)
		}
		g.advance(dst, 4*line)
	})
}

// stage writes one record or two for each block. Codes are summed plus 128, and Y3 holds what that and the zero point
// add to the sum of half a block.
func (g *gen) stage(wide bool) {
	dst, codes, scales, step, scale := g.base("dst"), g.base("codes"), g.base("scales"), g.arg("step"), g.GP32()
	size := block / 2
	if g.zero(y(2), y(3)); wide {
		size = block
		g.VMOVQ(g.arg("zero"), reg.X3)
		g.VPBROADCASTW(reg.X3, y(4))
		g.VPBROADCASTD(reg.X3, y(3))
	}
	g.VPADDD(g.dwords(0x80), y(3), y(3))
	g.VPSLLD(u8(4), y(3), y(3))
	record := func(sum op, halves ...int) {
		for i, h := range halves {
			if wide {
				g.VPMOVSXBW(at(codes, 16*h), y(5))
				g.VPSUBW(y(4), y(5), y(5))
				g.VMOVDQU(y(5), at(dst, i*size))
			} else {
				g.VMOVDQU(at(codes, 16*h), reg.X5)
				g.VMOVDQU(reg.X5, at(dst, i*size))
			}
		}
		g.VCVTDQ2PS(sum, sum)
		g.MOVL(scale, at(dst, len(halves)*size))
		g.VMOVSS(sum, at(dst, len(halves)*size+4))
		g.advance(dst, len(halves)*size+trailer)
	}
	stretch := g.arg("stretch")
	g.while(g.length("codes"), block, func() {
		g.MOVL(at(scales, 0), scale)
		g.VMOVDQU(at(codes, 0), y(0))
		g.VPXOR(g.bytes(0x80), y(0), y(0))
		g.VPSADBW(y(2), y(0), y(0))
		g.VPSHUFD(u8(0x4E), y(0), y(1))
		g.VPADDD(y(1), y(0), y(0))
		g.VPSUBD(y(3), y(0), y(0))
		g.VEXTRACTI128(u8(1), y(0), reg.X1)
		g.CMPQ(stretch, imm(block))
		g.either(g.JE, func() {
			record(reg.X0, 0)
			record(reg.X1, 1)
		}, func() {
			g.VPADDD(reg.X1, reg.X0, reg.X0)
			record(reg.X0, 0, 1)
		})
		g.LEAQ(at(scales, 0).Idx(step, 4), scales)
		g.advance(codes, block)
	})
}
