package tune

import (
	"context"
	"slices"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
)

const (
	// A duel is mostPairs pairs of runs, or as many as fit in duelTime, but no fewer than fewestPairs.
	fewestPairs, mostPairs = 3, 15
	duelTime               = time.Second
	// A GPU's clocks fall while the host compiles and checks, and take about warmTime of work to rise again.
	warmTime = 100 * time.Millisecond
	// A rival wins if it saves leastGain of the time, and is ahead in leastWins of the pairs.
	leastGain, leastWins = 0.02, 0.8
)

// duel times the rivals against their incumbents. The two programs take turns and each pair gives a ratio, so that
// a drifting clock favours neither.
func (r *run) duel(ctx context.Context, base, rival *trial, entries []*entry) error {
	if len(entries) == 0 {
		return nil
	}
	programs := [2]*trial{base, rival}
	var timings [2]ir.Timing
	pair := func(first int) error {
		for _, side := range []int{first, 1 - first} {
			call := *r.call
			call.Timing = &timings[side]
			if err := programs[side].Run(ctx, &call); err != nil {
				return rival.explain(err)
			}
		}
		return nil
	}
	for i, start := 0, time.Now(); i == 0 || i < mostPairs && time.Since(start) < warmTime; i++ {
		if err := pair(0); err != nil {
			return err
		}
	}
	samples := make([][2][]float64, len(entries))
	for i, start := 0, time.Now(); i < fewestPairs || i < mostPairs && time.Since(start) < duelTime; i++ {
		if err := pair(i % 2); err != nil {
			return err
		}
		for j, e := range entries {
			for side, timing := range timings {
				samples[j][side] = append(samples[j][side], e.seconds(base, rival, timing))
			}
		}
	}
	for j, e := range entries {
		e.judge(samples[j][0], samples[j][1])
	}
	return nil
}

// seconds returns the typical time of one of the rival's calls in a run of either program, whose steps correspond.
func (e *entry) seconds(base, rival *trial, timing ir.Timing) float64 {
	var calls []float64
	for _, s := range e.steps {
		i, took := slices.Index(rival.Plan().Steps, s), time.Duration(0)
		for _, span := range timing.Steps[i:][:1+max(s.Shares, base.Plan().Steps[i].Shares)] {
			took += span.End - span.Start
		}
		calls = append(calls, took.Seconds())
	}
	return middle(calls)
}

// judge scales the rival's time to the incumbent's first, which makes those of different rounds comparable.
func (e *entry) judge(incumbent, rival []float64) {
	ratios, wins := make([]float64, len(rival)), 0.0
	for i := range ratios {
		if ratios[i] = 1; incumbent[i] > 0 && rival[i] > 0 { // or else the clock is too coarse to tell
			ratios[i] = rival[i] / incumbent[i]
		}
		if ratios[i] < 1 {
			wins++
		}
	}
	old, v, ratio := &e.variants[e.incumbent()], e.variant(), middle(ratios)
	if !old.timed {
		old.Seconds, old.timed = middle(incumbent), true
	}
	v.Seconds, v.timed, v.wins = ratio*old.Seconds, true, ratio <= 1-leastGain && wins >= leastWins*float64(len(ratios))
}

// middle is the mean of the middle half. Like the median it ignores outliers, but it resolves less than a clock's tick.
func middle(values []float64) float64 {
	cut, sum := (len(values)+1)/4, 0.0
	kept := slices.Sorted(slices.Values(values))[cut : len(values)-cut]
	for _, v := range kept {
		sum += v
	}
	return sum / float64(len(kept))
}
