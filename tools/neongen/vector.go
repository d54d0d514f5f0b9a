package main

import "math"

// An elementwise routine works in V0 to V5, and keeps its scalar arguments and its partial results in these.
const scalars, partials vec = 6, 8

// lanes is one step of a loop over floats: four of them, or one of the last few, which then fills every lane.
type lanes struct {
	*gen
	count int
	// partial is one of four registers, which steps take in turn so that a reduction need not wait for the last.
	partial vec
}

func (l lanes) read(v vec, p gp) {
	if l.count == 1 {
		l.emit("VLD1R.P 4(%s), [V%d.S4]", p, v)
	} else {
		l.take(v, p, quarter)
	}
}

func (l lanes) write(v vec, p gp) { l.put(v, p, 4*l.count) }

// each emits body for count floats.
func (g *gen) each(count gp, body func(lanes)) {
	g.while(count, 16, func() {
		for i := range vec(4) {
			body(lanes{g, 4, partials + i})
		}
	})
	for _, n := range []int{4, 1} {
		g.while(count, n, func() { body(lanes{g, n, partials}) })
	}
}

// fill sets the four partial results from v on.
func (g *gen) fill(v, value vec) {
	for i := range vec(4) {
		g.move(v+i, value)
	}
}

// gather combines the four partial results from v on, in v.
func (g *gen) gather(in instruction, v vec) {
	g.op(in, v, v, v+1)
	g.op(in, v+2, v+2, v+3)
	g.op(in, v, v, v+2)
}

// elementwise emits a routine that loads its inputs into V0 on, and stores V0.
func (f *file) elementwise(name, signature string, inputs, arguments []string, body func(g *gen)) {
	f.function(name, signature, func(g *gen) {
		dst, pointers := g.base("dst"), []gp{}
		for _, in := range inputs {
			pointers = append(pointers, g.base(in))
		}
		for i, argument := range arguments {
			g.broadcast(argument, scalars+vec(i))
		}
		g.each(g.length("dst"), func(l lanes) {
			for i, p := range pointers {
				l.read(vec(i), p)
			}
			body(g)
			l.write(0, dst)
		})
	})
}

func (f *file) vectors() {
	x, xy := []string{"x"}, []string{"x", "y"}
	f.elementwise("add", "(dst, x, y []float32)", xy, nil, func(g *gen) { g.op(fadd, 0, 0, 1) })
	f.elementwise("mul", "(dst, x, y []float32)", xy, nil, func(g *gen) { g.op(fmul, 0, 0, 1) })
	f.elementwise("scale", "(dst, x []float32, a float32)", x, []string{"a"}, func(g *gen) { g.op(fmul, 0, 0, scalars) })
	f.elementwise("blend", "(dst, x, y []float32, a, b float32)", xy, []string{"a", "b"}, func(g *gen) {
		g.op(fmul, 0, 0, scalars)
		g.op(fmla, 0, 1, scalars+1)
	})
	const activation = "(dst, x []float32, limit float32)"
	f.elementwise("silu", activation, x, nil, (*gen).silu)
	f.elementwise("gelu", activation, x, nil, (*gen).gelu)
	f.elementwise("exactGELU", activation, x, nil, (*gen).exactGELU)
	f.elementwise("softCap", activation, x, []string{"limit"}, (*gen).softCap)
	f.function("normalize", "(dst, x, weight []float32, mean, scale float64)", (*gen).normalize)
	f.function("rotate", "(dst, x, angles []float32)", (*gen).rotate)
	f.function("sum", "(x []float32) (total float64)", func(g *gen) { g.moment(false) })
	f.function("squares", "(x []float32, mean float64) (total float64)", func(g *gen) { g.moment(true) })
	f.function("maximum", "(x []float32) (peak float32)", (*gen).maximum)
	f.function("index", "(x []float32, value float32) (place int)", (*gen).index)
	f.function("exp", "(x []float32, peak float32) (total float32)", (*gen).exponentials)
}

func (g *gen) broadcastDouble(name string, v vec) {
	g.emit("FMOVD %s, F%d", g.place(name), v)
	g.op(zipD[0], v, v, v)
}

