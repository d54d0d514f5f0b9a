package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/sample"
)

// Continuation feeds a sequence the tokens that the device chooses. On a GPU it keeps a step ahead: each choice goes
// straight into the next step, which is started before the host reads that choice. So between calls of Next one step
// is under way, and no lock is held.
//
// It does not go ahead past its count, nor into a step that needs a larger pool, another program or LongRoPE's other
// frequencies. Whoever else needs the session first settles the step that is under way.
type Continuation struct {
	sequence *Sequence
	sampler  *sample.Sampler // nil for the likeliest tokens
	// queued is ctx with the queue.
	ctx, queued context.Context
	queue       ir.Queue

	prompt []int  // until it is fed
	last   [1]int // the token that Next returned last, which the sequence does not hold yet
	left   int    // how many more tokens may be asked for
	// ahead says that the step for the last token has been started. Its error is kept here once it is settled.
	ahead bool
	err   error
}

// Continue returns what follows a prompt of at least one token, up to count tokens.
// After it the sequence takes no call but Len, Rewind and Close.
func (s *Sequence) Continue(ctx context.Context, prompt []int, count int, sampler *sample.Sampler) *Continuation {
	c := &Continuation{sequence: s, sampler: sampler, ctx: ctx, prompt: prompt, left: count}
	if c.queue.Feedback = []ir.Place{{Input: "ids"}}; sampler != nil {
		c.queue.Feedback = append(c.queue.Feedback, ir.Place{Input: "draws", Word: ir.LastWord})
	}
	c.queued = ir.WithQueue(ctx, &c.queue)
	return c
}

// Ahead reports whether the device was given the next token's step before Next returned.
func (c *Continuation) Ahead() bool { return c.ahead }

// Next returns one more token. It must not be called again after an error.
func (c *Continuation) Next() (id int, err error) {
	if c.left--; c.prompt != nil {
		id, err = c.first()
	} else {
		id, err = c.later()
	}
	if c.last[0] = id; err == nil && c.sampler != nil {
		c.sampler.Note(id)
	}
	return id, err
}

func (c *Continuation) first() (int, error) {
	s, prompt := c.sequence, c.prompt
	c.prompt = nil
	if err := s.next(c.ctx, prompt, wanted{rows: 1, sampler: c.sampler}); err != nil {
		return 0, err
	}
	return s.batch.choice(), nil
}

func (c *Continuation) later() (int, error) {
	s, e := c.sequence, c.sequence.engine
	if !c.ahead {
		if err := s.prepare(c.ctx, 1); err != nil {
			return 0, err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !c.ahead {
		e.settle()
	}
	if err := cmp.Or(c.err, s.usable(c.ctx)); err != nil {
		return 0, err
	}
	if !c.ahead {
		if err := c.start(false); err != nil {
			return 0, err
		}
	}
	s.tokens = append(s.tokens, c.last[0])
	if err := c.finish(); err != nil {
		s.tokens = s.tokens[:len(s.tokens)-1]
		return 0, err
	}
	return s.batch.choice(), nil
}

// start gives the session the step after the sequence's tokens. If that follows another, the device supplies its id.
func (c *Continuation) start(follows bool) error {
	s := c.sequence
	c.queue.Follows = follows
	if !follows {
		c.queue.Waiter = nil
	}
	err := s.run(c.queued, c.last[:], wanted{rows: 1, sampler: c.sampler})
	if err == nil && c.queue.Waiter != nil {
		s.engine.running = c
	}
	return err
}

// finish reads the step for the sequence's last token, after starting the one that follows if it can.
func (c *Continuation) finish() error {
	s, e := c.sequence, c.sequence.engine
	if c.ahead = false; e.running == c {
		if c.left > 0 && s.readyForOneMore() {
			// Any other failure leaves this step whole, and the next call meets it again.
			err := c.start(true)
			if errors.Is(err, ir.ErrDeviceLost) {
				return err
			}
			c.ahead = err == nil
		}
		if !c.ahead {
			e.running = nil
		}
		if err := c.queue.Waiter.Wait(); err != nil {
			return e.noteLoss(err)
		}
	}
	return s.batch.check()
}

// readyForOneMore takes any page that one more token needs, and reports false if it would need more than a free page.
func (s *Sequence) readyForOneMore() bool {
	e, count := s.engine, len(s.tokens)+1
	missing := max(pagesFor(count)-len(s.pages), 0)
	if missing > len(e.free) || e.config.long(count) != s.long {
		return false
	}
	e.take(&s.history, missing)
	return true
}

// settle waits for the step that is under way, and leaves its result for its continuation.
func (e *Engine) settle() {
	if c := e.running; c != nil {
		e.running = nil
		c.err = e.noteLoss(c.queue.Waiter.Wait())
	}
}
