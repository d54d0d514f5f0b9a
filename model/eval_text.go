package model

import (
	"errors"
	"fmt"
	"slices"
)

// leastChunk is the shortest chunk that has a position from n/2 to n−2.
const leastChunk = 3

// evalText is a text in chunks of one length.
type evalText struct{ chunks [][]int }

// cutText makes at most limit chunks, or all if that is 0, and drops the rest. It changes ids.
func cutText(t *Tokenizer, ids []int, length, limit int) (evalText, error) {
	count := len(ids) / length
	if count == 0 {
		advice := "give a longer text"
		if len(ids) >= leastChunk {
			advice += fmt.Sprintf(", or a context of %d or less", len(ids))
		}
		return evalText{}, fmt.Errorf("the text fills only %d of the %d tokens of one chunk: %s", len(ids), length, advice)
	}
	if limit > 0 {
		count = min(count, limit)
	}
	chunks := slices.Collect(slices.Chunk(ids[:count*length], length))
	if t.addsBOS() {
		for _, chunk := range chunks {
			chunk[0] = ids[0]
		}
	}
	return evalText{chunks}, nil
}

func (t *Tokenizer) addsBOS() bool {
	plain, framed := t.inner.Encode("a", false), t.Encode("a")
	return !slices.Equal(plain, framed[:len(plain)])
}

// perChunk returns how many positions of a chunk are scored.
func (t evalText) perChunk() int { return (len(t.chunks[0]) - 1) - len(t.chunks[0])/2 }

func (t evalText) scored() int { return len(t.chunks) * t.perChunk() }

// target returns the token that follows the i-th scored position.
func (t evalText) target(i int) int {
	chunk := t.chunks[i/t.perChunk()]
	return chunk[len(chunk)/2+i%t.perChunk()+1]
}

// sameTokens reports how other differs from t, which gave ids for text. Special tokens that the text lacks may differ,
// since fine-tunes rename the spare ones.
func (t *Tokenizer) sameTokens(other *Tokenizer, text string, ids []int) error {
	for id := range min(t.inner.Size(), other.inner.Size()) {
		if a, b := t.inner.Decode([]int{id}, true), other.inner.Decode([]int{id}, true); a != b && a != "" && b != "" {
			return fmt.Errorf("the id %d is %q in the base and %q in the model", id, b, a)
		}
	}
	if t.addsBOS() != other.addsBOS() {
		return errors.New("only one of their tokenizers adds BOS")
	}
	if !slices.Equal(ids, other.Encode(text)) {
		return errors.New("their tokenizers give the text different ids")
	}
	return nil
}
