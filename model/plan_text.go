package model

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/model/internal/calibrate"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// How much text calibration runs: all of it for GPTQ, and the starts of a few sequences for sensitivity.
const (
	sampleSequences, sampleLength = 32, 512
	measuredLength                = 256
	// fewTokens is too little to tell much of a model.
	fewTokens = 2048
)

// corpus is the caller's text to calibrate on, if any.
type corpus struct {
	text   string
	tokens [][]int
}

func (s corpus) given() bool { return s.text != "" || s.tokens != nil }

func (s corpus) check() error {
	switch {
	case s.text != "" && s.tokens != nil:
		return errors.New("there are both a text and tokens to calibrate on: give one")
	case s.given() && strings.TrimSpace(s.text) == "" && !slices.ContainsFunc(s.tokens, func(ids []int) bool { return len(ids) > 0 }):
		return errors.New("the calibration text is empty: give some, or none for the model to write its own")
	}
	return nil
}

// measuredSequences is more for GPTQ, whose costs come from a Hessian.
func (r recipe) measuredSequences() int {
	if r.method == quant.GPTQ {
		return 16
	}
	return 8
}

func (r recipe) sampleShape() (sequences, length int) {
	if r.method == quant.GPTQ {
		return sampleSequences, r.context
	}
	return r.measuredSequences(), min(measuredLength, r.context)
}

// measured returns the part of the text on which sensitivity is measured.
func (r recipe) measured(text [][]int) [][]int {
	starts := make([][]int, len(text))
	for i, ids := range text {
		starts[i] = ids[:min(len(ids), measuredLength)]
	}
	return spread(starts, r.measuredSequences()*min(measuredLength, r.context))
}

// spread returns sequences from all over a text, of about that many tokens in all.
func spread(text [][]int, tokens int) (chosen [][]int) {
	total := tokensIn(text)
	count := min((tokens*len(text)+total-1)/total, len(text))
	for i := range count {
		chosen = append(chosen, text[i*len(text)/count])
	}
	return chosen
}

func tokensIn(text [][]int) (total int) {
	for _, ids := range text {
		total += len(ids)
	}
	return total
}

// sampleText returns the sequences to calibrate on.
func (l *loader) sampleText(ctx context.Context, r recipe, device *runtime.Device, draft *net) ([][]int, error) {
	t, err := fetchText(ctx, l.checkpoint, l.opts.Logger)
	if err != nil {
		return nil, err
	}
	var start []int // BOS, if the tokenizer adds it
	if t.err == nil && (&Tokenizer{t.tokenizer}).addsBOS() {
		start = t.tokenizer.Encode("a", true)[:1]
	}
	sequences, length := r.sampleShape()
	if !r.sample.given() {
		return l.generateText(ctx, r, device, draft.generatorCode(), start)
	}
	var text [][]int
	for _, ids := range r.sample.tokens {
		text = slices.AppendSeq(text, slices.Chunk(ids, length))
	}
	if r.sample.text != "" {
		if t.err != nil {
			return nil, fmt.Errorf("the calibration text cannot be read: %w", t.err)
		}
		for ids := range slices.Chunk(t.tokenizer.Encode(r.sample.text, false), max(length-len(start), 1)) {
			text = append(text, slices.Concat(start, ids)[:min(len(start)+len(ids), length)])
		}
	}
	if len(text) == 0 {
		return nil, errors.New("the calibration text gives no tokens")
	}
	for _, id := range slices.Concat(text...) {
		if id < 0 || id >= l.vocab.Size {
			return nil, fmt.Errorf("the calibration text has the id %d, but the vocab_size of %s is %d", id, l.name, l.vocab.Size)
		}
	}
	if have := tokensIn(text); have < min(fewTokens, sequences*length) {
		l.opts.Logger.Warn(fmt.Sprintf("the calibration text has only %d of the %d tokens that would be used: with none, the model writes its own", have, sequences*length))
	}
	return spread(text, sequences*length), nil
}

// generatorCode is the type of the weights that write the text. Those of a large model are no wider than its result is likely to be.
func (n *net) generatorCode() tensor.DType {
	if n.parameters() > 2e9 {
		return tensor.Int4
	}
	return tensor.Int8
}

// generateText has the model continue random tokens.
func (l *loader) generateText(ctx context.Context, r recipe, device *runtime.Device, code tensor.DType, start []int) ([][]int, error) {
	scheme, _ := quant.ParseScheme(code.String())
	n, err := newNet(l.config, l.set, recipe{scheme: scheme.ForMethod(quant.Search), context: r.context, integerGroup: device.Info().ActivationGroup})
	if err != nil {
		return nil, err
	}
	sequences, length := r.sampleShape()
	text, random := make([][]int, sequences), rand.New(rand.NewPCG(1, 1))
	for i := range text {
		text[i] = append(slices.Clone(start), random.IntN(l.vocab.Size))[:min(len(start)+1, length)]
	}
	return calibrate.Generate(ctx, l.job(device, n, text, "writing calibration text"), length)
}
