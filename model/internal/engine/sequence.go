package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// Sequence is one text's place in the KV cache. It serves one goroutine, and must be closed.
type Sequence struct {
	engine *Engine
	tokens []int
	pages  []int32 // that hold their keys and values
	long   bool    // whether they were computed as part of more than ShortLimit tokens
	// sharing says that it reads and feeds the tree of prefixes, which has the first shared of its pages.
	sharing bool
	shared  int
	limit   int // pages
	losses  int // the engine's count when it was last empty
	batch   batch

	admitted bool // by Admit
}

// Start opens an empty sequence that will take at most limit tokens, and computes them all itself.
func (e *Engine) Start(limit int) *Sequence {
	e.lock()
	defer e.unlock()
	s := &Sequence{engine: e, limit: pagesFor(limit), losses: e.losses}
	e.demand += s.limit
	return s
}

// Resume is Start for a sequence that shares its prefix, as those of Engine.Continue do. It begins with as much of prompt
// as the cache has, short of the final token.
func (e *Engine) Resume(limit int, prompt []int) *Sequence {
	s := e.Start(limit)
	e.lock()
	defer e.unlock()
	s.sharing, s.long, s.losses = true, e.config.long(len(prompt)), e.losses
	e.adopt(s, prompt)
	return s
}

// Len returns how many tokens the sequence holds.
func (s *Sequence) Len() int { return len(s.tokens) }

// Close gives up the sequence's pages.
func (s *Sequence) Close() {
	s.engine.lock()
	defer s.engine.unlock()
	s.engine.close(s)
}

func (e *Engine) close(s *Sequence) {
	e.release(s)
	e.demand, e.refused, s.limit = e.demand-s.limit, 0, 0
	if s.admitted {
		s.admitted, e.admitted = false, e.admitted-1
	}
	if e.closing != nil {
		close(e.closing)
		e.closing = nil
	}
}

// Rewind cuts a sequence from Start back to its first tokens, and leaves it pages for room more.
// If LongRoPE's frequencies have changed since it had that length, those tokens are computed again.
func (s *Sequence) Rewind(ctx context.Context, tokens, room int) error {
	e, tokens := s.engine, min(tokens, len(s.tokens))
	e.lock()
	e.free = append(e.free, s.pages[pagesFor(tokens):]...)
	s.tokens, s.pages = s.tokens[:tokens], s.pages[:pagesFor(tokens)]
	e.unlock()
	if err := s.Reserve(ctx, room); err != nil {
		return err
	}
	return s.prepare(ctx, 0)
}

// Reserve takes pages for count more tokens at once.
func (s *Sequence) Reserve(ctx context.Context, count int) error {
	s.engine.lock()
	defer s.engine.unlock()
	return s.engine.extend(ctx, s, len(s.tokens)+count)
}

// prepare makes the sequence ready for count more tokens.
func (s *Sequence) prepare(ctx context.Context, count int) error {
	e, held := s.engine, s.tokens
	if e.config.Encoder {
		return ErrEncoder
	}
	e.lock()
	e.setFrequencies(s, len(held)+count)
	e.unlock()
	stale := held[len(s.tokens):]
	if err := s.Reserve(ctx, len(stale)+count); err != nil {
		return err
	}
	return s.feed(ctx, stale)
}

// setFrequencies empties s if its tokens were computed with other frequencies than a text of that length has.
func (e *Engine) setFrequencies(s *Sequence, length int) {
	if long := e.config.long(length); long != s.long {
		if s.sharing {
			e.release(s)
		}
		s.tokens, s.long = nil, long
	}
}

// wanted is what a sequence's step must give.
type wanted struct {
	rows   int  // how many of its last tokens need a choice
	logits bool // whether their logits leave the device too
}

// Next appends at least one token and returns the likeliest to follow, with all the logits if they are wanted.
// They are the caller's to change, until the next call.
func (s *Sequence) Next(ctx context.Context, tokens []int, wantLogits bool) (best int, logits []float32, err error) {
	if err := s.prepare(ctx, len(tokens)); err != nil {
		return 0, nil, err
	}
	last := (len(tokens) - 1) / s.engine.config.Chunk * s.engine.config.Chunk // only that chunk has outputs
	if err := s.feed(ctx, tokens[:last]); err != nil {
		return 0, nil, err
	}
	if err := s.step(ctx, tokens[last:], wanted{rows: 1, logits: wantLogits}); err != nil {
		return 0, nil, err
	}
	return s.batch.choice(0), codec.View[float32](s.batch.logits.Data), nil
}

// Feed appends tokens that need no logits.
func (s *Sequence) Feed(ctx context.Context, tokens []int) error {
	if err := s.prepare(ctx, len(tokens)); err != nil {
		return err
	}
	return s.feed(ctx, tokens)
}

func (s *Sequence) feed(ctx context.Context, tokens []int) error {
	for chunk := range slices.Chunk(tokens, s.engine.config.Chunk) {
		if err := s.step(ctx, chunk, wanted{}); err != nil {
			return err
		}
	}
	return nil
}

// Score appends tokens and visits the logits that follow each, with its position.
func (s *Sequence) Score(ctx context.Context, tokens []int, visit func(position int, logits []float32) error) error {
	return s.ScoreSteps(ctx, tokens, func(position int, rows [][]float32) error {
		for i, row := range rows {
			if err := visit(position+i, row); err != nil {
				return err
			}
		}
		return nil
	})
}

// ScoreSteps is Score with one visit for all the rows of a step, and the position of the first.
func (s *Sequence) ScoreSteps(ctx context.Context, tokens []int, visit func(position int, rows [][]float32) error) error {
	if err := s.prepare(ctx, len(tokens)); err != nil {
		return err
	}
	for chunk := range slices.Chunk(tokens, s.engine.config.ScoredChunk) {
		position := len(s.tokens)
		if err := s.step(ctx, chunk, wanted{rows: len(chunk), logits: true}); err != nil {
			return err
		}
		rows := slices.Chunk(codec.View[float32](s.batch.logits.Data), s.batch.logits.Shape[1])
		if err := visit(position, slices.Collect(rows)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sequence) step(ctx context.Context, tokens []int, want wanted) error {
	e, b := s.engine, &s.batch
	e.lock()
	defer e.unlock()
	e.settle()
	if err := s.usable(ctx); err != nil {
		return err
	}
	b.reset(false)
	b.add(s, len(s.tokens), tokens)
	b.choose(want.rows, nil, want.logits)
	if err := e.noteLoss(b.run(ctx, e.session)); err != nil {
		return err
	}
	if err := b.check(); err != nil {
		return err
	}
	s.tokens = append(s.tokens, tokens...)
	e.publish(s)
	return nil
}

// usable reports why the sequence cannot take a step. One that holds no tokens had nothing to lose with a device.
func (s *Sequence) usable(ctx context.Context) error {
	if len(s.tokens) == 0 {
		s.losses = s.engine.losses
	}
	if ctx.Err() == nil && s.losses != s.engine.losses {
		return fmt.Errorf("%w, and the KV cache with it", ir.ErrDeviceLost)
	}
	return ctx.Err()
}
