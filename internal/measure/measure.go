// Package measure gathers statistics of values and of their errors, a slice at a time.
package measure

import (
	"math"
	"slices"
)

// maxDecibels stands for an infinite ratio, which JSON cannot hold.
const maxDecibels = 300

// Deviation is how far some values are from those wanted. Its figures are nil if it has seen no finite pair,
// or a NaN or infinity that the other side does not share.
type Deviation struct {
	signal, noise, greatest, ulps float64
	finite, unbounded             bool
}

// Add includes pairs of values.
func (d *Deviation) Add(got, want []float32) {
	for i, w := range want {
		g := got[i]
		diff := math.Abs(float64(g) - float64(w))
		if !(diff <= math.MaxFloat64) {
			d.unbounded = d.unbounded || g != w && !(math.IsNaN(float64(g)) && math.IsNaN(float64(w)))
			continue
		}
		d.finite, d.signal, d.noise = true, d.signal+float64(w)*float64(w), d.noise+diff*diff
		d.greatest, d.ulps = max(d.greatest, diff), max(d.ulps, math.Abs(ordinal(g)-ordinal(w)))
	}
}

// ordinal counts the floats between 0 and v, with v's sign.
func ordinal(v float32) float64 {
	return math.Copysign(float64(math.Float32bits(v)&^(1<<31)), float64(v))
}

func (d *Deviation) figure(v float64) *float64 {
	if !d.finite || d.unbounded {
		return nil
	}
	return &v
}

// SQNR returns the energy of the values wanted over that of the errors, in dB.
func (d *Deviation) SQNR() *float64 {
	if d.noise == 0 {
		return d.figure(maxDecibels)
	}
	return d.figure(min(max(10*math.Log10(d.signal/d.noise), -maxDecibels), maxDecibels))
}

// Greatest returns the largest error.
func (d *Deviation) Greatest() *float64 { return d.figure(d.greatest) }

// GreatestULP returns the most steps of f32 between two of a pair.
func (d *Deviation) GreatestULP() *float64 { return d.figure(d.ulps) }

// Census counts values by their kind and size.
type Census struct {
	Zeros, NaNs, Infs int64
	exponents         [255]int64
}

// Add includes values.
func (c *Census) Add(values []float32) {
	for _, v := range values {
		switch bits := math.Float32bits(v) &^ (1 << 31); {
		case bits == 0:
			c.Zeros++
		case bits > 255<<23:
			c.NaNs++
		case bits == 255<<23:
			c.Infs++
		default:
			c.exponents[bits>>23]++
		}
	}
}

// Binades returns how many magnitudes lie between each power of two and the next, from 2^least to the largest seen.
// Subnormals count as 2⁻¹²⁷.
func (c *Census) Binades() (least int, counts []int64) {
	first := slices.IndexFunc(c.exponents[:], func(n int64) bool { return n > 0 })
	if first < 0 {
		return 0, []int64{}
	}
	counts = slices.Clone(c.exponents[first:])
	for counts[len(counts)-1] == 0 {
		counts = counts[:len(counts)-1]
	}
	return first - 127, counts
}
