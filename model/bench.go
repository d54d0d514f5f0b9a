package model

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/vkquant/vkquant/runtime"
)

// BenchPrefill times repeats of a prompt of random tokens, as llama-bench does: after one pass to warm up,
// each from an empty cache to the last token's logits. Only the index of their greatest leaves the device.
func (m *Model) BenchPrefill(ctx context.Context, tokens, repeats int) ([]time.Duration, error) {
	return m.bench(ctx, tokens, tokens, repeats, m.prefill)
}

// BenchDecode times repeats of greedy decoding, each from an empty cache and one random token, after two tokens to warm up.
// Every step computes logits, as in llama-bench. But that feeds random tokens, chooses none, and waits for each step
// before it submits the next. This runs as [Model.Generate] does: the device chooses each token, and a GPU is given the
// next step before the last is read.
func (m *Model) BenchDecode(ctx context.Context, tokens, repeats int) ([]time.Duration, error) {
	return m.bench(ctx, tokens, min(tokens, 2), repeats, func(ctx context.Context, ids []int) error { return m.decode(ctx, ids, tokens) })
}

func (m *Model) bench(ctx context.Context, tokens, warmUp, repeats int, pass func(context.Context, []int) error) ([]time.Duration, error) {
	if tokens < 1 || repeats < 1 {
		return nil, fmt.Errorf("a benchmark needs at least 1 token and 1 repeat, not %d and %d", tokens, repeats)
	}
	if err := m.checkLength(tokens, 0); err != nil {
		return nil, err
	}
	ids := m.randomTokens(tokens)
	if err := pass(ctx, ids[:warmUp]); err != nil {
		return nil, err
	}
	var times []time.Duration
	for range repeats {
		start := time.Now()
		if err := pass(ctx, ids); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	return times, nil
}

// Profile times each kernel in the phases "prefill" and "decode", which are those of [Model.BenchPrefill] and
// [Model.BenchDecode]. A count of 0 leaves its phase out.
func (m *Model) Profile(ctx context.Context, prefill, decode int) (*runtime.Profile, error) {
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

// decode makes a step for each id, though it feeds only the first. It takes the pages for room tokens at the start,
// so that every step runs the program that the first compiled.
func (m *Model) decode(ctx context.Context, ids []int, room int) error {
	if m.IsEncoder() {
		return errNoDecodeSteps
	}
	s := m.engine.Start(room)
	defer s.Close()
	err := s.Reserve(ctx, room)
	reply := s.Continue(ctx, ids[:1], len(ids), nil)
	for i := 0; i < len(ids) && err == nil; i++ {
		_, err = reply.Next()
	}
	return err
}
