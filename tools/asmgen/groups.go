package main

// groupReader follows a panel's planes of scales and of zero points or offsets, for matVecInt.
type groupReader struct {
	*gen
	scales, zeros plane
	// kind is the scales' type, or 0 if they have two levels. Left counts the stretches that remain of the group.
	kind, shift, left gp
}

// plane is a place in a plane. With two levels, shared holds the record's f16 as f32, and left counts its groups.
type plane struct {
	next, left gp
	shared     mem
}

func (g *gen) groupReader() groupReader {
	r := groupReader{gen: g, kind: g.GP64(), shift: g.GP64(), left: g.GP64()}
	shared := g.alignedLocal(2 * line)
	r.scales, r.zeros = plane{g.base("scales"), g.GP64(), shared}, plane{g.base("zeros"), g.GP64(), shared.Offset(line)}
	for _, count := range []gp{r.left, r.scales.left, r.zeros.left} {
		g.XORQ(count, count)
	}
	g.MOVBQZX(g.field("Shift"), r.shift)
	g.MOVBQZX(g.field("Scale"), r.kind)
	g.CMPB(g.field("Super"), u8(0))
	g.CMOVQNE(r.left, r.kind)
	// A symmetric matrix has only these zero points.
	g.widenFloats("Uint8", at(r.zeros.next, 0), mem{}, g.v(4), g.v(5))
	return r
}

// next starts a stretch. If that starts a group, it loads Y2 to Y5.
func (r groupReader) next() {
	r.DECQ(r.left)
	done := r.label()
	r.JGE(done)
	r.MOVQ(r.field("Group"), r.left)
	r.DECQ(r.left)
	// Each type has a path of its own, so that none takes many jumps.
	points := r.label()
	for _, kind := range []struct {
		code int
		name string
	}{{bf16Code, "BF16"}, {f16Code, "F16"}, {0, "super"}, {-1, "F32"}} {
		other := r.label()
		if kind.code >= 0 {
			r.CMPQ(r.kind, imm(kind.code))
			r.JNE(other)
		}
		r.read(kind.name, r.scales, r.v(2), r.v(3))
		r.CMPQ(r.shift, imm(zeroPointShift))
		r.JE(points)
		r.JL(done)
		r.read(kind.name, r.zeros, r.v(4), r.v(5))
		if r.JMP(done); kind.code >= 0 {
			r.Label(string(other))
		}
	}
	r.Label(string(points))
	r.read("Uint8", r.zeros, r.v(4), r.v(5))
	r.Label(string(done))
}

func (r groupReader) read(code string, p plane, lo, hi vec) {
	size := map[string]int{"Uint8": 1, "super": 1, "F16": 2, "BF16": 2, "F32": 4}[code]
	r.PREFETCHT1(at(p.next, lookAhead/8*min(size, 2)))
	if code != "super" {
		r.widenFloats(code, at(p.next, 0), mem{}, lo, hi)
		r.advance(p.next, 16*size)
		return
	}
	r.DECQ(p.left)
	r.unless(r.JGE, func() {
		r.MOVBQZX(r.field("Super"), p.left)
		r.DECQ(p.left)
		r.widenFloats("F16", at(p.next, 0), mem{}, lo, hi)
		for h, v := range []vec{lo, hi}[:r.halves()] {
			r.VMOVUPS(v, p.shared.Offset(h*half))
		}
		r.advance(p.next, half)
	})
	r.multiples(at(p.next, 0), [2]op{p.shared, p.shared.Offset(half)}, lo, hi)
	r.advance(p.next, 16)
}

// multiples puts 16 int8 times their shared scales in lo and hi.
func (g *gen) multiples(src mem, shared [2]op, lo, hi vec) {
	for h, v := range []vec{lo, hi}[:g.halves()] {
		g.VPMOVSXBD(src.Offset(8*h), v)
		g.VCVTDQ2PS(v, v)
		g.VMULPS(shared[h], v, v)
	}
}

func (g *gen) decodeSuper() {
	dst, src, dstStride, srcStride := g.base("dst"), g.base("src"), g.arg("dstStride"), g.arg("srcStride")
	g.widenFloats("F16", at(g.base("shared"), 0), mem{}, y(2), y(3))
	g.while(g.arg("rows"), 1, func() {
		g.multiples(at(src, 0), [2]op{y(2), y(3)}, y(0), y(1))
		g.VMOVUPS(y(0), at(dst, 0))
		g.VMOVUPS(y(1), at(dst, half))
		g.LEAQ(at(dst, 0).Idx(dstStride, 4), dst)
		g.ADDQ(srcStride, src)
	})
}
