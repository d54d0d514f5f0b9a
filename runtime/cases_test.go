package runtime

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
)

var (
	deviceNames = []string{"reference", "cpu", "gpu"}
	integers    = []string{"int1", "int2", "int3", "int4", "int5", "int6", "int7", "int8"}
	shifts      = []string{"sym", "asym"}
)

// onEachDevice runs test for each combination of one choice from each axis. A software driver is slow to compile
// shaders, so except in a full run the GPU gets only enough combinations to cover every pair of choices.
func onEachDevice(t *testing.T, axes [][]string, test func(t *testing.T, d *Device, choices []string)) {
	for _, name := range deviceNames {
		t.Run(name, func(t *testing.T) {
			d, cases := device(t, name), cross(axes)
			if name == "gpu" && !testenv.Full() {
				cases = coverPairs(cases)
			}
			for i, c := range cases {
				if name == "gpu" && i%3 > 0 && !testenv.Long() {
					continue
				}
				t.Run(strings.Join(c, ","), func(t *testing.T) { test(t, d, c) })
			}
		})
	}
}

func cross(axes [][]string) [][]string {
	if len(axes) == 0 {
		return [][]string{nil}
	}
	var cases [][]string
	for _, choice := range axes[0] {
		for _, rest := range cross(axes[1:]) {
			cases = append(cases, append([]string{choice}, rest...))
		}
	}
	return cases
}

// coverPairs keeps taking the case that has the most pairs not yet seen.
func coverPairs(cases [][]string) (chosen [][]string) {
	type pair struct {
		i, j int
		a, b string
	}
	seen := map[pair]bool{}
	unseen := func(c []string) (pairs []pair) {
		for i := range c {
			for j := range i + 1 {
				if p := (pair{i, j, c[i], c[j]}); !seen[p] {
					pairs = append(pairs, p)
				}
			}
		}
		return pairs
	}
	for {
		best := slices.MaxFunc(cases, func(a, b []string) int { return cmp.Compare(len(unseen(a)), len(unseen(b))) })
		if len(unseen(best)) == 0 {
			return chosen
		}
		for _, p := range unseen(best) {
			seen[p] = true
		}
		chosen = append(chosen, best)
	}
}
