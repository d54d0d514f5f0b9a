package stopwatch

import (
	"context"
	"fmt"
	"math"
	"time"
)

const (
	// longEnough is a trial's time at which the clock's grain and the cost of starting no longer show.
	longEnough = 10 * time.Millisecond
	// settling is how long the final size is repeated for, so that an idle device can raise its clocks.
	settling = 100 * time.Millisecond
	// leastTries and mostTries bound those repeats.
	leastTries, mostTries = 3, 500
)

// Trial does size units of work, and returns the time that they took.
type Trial func(size int) (time.Duration, error)

// BestRate returns the most units a second that trial reaches. It doubles the size from least until a trial is long
// enough or the size is most, and takes the best of several tries at that size.
func BestRate(ctx context.Context, least, most int, trial Trial) (float64, error) {
	size := min(least, most)
	for ; size < most; size = min(2*size, most) {
		// One try alone may be slow from compiling, page faults or another process.
		took, err := shortest(ctx, trial, size, 2, 0)
		if err != nil {
			return 0, err
		}
		if took >= longEnough {
			break
		}
	}
	took, err := shortest(ctx, trial, size, leastTries, settling)
	return float64(size) / took.Seconds(), err
}

// shortest returns the best time of at least that many tries, and of more until they add up to a budget.
func shortest(ctx context.Context, trial Trial, size, tries int, budget time.Duration) (time.Duration, error) {
	const none = time.Duration(math.MaxInt64)
	best := none
	for i := 0; i < tries || budget > 0 && i < mostTries; i++ {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		took, err := trial(size)
		if err != nil {
			return 0, err
		}
		if budget -= took; took > 0 {
			best = min(best, took)
		}
	}
	switch {
	case best != none:
		return best, nil
	case budget > 0:
		return 0, fmt.Errorf("the clock did not advance in %d tries", mostTries)
	}
	return 0, nil // too short to see
}
