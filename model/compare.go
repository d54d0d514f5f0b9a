package model

import (
	"context"
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// CompareOptions says what [Model.Compare] runs.
type CompareOptions struct {
	// Tokens is the prompt. The default is a short sentence, or random ids for a model with no tokenizer.
	Tokens []int
	// Decode is how many greedy steps follow the prompt. A step takes other kernels than a prompt does.
	Decode int
	// Against is where drift is measured from: "reference" (the default) or "cpu", which is faster.
	Against string
}

// The default prompt is long enough to be multiplied as a matrix, and short enough for the reference.
const (
	samplePrompt = "The sky is blue because the air scatters short waves of light most."
	sampleTokens = 12
)

// Compare runs the model's own program on its device, and checks each kernel against the reference.
// It also measures each node's drift and its error from quantization. The host holds one layer's weights at a time.
func (m *Model) Compare(ctx context.Context, opts CompareOptions) (*runtime.Comparison, error) {
	if opts.Decode < 0 {
		return nil, fmt.Errorf("the count of decode steps must not be %d", opts.Decode)
	}
	if opts.Decode > 0 && m.IsEncoder() {
		return nil, errNoDecodeSteps
	}
	tokens := opts.Tokens
	if tokens == nil {
		if tokens = m.randomTokens(sampleTokens); m.text.err == nil {
			tokens = m.text.tokenizer.Encode(samplePrompt, true)
		}
		tokens = tokens[:min(len(tokens), sampleTokens, max(m.info.Context-opts.Decode, 1))]
	}
	if err := m.checkTokens(tokens, 0); err != nil {
		return nil, err
	}
	if opts.Decode > m.info.Context-len(tokens) {
		return nil, fmt.Errorf("%d tokens of prompt and %d decode steps are %w of %d", len(tokens), opts.Decode, ErrTooLong, m.info.Context)
	}
	unquantized, err := m.unquantized()
	if err != nil {
		return nil, err
	}
	settings := runtime.CompareOptions{
		Against: opts.Against, Unquantized: unquantized.sealed(),
		Progress: m.comparing(codec.CeilDiv(len(tokens), m.engine.Chunk()) + opts.Decode),
	}
	return m.session.Compare(ctx, settings, func(ctx context.Context) error {
		err := m.greedySteps(ctx, tokens, opts.Decode)
		if errors.Is(err, engine.ErrNaN) {
			return nil // the comparison shows where it arose
		}
		return err
	})
}

// greedySteps runs a prompt, and then that many of the likeliest tokens.
func (m *Model) greedySteps(ctx context.Context, tokens []int, steps int) error {
	if m.IsEncoder() {
		return m.prefill(ctx, tokens)
	}
	s := m.engine.Start(len(tokens) + steps)
	defer s.Close()
	best, _, err := s.Next(ctx, tokens, true)
	for i := 0; i < steps && err == nil; i++ {
		best, _, err = s.Next(ctx, []int{best}, true)
	}
	return err
}

// unquantized returns the graph with its weights as stored, and everything else in f32.
func (m *Model) unquantized() (*net, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, fmt.Errorf("the model is %w", ErrClosed)
	}
	return newNet(m.config, m.set, recipe{context: m.info.Context, cache: tensor.F32})
}

// comparing returns a function that reports the progress of each of some runs, in percent of them all.
func (m *Model) comparing(runs int) func(done, total int) {
	finished := 0
	return func(done, total int) {
		if m.report != nil {
			m.report(Progress{Task: "comparing", Done: int64(100 * (finished*total + done) / (runs * total)), Total: 100})
		}
		finished += done / total
	}
}
