package engine

import (
	"context"
	"errors"

	"github.com/vkquant/vkquant/internal/ir"
)

// Admit is Start for a sequence that takes all its pages at once. In a full pool it takes those of continuations,
// whose readers may never return. It cannot give up its own, so continuations and other such sequences wait for those.
func (e *Engine) Admit(ctx context.Context, tokens int) (*Sequence, error) {
	s := e.Start(tokens)
	for {
		freed, err := e.admit(ctx, s, tokens)
		if err == nil {
			return s, nil
		}
		if freed != nil {
			select {
			case <-freed:
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		s.Close()
		return nil, err
	}
}

// admit returns with its error what to wait for, if there is any hope.
func (e *Engine) admit(ctx context.Context, s *Sequence, tokens int) (freed <-chan struct{}, err error) {
	e.lock()
	defer e.unlock()
	for e.settle(); ; e.preemptions++ {
		if err = e.extend(ctx, s, tokens); err == nil {
			s.admitted, e.admitted = true, e.admitted+1
		}
		if !errors.Is(err, ir.ErrOutOfMemory) {
			return nil, err
		}
		if e.admitted > 0 {
			return e.nextClose(), err
		}
		victim := lastWithPages(e.open, false)
		if victim == nil {
			return nil, err
		}
		e.release(victim.sequence)
	}
}

// nextClose returns a channel that closes when a sequence does.
func (e *Engine) nextClose() <-chan struct{} {
	if e.closing == nil {
		e.closing = make(chan struct{})
	}
	return e.closing
}
