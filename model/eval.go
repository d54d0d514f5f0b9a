package model

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/model/internal/engine"
)

// EvalOptions says what [Evaluate] compares.
type EvalOptions struct {
	// Options loads each model. Its Context is the length of a chunk: by default 512, or the model's limit if that is less.
	// The base is always loaded as stored.
	Options
	// Schemes lists the schemes to measure. If it is empty, Options.Scheme is the only one.
	Schemes []string
	// Budgets and Methods do the same for Options.Bits and Options.Method. Each combination is measured, with schemes
	// changing slowest and methods fastest.
	Budgets []float64
	Methods []string
	// Base names the model to compare with, which must have the same tokens. The default is the model itself.
	Base string
	// Chunks is how many chunks to score, from the start of the text. The default is all.
	Chunks int
}

// Evaluation is how well a model predicts a text in one scheme. A figure that does not exist is NaN: the standard error
// of one token, or any figure of a scheme that failed or whose logits were NaN.
type Evaluation struct {
	// Model is what was measured, and Base what it was compared with. Their Context is the length of a chunk.
	Model, Base Info
	// Label is the scheme as it was given, with the budget and method if there were any.
	Label string
	// Tokens counts the predictions that were scored, over that many Chunks.
	Chunks, Tokens int

	Perplexity, PerplexityStdErr         float64
	BasePerplexity, BasePerplexityStdErr float64
	// KL is the mean of KL(base ‖ model), in nats.
	KL, KLStdErr float64
	// Top1Agreement is the share of positions, from 0 to 1, at which both find the same token likeliest.
	Top1Agreement float64
}

// Evaluate measures a model's perplexity on a text in each scheme, and how far each strays from the base. As
// llama-perplexity does, it cuts the text into chunks of n tokens, and scores positions n/2 to n−2 of each against the next
// token. BOS replaces a chunk's first token if the tokenizer adds one.
//
// One model is loaded at a time, and the base runs once. Its predictions wait in a temporary file, of two bytes for each
// logit scored, in $TMPDIR or else the user's cache folder.
//
// There is a result for each combination, in order. A scheme that fails does not stop the others, and its error is returned
// beside them. NaN logits get only a warning. A cancelled call returns the results so far.
func Evaluate(ctx context.Context, name, text string, opts EvalOptions) ([]Evaluation, error) {
	if opts.Logger != nil {
		opts.Logger = slog.New(withoutRepeats{opts.Logger.Handler(), new(sync.Map)})
	}
	p, err := planEval(ctx, name, text, opts)
	if err != nil {
		return nil, err
	}
	e := evaluator{evalPlan: p, best: make([]int, p.text.scored())}
	if slices.ContainsFunc(p.schemes, func(s *subject) bool { return !s.isBase }) {
		if e.store, err = newLogitStore(p.text.scored(), p.base.vocab.Size, p.base.opts.Logger); err != nil {
			return nil, err
		}
		defer e.store.Close()
	}
	base, err := e.runBase(ctx)
	if err != nil {
		return nil, fmt.Errorf("the base model: %w", err)
	}
	var results []Evaluation
	var failures []error
	for _, s := range p.schemes {
		result, err := e.runScheme(ctx, s, base)
		switch {
		case err != nil && ctx.Err() != nil:
			return results, ctx.Err()
		case errors.Is(err, engine.ErrNaN): // a finding about the scheme, not a failure to measure it
			s.opts.Logger.Warn(fmt.Sprintf("%s has no figures: %v", s.label, err))
		case err != nil:
			failures = append(failures, fmt.Errorf("%s has no figures: %w", s.label, err))
		}
		result.Label = s.label
		results = append(results, result)
	}
	return results, errors.Join(failures...)
}

// withoutRepeats drops the lines that each load would say again, such as the choice of device.
type withoutRepeats struct {
	slog.Handler
	said *sync.Map
}

