// Package tune finds the fastest right variant of each work in a program. docs/tuning.md gives the method.
package tune

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// ErrNoVariant means that every variant of a work failed, so that the steps after it cannot be checked.
var ErrNoVariant = errors.New("no variant is right")

// Compile compiles one graph at one set of sizes, with the variants that pick chooses.
type Compile func(pick ir.Picker) (ir.Program, error)

// Tuner gathers what is known of each work, over runs of several programs. The zero value is ready.
type Tuner struct {
	works   []*work
	weights map[weightRows]*tensor.Tensor
}

// run is one call of a graph, which is made many times over.
type run struct {
	*Tuner
	compile Compile
	call    *ir.Call
	// results has each checked node's result from the first variant that was right.
	results map[string][]float32
}

// Run makes the call with variants that it has checked. If timed, it first tunes each work that is not yet tuned.
// The call must bear repeating. What was found stands after an error.
func (t *Tuner) Run(ctx context.Context, compile Compile, call *ir.Call, timed bool) error {
	r := run{t, compile, call, map[string][]float32{}}
	for _, w := range t.works {
		if timed && !w.tuned && w.incumbent() >= 0 {
			w.variants[w.incumbent()].checked = false // this run may fill more of the shape than the last
		}
	}
	for {
		base, err := r.trial(ctx, nil)
		if err != nil {
			return err
		}
		open := base.open()
		if !timed || len(open) == 0 {
			return errors.Join(base.Run(ctx, call), base.Close())
		}
		if err := errors.Join(r.contest(ctx, base, open), base.Close()); err != nil {
			return err
		}
	}
}

// contest sets the next variant of every work at once against the incumbents, until none is left. So each variant is
// timed among the real weights and caches, and each round is worth keeping if time runs out.
func (r *run) contest(ctx context.Context, base *trial, works []*work) error {
	for slices.ContainsFunc(works, func(w *work) bool { return w.untried() >= 0 }) {
		rival, err := r.trial(ctx, works)
		if err != nil {
			return err
		}
		entries := rival.rivals()
		if err := errors.Join(r.duel(ctx, base, rival, entries), rival.Close()); err != nil {
			return err
		}
		if len(entries) == 0 {
			break // a work can vanish with another's choice
		}
	}
	for _, w := range works {
		w.tuned = true
	}
	return nil
}

func (t *Tuner) work(s *ir.Step, name string, variants []string) *work {
	if i := slices.IndexFunc(t.works, func(w *work) bool { return w.name == name }); i >= 0 {
		return t.works[i]
	}
	w := &work{name: name, node: s.Name}
	for _, v := range variants {
		w.variants = append(w.variants, variant{Variant: Variant{Name: v}})
	}
	t.works = append(t.works, w)
	return w
}

// Result is what was found for a work.
type Result struct {
	ir.Choice
	// Node is the first that does the work.
	Node     string
	Variants []Variant
}

// Results lists the works of which anything was learnt, in the order that they were met.
func (t *Tuner) Results() (results []Result) {
	for _, w := range t.works {
		r, learnt := Result{Choice: ir.Choice{Work: w.name}, Node: w.node}, false
		for i, v := range w.variants {
			r.Variants, learnt = append(r.Variants, v.Variant), learnt || v.timed || v.failed()
			if i == w.best() && (v.checked || v.timed) {
				r.Variant = v.Name
			} else if !v.timed && !v.failed() {
				r.Untried = append(r.Untried, v.Name)
			}
		}
		if learnt {
			results = append(results, r)
		}
	}
	return results
}

// Variant is one way to do a work.
type Variant struct {
	Name string
	// Seconds is the time of one call, or 0 if it was not timed.
	Seconds float64
	// Wrong says how its result was out of bounds, and Skipped why it did not compile.
	Wrong, Skipped string
}

type variant struct {
	Variant
	checked, timed bool
	// wins says that it beat the incumbent by more than the noise.
	wins bool
}

func (v variant) failed() bool { return v.Wrong != "" || v.Skipped != "" }

type work struct {
	name, node string
	variants   []variant
	tuned      bool
}

// incumbent returns the default, or the first after it that has not failed, or −1.
func (w *work) incumbent() int {
	return slices.IndexFunc(w.variants, func(v variant) bool { return !v.failed() })
}

// untried returns the next variant to set against the incumbent, or −1.
func (w *work) untried() int {
	for i, v := range w.variants {
		if i != w.incumbent() && !v.timed && !v.failed() {
			return i
		}
	}
	return -1
}

func (w *work) best() int {
	best := w.incumbent()
	for i, v := range w.variants {
		if v.wins && !v.failed() && v.Seconds < w.variants[best].Seconds {
			best = i
		}
	}
	return best
}

func (w *work) usable() error {
	if w.incumbent() < 0 {
		return fmt.Errorf("node %s: %w", w.node, ErrNoVariant)
	}
	return nil
}
