package main

import (
	"fmt"
	"strings"
)

// instruction is one that Go's assembler may lack, so it is written as a WORD. Its text is in Arm's syntax, where
// the result comes first. D, N and M stand for registers and I for an immediate, all of which are 0 in bits.
type instruction struct {
	text string
	bits uint32
}

func same(name, shape string, bits uint32) instruction {
	return instruction{fmt.Sprintf("%s vD.%[2]s, vN.%[2]s, vM.%[2]s", name, shape), bits}
}

func unary(name, to, from string, bits uint32) instruction {
	return instruction{fmt.Sprintf("%s vD.%s, vN.%s", name, to, from), bits}
}

// Without a suffix, an instruction works on 32-bit lanes or on bits. B, H and D mean 8, 16 and 64-bit lanes.
var (
	fadd, fsub   = same("fadd", "4s", 0x4E20D400), same("fsub", "4s", 0x4EA0D400)
	fmul, fdiv   = same("fmul", "4s", 0x6E20DC00), same("fdiv", "4s", 0x6E20FC00)
	fmla, fmls   = same("fmla", "4s", 0x4E20CC00), same("fmls", "4s", 0x4EA0CC00)
	fmax, fmin   = same("fmax", "4s", 0x4E20F400), same("fmin", "4s", 0x4EA0F400)
	faddp, fcmeq = same("faddp", "4s", 0x6E20D400), same("fcmeq", "4s", 0x4E20E400)
	fabs, fneg   = unary("fabs", "4s", "4s", 0x4EA0F800), unary("fneg", "4s", "4s", 0x6EA0F800)

	faddD, fsubD = same("fadd", "2d", 0x4E60D400), same("fsub", "2d", 0x4EE0D400)
	fmulD, fmlaD = same("fmul", "2d", 0x6E60DC00), same("fmla", "2d", 0x4E60CC00)
	faddpD       = same("faddp", "2d", 0x6E60D400)

	add, sub     = same("add", "4s", 0x4EA08400), same("sub", "4s", 0x6EA08400)
	addD, addpD  = same("add", "2d", 0x4EE08400), same("addp", "2d", 0x4EE0BC00)
	subH, sqadd  = same("sub", "8h", 0x6E608400), same("sqadd", "4s", 0x4EA00C00)
	smax, smin   = same("smax", "4s", 0x4EA06400), same("smin", "4s", 0x4EA06C00)
	umax         = same("umax", "4s", 0x6EA06400)
	cmgt, cmeqB  = same("cmgt", "4s", 0x4EA03400), same("cmeq", "16b", 0x6E208C00)
	and, orr     = same("and", "16b", 0x4E201C00), same("orr", "16b", 0x4EA01C00)
	eor          = same("eor", "16b", 0x6E201C00)
	bit, bif     = same("bit", "16b", 0x6EA01C00), same("bif", "16b", 0x6EE01C00)
	uzp1B, uzp1H = same("uzp1", "16b", 0x4E001800), same("uzp1", "8h", 0x4E401800)
	trn1H        = same("trn1", "8h", 0x4E402800)
	tbl          = instruction{"tbl vD.16b, {vN.16b}, vM.16b", 0x4E000000}
	sdot         = instruction{"sdot vD.4s, vN.16b, vM.16b", 0x4E809400}
	zero         = instruction{"movi vD.2d, #0", 0x6F00E400}

	scvtf, fcvtns = unary("scvtf", "4s", "4s", 0x4E21D800), unary("fcvtns", "4s", "4s", 0x4E21A800)
	fcvtnH        = unary("fcvtn", "4h", "4s", 0x0E216800)

	// These fold a vector into its first lane, and clear the others.
	addv, fmaxv  = instruction{"addv sD, vN.4s", 0x4EB1B800}, instruction{"fmaxv sD, vN.4s", 0x6E30F800}
	smaxv, umaxv = instruction{"smaxv sD, vN.4s", 0x4EB0A800}, instruction{"umaxv sD, vN.4s", 0x6EB0A800}

	// These take lane I of M.
	fmulLane = instruction{"fmul vD.4s, vN.4s, vM.s[I]", 0x4F809000}
	fmlaLane = instruction{"fmla vD.4s, vN.4s, vM.s[I]", 0x4F801000}
	fmlsLane = instruction{"fmls vD.4s, vN.4s, vM.s[I]", 0x4F805000}
	sdotLane = instruction{"sdot vD.4s, vN.16b, vM.4b[I]", 0x4F80E000}

	// A shift's bits hold its immediate for an amount of 0.
	shlB, ushrB = instruction{"shl vD.16b, vN.16b, #I", 0x4F085400}, instruction{"ushr vD.16b, vN.16b, #I", 0x6F100400}
	shl, ushr   = instruction{"shl vD.4s, vN.4s, #I", 0x4F205400}, instruction{"ushr vD.4s, vN.4s, #I", 0x6F400400}
	sshr        = instruction{"sshr vD.4s, vN.4s, #I", 0x4F400400}
)

