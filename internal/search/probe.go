package search

// lanes is how many grids one pass over the values tries.
const lanes = 8

// probe is eight grids and what they miss by. A grid puts x at t = x × mul + add, whose code q is the nearest of 0 to top.
// Sums of the miss r = t − q keep their precision in f32, where sums of q would cancel.
type probe struct {
	mul, add [lanes]float32
	// Σ w r, Σ w r x and Σ w r².
	r, rx, rr [lanes]float32
}

// anchor rounds a small float to an integer, ties to even, when it is added and taken away.
const anchor = 0x1.8p23

// runGo sets the sums. It defines run, which gives the same bits: the conversions forbid fused multiply-adds.
func (p *probe) runGo(x, w []float32, top float32) {
	w = w[:len(x)]
	for lane := range lanes {
		mul, add := p.mul[lane], p.add[lane]
		var sum, sumX, sumR float32
		for i, v := range x {
			t := float32(v*mul) + add
			r := t - Nearest(t, top)
			wr := float32(w[i] * r)
			sum, sumX, sumR = sum+wr, sumX+float32(wr*v), sumR+float32(wr*r)
		}
		p.r[lane], p.rx[lane], p.rr[lane] = sum, sumX, sumR
	}
}

// Nearest returns the integer from 0 to top that is nearest t, and 0 for a NaN.
func Nearest(t, top float32) float32 {
	if !(t > 0) {
		return 0
	} else if t > top {
		return top
	}
	return float32(t+anchor) - anchor
}

// roundGo sets each value's nearest code, less the half of their number that makes it signed. It defines round.
func roundGo(codes []int8, x []float32, mul, add, top float32) {
	half := int32(top+1) / 2
	for i, v := range x {
		codes[i] = int8(int32(Nearest(float32(v*mul)+add, top)) - half)
	}
}
