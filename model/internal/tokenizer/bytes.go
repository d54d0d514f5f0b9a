package tokenizer

import (
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// Special returns how a special token is spelt, or "" for any other.
func (t *Tokenizer) Special(id int) string {
	if !t.special[id] {
		return ""
	}
	return t.tokens[id]
}

// Bytes returns what a token adds in the middle of a text. Unlike a Stream it keeps the parts of a character.
func (t *Tokenizer) Bytes(id int) []byte {
	if id < 0 || id >= t.Size() {
		return nil
	}
	// What a second copy adds has the leading space that the start of a text loses.
	text := strings.TrimPrefix(t.Decode([]int{id, id}, false), t.Decode([]int{id}, false))
	if !strings.ContainsRune(text, utf8.RuneError) {
		return []byte(text)
	}
	token := t.tokens[id]
	if digits, ok := strings.CutPrefix(token, "<0x"); ok {
		if b, err := hex.DecodeString(strings.TrimSuffix(digits, ">")); err == nil {
			return b
		}
	}
	return []byte(unspellBytes(token))
}
