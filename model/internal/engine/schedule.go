package engine

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"runtime"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// maxRows bounds the choices of one step, each of which takes scratch memory for several rows of logits.
const maxRows = 64

// part is a continuation's share of a step: that many of its pending tokens.
type part struct {
	*Continuation
	count int
}

// advance makes one step, for the leader or for others.
func (e *Engine) advance(leader *Continuation) {
	if len(e.open) > 1 {
		// The CPU's workers are about to take every core, so the readers of the last step's tokens go first.
		runtime.Gosched()
	}
	e.sweep()
	candidates := e.open
	if !leader.sequence.sharing {
		candidates = []*Continuation{leader}
	}
	if e.running != leader {
		e.settle()
		if e.plan(candidates); len(e.parts) == 0 {
			return
		}
		e.run(len(candidates) == 1)
	}
	if e.running == leader {
		e.finish(len(candidates) == 1)
	}
}

// sweep opens the continuations that have arrived, and retires those that nobody waits for.
func (e *Engine) sweep() {
	e.mu.Lock()
	for _, c := range e.arrivals {
		e.open, e.demand = append(e.open, c), e.demand+c.sequence.limit
	}
	e.stats.Waiting += len(e.arrivals)
	e.arrivals = nil
	e.mu.Unlock()
	for _, c := range e.open {
		if c.abandoned.Load() || c.ctx.Err() != nil {
			e.retire(c, cmp.Or(c.ctx.Err(), errOver))
		}
	}
	e.open = slices.DeleteFunc(e.open, func(c *Continuation) bool { return c.retired })
}

// retire ends a continuation, whose reader gets err after the choices that it has not read.
func (e *Engine) retire(c *Continuation, err error) {
	if c.retired {
		return
	}
	if c.retired, c.err = true, err; e.running == c {
		// The step was started in vain, and wrote only past the sequence's tokens.
		e.running = nil
		_ = e.noteLoss(c.queue.Waiter.Wait())
	}
	if c.sequence.sharing {
		e.close(c.sequence)
	}
	e.report()
	close(c.choices)
}

// plan chooses the parts of a step, by age: a token of each reply, and prompts for the rest of the budget.
func (e *Engine) plan(candidates []*Continuation) {
	replies, prompts := e.survey(candidates)
	losses, budget := e.losses, max(e.budget(replies)-replies, 1)
	clear(e.parts)
	e.parts = e.parts[:0]
	admitting := true
	for i, c := range candidates {
		if c.retired || c.paused || len(e.parts) == min(e.config.Chunk, maxRows) {
			continue
		}
		started := len(c.sequence.pages) > 0
		if !c.decoding() {
			prompts--
		}
		switch {
		case c.decoding():
			if e.secure(c, candidates[i+1:]) {
				e.parts = append(e.parts, part{c, 1})
			}
		case budget == 0 || !admitting && !started || e.catchUp(c):
		case e.secure(c, candidates[i+1:]):
			count := min(c.pending(), budget)
			if count < c.pending() && prompts > 0 {
				count = min(count, max(budget/2, ir.PageSize)) // so that a long prompt does not hold up short ones
			}
			e.parts, budget = append(e.parts, part{c, count}), budget-count
		case !started:
			// One that waits for pages is not overtaken, or a long prompt might never have its turn.
			admitting = false
			e.release(c.sequence)
		}
		if e.losses != losses {
			e.parts = e.parts[:0]
			return
		}
	}
	for i, p := range e.parts {
		more := min(p.pending()-p.count, budget)
		e.parts[i].count, budget = p.count+more, budget-more
	}
}

// survey retires the continuations that cannot go on, and counts those that want a token, and a prompt computed.
func (e *Engine) survey(candidates []*Continuation) (replies, prompts int) {
	for _, c := range candidates {
		if c.retired {
			continue
		}
		if err := c.sequence.usable(c.ctx); err != nil {
			e.retire(c, err)
			continue
		}
		e.setFrequencies(c.sequence, len(c.text))
		switch c.paused = len(c.choices) == maxUnread; {
		case c.paused:
		case c.decoding():
			replies++
		default:
			prompts++
		}
	}
	return replies, prompts
}