func (h withoutRepeats) Handle(ctx context.Context, r slog.Record) error {
	if _, said := h.said.LoadOrStore(r.Message, true); said && r.Level == slog.LevelInfo && r.NumAttrs() == 0 {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

// evaluator carries the base's predictions to the schemes.
type evaluator struct {
	*evalPlan
	best  []int       // the base's likeliest token at each scored position
	store *logitStore // nil if nothing differs from the base
}

// runBase returns the base's comparison with itself.
func (e *evaluator) runBase(ctx context.Context) (Evaluation, error) {
	losses := make([]float64, len(e.best))
	info, err := e.run(ctx, e.base, func(first int, rows [][]float32) error {
		eachRow(rows, func(i int, row []float32) {
			d := softmax(row)
			losses[first+i], e.best[first+i] = d.loss(e.text.target(first+i)), d.best
		})
		if e.store == nil {
			return nil
		}
		return e.store.write(first, rows)
	})
	if err != nil {
		return Evaluation{}, err
	}
	r := Evaluation{Model: info, Base: info, Chunks: len(e.text.chunks), Tokens: len(losses), Top1Agreement: 1}
	r.Perplexity, r.PerplexityStdErr = perplexity(losses)
	r.BasePerplexity, r.BasePerplexityStdErr = r.Perplexity, r.PerplexityStdErr
	return r, nil
}

// runScheme returns r, the base's result, with a scheme's figures in place of the base's own.
func (e *evaluator) runScheme(ctx context.Context, s *subject, r Evaluation) (_ Evaluation, err error) {
	if s.isBase {
		return r, nil
	}
	losses, divergences, agreements := make([]float64, r.Tokens), make([]float64, r.Tokens), make([]float64, r.Tokens)
	r.Model, err = e.run(ctx, s, func(first int, rows [][]float32) error {
		base, err := e.store.read(first, len(rows))
		if err != nil {
			return err
		}
		eachRow(rows, func(i int, row []float32) {
			d := softmax(row)
			losses[first+i], divergences[first+i] = d.loss(e.text.target(first+i)), e.store.divergence(base[i], d)
			if d.best == e.best[first+i] {
				agreements[first+i] = 1
			}
		})
		return nil
	})
	if err != nil { // one NaN voids each mean
		losses[0], divergences[0], agreements[0] = math.NaN(), math.NaN(), math.NaN()
	}
	r.Perplexity, r.PerplexityStdErr = perplexity(losses)
	r.KL, r.KLStdErr = meanAndError(divergences)
	r.Top1Agreement, _ = meanAndError(agreements)
	return r, err
}

// run loads a model for as long as it takes to visit its logits. first counts the positions scored before rows.
func (e *evaluator) run(ctx context.Context, s *subject, visit func(first int, rows [][]float32) error) (Info, error) {
	m, err := s.load(ctx)
	if err != nil {
		return s.info, err
	}
	defer m.Close()
	done := 0
	advance := func(count int) {
		if done += count; s.opts.Progress != nil {
			s.opts.Progress(Progress{Task: "scoring " + s.label, Done: int64(done), Total: int64(e.text.scored())})
		}
	}
	advance(0)
	for i := 0; i < len(e.text.chunks) && err == nil; i++ {
		err = m.scoreChunk(ctx, e.text.chunks[i], func(_ int, rows [][]float32) error {
			defer advance(len(rows))
			return visit(done, rows)
		})
	}
	return m.Info(), err
}

// scoreChunk visits the logits of positions n/2 to n−2. The last token is only a target.
func (m *Model) scoreChunk(ctx context.Context, chunk []int, visit func(position int, rows [][]float32) error) error {
	half, last := len(chunk)/2, len(chunk)-1
	s := m.engine.Start(last)
	defer s.Close()
	// With all its pages from the start, the pool does not move between the halves.
	if err := s.Reserve(ctx, last); err != nil {
		return err
	}
	if err := s.Feed(ctx, chunk[:half]); err != nil {
		return err
	}
	return s.ScoreSteps(ctx, chunk[half:last], visit)
}

// eachRow calls visit in parallel, since a row's exponentials can take longer than a GPU took to compute it.
func eachRow(rows [][]float32, visit func(i int, row []float32)) {
	_ = parallel.Ranges(len(rows), len(rows[0]), func(lo, hi int) error { // the body cannot fail
		for i := lo; i < hi; i++ {
			visit(i, rows[i])
		}
		return nil
	})
}
