package main

// peakSums is the number of independent sums, each of which takes one instruction a round. They start at V0.
const peakSums vec = 24

// peaks emits the loops that find the processor's ceilings.
func (f *file) peaks() {
	const signature, one = "(rounds, one int) (count int)", peakSums
	f.function("peakFloat", signature, func(g *gen) {
		g.emit("VDUP %s, V%d.S4", g.arg("one"), one)
		g.op(scvtf, one, one)
		g.spin(fmla, one)
		for sum := range peakSums {
			g.op(fcvtns, sum, sum)
		}
		g.count()
	})
	f.function("peakInt", signature, func(g *gen) {
		g.emit("VDUP %s, V%d.B16", g.arg("one"), one)
		g.spin(sdot, one)
		g.count()
	})
	f.function("peakRead", "(data []uint64) (total uint64)", (*gen).peakRead)
}

func (g *gen) spin(step instruction, one vec) {
	g.clear(0, peakSums)
	g.while(g.arg("rounds"), 1, func() {
		for sum := range peakSums {
			g.op(step, sum, one, one)
		}
	})
}

// count returns the total of the sums' lanes.
func (g *gen) count() {
	for sum := vec(1); sum < peakSums; sum++ {
		g.op(add, 0, 0, sum)
	}
	g.op(addv, 0, 0)
	g.emit("FMOVD F0, %s", g.place("count"))
}

// peakRead prefetches as the matrix-vector kernels do, or they could outrun it.
func (g *gen) peakRead() {
	data := g.base("data")
	g.clear(partials, 4)
	g.while(g.length("data"), 2*line/8, func() {
		g.prefetch(data, lookAhead)
		g.prefetch(data, lookAhead+line)
		g.load(0, 8, data, 0)
		for v := range vec(8) {
			g.op(addD, partials+v%4, partials+v%4, v)
		}
		g.advance(data, 2*line)
	})
	g.gather(addD, partials)
	g.op(addpD, 0, partials, partials)
	g.emit("FMOVD F0, %s", g.place("total"))
}
