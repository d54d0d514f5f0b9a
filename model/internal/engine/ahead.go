package engine

import (
	"errors"

	"github.com/vkquant/vkquant/internal/ir"
)

// On a GPU a lone continuation keeps a step ahead: each choice goes straight into the next step, which is started before
// the host reads that choice. So between calls of Next one step is under way, and the turn is free.
//
// It does not go ahead past its count, nor into a step that needs a larger pool, another program or LongRoPE's other
// frequencies. Whoever else needs the session first settles the step that is under way.

// mayGoAhead reports whether the next step needs nothing from this one but the choice.
func (c *Continuation) mayGoAhead() bool {
	return c.decoding() && !c.job.Logits && (c.job.Sampler == nil || !c.job.Sampler.Adjusts())
}

// finish reads the running step, after starting the one that follows if it may and can.
func (e *Engine) finish(follow bool) {
	c, err := e.running, errOver
	if follow && c.chosen+1 < c.job.Count && e.readyFor(c.sequence, len(c.text)+1) {
		// Any failure but a loss leaves the running step whole, and the next step meets it again.
		if err = e.follow(c); errors.Is(err, ir.ErrDeviceLost) {
			e.retire(c, err)
			return
		}
	}
	if err != nil {
		e.running = nil
	}
	e.conclude(e.noteLoss(c.queue.Waiter.Wait()), err == nil || !follow)
}

// follow starts the step after the running one, which will supply its id.
func (e *Engine) follow(c *Continuation) error {
	e.batch.reset(false)
	e.batch.add(c.sequence, len(c.text), c.text[len(c.text)-1:])
	e.batch.choose(1, c.job.Sampler, false)
	c.queue.Follows = true
	return e.noteLoss(e.batch.run(c.queued, e.session))
}

// readyFor takes any page that s lacks for that many tokens, and reports false if it would need more than that.
func (e *Engine) readyFor(s *Sequence, tokens int) bool {
	missing := max(pagesFor(tokens)-len(s.pages), 0)
	if e.shouldGrow(missing) || e.config.long(tokens) != s.long {
		return false
	}
	e.take(s, missing)
	return true
}

// settle waits for any step that is under way, and hands its result to its continuation.
func (e *Engine) settle() {
	if e.running != nil {
		e.finish(false)
	}
}