// budget returns the tokens of a step that has that many replies. It is a power of two, as programs are compiled for those.
func (e *Engine) budget(replies int) int {
	if replies == 0 || e.config.SharedChunk == 0 {
		return e.config.Chunk
	}
	return min(max(e.config.SharedChunk, 1<<bits.Len(uint(replies+ir.PageSize-1))), e.config.Chunk)
}

// catchUp gives a prompt what the tree has of it. It reports whether the prompt should sit this step out, because a part
// is on its way to the same next page.
func (e *Engine) catchUp(c *Continuation) (waits bool) {
	s := c.sequence
	if !s.sharing {
		return false
	}
	e.adopt(s, c.text)
	end := (s.shared + 1) * ir.PageSize
	return len(s.tokens)%ir.PageSize == 0 && end < len(c.text) && slices.ContainsFunc(e.parts, func(p part) bool {
		return p.sequence.long == s.long && len(p.sequence.tokens) < end && end <= len(p.text) && slices.Equal(p.text[:end], c.text[:end])
	})
}

// secure gives c pages for all its text. If the pool is full, it takes those of paused continuations and then of younger
// ones, which compute their text again when there is room. Failing that, c waits for an older one or an admitted sequence, if there is any.
func (e *Engine) secure(c *Continuation, younger []*Continuation) bool {
	for {
		err := e.extend(c.ctx, c.sequence, len(c.text))
		if err == nil {
			return true
		}
		if !errors.Is(err, ir.ErrOutOfMemory) {
			e.retire(c, err)
			return false
		}
		victim := cmp.Or(lastWithPages(e.open, true), lastWithPages(younger, false))
		if victim == nil && len(e.parts) == 0 && e.admitted == 0 {
			e.retire(c, err)
		}
		if victim == nil {
			return false
		}
		e.preemptions++
		e.release(victim.sequence)
	}
}

func lastWithPages(list []*Continuation, onlyPaused bool) *Continuation {
	for _, c := range slices.Backward(list) {
		if len(c.sequence.pages) > 0 && (c.paused || !onlyPaused) {
			return c
		}
	}
	return nil
}

// run computes the parts. It may only start a lone continuation's step, and leave that running.
func (e *Engine) run(alone bool) {
	b, first := &e.batch, e.parts[0].Continuation
	b.reset(!alone)
	for _, p := range e.parts {
		from := len(p.sequence.tokens)
		if b.add(p.sequence, from, p.text[from:][:p.count]); p.count == p.pending() {
			b.choose(1, p.job.Sampler, p.job.Logits)
		}
	}
	ctx := context.Background() // nobody may cancel a step that others share
	if first.queue.Follows, first.queue.Waiter = false, nil; alone && first.mayGoAhead() {
		ctx = first.queued
	} else if len(e.parts) == 1 {
		ctx = first.ctx
	}
	if err := e.noteLoss(b.run(ctx, e.session)); err == nil && first.queue.Waiter != nil {
		e.running = first
	} else {
		e.conclude(err, !alone)
	}
}

// conclude gives each part its result, once their step has ended.
func (e *Engine) conclude(err error, ahead bool) {
	e.steps++
	row := 0
	for _, p := range e.parts {
		if err != nil {
			e.retire(p.Continuation, err)
			continue
		}
		s, chooses, choice := p.sequence, p.count == p.pending(), Choice{Ahead: ahead}
		if chooses {
			if choice.ID = e.batch.choice(row); p.job.Logits {
				choice.Logits = e.batch.logitsOf(row)
			}
			row++
		}
		if choice.ID < 0 {
			e.retire(p.Continuation, ErrNaN)
			continue
		}
		if s.tokens = append(s.tokens, p.text[len(s.tokens):][:p.count]...); p.chosen == 0 {
			p.computed += p.count
		}
		if e.publish(s); chooses && !p.accept(choice) {
			e.retire(p.Continuation, errOver)
		}
	}
}
