package stopwatch

import (
	"errors"
	"math"
	"testing"
	"time"
)

func TestBestRate(t *testing.T) {
	for _, c := range []struct{ least, most, final int }{{1, 1 << 30, 1 << 14}, {1, 1000, 1000}, {64, 5, 5}} {
		tries := map[int]int{}
		rate, err := BestRate(t.Context(), c.least, c.most, func(size int) (time.Duration, error) {
			// Each size is slow at first, as if it were being compiled.
			if tries[size]++; tries[size] == 1 {
				return time.Second, nil
			}
			if size > c.final {
				t.Fatalf("%+v: tried %d", c, size)
			}
			return time.Duration(size) * time.Microsecond, nil
		})
		if err != nil || math.Abs(rate-1e6) > 1 || tries[c.final] < leastTries {
			t.Errorf("%+v: got %v and %v after %v", c, rate, err, tries)
		}
	}
}

func TestBestRateFails(t *testing.T) {
	if _, err := BestRate(t.Context(), 1, 8, func(int) (time.Duration, error) { return 0, nil }); err == nil {
		t.Error("a stopped clock gave a rate")
	}
	broken := errors.New("broken")
	if _, err := BestRate(t.Context(), 1, 8, func(int) (time.Duration, error) { return 0, broken }); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
