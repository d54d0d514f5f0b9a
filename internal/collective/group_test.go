package collective

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// floatsOf spans many magnitudes, so that a sum in another order has other bits.
func floatsOf(rank, n int) []float32 {
	r := rand.New(rand.NewPCG(uint64(rank), uint64(n)))
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(math.Ldexp(r.NormFloat64(), r.IntN(16)))
	}
	return x
}

func bytesOf(rank, n int) []byte { return asBytes(floatsOf(rank, n/4+1))[:n] }

// exercise is one rank's part in checking every call, at sizes on both sides of each threshold.
func exercise(ctx context.Context, g Group) error {
	for _, n := range []int{0, 1, 7, few, few + 1, chunk / 4, chunk/4 + 1, chunk + 5, 2 * chunk} {
		for _, check := range []func(context.Context, Group, int) error{checkReduce, checkGather, checkBroadcast} {
			if err := check(ctx, g, n); err != nil {
				return fmt.Errorf("rank %d, size %d: %w", g.Rank(), n, err)
			}
		}
	}
	for holder := range g.Size() {
		x := []float32{float32(g.Rank()), float32(math.Inf(-1))}
		if g.Rank() == holder {
			x[0] = float32(math.NaN())
		}
		if err := g.Max(ctx, x); err != nil || !math.IsNaN(float64(x[0])) || !math.IsInf(float64(x[1]), -1) {
			return errors.Join(err, fmt.Errorf("with a NaN on rank %d the maxima are %v", holder, x))
		}
	}
	return nil
}

func checkReduce(ctx context.Context, g Group, n int) error {
	wantSum, wantMax := floatsOf(0, n), floatsOf(0, n)
	for rank := 1; rank < g.Size(); rank++ {
		for i, v := range floatsOf(rank, n) {
			wantSum[i] += v
			if v > wantMax[i] {
				wantMax[i] = v
			}
		}
	}
	sum, peak := floatsOf(g.Rank(), n), floatsOf(g.Rank(), n)
	if err := errors.Join(g.Sum(ctx, sum), g.Max(ctx, peak)); err != nil {
		return err
	}
	if !slices.Equal(sum, wantSum) || !slices.Equal(peak, wantMax) {
		return errors.New("wrong sums or maxima")
	}
	return nil
}

func checkGather(ctx context.Context, g Group, n int) error {
	for empty := range g.Size() + 1 {
		var want, part []byte
		counts, all := make([]int, g.Size()), make([]byte, g.Size()*(n+g.Size()))
		for rank := range counts {
			if rank != empty {
				counts[rank] = n/(rank+1) + rank
			}
			theirs := bytesOf(rank, counts[rank])
			if rank == g.Rank() {
				if part = theirs; empty%2 == 0 {
					part = all[len(want):][:copy(all[len(want):], theirs)]
				}
			}
			want = append(want, theirs...)
		}
		if err := g.Gather(ctx, part, all[:len(want)], counts); err != nil {
			return err
		}
		if !bytes.Equal(all[:len(want)], want) {
			return fmt.Errorf("wrong parts for counts %v", counts)
		}
	}
	return nil
}

func checkBroadcast(ctx context.Context, g Group, n int) error {
	data := bytesOf(g.Rank(), n)
	if err := g.Broadcast(ctx, data); err != nil {
		return err
	}
	if !bytes.Equal(data, bytesOf(0, n)) {
		return errors.New("wrong broadcast")
	}
	return nil
}

// steady returns a step that makes each kind of call.
func steady(ctx context.Context, g Group) func() error {
	small, large := make([]float32, 16), make([]float32, 2*few)
	counts := slices.Repeat([]int{8}, g.Size())
	part, all := make([]byte, 8), make([]byte, 8*g.Size())
	return func() error {
		return errors.Join(g.Sum(ctx, small), g.Max(ctx, large), g.Gather(ctx, part, all, counts), g.Broadcast(ctx, all))
	}
}

// each runs f on every rank, and returns their errors.
func each(groups []Group, f func(Group) error) []error {
	errs := make([]error, len(groups))
	var ranks sync.WaitGroup
	for i, g := range groups {
		ranks.Go(func() { errs[i] = f(g) })
	}
	ranks.Wait()
	return errs
}

func TestConcurrentLocalRanks(t *testing.T) {
	for _, n := range []int{1, 2, 3, 5} {
		if err := errors.Join(each(Local(n), func(g Group) error { return exercise(t.Context(), g) })...); err != nil {
			t.Errorf("%d ranks: %v", n, err)
		}
	}
}

func TestConcurrentRanksWakeFromParking(t *testing.T) {
	errs := each(Local(3), func(g Group) error {
		for round := range 60 {
			if round%3 == g.Rank() {
				time.Sleep(time.Duration(round) * patience / 20)
			}
			x := []float32{float32(round + g.Rank())}
			if err := g.Sum(t.Context(), x); err != nil || x[0] != float32(3*round+3) {
				return errors.Join(err, fmt.Errorf("round %d gave %v", round, x))
			}
		}
		return nil
	})
	if err := errors.Join(errs...); err != nil {
		t.Error(err)
	}
}

func TestLocalAllocatesNothing(t *testing.T) {
	const runs = 200
	errs := each(Local(3), func(g Group) (err error) {
		step := steady(t.Context(), g)
		if g.Rank() > 0 {
			for range runs + 1 {
				err = step()
			}
		} else if n := testing.AllocsPerRun(runs, func() { err = step() }); n > 0 {
			t.Errorf("%v allocations a step", n)
		}
		return err
	})
	if err := errors.Join(errs...); err != nil {
		t.Error(err)
	}
}

func TestCancellingOneRankFreesAll(t *testing.T) {
	groups := Local(3)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	sum := func(g Group) error {
		return g.Sum([]context.Context{brief, t.Context(), t.Context()}[g.Rank()], make([]float32, 1))
	}
	for _, err := range append(each(groups[:2], sum), sum(groups[1])) {
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	}
}

func TestBadCallsFailOnEveryRank(t *testing.T) {
	ctx := t.Context()
	gather := func(part, all int, counts ...int) func(Group) error {
		return func(g Group) error {
			if g.Rank() == 0 {
				return g.Gather(ctx, make([]byte, 1), make([]byte, 2), []int{1, 1})
			}
			return g.Gather(ctx, make([]byte, part), make([]byte, all), counts)
		}
	}
	for i, c := range []struct {
		call func(Group) error
		want string
	}{
		{gather(1, 2), "cannot gather"},
		{gather(2, 2, 1, 1), "cannot gather"},
		{gather(1, 3, 1, 1), "cannot gather"},
		{gather(3, 2, -1, 3), "cannot gather"},
		{func(g Group) error { return g.Sum(ctx, make([]float32, 1+g.Rank())) }, "the same calls"},
	} {
		for rank, err := range each(Local(2), c.call) {
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("case %d, rank %d: got %v", i, rank, err)
			}
		}
	}
}

func BenchmarkLocalSum(b *testing.B) {
	for _, n := range []int{1, 4096, 1 << 20} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			each(Local(2), func(g Group) (err error) {
				x := make([]float32, n)
				for range b.N {
					err = g.Sum(b.Context(), x)
				}
				return err
			})
		})
	}
}
