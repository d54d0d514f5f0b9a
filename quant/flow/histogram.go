package flow

import (
	"math"
	"slices"
)

// bins is the resolution of a histogram, and levels that of the codes for which it chooses a range.
const bins, levels = 2048, 256

// histogram counts values over the range that it has seen, as PyTorch's HistogramObserver does.
type histogram struct {
	lo, hi float32
	counts []float64
}

func (h *histogram) bin(x float64) int {
	if h.lo == h.hi {
		return 0
	}
	return min(max(int((x-float64(h.lo))*bins/(float64(h.hi)-float64(h.lo))), 0), bins-1)
}

// add counts finite values.
func (h *histogram) add(values []float32) {
	old, lo, hi := *h, slices.Min(values), slices.Max(values)
	if h.counts != nil {
		lo, hi = min(lo, h.lo), max(hi, h.hi)
	}
	if h.counts == nil || lo != h.lo || hi != h.hi {
		// Each old bin moves in parts, since it may straddle two new ones.
		const parts = 16
		*h = histogram{lo, hi, make([]float64, bins)}
		width := (float64(old.hi) - float64(old.lo)) / (bins * parts)
		for i := range len(old.counts) * parts {
			h.counts[h.bin(float64(old.lo)+(float64(i)+0.5)*width)] += old.counts[i/parts] / parts
		}
	}
	for _, x := range values {
		h.counts[h.bin(float64(x))]++
	}
}

// loss returns the squared error, in bins, of codes that span bins first to last, if each bin's values are spread evenly.
func (h *histogram) loss(first, last int) (total float64) {
	step := float64(last-first+1) / levels
	// upTo integrates the squared distance to the nearest level's centre, but for a constant.
	upTo := func(bin int) float64 {
		t := float64(bin - first)
		level := min(max(math.Floor(t/step), 0), levels-1)
		off := t - (level+0.5)*step
		return level*step*step*step/12 + off*off*off/3
	}
	for i, count := range h.counts {
		total += count * (upTo(i+1) - upTo(i))
	}
	return total
}

// clipped returns a range. It trims a small share of the values at a time, from the end that thereby loses more bins,
// until the error grows.
func (h *histogram) clipped() [2]float32 {
	const share = 1e-5
	sums, total := make([]float64, bins), 0.0
	for i, count := range h.counts {
		total += count
		sums[i] = total
	}
	first, last, least := 0, bins-1, math.Inf(1)
	for below, above := 0.0, 1.0; below < above; {
		left, right := first, last
		for left < last && sums[left] < (below+share)*total {
			left++
		}
		for right > first && sums[right] > (above-share)*total {
			right--
		}
		if left-first > last-right {
			below, right = below+share, last
		} else {
			above, left = above-share, first
		}
		if left == first && right == last {
			continue
		}
		loss := h.loss(left, right)
		if loss > least {
			break
		}
		first, last, least = left, right, loss
	}
	width := h.hi/bins - h.lo/bins
	return [2]float32{h.lo + float32(width*float32(first)), h.lo + float32(width*float32(last+1))}
}
