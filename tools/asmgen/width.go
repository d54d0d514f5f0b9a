package main

import "github.com/mmcloughlin/avo/reg"

// A routine that serves both widths takes its registers from g.v, and loops over g.halves() of a line.
// The methods here pick the EVEX form of an instruction that has another name there.

func z(i int) vec { return reg.Vector.Lookup(reg.Index(i), reg.S512).(vec) }

// v returns a register of the width in use.
func (g *gen) v(i int) vec {
	if g.avx512 {
		return z(i)
	}
	return y(i)
}

// halves returns how many registers a line takes.
func (g *gen) halves() int {
	if g.avx512 {
		return 1
	}
	return 2
}

func (g *gen) VMOVDQU(src, dst op) {
	if g.avx512 {
		g.VMOVDQU32(src, dst)
		return
	}
	g.Context.VMOVDQU(src, dst)
}

func (g *gen) VPAND(a, b, dst op) { g.logic(g.Context.VPAND, g.VPANDD)(a, b, dst) }

func (g *gen) VPOR(a, b, dst op) { g.logic(g.Context.VPOR, g.VPORD)(a, b, dst) }

func (g *gen) VPXOR(a, b, dst op) { g.logic(g.Context.VPXOR, g.VPXORD)(a, b, dst) }

func (g *gen) logic(vex func(a, b, dst op), evex func(...op)) func(a, b, dst op) {
	if g.avx512 {
		return plain(evex)
	}
	return vex
}
