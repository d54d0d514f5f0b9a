package pool

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
)

func TestEachIndexRunsOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 3, 4 * runtime.NumCPU()} {
		p, rng := New(threads), rand.New(rand.NewPCG(1, uint64(threads)))
		busy := make([]atomic.Bool, threads)
		for range 2000 {
			visits, grain := make([]int, rng.IntN(200)), rng.IntN(9)
			p.Run(t.Context(), len(visits), grain, func(worker, lo, hi int) {
				if busy[worker].Swap(true) || hi-lo > max(grain, 1) {
					t.Errorf("worker %d is in two places, or %d to %d exceeds the grain %d", worker, lo, hi, grain)
				}
				for i := lo; i < hi; i++ {
					visits[i]++
				}
				busy[worker].Store(false)
			})
			for i, n := range visits {
				if n != 1 {
					t.Fatalf("%d threads: index %d of %d ran %d times", threads, i, len(visits), n)
				}
			}
		}
		p.Close()
	}
}

func TestIdleWorkersParkAndWake(t *testing.T) {
	const threads = 3
	p := New(threads)
	defer p.Close()
	for range 3 {
		for i := 1; i < threads; i++ {
			for !p.workers[i].parked.Load() {
				runtime.Gosched()
			}
		}
		// No piece ends until every worker holds one.
		var arrived atomic.Int32
		p.Run(t.Context(), threads, 1, func(_, _, _ int) {
			for arrived.Add(1); arrived.Load() < threads; {
				runtime.Gosched()
			}
		})
		if arrived.Load() != threads {
			t.Fatalf("%d pieces ran", arrived.Load())
		}
	}
}

func TestCancellingSkipsTheRest(t *testing.T) {
	for _, threads := range []int{1, 3} {
		p := New(threads)
		ctx, cancel := context.WithCancel(t.Context())
		var ran atomic.Int32
		p.Run(ctx, 1000, 1, func(worker, _, _ int) {
			ran.Add(1)
			for cancel(); worker != 0 && !p.cancelled.Load(); {
				runtime.Gosched()
			}
		})
		if int(ran.Load()) > threads {
			t.Errorf("%d threads ran %d pieces", threads, ran.Load())
		}
		ran.Store(0)
		if p.Run(t.Context(), 1000, 1, func(_, _, _ int) { ran.Add(1) }); ran.Load() != 1000 {
			t.Errorf("the next loop ran %d pieces", ran.Load())
		}
		p.Close()
	}
}
