package ir

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// QueueDepth is how many runs of a program may be started and not yet waited for.
const QueueDepth = 2

// ErrCannotFollow means that nothing was started, because the run to be followed is another program's.
var ErrCannotFollow = errors.New("a run can only follow one of the same program")

// Place is one int32 of an input.
type Place struct {
	Input string
	Word  int
}

// Starter is a Program whose runs go on while the host does other things. The first int32 of a run's first output can
// become an input of the next without leaving the device, so that one can start before the other is read.
type Starter interface {
	// Start is Run without the wait, and allocates nothing in its steady state. It has copied the inputs when it
	// returns. Each place of feedback takes one word: from the latest run if this one follows it, or else from the
	// first of those places in the call. A run that follows none abandons any that were not waited for.
	Start(ctx context.Context, call *Call, feedback []Place, follows bool) error
	Waiter
}

// Waiter ends started runs.
type Waiter interface {
	// Wait waits for the oldest, and fills in the outputs that its call had.
	Wait() error
}

// Queue asks a session to start a run where it would make it. Its fields are as in Starter.Start.
type Queue struct {
	Feedback []Place
	Follows  bool
	// Waiter is set by a session that starts the run. One that cannot, such as a CPU's or one that is being compared,
	// makes the run as usual.
	Waiter Waiter
}

type queueKey struct{}

// WithQueue returns a context under which a session's runs are started, as q says at the time.
func WithQueue(ctx context.Context, q *Queue) context.Context {
	return context.WithValue(ctx, queueKey{}, q)
}

// QueueOf returns what WithQueue set, or nil.
func QueueOf(ctx context.Context) *Queue {
	q, _ := ctx.Value(queueKey{}).(*Queue)
	return q
}

// Locate returns the index among the inputs of the one that has a place of feedback. Check never sees that word, so only
// two readers may have it: a Draw's Last, and an Embedding, whose row for an id out of range is then left as it was.
func (p *Plan) Locate(at Place) (int, error) {
	i := slices.IndexFunc(p.Inputs, func(v *Value) bool { return v.Name == at.Input })
	if i < 0 || len(p.Outputs) == 0 || at.Word < 0 || at.Word >= p.Inputs[i].Layout.Rows*p.Inputs[i].Layout.Cols {
		return 0, fmt.Errorf("the program cannot feed an output back to word %d of %s", at.Word, at.Input)
	}
	for _, s := range p.Steps {
		_, looksUp := s.Op.(Embedding)
		_, samples := s.Op.(Sample)
		for operand, v := range s.Inputs {
			if safe := looksUp || samples && operand == 1 && at.Word%DrawWords == LastWord; v == p.Inputs[i] && !safe {
				return 0, fmt.Errorf("%s cannot be fed back, because node %s needs it checked", at.Input, s.Name)
			}
		}
	}
	return i, nil
}
