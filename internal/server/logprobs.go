package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/vkquant/vkquant/model"
)

// leastLogprob is what OpenAI gives for a token that is too unlikely to say. JSON has no infinity.
const leastLogprob = -9999

// candidate is a token and its log probability.
type candidate struct {
	bytes   []byte
	logprob float64
}

// score is a token of a text, and the likeliest in its place.
type score struct {
	candidate
	top []candidate
	// offset counts the characters before it, from the start of the prompt.
	offset int
	// first marks the first token of a prompt, which nothing predicts.
	first bool
}

// scorer turns a reply's logits into scores, and holds them until their text is shown. A nil one has none.
type scorer struct {
	tokenizer   *model.Tokenizer
	top, offset int
	held        []score
}

func newScorer(tokenizer *model.Tokenizer, top int, prompt string) *scorer {
	return &scorer{tokenizer: tokenizer, top: top, offset: utf8.RuneCountInString(prompt)}
}

func (s *scorer) observe(id int, logits []float32) error {
	one := s.score(id, logits)
	if one.offset = s.offset; !s.tokenizer.IsSpecial(id) { // which has no text in a reply
		s.offset += characters(one.bytes)
	}
	s.held = append(s.held, one)
	return nil
}

// drain moves the held scores to the end of a list.
func (s *scorer) drain(list []score) []score {
	if s != nil {
		list, s.held = append(list, s.held...), s.held[:0]
	}
	return list
}

// prompt returns the scores of a prompt's own tokens.
func (s *scorer) prompt(ctx context.Context, m Model, in input) (scores []score, err error) {
	scores = []score{{candidate: candidate{bytes: s.tokenizer.Bytes(in.tokens[0])}, first: true}}
	err = m.Logits(ctx, in.tokens, func(position int, logits []float32) error {
		if position+1 < len(in.tokens) {
			scores = append(scores, s.score(in.tokens[position+1], logits))
		}
		return nil
	})
	rest, offset := in.text, 0
	for i, one := range scores {
		// The text has no BOS, and may lack the space that its first token has.
		spelt := string(one.bytes)
		if !strings.HasPrefix(rest, spelt) {
			spelt = strings.TrimPrefix(spelt, " ")
		}
		if scores[i].offset = offset; strings.HasPrefix(rest, spelt) {
			rest, offset = rest[len(spelt):], offset+characters([]byte(spelt))
		}
	}
	return scores, err
}

func (s *scorer) score(id int, logits []float32) score {
	best := likeliest(logits, max(s.top, 1))
	peak, sum := float64(logits[best[0]]), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - peak)
	}
	of := func(id int) candidate {
		// Max takes the floor for the NaN that infinite logits give.
		return candidate{s.tokenizer.Bytes(id), slices.MaxFunc([]float64{float64(logits[id]) - peak - math.Log(sum), leastLogprob}, cmp.Compare)}
	}
	one := score{candidate: of(id)}
	for _, id := range best[:min(s.top, len(best))] {
		one.top = append(one.top, of(id))
	}
	return one
}

// likeliest returns the ids of the count greatest logits, in order, with ties to the lower id.
func likeliest(logits []float32, count int) (ids []int) {
	for id, logit := range logits {
		at := len(ids)
		for at > 0 && logit > logits[ids[at-1]] {
			at--
		}
		if at < count {
			ids = slices.Insert(ids[:min(len(ids), count-1)], at, id)
		}
	}
	return ids
}

// characters counts those that start in some bytes.
func characters(bytes []byte) (count int) {
	for _, b := range bytes {
		if utf8.RuneStart(b) {
			count++
		}
	}
	return count
}

// spelling is the token as a JSON string can hold it. As at OpenAI, a part of a character is escaped, after a prefix.
func (c candidate) spelling(prefix string) string {
	if utf8.Valid(c.bytes) {
		return string(c.bytes)
	}
	for _, b := range c.bytes {
		prefix += fmt.Sprintf(`\x%02x`, b)
	}
	return prefix
}
