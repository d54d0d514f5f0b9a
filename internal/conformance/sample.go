package conformance

import "slices"

// choices returns this variant's cases, as one index for each axis, whose lengths are given.
// Together the variants cover every pair of choices. A full run crosses the first crossed axes, in every variant, as well.
func (s *suite) choices(crossed int, axes ...int) [][]int {
	var mine [][]int
	for i, c := range pairwise(axes) {
		// Each round of the deal starts one further on, or an axis as long as a round would stick to one variant.
		if (i+i/s.Variants)%s.Variants == s.Variant {
			mine = append(mine, c)
		}
	}
	if !s.Full {
		return mine
	}
	total, rng := 1, seeded(s.Variant)
	for _, n := range axes[:crossed] {
		total *= n
	}
	for serial := range total {
		c := make([]int, len(axes))
		for axis, n := range axes {
			if c[axis] = rng.IntN(n); axis < crossed {
				c[axis], serial = serial%n, serial/n
			}
		}
		mine = append(mine, c)
	}
	return mine
}

// pair is a choice on each of two axes, the lower axis first.
type pair struct{ axisA, a, axisB, b int }

// pairwise returns rows of choices in which every pair occurs. Each row starts from a pair still missing,
// and is the best of some seeded random completions.
func pairwise(axes []int) [][]int {
	var rows [][]int
	covered, rng := map[pair]bool{}, seeded(axes...)
	for _, p := range allPairs(axes) {
		if covered[p] {
			continue
		}
		var best []int
		most := 0
		for range 60 {
			row := make([]int, len(axes))
			for axis, n := range axes {
				row[axis] = rng.IntN(n)
			}
			row[p.axisA], row[p.axisB] = p.a, p.b
			if fresh := len(slices.DeleteFunc(pairsOf(row), func(q pair) bool { return covered[q] })); fresh > most {
				best, most = row, fresh
			}
		}
		for _, q := range pairsOf(best) {
			covered[q] = true
		}
		rows = append(rows, best)
	}
	return rows
}

// allPairs lists the pairs of the longest axes first, since those decide how many rows there must be.
func allPairs(axes []int) []pair {
	var pairs []pair
	for _, p := range pairsOf(axes) {
		for choice := range p.a * p.b {
			pairs = append(pairs, pair{p.axisA, choice / p.b, p.axisB, choice % p.b})
		}
	}
	slices.SortStableFunc(pairs, func(p, q pair) int { return axes[q.axisA]*axes[q.axisB] - axes[p.axisA]*axes[p.axisB] })
	return pairs
}

func pairsOf(row []int) []pair {
	var pairs []pair
	for i, a := range row {
		for j := i + 1; j < len(row); j++ {
			pairs = append(pairs, pair{i, a, j, row[j]})
		}
	}
	return pairs
}
