package model

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/runtime"
)

// Tune finds the fastest kernel variants for this model's shapes on its GPU, up to its context, and remembers them for
// later runs. It takes the shapes that matter most first, so a deadline on ctx is a budget. See [runtime.Session.Tune].
func (m *Model) Tune(ctx context.Context) (*runtime.Tuning, error) {
	shapes, ids := tuningShapes(m.engine.Chunk(), m.info.Context, m.IsEncoder()), m.randomTokens(m.info.Context)
	progress := func(done int) {
		if m.report != nil {
			m.report(Progress{Task: "tuning", Done: int64(done), Total: int64(len(shapes))})
		}
	}
	defer progress(len(shapes))
	// A sequence serves the next shape too, if that can carry on from it.
	s, reserved := m.engine.Start(0), 0
	defer func() { s.Close() }()
	var phases []runtime.TunePhase
	for i, shape := range shapes {
		prepare := func(ctx context.Context) error {
			if progress(i); m.IsEncoder() {
				return nil
			}
			if shape.context != reserved || shape.before < s.Len() {
				s.Close()
				s, reserved = m.engine.Start(shape.context), shape.context
				if err := s.Reserve(ctx, shape.context); err != nil {
					return err
				}
			}
			return s.Feed(ctx, ids[s.Len():shape.before])
		}
		phases = append(phases, runtime.TunePhase{Prepare: prepare, Run: func(ctx context.Context) error {
			return m.tuningStep(ctx, s, ids[shape.before:][:shape.tokens])
		}})
	}
	return m.session.Tune(ctx, phases)
}

func (m *Model) tuningStep(ctx context.Context, s *engine.Sequence, ids []int) (err error) {
	if m.IsEncoder() {
		_, err = m.engine.Encode(ctx, ids, nil)
	} else {
		_, _, err = s.Next(ctx, ids, false)
	}
	return err
}

// tuningShape is a step of some tokens after others, in a sequence that has pages for a context.
type tuningShape struct{ tokens, before, context int }

// tuningShapes covers the powers of two that programs are compiled for: decoding, a full chunk of prompt, both again at
// each longer context, and then shorter prompts.
func tuningShapes(chunk, limit int, encoder bool) (shapes []tuningShape) {
	const shortest = 256 // all shorter contexts share its programs
	add := func(tokens, context, before int) {
		context = min(context, limit)
		tokens = min(tokens, context)
		if shape := (tuningShape{tokens, min(before, context-tokens), context}); !slices.Contains(shapes, shape) {
			shapes = append(shapes, shape)
		}
	}
	if encoder {
		for tokens := min(8, limit); tokens < 2*limit; tokens *= 2 {
			add(tokens, tokens, 0)
		}
		return shapes
	}
	// A program serves contexts from half its size up, so it is timed three quarters full.
	add(1, shortest, shortest*3/4)
	add(chunk, max(chunk, shortest), 0)
	for context := 2 * shortest; context < 2*limit; context *= 2 {
		full := min(context*3/4, limit-1)
		if context > chunk {
			add(chunk, context, max(full-chunk, 0))
		}
		add(1, context, full)
	}
	for tokens := 2; tokens < chunk; tokens *= 2 {
		add(tokens, max(tokens, shortest), 0)
	}
	return shapes
}
