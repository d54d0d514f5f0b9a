package parallel

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
)

func TestRangesVisitEachIndexOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
	for _, n := range []int{0, 1, 2, 7, 1000} {
		for _, cost := range []int{0, 1, 100, grain} {
			visits := make([]int, n)
			err := Ranges(n, cost, func(lo, hi int) error {
				for i := lo; i < hi; i++ {
					visits[i]++
				}
				return nil
			})
			if err != nil || !slices.Equal(visits, slices.Repeat([]int{1}, n)) {
				t.Errorf("%d indices of cost %d: visits %v, error %v", n, cost, visits, err)
			}
		}
	}
}

func TestRangesReturnTheLowestError(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
	err := Ranges(5, grain, func(lo, _ int) error {
		if lo < 2 {
			return nil
		}
		return fmt.Errorf("range %d", lo)
	})
	if err == nil || err.Error() != "range 2" {
		t.Errorf("got %v, want range 2", err)
	}
}
