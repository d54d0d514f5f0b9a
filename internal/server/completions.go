package server

import (
	"context"
	"fmt"
	"math"
	"slices"
)

func (s *Server) completions(ctx context.Context, w *response, f *fields) error {
	const defaultTokens = 16 // as at OpenAI
	c := completion{settings: s.takeSettings(f), format: format{
		idPrefix: "cmpl-", whole: "text_completion", chunk: "text_completion", choice: textChoice, scoresAll: true,
	}}
	c.request.MaxTokens, c.top = or(number(f, "max_tokens", 0, math.MaxInt), defaultTokens), number(f, "logprobs", 0, maxTop)
	c.silent = c.request.MaxTokens == 0
	inputs, echo := s.takeInputs(f, "prompt", maxChoices/c.n), f.flag("echo")
	if err := f.finish(unsupported{"suffix": {`""`}, "best_of": {fmt.Sprint(c.n), "1"}}); err != nil {
		return err
	}
	// Every prompt is checked before a stream begins for any.
	for _, in := range inputs {
		if in.tokens == nil {
			in.tokens = s.tokenizer.Encode(in.text)
		} else {
			in.text = s.tokenizer.Decode(in.tokens)
		}
		if len(in.tokens) == 0 {
			return badField(in.field, "invalid_value", "is empty")
		}
		if most := s.info.Context - min(c.request.MaxTokens, 1); len(in.tokens) > most {
			return badField(in.field, "context_length_exceeded", "has %d tokens, and a context of %d has room for %d", len(in.tokens), s.info.Context, most)
		}
		c.prompts = append(c.prompts, prompt{input: in, echo: echo})
	}
	return s.complete(ctx, w, c)
}

func textChoice(p piece, _ bool) object {
	if p.scores == nil {
		return object{"text": p.text}
	}
	count := len(p.scores)
	tokens, offsets, logprobs, tops := make([]string, count), make([]int, count), make([]*float64, count), make([]map[string]float64, count)
	for i, one := range p.scores {
		if tokens[i], offsets[i] = one.spelling("bytes:"), one.offset; one.first {
			continue
		}
		// Of two tokens that are spelt alike, the likelier is kept.
		logprobs[i], tops[i] = &one.logprob, map[string]float64{tokens[i]: one.logprob}
		for _, other := range slices.Backward(one.top) {
			tops[i][other.spelling("bytes:")] = other.logprob
		}
	}
	return object{"text": p.text, "logprobs": object{"tokens": tokens, "text_offset": offsets, "token_logprobs": logprobs, "top_logprobs": tops}}
}
