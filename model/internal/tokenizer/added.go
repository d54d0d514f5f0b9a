package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is cut out of the text whole, before the model sees it.
type addedToken struct {
	id         int
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	LStrip     bool   `json:"lstrip"`
	RStrip     bool   `json:"rstrip"`
	Normalized *bool  `json:"normalized"` // nil means !Special
	Special    bool   `json:"special"`
}

// addTokens registers tokens, a later one replacing the flags of an earlier, and then those of named that are new.
// As in the tokenizers library, ids come from the vocabulary or follow it in order, whatever ids the file states.
func (t *Tokenizer) addTokens(tokens, named []addedToken) {
	t.added, t.special = map[string]addedToken{}, map[int]bool{}
	var order []string
	for i, a := range append(tokens[:len(tokens):len(tokens)], named...) {
		_, seen := t.added[a.Content]
		if a.Content == "" || (seen && i >= len(tokens)) {
			continue
		}
		if !seen {
			order = append(order, a.Content)
		}
		var known bool
		if a.id, known = t.ID(a.Content); !known {
			a.id = len(t.tokens)
			t.tokens = append(t.tokens, a.Content)
		}
		t.added[a.Content] = a
		t.special[a.id] = t.special[a.id] || a.Special
	}
	for _, content := range order {
		a := t.added[content]
		if a.Normalized != nil && *a.Normalized || a.Normalized == nil && !a.Special {
			t.tokens[a.id] = t.normalize(content)
			t.normalized.insert(t.tokens[a.id], &a)
		} else {
			t.raw.insert(content, &a)
		}
	}
}

// matcher is a trie of added tokens, by byte.
type matcher struct {
	next  map[byte]*matcher
	token *addedToken
}

func (m *matcher) insert(text string, token *addedToken) {
	for _, b := range []byte(text) {
		if m.next == nil {
			m.next = map[byte]*matcher{}
		}
		if m.next[b] == nil {
			m.next[b] = &matcher{}
		}
		m = m.next[b]
	}
	if m.token == nil {
		m.token = token
	}
}

// longest returns the longest token that starts text, or nil.
func (m *matcher) longest(text string) (token *addedToken, length int) {
	for i := range len(text) {
		if m = m.next[text[i]]; m == nil {
			break
		}
		if m.token != nil {
			token, length = m.token, i+1
		}
	}
	return token, length
}

// split reports, in order, the tokens in p and the text between them.
func (m *matcher) split(p piece, token func(id int), between func(piece)) {
	text, done := p.text, 0
	for at := 0; at < len(text); {
		a, length := m.longest(text[at:])
		start := at
		at += max(length, 1)
		if a == nil || a.SingleWord && touchesWord(text[:start], text[at:]) {
			continue
		}
		if a.LStrip && start > done {
			start = done + len(strings.TrimRightFunc(text[done:start], unicode.IsSpace))
		}
		p.emit(done, start, between)
		token(a.id)
		done = max(done, at)
		if a.RStrip {
			done = len(text) - len(strings.TrimLeftFunc(text[done:], unicode.IsSpace))
		}
	}
	p.emit(done, len(text), between)
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return isWord(last) || isWord(next)
}

// isWord is \w as Unicode's regular expression standard defines it.
func isWord(r rune) bool {
	return unicode.In(r, unicode.L, unicode.Nd, unicode.M, unicode.Pc, unicode.Nl, unicode.Other_Alphabetic, unicode.Join_Control)
}