// Each pair is for the low half of a vector, or its even lanes, and then for the rest.
var (
	zipB   = [2]instruction{same("zip1", "16b", 0x4E003800), same("zip2", "16b", 0x4E007800)}
	zipH   = [2]instruction{same("zip1", "8h", 0x4E403800), same("zip2", "8h", 0x4E407800)}
	zipD   = [2]instruction{same("zip1", "2d", 0x4EC03800), same("zip2", "2d", 0x4EC07800)}
	trn    = [2]instruction{same("trn1", "4s", 0x4E802800), same("trn2", "4s", 0x4E806800)}
	sxtlH  = [2]instruction{unary("sxtl", "4s", "4h", 0x0F10A400), unary("sxtl2", "4s", "8h", 0x4F10A400)}
	fcvtlH = [2]instruction{unary("fcvtl", "4s", "4h", 0x0E217800), unary("fcvtl2", "4s", "8h", 0x4E217800)}
	fcvtlD = [2]instruction{unary("fcvtl", "2d", "2s", 0x0E617800), unary("fcvtl2", "2d", "4s", 0x4E617800)}
	fcvtnD = [2]instruction{unary("fcvtn", "2s", "2d", 0x0E616800), unary("fcvtn2", "4s", "2d", 0x4E616800)}
	sshllB = [2]instruction{{"sshll vD.8h, vN.8b, #I", 0x0F08A400}, {"sshll2 vD.8h, vN.16b, #I", 0x4F08A400}}
	// M must be below 16.
	smlalLane = [2]instruction{{"smlal vD.4s, vN.4h, vM.h[I]", 0x0F402000}, {"smlal2 vD.4s, vN.8h, vM.h[I]", 0x4F402000}}
)

// op emits an instruction on the registers D, N and M, or as many as it has.
func (g *gen) op(in instruction, registers ...vec) { g.word(in, 0, registers...) }

func (g *gen) lane(in instruction, d, n, m vec, index int) {
	// The index goes in bits H and L, and for 16-bit lanes M too.
	i := uint32(index)
	if strings.Contains(in.text, ".h[") {
		in.bits, i = in.bits|i&1<<20, i>>1
	}
	in.bits |= i>>1<<11 | i&1<<21
	g.word(in, index, d, n, m)
}

func (g *gen) shift(in instruction, d, n vec, amount int) {
	if strings.Contains(in.text, "shr") {
		in.bits -= uint32(amount) << 16
	} else {
		in.bits += uint32(amount) << 16
	}
	g.word(in, amount, d, n)
}

func (g *gen) word(in instruction, immediate int, registers ...vec) {
	in.text = strings.Replace(in.text, "I", fmt.Sprint(immediate), 1)
	for i, r := range registers {
		in.bits |= uint32(r) << [...]int{0, 5, 16}[i]
		in.text = strings.Replace(in.text, "DNM"[i:i+1], fmt.Sprint(r), 1)
	}
	g.writes(registers[0])
	g.emit("WORD $0x%08x // %s", in.bits, in.text)
}

func (g *gen) move(d, n vec) { g.op(orr, d, n, n) }

// clear zeroes count registers from first on.
func (g *gen) clear(first, count vec) {
	for i := range count {
		g.op(zero, first+i)
	}
}
