package main

import "github.com/mmcloughlin/avo/reg"

// peakSums is enough independent sums to cover an instruction's latency on every port. They are Y0 to Y11.
const peakSums = 12

// peaks emits the loops that find the processor's ceilings.
func (g *gen) peaks() {
	g.function("peakFloat", "(rounds, one int) int", func() {
		g.VMOVQ(g.address("one"), reg.X12)
		g.VPBROADCASTD(reg.X12, y(12))
		g.VCVTDQ2PS(y(12), y(12))
		g.spin(func(sum vec) { g.VFMADD231PS(y(12), y(12), sum) }, func(sum vec) { g.VCVTPS2DQ(sum, sum) })
	})
	// The pair of instructions of gemmNarrow, which is the fastest that AVX2 has for bytes.
	g.function("peakInt", "(rounds, one int) int", func() {
		g.VMOVQ(g.address("one"), reg.X12)
		g.VPBROADCASTB(reg.X12, y(12))
		g.spin(func(sum vec) {
			g.VPMADDUBSW(y(12), y(12), y(15))
			g.VPADDW(y(15), sum, sum)
		}, func(sum vec) { g.VPMADDWD(g.words(1), sum, sum) })
	})
	g.function("peakRead", "(data []uint64) uint64", g.peakRead)
}

func (g *gen) widePeaks() {
	g.function("peakFloat", "(rounds, one int) int", func() {
		g.VMOVQ(g.address("one"), reg.X12)
		g.VPBROADCASTD(reg.X12, z(12))
		g.VCVTDQ2PS(z(12), z(12))
		g.spin(func(sum vec) { g.VFMADD231PS(z(12), z(12), sum) }, func(sum vec) { g.VCVTPS2DQ(sum, sum) })
	})
	g.function("peakInt", "(rounds, one int) int", func() {
		g.VMOVQ(g.address("one"), reg.X12)
		g.VPBROADCASTB(reg.X12, z(12))
		g.spin(func(sum vec) { g.VPDPBUSD(z(12), z(12), sum) }, func(vec) {})
	})
}

// spin applies step to each sum in every round, and returns the total of their lanes once widen has made them dwords.
func (g *gen) spin(step, widen func(sum vec)) {
	for i := range peakSums {
		g.zero(y(i))
	}
	// Wide registers do two rounds at once.
	left := g.arg("rounds")
	for rounds := 2 / g.halves(); rounds > 0; rounds-- {
		g.while(left, rounds, func() {
			for i := range peakSums * rounds * g.halves() / 2 {
				step(g.v(i))
			}
		})
	}
	for i := range peakSums {
		if widen(g.v(i)); i > 0 {
			g.VPADDD(g.v(i), g.v(0), g.v(0))
		}
	}
	g.fold(g.v(0), g.v(1), plain(g.VPADDD))
	total := g.GP64()
	g.VMOVD(reg.X0, total.As32())
	g.MOVQ(total, g.result(0))
}

// peakRead prefetches as the matrix-vector kernels do, or they could outrun it.
func (g *gen) peakRead() {
	const lines = 2
	data := g.base("data")
	g.zero(y(0), y(1))
	g.while(g.length("data"), lines*line/8, func() {
		for i := range lines {
			g.PREFETCHT1(at(data, lookAhead+i*line))
			g.VPADDQ(at(data, i*line), y(0), y(0))
			g.VPADDQ(at(data, i*line+half), y(1), y(1))
		}
		g.advance(data, lines*line)
	})
	g.VPADDQ(y(1), y(0), y(0))
	g.VPERM2F128(u8(1), y(0), y(0), y(1))
	g.VPADDQ(y(1), y(0), y(0))
	g.VPSHUFD(u8(0x4E), y(0), y(1))
	g.VPADDQ(y(1), y(0), y(0))
	g.VMOVQ(reg.X0, g.result(0))
}
