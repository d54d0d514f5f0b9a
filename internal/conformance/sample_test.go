package conformance

import (
	"fmt"
	"testing"

	"github.com/vkquant/vkquant/internal/reference"
)

// distinct counts the different choices that rows make on some axes.
func distinct(rows [][]int, axes ...int) int {
	seen := map[string]bool{}
	for _, row := range rows {
		key := ""
		for _, axis := range axes {
			key += fmt.Sprint(row[axis], ",")
		}
		seen[key] = true
	}
	return len(seen)
}

func TestVariantsTogetherCoverEveryPair(t *testing.T) {
	for _, axes := range [][]int{{3}, {1, 1}, {2, 2, 2, 2, 2}, {13, 7, 5, 2, 3, 1, 6}} {
		for _, variants := range []int{1, 7} {
			var rows [][]int
			for variant := range variants {
				for _, c := range (&suite{Options: Options{Variant: variant, Variants: variants}}).choices(1, axes...) {
					rows = append(rows, append(c, variant))
				}
			}
			if len(axes) > 5 && distinct(rows, 1, len(axes)) < 6*variants {
				t.Errorf("an axis of 7 meets %d variants in only %d ways", variants, distinct(rows, 1, len(axes)))
			}
			sizes, largest := axes, 0
			for i := range sizes {
				for j := range i {
					if got := distinct(rows, i, j); got != sizes[i]*sizes[j] {
						t.Errorf("axes %d and %d of %v meet in %d ways", j, i, sizes, got)
					}
					largest = max(largest, sizes[i]*sizes[j])
				}
			}
			if len(rows) > 2*largest+2 {
				t.Errorf("%v took %d rows, where its largest pair of axes needs %d", sizes, len(rows), largest)
			}
		}
	}
}

func TestAFullRunCrossesTheLeadingAxes(t *testing.T) {
	rows := (&suite{Options: Options{Variant: 1, Variants: 3, Full: true}}).choices(3, 5, 4, 3, 2)
	if got := distinct(rows, 0, 1, 2); got != 5*4*3 {
		t.Errorf("got %d of 60 combinations", got)
	}
}

func TestEachCaseOnArraysIsDealtOnceAndRuns(t *testing.T) {
	const variants = 7
	dealt, device := map[string]int{}, reference.New()
	for variant := range variants {
		s := &suite{Options: Options{Variant: variant, Variants: variants}}
		s.arrays()
		for _, c := range s.cases {
			if dealt[c.Name]++; dealt[c.Name] > 1 {
				t.Errorf("%s is dealt twice", c.Name)
			}
			if err := c.Run(t.Context(), device).Err; err != nil {
				t.Errorf("%s: %v", c.Name, err)
			}
		}
		if len(s.cases) < s.dealt/variants {
			t.Errorf("variant %d has %d cases of %d", variant, len(s.cases), s.dealt)
		}
	}
}
