package driver

import (
	"math/rand/v2"
	"slices"
	"testing"
)

const arenaBytes = 48

// randomSteps reads and writes small overlapping pieces of two arenas, as a memory planner's reuse does.
func randomSteps(rng *rand.Rand, arenas [2]*Buffer) []step {
	steps := make([]step, 1+rng.IntN(24))
	for i := range steps {
		steps[i] = step{stage: []stages{computeStage, computeStage, transferStage}[rng.IntN(3)], cost: float64(rng.IntN(6))}
		for range 1 + rng.IntN(3) {
			start := rng.IntN(arenaBytes)
			a := access{arenas[rng.IntN(2)], span{start, min(start+1+rng.IntN(8), arenaBytes)}, rng.IntN(3) == 0}
			steps[i].accesses = append(steps[i].accesses, a)
		}
	}
	return steps
}

// hazard compares two steps byte by byte.
func hazard(a, b step) bool {
	for at := range arenaBytes {
		for _, x := range a.accesses {
			for _, y := range b.accesses {
				if x.buffer == y.buffer && x.start <= at && at < x.end && y.start <= at && at < y.end && (x.write || y.write) {
					return true
				}
			}
		}
	}
	return false
}

// event is a step or a barrier, in the order of submission.
type event struct {
	step    *step
	barrier barrier
}

// timeline lays out batches between steps that write everything: the host and both stages before, and the host after.
func timeline(steps []step, batches []batch, arenas [2]*Buffer) []event {
	all := []access{{arenas[0], span{0, arenaBytes}, true}, {arenas[1], span{0, arenaBytes}, true}}
	events := []event{{step: &step{stage: hostStage, accesses: all}}, {step: &step{stage: computeStage, accesses: all}}, {step: &step{stage: transferStage, accesses: all}}}
	for _, b := range batches {
		for i, before := range b.before {
			events = append(events, event{barrier: before}, event{step: &steps[b.first+i]})
		}
		events = append(events, event{barrier: b.after})
	}
	return append(events, event{step: &step{stage: hostStage, accesses: all}})
}

// unordered finds a hazard that no single barrier covers. It gives no credit for chains of barriers.
func unordered(events []event) bool {
	const outsiders = 3
	for j := outsiders; j < len(events); j++ {
		for i, earlier := range events[:j] {
			if earlier.step == nil || events[j].step == nil || (i < outsiders && j == len(events)-1) || !hazard(*earlier.step, *events[j].step) {
				continue
			}
			covers := func(e event) bool {
				return e.barrier.from&earlier.step.stage != 0 && e.barrier.to&events[j].step.stage != 0
			}
			if !slices.ContainsFunc(events[i:j], covers) {
				return true
			}
		}
	}
	return false
}

func TestPlanOrdersEveryHazard(t *testing.T) {
	rng, arenas := rand.New(rand.NewPCG(3, 4)), [2]*Buffer{{}, {}}
	for trial := range 2000 {
		steps := randomSteps(rng, arenas)
		batches := plan(steps, float64(rng.IntN(3)*10))
		// A cancelled run is a prefix.
		for _, n := range []int{len(batches), 1 + rng.IntN(len(batches))} {
			if unordered(timeline(steps, batches[:n], arenas)) {
				t.Fatalf("trial %d: a hazard in %+v is left by %+v", trial, steps, batches[:n])
			}
		}
	}
}

// This also shows that the check above can fail.
func TestPlanHasNoSpareBarrier(t *testing.T) {
	rng, arenas := rand.New(rand.NewPCG(5, 6)), [2]*Buffer{{}, {}}
	for trial := range 500 {
		steps := randomSteps(rng, arenas)
		batches := plan(steps, 0)
		for i, b := range batches[0].before {
			if b == (barrier{}) {
				continue
			}
			batches[0].before[i] = barrier{}
			if !unordered(timeline(steps, batches, arenas)) {
				t.Fatalf("trial %d: nothing needs the barrier before step %d of %+v", trial, i, steps)
			}
			batches[0].before[i] = b
		}
	}
}

func TestPlanBoundsCost(t *testing.T) {
	rng, arenas := rand.New(rand.NewPCG(7, 8)), [2]*Buffer{{}, {}}
	for trial := range 500 {
		steps, bound, next := randomSteps(rng, arenas), float64(1+rng.IntN(12)), 0
		for _, b := range plan(steps, bound) {
			cost := 0.0
			for _, s := range steps[b.first:][:len(b.before)] {
				cost += s.cost
			}
			if b.first != next || (cost > bound && len(b.before) > 1) {
				t.Fatalf("trial %d: batch %+v costs %v of %v, and should start at %d", trial, b, cost, bound, next)
			}
			if next += len(b.before); next < len(steps) && cost+steps[next].cost <= bound {
				t.Fatalf("trial %d: step %d would have fitted batch %+v", trial, next, b)
			}
		}
		if next != len(steps) {
			t.Fatalf("trial %d: %d of %d steps are planned", trial, next, len(steps))
		}
	}
}

func TestAStepThatWaitsFollowsAllBeforeIt(t *testing.T) {
	rng, arenas := rand.New(rand.NewPCG(9, 10)), [2]*Buffer{{}, {}}
	for trial := range 500 {
		steps := randomSteps(rng, arenas)
		waiter := rng.IntN(len(steps))
		steps[waiter].waits = true
		batches := plan(steps, float64(rng.IntN(3)*10))
		// The same barriers would have to do if it wrote everything, as far as the steps before it go.
		steps[waiter].accesses = []access{{arenas[0], span{0, arenaBytes}, true}, {arenas[1], span{0, arenaBytes}, true}}
		for i := waiter + 1; i < len(steps); i++ {
			steps[i].accesses = nil
		}
		if unordered(timeline(steps, batches, arenas)) {
			t.Fatalf("trial %d: step %d of %+v may overlap another under %+v", trial, waiter, steps, batches)
		}
	}
}
