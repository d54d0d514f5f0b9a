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
func planeMask(width int) vec { return map[int]vec{1: y(10), 2: y(11), 4: y(15)}[width] }

func (g *gen) planeMasks(bits int) {
	for width, low := 4, 0; width > 0; width >>= 1 {
		if bits&width != 0 {
			g.VMOVDQU(g.bytes((1<<width-1)<<low), planeMask(width))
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
		if g.VPAND(src, planeMask(width), part); low > 0 {
			g.VPOR(part, dst, dst)
		}
		low += width
	}
}

// alignedLocal returns a half of the stack.
func (g *gen) alignedLocal() mem {
	p := g.GP64()
	g.LEAQ(g.AllocLocal(2*half).Offset(half-1), p)
	g.ANDQ(imm(-half), p)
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
	for h, v := range []vec{lo, hi} {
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
	for bits := 1; bits < 8; bits++ {
		g.function(fmt.Sprint("unpackInt", bits), "(dst, src []byte)", func() { g.unpack(bits) })
	}
	g.function("widen", "(dst []int16, src []byte, affines [][2][16]float32)", g.widen)
	g.function("toFloat", "(dst []float32, src []byte, zero *[16]float32)", g.toFloat)
	g.function("transpose", "(dst, src []float32, cols int)", g.transpose)
	g.function("stageNarrow", "(dst, codes []byte, scales []float32, step int)", g.stageNarrow)
	g.function("stageWide", "(dst, codes []byte, scales []float32, step, zero int)", g.stageWide)
}

func (g *gen) decode(code floatCode) {
	dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.arg("dstStride"), g.arg("srcStride")
	var buffer mem
	if code.name[0] == 'E' {
		buffer = g.alignedLocal()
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

func (g *gen) unpack(bits int) {
	dst, src := g.base("dst"), g.base("src")
	g.planeMasks(bits)
	g.while(g.length("dst"), quads*line, func() {
		for i := range 2 * quads {
			g.codes(bits, at(src, 0), i/2, i%2, y(0), y(1))
			g.VMOVDQU(y(0), at(dst, i*half))
		}
		for i := range bits {
			g.PREFETCHT0(at(src, lookAhead/2+i*line))
		}
		g.advance(dst, quads*line)
		g.advance(src, bits*line)
	})
}

func (g *gen) widen() {
	dst, src, affines := g.base("dst"), g.base("src"), g.base("affines")
	g.VMOVDQU(g.picker(0x80018000), y(4))
	g.VMOVDQU(g.picker(0x80038002), y(5))
	g.while(g.length("affines"), 1, func() {
		for h := range 2 {
			g.VCVTPS2DQ(at(affines, line+h*half), y(2+h))
			g.VPSHUFB(g.picker(0x01000100), y(2+h), y(2+h))
		}
		for i := range 2 * quads {
			g.VMOVDQU(at(src, i*half), y(0))
			for pair := range 2 {
				g.VPSHUFB(y(4+pair), y(0), y(1))
				g.VPSUBW(y(2+i%2), y(1), y(1))
				g.VMOVDQU(y(1), at(dst, (i/2*2+pair)*line+i%2*half))
			}
		}
		g.advance(dst, 2*quads*line)
		g.advance(src, quads*line)
		g.advance(affines, affine)
	})
}

func (g *gen) toFloat() {
	dst, src, zero := g.base("dst"), g.base("src"), g.arg("zero")
	g.VMOVUPS(at(zero, 0), y(2))
	g.VMOVUPS(at(zero, half), y(3))
	for col := range 4 {
		g.VMOVDQU(g.picker(0x80808000+uint32(col)), y(4+col))
	}
	g.while(g.length("src"), line, func() {
		g.VMOVDQU(at(src, 0), y(0))
		g.VMOVDQU(at(src, half), y(1))
		for i := range 8 {
			g.VPSHUFB(y(4+i/2), y(i%2), y(8))
			g.VCVTDQ2PS(y(8), y(8))
			g.VSUBPS(y(2+i%2), y(8), y(8))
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
			for r := range 4 {
				g.VMOVUPS(row(8*h+r), y(r).AsX())
				g.VINSERTF128(u8(1), row(8*h+4+r), y(r), y(r))
			}
			for r := 0; r < 4; r += 2 {
				g.VUNPCKLPS(y(r+1), y(r), y(4+r))
				g.VUNPCKHPS(y(r+1), y(r), y(5+r))
			}
			for col := range 4 {
				g.VSHUFPS([]u8{0x44, 0xEE}[col%2], y(6+col/2), y(4+col/2), y(0))
				g.VMOVUPS(y(0), at(dst, col*line+h*half))
			}
		}
		for _, p := range fours {
			g.advance(p, 16)
		}
		g.advance(dst, 4*line)
	})
}

// stage emits the loop over blocks, which copies each scale to its place in the record.
func (g *gen) stage(record, scaleAt int, block func(dst, codes gp)) {
	dst, codes, scales, step, scale := g.base("dst"), g.base("codes"), g.base("scales"), g.arg("step"), g.GP32()
	g.while(g.length("codes"), 32, func() {
		block(dst, codes)
		g.MOVL(at(scales, 0), scale)
		g.MOVL(scale, at(dst, scaleAt))
		g.LEAQ(at(scales, 0).Idx(step, 4), scales)
		g.advance(dst, record)
		g.advance(codes, 32)
	})
}

func (g *gen) stageNarrow() {
	g.zero(y(2))
	g.stage(narrowRecord, 32, func(dst, codes gp) {
		g.VMOVDQU(at(codes, 0), y(0))
		g.VMOVDQU(y(0), at(dst, 0))
		g.VPXOR(g.bytes(0x80), y(0), y(0))
		g.VPSADBW(y(2), y(0), y(0))
		g.fold(y(0), y(1), plain(g.VPADDD))
		g.VPSUBD(g.dwords(32*0x80), y(0), y(0))
		g.VCVTDQ2PS(y(0), y(0))
		g.VMOVSS(reg.X0, at(dst, 36))
	})
}

func (g *gen) stageWide() {
	g.VMOVQ(g.arg("zero"), reg.X1)
	g.VPBROADCASTW(reg.X1, y(1))
	g.stage(wideRecord, 64, func(dst, codes gp) {
		for h := range 2 {
			g.VPMOVSXBW(at(codes, 16*h), y(0))
			g.VPSUBW(y(1), y(0), y(0))
			g.VMOVDQU(y(0), at(dst, half*h))
		}
	})
}
