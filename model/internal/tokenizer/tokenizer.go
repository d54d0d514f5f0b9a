// Package tokenizer turns text into token ids and back, as a tokenizer.json describes.
//
// Text passes through these stages, one to a file:
//
//	added tokens → normalizer → normalized added tokens → pre-tokenizer → model → post-processor
//
// Character classes and normal forms follow Go's Unicode tables. The tokenizers library has newer classes and older
// normal forms, so ids can differ round the rare characters that only one side knows.
package tokenizer

import (
	"slices"
	"strings"
)

// model turns one pre-tokenized word into ids.
type model interface {
	appendWord(ids []int, word string) []int
}

// Tokenizer is immutable, and so safe for concurrent use.
type Tokenizer struct {
	ids     map[string]int // the model's vocabulary
	tokens  []string       // by id, added tokens included; "" for a gap
	added   map[string]addedToken
	special map[int]bool

	raw, normalized matcher
	normalize       normalizer
	preTokenize     preTokenizer
	model           model
	frame           frame
	decoders        []decoder
}

// Encode returns the ids of text. Special tokens written in the text are always recognized; addSpecial also adds those,
// such as BOS, that the post-processor puts round it. Pass false for a rendered chat template, which has its own.
// Invalid UTF-8 is read as U+FFFD.
func (t *Tokenizer) Encode(text string, addSpecial bool) []int {
	ids := make([]int, 0, len(text)/4+2)
	if addSpecial {
		ids = append(ids, t.frame.before...)
	}
	token := func(id int) { ids = append(ids, id) }
	word := func(p piece) { ids = t.model.appendWord(ids, p.text) }
	t.raw.split(piece{strings.ToValidUTF8(text, "\ufffd"), true}, token, func(p piece) {
		p.text = t.normalize(p.text)
		t.normalized.split(p, token, func(p piece) { t.preTokenize(p, word) })
	})
	if addSpecial {
		ids = append(ids, t.frame.after...)
	}
	return ids
}

// EncodeAtMost is Encode with the special tokens, which stay when the text is cut to fit the limit.
// The text loses its end, or with keepEnd its start.
func (t *Tokenizer) EncodeAtMost(text string, limit int, keepEnd bool) (ids []int, dropped int) {
	ids = t.Encode(text, false)
	dropped = min(max(len(t.frame.before)+len(ids)+len(t.frame.after)-limit, 0), len(ids))
	if keepEnd {
		ids = ids[dropped:]
	} else {
		ids = ids[:len(ids)-dropped]
	}
	return slices.Concat(t.frame.before, ids, t.frame.after), dropped
}

// Decode returns the text of ids, as a Stream would give it.
func (t *Tokenizer) Decode(ids []int, skipSpecial bool) string {
	var text strings.Builder
	s := t.NewStream(skipSpecial)
	for _, id := range ids {
		text.WriteString(s.Next(id))
	}
	text.WriteString(s.Flush())
	return text.String()
}

// ID returns the id of a token as the vocabulary spells it, such as "<|im_end|>" or "Ġsky".
func (t *Tokenizer) ID(token string) (int, bool) {
	if a, ok := t.added[token]; ok {
		return a.id, true
	}
	id, ok := t.ids[token]
	return id, ok
}

// Size is one more than the largest id. A model's embedding table may be padded beyond it.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// piece is a part of the text. first says that it starts where the whole text does.
type piece struct {
	text  string
	first bool
}

// emit passes on text[start:end], unless it is empty.
func (p piece) emit(start, end int, yield func(piece)) {
	if start < end {
		yield(piece{p.text[start:end], p.first && start == 0})
	}
}
