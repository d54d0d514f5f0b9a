package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/sample"
)

// maxUnread is how far the steps that others make may take a continuation past its reader. There it pauses.
const maxUnread = 4

var errOver = errors.New("the continuation has no more tokens")

// Job asks for the tokens that follow a prompt.
type Job struct {
	// Prompt has at least one token, and Count, the most that may follow it, is at least 1.
	Prompt []int
	Count  int
	// Ends lists the tokens after which no more follow.
	Ends []int
	// Sampler is nil for the likeliest tokens.
	Sampler *sample.Sampler
	// Logits says whether each choice comes with them.
	Logits bool
}

// Choice is a token that the device chose.
type Choice struct {
	ID int
	// Logits are the model's, before any penalty. They are valid until the next call of Next.
	Logits []float32
	// Cached counts the prompt's tokens that did not have to be computed.
	Cached int
	// Ahead says that work on the next token may go on before Next is called.
	Ahead bool
}

// Continuation is a job in progress. It serves one goroutine, and must be closed.
type Continuation struct {
	job      Job
	sequence *Sequence
	// queued is ctx with the queue.
	ctx, queued context.Context
	// choices is closed when it retires, after err is set.
	choices   chan Choice
	err       error
	abandoned atomic.Bool

	// The engine's turn guards the rest.
	queue ir.Queue
	// text is the prompt and the choices. The sequence holds a start of it, and the step that feeds the last makes one more.
	text             []int
	chosen, computed int // tokens of the reply, and of the prompt
	paused, retired  bool
	// logits is a ring: those unread, those being read, and one more, since only a completed send shows that the reader has moved on.
	logits [maxUnread + 2][]float32
}

// Continue opens a continuation that shares its steps and its prefix with the others. The first Next sets it to work.
func (e *Engine) Continue(ctx context.Context, job Job) *Continuation {
	s := &Sequence{engine: e, limit: pagesFor(len(job.Prompt) + job.Count), sharing: true}
	c := s.Continue(ctx, job)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.arrivals = append(e.arrivals, c)
	return c
}

// Continue opens a continuation of a sequence from Start, whose steps are its own. The job's prompt follows the sequence's
// tokens. The sequence takes no other call until the continuation is closed.
func (s *Sequence) Continue(ctx context.Context, job Job) *Continuation {
	c := &Continuation{job: job, sequence: s, ctx: ctx, choices: make(chan Choice, maxUnread), text: slices.Concat(s.tokens, job.Prompt)}
	if c.queue.Feedback = []ir.Place{{Input: "ids"}}; job.Sampler != nil {
		c.queue.Feedback = append(c.queue.Feedback, ir.Place{Input: "draws", Word: ir.LastWord})
	}
	c.queued = ir.WithQueue(ctx, &c.queue)
	return c
}

// Next returns one more token. Until it has one it makes steps, or waits for those that others make.
func (c *Continuation) Next() (Choice, error) {
	var freed <-chan struct{}
	for c.ctx.Err() == nil {
		turn := c.sequence.engine.turn
		if len(c.choices) > 0 || freed != nil {
			turn = nil
		}
		select {
		case choice, ok := <-c.choices:
			if !ok {
				return choice, c.err
			}
			return choice, nil
		case turn <- struct{}{}:
			freed = c.lead()
		case <-freed:
			freed = nil
		case <-c.ctx.Done():
		}
	}
	return Choice{}, c.ctx.Err()
}

// lead spends a turn that it has been given. If no step can be made while an admitted sequence is open, it says what to wait for.
func (c *Continuation) lead() (freed <-chan struct{}) {
	e := c.sequence.engine
	defer e.unlock()
	if len(c.choices) == 0 && !c.retired {
		if e.advance(c); len(e.parts) == 0 && e.admitted > 0 {
			return e.nextClose()
		}
	}
	return nil
}

// Close returns once the continuation has given up its pages, which is after any step in progress.
func (c *Continuation) Close() {
	e := c.sequence.engine
	c.abandoned.Store(true)
	for open := true; open; {
		select {
		case _, open = <-c.choices:
		case e.turn <- struct{}{}:
			e.sweep()
			e.retire(c, errOver)
			e.unlock()
		}
	}
}

// pending counts the tokens to feed before the next choice.
func (c *Continuation) pending() int { return len(c.text) - len(c.sequence.tokens) }

func (c *Continuation) decoding() bool { return c.chosen > 0 && c.pending() == 1 }

// accept hands a choice to the reader, and reports whether more may follow.
func (c *Continuation) accept(choice Choice) bool {
	if c.job.Logits {
		kept := &c.logits[c.chosen%len(c.logits)]
		*kept = append((*kept)[:0], choice.Logits...)
		choice.Logits = *kept
	}
	if c.job.Sampler != nil {
		c.job.Sampler.Note(choice.ID)
	}
	c.text, c.chosen, choice.Cached = append(c.text, choice.ID), c.chosen+1, max(len(c.job.Prompt)-c.computed, 0)
	c.choices <- choice
	return c.chosen < c.job.Count && !slices.Contains(c.job.Ends, choice.ID)
}
