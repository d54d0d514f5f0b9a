package model

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/runtime"
)

// BenchOptions says what [Model.Bench] times.
type BenchOptions struct {
	// Prefill and Decode count tokens. A count of 0 leaves its test out.
	Prefill, Decode int
	// Depth is how many random tokens the KV cache holds when each repeat starts. They are computed once, and not timed.
	Depth   int
	Repeats int
}

// Timings has the time of each repeat of a test.
type Timings struct {
	Prefill, Decode []time.Duration
}

// Bench times two tests, which follow llama-bench's.
//
// Prefill takes a prompt of random tokens to the last one's logits, after one pass to warm up. Only the index of their
// greatest leaves the device.
//
// Decode is greedy, from one random token, after two tokens to warm up. Every step computes logits, as in llama-bench.
// But that feeds random tokens, chooses none, and waits for each step before it submits the next. This runs as
// [Model.Generate] does: the device chooses each token, and a GPU is given the next step before the last is read.
func (m *Model) Bench(ctx context.Context, opts BenchOptions) (times Timings, err error) {
	if err := m.checkBench(opts); err != nil {
		return times, err
	}
	ids := m.randomTokens(opts.Depth + max(opts.Prefill, opts.Decode))
	held, fresh := ids[:opts.Depth], ids[opts.Depth:]
	if m.IsEncoder() {
		times.Prefill, err = timePasses(opts.Repeats, fresh, len(fresh), nil, func(ids []int) error { return m.prefill(ctx, ids) })
		return times, err
	}
	s := m.engine.Start(len(ids))
	defer s.Close()
	// The pool grows now, since that would discard the programs that a warm-up compiled.
	if err := s.Reserve(ctx, len(ids)); err != nil {
		return times, err
	}
	if err := s.Feed(ctx, held); err != nil {
		return times, err
	}
	rewind := func(room int) func() error {
		return func() error { return s.Rewind(ctx, opts.Depth, room) }
	}
	times.Prefill, err = timePasses(opts.Repeats, fresh[:opts.Prefill], opts.Prefill, rewind(opts.Prefill), func(ids []int) error {
		_, _, err := s.Next(ctx, ids, false)
		return err
	})
	if err != nil {
		return times, err
	}
	times.Decode, err = timePasses(opts.Repeats, fresh[:opts.Decode], min(opts.Decode, 2), rewind(opts.Decode), func(ids []int) error {
		return decodeSteps(ctx, s, ids)
	})
	return times, err
}

func (m *Model) checkBench(opts BenchOptions) error {
	tokens, limit := max(opts.Prefill, opts.Decode), m.engine.ShortLimit()
	switch {
	case tokens < 1 || opts.Repeats < 1 || min(opts.Prefill, opts.Decode, opts.Depth) < 0:
		return fmt.Errorf("a benchmark needs at least 1 token and 1 repeat, and no negative count, not %+v", opts)
	case m.IsEncoder() && opts.Decode > 0:
		return errNoDecodeSteps
	case m.IsEncoder() && opts.Depth > 0:
		return errors.New("an encoder has no KV cache to fill: leave the depth out")
	case opts.Depth > 0 && opts.Depth > m.info.Context-tokens:
		return fmt.Errorf("a run of %d tokens at a depth of %d is %w of %d", tokens, opts.Depth, ErrTooLong, m.info.Context)
	case opts.Depth > 0 && opts.Depth <= limit && limit < opts.Depth+tokens:
		return fmt.Errorf("past %d tokens this model computes its whole cache again, which the benchmark would time: use a depth over that", limit)
	}
	return m.checkLength(tokens, 0)
}

// timePasses times repeats of a pass over ids, after one over the first warmUp of them. Any reset comes before each, untimed.
func timePasses(repeats int, ids []int, warmUp int, reset func() error, pass func([]int) error) (times []time.Duration, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	for count := warmUp; len(times) <= repeats; count = len(ids) {
		if reset != nil {
			if err := reset(); err != nil {
				return nil, err
			}
		}
		start := time.Now()
		if err := pass(ids[:count]); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	return times[1:], nil
}

// ProfileOptions says what [Model.Profile] times.
type ProfileOptions struct {
	// Prefill and Decode count tokens. A count of 0 leaves its phase out.
	Prefill, Decode int
}

// Profile times each kernel in the phases "prefill" and "decode", which are those of [Model.Bench].
func (m *Model) Profile(ctx context.Context, opts ProfileOptions) (*runtime.Profile, error) {
	prefill, decode := opts.Prefill, opts.Decode
	if prefill < 0 || decode < 0 || prefill == 0 && decode == 0 {
		return nil, errors.New("a profile needs at least 1 token to prefill or decode, and no negative count")
	}
	if err := m.checkLength(max(prefill, decode), 0); err != nil {
		return nil, err
	}
	ids := m.randomTokens(max(prefill, decode))
	var phases []runtime.Phase
	add := func(name string, tokens int, pass func(context.Context, []int) error) {
		if tokens > 0 {
			phases = append(phases, runtime.Phase{Name: name, Tokens: tokens, Run: func(ctx context.Context) error { return pass(ctx, ids[:tokens]) }})
		}
	}
	add("prefill", prefill, m.prefill)
	add("decode", decode, func(ctx context.Context, ids []int) error { return m.decode(ctx, ids, decode) })
	return m.session.Profile(ctx, phases)
}

func (m *Model) randomTokens(count int) []int {
	ids, random := make([]int, count), rand.New(rand.NewPCG(0, 0))
	for i := range ids {
		ids[i] = random.IntN(m.info.Vocabulary)
	}
	return ids
}

func (m *Model) prefill(ctx context.Context, ids []int) error {
	if m.IsEncoder() {
		_, err := m.engine.Encode(ctx, ids, nil)
		return err
	}
	s := m.engine.Start(len(ids))
	defer s.Close()
	_, _, err := s.Next(ctx, ids, false)
	return err
}

// decode takes the pages for room tokens at the start, so that every step runs the program that the first compiled.
func (m *Model) decode(ctx context.Context, ids []int, room int) error {
	if m.IsEncoder() {
		return errNoDecodeSteps
	}
	s := m.engine.Start(room)
	defer s.Close()
	if err := s.Reserve(ctx, room); err != nil {
		return err
	}
	return decodeSteps(ctx, s, ids)
}

// decodeSteps makes a step for each id, though it feeds only the first.
func decodeSteps(ctx context.Context, s *engine.Sequence, ids []int) (err error) {
	reply := s.Continue(ctx, engine.Job{Prompt: ids[:1], Count: len(ids)})
	defer reply.Close()
	for i := 0; i < len(ids) && err == nil; i++ {
		_, err = reply.Next()
	}
	return err
}
