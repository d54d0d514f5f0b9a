// Package parallel splits coarse loops, such as quantizing a layer, across the processors.
package parallel

import (
	"runtime"
	"sync"
)

// grain is the least work, in elements, that is worth a goroutine.
const grain = 1 << 15

// Ranges covers [0, n) with concurrent calls of body and returns the error of the lowest range that fails.
// Each index stands for cost elements of work.
func Ranges(n, cost int, body func(lo, hi int) error) error {
	parts := min(runtime.GOMAXPROCS(0), n, n*cost/grain)
	if parts <= 1 {
		return body(0, n)
	}
	errs := make([]error, parts)
	var wg sync.WaitGroup
	for p := 1; p < parts; p++ {
		wg.Go(func() { errs[p] = body(n*p/parts, n*(p+1)/parts) })
	}
	errs[0] = body(0, n/parts)
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
