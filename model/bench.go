package model

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// BenchPrefill times repeats of a prompt of random tokens, as llama-bench does: after one pass to warm up,
// each from an empty cache to the last token's logits.
func (m *Model) BenchPrefill(ctx context.Context, tokens, repeats int) ([]time.Duration, error) {
	return m.bench(tokens, repeats, func(ids []int, _ bool) error {
		s := m.engine.Start(tokens)
		defer s.Close()
		_, _, err := s.Next(ctx, ids, true)
		return err
	})
}

// BenchDecode times repeats of feeding random tokens one at a time, as llama-bench does: after one token to warm up,
// each from an empty cache, with logits computed at every step.
func (m *Model) BenchDecode(ctx context.Context, tokens, repeats int) ([]time.Duration, error) {
	return m.bench(tokens, repeats, func(ids []int, warmUp bool) error {
		s := m.engine.Start(tokens)
		defer s.Close()
		// With all its pages from the start, every step runs the program that the warm-up compiled.
		err := s.Reserve(ctx, tokens)
		if warmUp {
			ids = ids[:1]
		}
		for i := 0; i < len(ids) && err == nil; i++ {
			_, _, err = s.Next(ctx, ids[i:i+1], false)
		}
		return err
	})
}

func (m *Model) bench(tokens, repeats int, pass func(ids []int, warmUp bool) error) ([]time.Duration, error) {
	if tokens < 1 || repeats < 1 {
		return nil, fmt.Errorf("a benchmark needs at least 1 token and 1 repeat, not %d and %d", tokens, repeats)
	}
	if err := m.checkLength(tokens, 0); err != nil {
		return nil, err
	}
	ids, random := make([]int, tokens), rand.New(rand.NewPCG(0, 0))
	for i := range ids {
		ids[i] = random.IntN(m.info.Vocabulary)
	}
	if err := pass(ids, true); err != nil {
		return nil, err
	}
	var times []time.Duration
	for range repeats {
		start := time.Now()
		if err := pass(ids, false); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	return times, nil
}
