package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
)

// trial is a program compiled with one variant of each work.
type trial struct {
	ir.Program
	entries []*entry
}

// entry is a work's part in a trial.
type entry struct {
	*work
	index int  // of the variant
	rival bool // whether that is there to be timed against the incumbent
	steps []*ir.Step
}

func (e *entry) variant() *variant { return &e.variants[e.index] }

func (t *trial) rivals() []*entry {
	return slices.DeleteFunc(slices.Clone(t.entries), func(e *entry) bool { return !e.rival })
}

// trial returns a program whose variants are all right, with the next untried one of each of the rivals.
// It marks those that fail on the way. Otherwise a wrong result would spoil the checks of all the steps after it.
func (r *run) trial(ctx context.Context, rivals []*work) (*trial, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		t := &trial{}
		var err error
		if t.Program, err = r.compile(r.picker(t, rivals)); err != nil {
			err = t.skip(err)
		} else if err = r.check(ctx, t); err == nil {
			return t, nil
		} else if closing := t.Close(); errors.Is(err, errWrong) {
			err = closing
		}
		for _, e := range t.entries {
			err = cmp.Or(err, e.usable())
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *run) picker(t *trial, rivals []*work) ir.Picker {
	return func(s *ir.Step, name string, variants []string) int {
		if len(variants) == 1 {
			return 0
		}
		w := r.work(s, name, variants)
		i := slices.IndexFunc(t.entries, func(e *entry) bool { return e.work == w })
		if i < 0 {
			e := &entry{work: w, index: max(w.best(), 0)}
			if slices.Contains(rivals, w) && w.untried() >= 0 {
				e.index, e.rival = w.untried(), true
			}
			i, t.entries = len(t.entries), append(t.entries, e)
		}
		e := t.entries[i]
		e.steps = append(e.steps, s)
		return max(slices.Index(variants, e.variant().Name), 0)
	}
}

// open returns the works to tune next. Of two in one step the second waits, since they share one span of time.
func (t *trial) open() (works []*work) {
	taken := map[*ir.Step]bool{}
	for _, e := range t.entries {
		if !e.tuned && !slices.ContainsFunc(e.steps, func(s *ir.Step) bool { return taken[s] }) {
			works = append(works, e.work)
			for _, s := range e.steps {
				taken[s] = true
			}
		}
	}
	return works
}

// suspect returns the entry that answers for a step: a rival before any other. It is nil if the step has no variants.
func (t *trial) suspect(is func(*ir.Step) bool) (found *entry) {
	for _, e := range t.entries {
		if slices.ContainsFunc(e.steps, is) && (found == nil || e.rival) {
			found = e
		}
	}
	return found
}

// skip marks the variant that did not compile. If the error names no node, as when memory is short, it marks all the
// rivals. It returns an error that no variant explains.
func (t *trial) skip(err error) error {
	if errors.Is(err, ir.ErrDeviceLost) || errors.Is(err, ir.ErrClosed) {
		return err
	}
	named := t.suspect(func(s *ir.Step) bool { return strings.HasPrefix(err.Error(), "node "+s.Name+": ") })
	unexplained := err
	for _, e := range t.entries {
		if e == named || named == nil && e.rival {
			e.variant().Skipped, unexplained = err.Error(), nil
		}
	}
	return unexplained
}

var (
	errWrong   = errors.New("a variant is wrong")
	errChecked = errors.New("all is checked")
)

// check watches a run as far as the first step of each unchecked variant, and the steps that share its dispatch.
func (r *run) check(ctx context.Context, t *trial) error {
	steps, due := t.Plan().Steps, map[*ir.Step]*entry{}
	for _, e := range t.entries {
		// One work may be fused in several ways.
		seen := map[string]bool{}
		for _, s := range e.steps {
			form := fmt.Sprint(ir.Describe(s.Op), s.Kernel, s.Shares)
			if !e.variant().checked && !seen[form] {
				seen[form] = true
				for _, member := range steps[slices.Index(steps, s):][:1+s.Shares] {
					due[member] = t.suspect(func(other *ir.Step) bool { return other == s })
				}
			}
		}
	}
	if len(due) == 0 {
		return nil
	}
	call := *r.call
	call.Watch = func(s *ir.Step, probe ir.Probe) error {
		e := due[s]
		if e == nil {
			return nil
		}
		wrong, err := r.checkStep(ctx, s, probe)
		switch delete(due, s); {
		case err != nil:
			return fmt.Errorf("checking node %s: %w", s.Name, err)
		case wrong != nil:
			e.variant().Wrong = fmt.Sprintf("node %s: %v", s.Name, wrong)
			return errWrong
		case len(due) == 0:
			return errChecked
		}
		return nil
	}
	if err := t.Run(ctx, &call); !errors.Is(err, errChecked) {
		return t.explain(err)
	}
	for _, e := range t.entries {
		e.variant().checked = true
	}
	return nil
}

// explain names the rivals if the device was lost under them, since one may be the cause.
func (t *trial) explain(err error) error {
	var rivals []string
	for _, e := range t.rivals() {
		rivals = append(rivals, e.variant().Name+" for "+e.node)
	}
	if rivals == nil || !errors.Is(err, ir.ErrDeviceLost) {
		return err
	}
	return fmt.Errorf("trying %s: %w", strings.Join(rivals, "; "), err)
}