// doubles puts the floats in V0 and V1 as float64.
func (l lanes) doubles(p gp) {
	l.read(1, p)
	l.op(fcvtlD[0], 0, 1)
	l.op(fcvtlD[1], 1, 1)
}

func (g *gen) normalize() {
	dst, x, weight := g.base("dst"), g.base("x"), g.base("weight")
	g.broadcastDouble("mean", scalars)
	g.broadcastDouble("scale", scalars+1)
	g.each(g.length("dst"), func(l lanes) {
		l.doubles(x)
		for h := range vec(2) {
			g.op(fsubD, h, h, scalars)
			g.op(fmulD, h, h, scalars+1)
			g.op(fcvtnD[h], 0, h)
		}
		l.read(1, weight)
		g.op(fmul, 0, 0, 1)
		l.write(0, dst)
	})
}

func (g *gen) moment(squares bool) {
	x := g.base("x")
	if g.clear(partials, 4); squares {
		g.broadcastDouble("mean", scalars)
	}
	g.each(g.length("x"), func(l lanes) {
		l.doubles(x)
		for h := range vec(min(l.count, 2)) {
			if squares {
				g.op(fsubD, h, h, scalars)
			}
			if l.count == 1 {
				g.emit("FMOVD F0, F0") // clears the other lane
			}
			if squares {
				g.op(fmlaD, l.partial, h, h)
			} else {
				g.op(faddD, l.partial, l.partial, h)
			}
		}
	})
	g.gather(faddD, partials)
	g.op(faddpD, 0, partials, partials)
	g.emit("FMOVD F0, %s", g.place("total"))
}

func (g *gen) rotate() {
	count := g.length("dst")
	g.emit("LSR $1, %s", count)
	var low, high [3]gp
	for i, name := range []string{"x", "angles", "dst"} {
		low[i], high[i] = g.base(name), g.register()
		g.emit("ADD %s<<2, %s, %s", count, low[i], high[i])
	}
	g.each(count, func(l lanes) {
		for i, p := range []gp{low[0], high[0], low[1], high[1]} {
			l.read(vec(i), p)
		}
		g.op(fmul, 4, 0, 2)
		g.op(fmls, 4, 1, 3)
		g.op(fmul, 5, 1, 2)
		g.op(fmla, 5, 0, 3)
		l.write(4, low[2])
		l.write(5, high[2])
	})
}

// maximum relies on FMAX, which keeps a NaN.
func (g *gen) maximum() {
	x := g.base("x")
	g.fill(partials, g.floats(float32(math.Inf(-1))))
	g.each(g.length("x"), func(l lanes) {
		l.read(0, x)
		g.op(fmax, l.partial, l.partial, 0)
	})
	g.gather(fmax, partials)
	g.op(fmaxv, 0, partials)
	g.emit("FMOVS F0, %s", g.place("peak"))
}

// index skips lines that lack the value, and then goes one by one.
func (g *gen) index() {
	x, left, place, near, done := g.base("x"), g.length("x"), g.fresh("MOVD", "ZR"), g.label(), g.label()
	g.broadcast("value", scalars)
	g.while(left, 16, func() {
		g.load(0, 4, x, 0)
		for v := range vec(4) {
			g.op(fcmeq, v, v, scalars)
		}
		g.gather(orr, 0)
		g.op(umaxv, 0, 0)
		g.emit("FMOVS F0, %s", temp)
		g.emit("CBNZW %s, %s", temp, near)
		g.advance(x, line)
		g.advance(place, 16)
	})
	g.mark(near)
	g.emit("MOVD %s, %s", g.place("x_len"), left)
	g.emit("SUB %s, %s", place, left)
	g.while(left, 1, func() {
		g.take(0, x, 4)
		g.emit("FCMPS F0, F%d", scalars)
		g.emit("BEQ %s", done)
		g.advance(place, 1)
	})
	g.emit("MOVD $-1, %s", place)
	g.mark(done)
	g.emit("MOVD %s, %s", place, g.place("place"))
}
