// Package search chooses the scale and the zero point or offset of a block of integer codes, so that its weighted squared
// error is small. docs/quantizing.md describes the method.
package search

import (
	"math"

	"github.com/vkquant/vkquant/tensor"
)

// Efforts, in rounds of eight ranges.
const (
	// Quick is for quantizing as a model loads.
	Quick = 1
	// Thorough is for work that runs the model too, and so takes long anyway.
	Thorough = 4
)

// Grid is the values that a block's codes stand for: Scale × (q − Zero) + Offset, for q from 0 to 2ᵇ−1.
type Grid struct{ Scale, Zero, Offset float32 }

// Line returns the terms that put x at x × mul + add among the codes.
func (g Grid) Line() (mul, add float32) {
	if g.Scale == 0 {
		return 0, g.Zero
	}
	mul = 1 / g.Scale
	return mul, g.Zero - float32(g.Offset*mul)
}

// Passes is how many times a Fit must see its block.
const Passes = 3

// Fit finds one block's grid. Each of its passes is an Add of every run of the block, then a Next. The passes:
//
//  1. find the range and moments;
//  2. try ranges clipped by various amounts, and refit each by least squares to the codes that it gave;
//  3. try the best in each lane as it would be stored, beside the plain range.
type Fit struct {
	format tensor.Format
	top    float32
	rounds int

	pass       int
	seen       moments
	lo, hi     float32 // includes 0, unless there is an offset
	w, wx, wxx float64
	probes     [Thorough]probe
	sums       [Thorough * lanes]struct{ r, rx, rr float64 }
	finalists  [lanes]Grid
	best       Grid
}

// NewFit returns a Fit for blocks of an integer format, ready for the first.
func NewFit(format tensor.Format, rounds int) *Fit {
	return &Fit{format: format, top: float32(int(1)<<format.Code.Bits() - 1), rounds: rounds, seen: noMoments}
}

// Add shows the fit a run of finite values, and how much the error of each counts.
func (f *Fit) Add(x, w []float32) {
	if f.pass == 0 {
		f.seen.add(x, w[:len(x)])
		return
	}
	rounds := f.rounds
	if f.pass == Passes-1 {
		rounds = 1
	}
	for i := range rounds {
		p := &f.probes[i]
		p.run(x, w, f.top)
		for lane := range lanes {
			s := &f.sums[i*lanes+lane]
			s.r, s.rx, s.rr = s.r+float64(p.r[lane]), s.rx+float64(p.rx[lane]), s.rr+float64(p.rr[lane])
		}
	}
}

// Next ends a pass. After the last, Best has the result and the Fit is ready for another block.
func (f *Fit) Next() {
	switch f.pass {
	case 0:
		f.observe()
		f.propose()
	case 1:
		f.refit()
	default:
		f.choose()
	}
	clear(f.sums[:f.rounds*lanes])
	f.pass = (f.pass + 1) % Passes
}

// Best returns the last block's grid, which is not finite if the format cannot hold it.
func (f *Fit) Best() Grid { return f.best }

func (f *Fit) observe() {
	m := &f.seen
	f.lo, f.hi = min(m.lo[0], m.lo[1], m.lo[2], m.lo[3]), max(m.hi[0], m.hi[1], m.hi[2], m.hi[3])
	if f.format.Shift != tensor.Offset {
		f.lo, f.hi = min(f.lo, 0), max(f.hi, 0)
	}
	f.w, f.wx, f.wxx = total(&m.w), total(&m.wx), total(&m.wxx)
	f.seen = noMoments
}

// clips is how much of the most that may be clipped each trial takes, from below and from above.
// The R2 sequence covers a square evenly at any length. Wide ranges win most often, so they get more of it.
var clips = func() (c [Thorough * lanes]struct{ below, above float32 }) {
	for i := range c {
		u, v := float32(uint16(i*49472+0x8000))/0x10000, float32(uint16(i*37345+0x8000))/0x10000
		c[i].below, c[i].above = float32(u*(u+1))/2, float32(v*(v+1))/2
	}
	return c
}()

// reach is a little under the outermost level of the best uniform grid for normal values, in deviations, by width.
func reach(bits int) float64 { return [...]float64{0.7, 1.3, 1.8, 2.3, 2.7, 3.1, 3.4, 3.7}[bits-1] }

