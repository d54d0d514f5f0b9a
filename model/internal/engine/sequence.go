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
	history
	engine *Engine
	limit  int  // pages
	losses int  // the engine's count when the sequence began
	keep   bool // whether its cache outlives it
	batch  batch
}

// Start opens an empty sequence that will take at most limit tokens.
func (e *Engine) Start(limit int) *Sequence {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.start(limit)
}

func (e *Engine) start(limit int) *Sequence {
	s := &Sequence{engine: e, limit: pagesFor(limit), losses: e.losses}
	e.demand += s.limit
	return s
}

// Resume is Start for a turn of a chat. The sequence begins with as much of prompt as the last turn left
// in the cache, short of the final token, whose logits are still to come.
func (e *Engine) Resume(limit int, prompt []int) *Sequence {
	e.mu.Lock()
	defer e.mu.Unlock()
	shared := 0
	for e.kept.long == e.config.long(len(prompt)) && shared < min(len(prompt)-1, len(e.kept.tokens)) && prompt[shared] == e.kept.tokens[shared] {
		shared++
	}
	s := e.start(limit)
	e.cut(&e.kept, shared)
	s.history, s.keep, e.kept = e.kept, true, history{}
	return s
}

// Len returns how many tokens the sequence holds.
func (s *Sequence) Len() int { return len(s.tokens) }

// Close gives up the sequence's pages.
func (s *Sequence) Close() {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.running != nil && e.running.sequence == s {
		e.settle() // a step started in vain, which wrote only past the sequence's tokens
	}
	if s.keep && s.losses == e.losses {
		e.cut(&s.history, len(s.tokens))
		e.kept, s.history = s.history, e.kept
	}
	e.cut(&s.history, 0)
	e.demand -= s.limit
	s.limit, s.keep = 0, false
}

// Rewind cuts the sequence back to its first tokens, which ends any continuation, and leaves it pages for room more.
// If LongRoPE's frequencies have changed since it had that length, those tokens are computed again.
func (s *Sequence) Rewind(ctx context.Context, tokens, room int) error {
	e := s.engine
	e.mu.Lock()
	e.settle()
	e.cut(&s.history, min(tokens, len(s.tokens)))
	e.mu.Unlock()
	if err := s.Reserve(ctx, room); err != nil {
		return err
	}
	return s.prepare(ctx, 0)
}

// Reserve takes pages for count more tokens at once.
func (s *Sequence) Reserve(ctx context.Context, count int) error {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.engine.extend(ctx, &s.history, len(s.tokens)+count)
}

// prepare makes the sequence ready for count more tokens.
func (s *Sequence) prepare(ctx context.Context, count int) error {
	if s.engine.config.Encoder {
		return ErrEncoder
	}
	if err := s.Reserve(ctx, count); err != nil {
		return err
	}
	long := s.engine.config.long(len(s.tokens) + count)
	if long == s.long {
		return nil
	}
	stale := s.tokens
	s.tokens, s.long = nil, long
	return s.feed(ctx, stale)
}

// Next appends at least one token and returns the likeliest to follow, with all the logits if they are wanted.
// They are the caller's to change, until the next call.
func (s *Sequence) Next(ctx context.Context, tokens []int, wantLogits bool) (best int, logits []float32, err error) {
	if err := s.next(ctx, tokens, wanted{rows: 1, logits: wantLogits}); err != nil {
		return 0, nil, err
	}
	return s.batch.choice(), codec.View[float32](s.batch.logits.Data), nil
}

// next appends at least one token. Only the last chunk has outputs.
func (s *Sequence) next(ctx context.Context, tokens []int, want wanted) error {
	if err := s.prepare(ctx, len(tokens)); err != nil {
		return err
	}
	for chunk := s.engine.config.Chunk; len(tokens) > chunk; tokens = tokens[chunk:] {
		if err := s.step(ctx, tokens[:chunk], wanted{}); err != nil {
			return err
		}
	}
	return s.step(ctx, tokens, want)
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
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	e.settle()
	if err := s.usable(ctx); err != nil {
		return err
	}
	if err := s.run(ctx, tokens, want); err != nil {
		return err
	}
	if err := s.batch.check(); err != nil {
		return err
	}
	s.tokens = append(s.tokens, tokens...)
	return nil
}

func (s *Sequence) usable(ctx context.Context) error {
	if ctx.Err() == nil && s.losses != s.engine.losses {
		return fmt.Errorf("%w, and the KV cache with it", ir.ErrDeviceLost)
	}
	return ctx.Err()
}

// run gives the session the tokens that come after the sequence's own.
func (s *Sequence) run(ctx context.Context, tokens []int, want wanted) error {
	s.batch.reset()
	s.batch.add(s, tokens, want.rows)
	return s.engine.noteLoss(s.batch.run(ctx, s.engine.session, want))
}