// propose spreads ranges from half a step outside the block's own to what normal values would want.
func (f *Fit) propose() {
	mean := f.wx / f.w
	spread := float64(reach(f.format.Code.Bits()) * math.Sqrt(max(f.wxx/f.w-float64(mean*mean), 0)))
	lo, hi := f.lo, f.hi
	if f.format.Shift == tensor.Symmetric {
		lo, hi, mean, spread = -max(-lo, hi), max(-lo, hi), 0, spread+math.Abs(mean)
	}
	step := hi/f.top - lo/f.top
	slack := min(step, float32(0.25*hi)-float32(0.25*lo))
	below, above := max(float32(mean-spread)-lo, slack), max(hi-float32(mean+spread), slack)
	if f.format.Shift == tensor.Symmetric {
		slack *= 2 // the side with one code fewer may need the room
	}
	lo, hi, below, above = lo-slack/2, hi+slack/2, below+slack/2, above+slack/2
	for i, clip := range clips[:f.rounds*lanes] {
		p := &f.probes[i/lanes]
		p.mul[i%lanes], p.add[i%lanes] = f.line(lo+float32(clip.below*below), hi-float32(clip.above*above))
	}
}

// line is Grid.Line for the grid that spans a range.
func (f *Fit) line(lo, hi float32) (mul, add float32) {
	switch half := (f.top + 1) / 2; f.format.Shift {
	case tensor.Symmetric:
		// Below zero there is one code more. A negative scale gives it to the side that needs it, which counts for few bits.
		if f.hi > -f.lo && f.format.Code != tensor.Int8 {
			return -half / hi, half
		}
		return half / hi, half
	case tensor.ZeroPoint:
		mul = f.top / (hi - lo)
		return mul, Nearest(float32((f.top-float32((hi+lo)*mul))/2), f.top)
	}
	mul = f.top / (hi - lo)
	return mul, -lo * mul
}

// refit makes the finalists. With the codes q held, least squares gives the best scale and offset, and their error.
func (f *Fit) refit() {
	mean := 0.0
	if f.format.Shift == tensor.Offset {
		mean = f.wx / f.w
	}
	xx := f.wxx - float64(mean*f.wx)
	for lane := range lanes {
		least, grid := math.Inf(1), Grid{}
		for i := range f.rounds {
			s, mul, add := f.sums[i*lanes+lane], float64(f.probes[i].mul[lane]), f.probes[i].add[lane]
			meanR := 0.0
			if f.format.Shift == tensor.Offset {
				meanR = s.r / f.w
			}
			// About their means, q = mul × x − r.
			rx, rr := s.rx-float64(mean*s.r), s.rr-float64(meanR*s.r)
			qx := float64(mul*xx) - rx
			inverse := 1 / (float64(mul*(qx-rx)) + rr)
			if loss := float64(float64(xx*rr)-float64(rx*rx)) * inverse; loss < least && inverse > 0 {
				scale := qx * inverse
				least, grid = loss, Grid{Scale: f.format.Scale.Round(float32(scale)), Zero: add}
				if f.format.Shift == tensor.Offset {
					meanQ := float64(mul*mean) + float64(add) - meanR
					grid.Zero, grid.Offset = 0, f.format.Scale.Round(float32(mean-float64(float64(grid.Scale)*meanQ)))
				}
			}
		}
		f.finalists[lane] = grid
		f.sums[lane].rr = least
	}
	worst := 0
	for lane := range lanes {
		if f.sums[lane].rr > f.sums[worst].rr {
			worst = lane
		}
	}
	f.finalists[worst], f.finalists[0] = f.finalists[0], f.plain()
	for lane, g := range f.finalists {
		f.probes[0].mul[lane], f.probes[0].add[lane] = g.Line()
	}
}

// plain returns the grid that clips nothing. Its scale is never 0, which other runtimes would divide by.
func (f *Fit) plain() Grid {
	floor := float32(0x1p-126)
	if f.format.Scale == tensor.F16 {
		floor = 0x1p-24
	}
	stored := func(scale float32) float32 { return max(f.format.Scale.Round(scale), floor) }
	step := f.hi/f.top - f.lo/f.top
	switch f.format.Shift {
	case tensor.Symmetric:
		return Grid{Scale: stored(max(-f.lo, f.hi) / (f.top / 2)), Zero: (f.top + 1) / 2}
	case tensor.ZeroPoint:
		return Grid{Scale: stored(step), Zero: Nearest(-f.lo/stored(step), f.top)}
	}
	return Grid{Scale: stored(step), Offset: f.format.Scale.Round(f.lo)}
}

func (f *Fit) choose() {
	var least float64
	for lane, g := range f.finalists {
		loss := f.sums[lane].rr * float64(g.Scale) * float64(g.Scale)
		if lane == 0 || loss < least && g.Scale != 0 {
			f.best, least = g, loss
		}
	}
}
