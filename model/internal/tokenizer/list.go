package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// List describes a tokenizer as GGUF does: by its tokens in the order of their ids, and a few settings.
type List struct {
	Model  Algorithm
	Tokens []Token
	// Before and After go round a text. Unknown has the id of what cannot be spelt, or nothing.
	Before, After, Unknown []int
	NFC                    bool

	// For ByteLevel. Each pattern cuts up the pieces that the one before left. Merges are pairs with a space between.
	Patterns, Merges []string
	WholeWords       bool
	// For SentencePiece: a space goes before the text, and after each token that is cut out whole.
	SpacePrefix bool
	// For WordPiece.
	Lowercase, StripAccents bool
}

// Algorithm is how a word becomes tokens.
type Algorithm int

// ByteLevel merges bytes by rank, SentencePiece merges characters by score, and WordPiece takes the longest match.
const (
	ByteLevel Algorithm = iota
	SentencePiece
	WordPiece
)

// Token is one entry of a List.
type Token struct {
	Text  string
	Kind  Kind
	Score float64
	// TakesSpaces makes a token that is cut out whole swallow the white space after it.
	TakesSpaces bool
}

// Kind is what a token is for.
type Kind int

// Control and Whole tokens are cut out of a text before the rest is looked at, and Control ones are also special.
// Unused ones only pad the list. A Byte is spelt <0xNN>.
const (
	Normal Kind = iota
	Control
	Whole
	Unused
	Byte
)

// FromList builds a tokenizer. The list's ids must be those of its tokens.
func FromList(l List) (t *Tokenizer, err error) {
	t = &Tokenizer{ids: make(map[string]int, len(l.Tokens)), tokens: make([]string, len(l.Tokens)), frame: frame{l.Before, l.After}}
	var added []addedToken
	for id, token := range l.Tokens {
		if token.Kind == Unused || token.Text == "" {
			continue
		}
		t.ids[token.Text], t.tokens[id] = id, token.Text
		// A token that is part of a character would leave the rest of the text invalid.
		if (token.Kind == Control || token.Kind == Whole) && utf8.ValidString(token.Text) {
			added = append(added, addedToken{Content: token.Text, RStrip: token.TakesSpaces, Normalized: new(false), Special: token.Kind == Control})
		}
	}
	s := &spec{Normalizer: &component{Type: "Sequence"}}
	if l.NFC {
		s.Normalizer.Normalizers = []*component{{Type: "NFC"}}
	}
	switch l.Model {
	case ByteLevel:
		t.model, err = l.byteLevel(s, t.ids)
	case SentencePiece:
		t.model = l.sentencePiece(s, t.ids)
	case WordPiece:
		t.model, err = l.wordPiece(s, t.ids)
	}
	if err != nil {
		return nil, err
	}
	if err = t.setStages(s); err != nil {
		return nil, err
	}
	t.addTokens(added, nil)
	return t, nil
}

// bareBPE has no merges yet.
func bareBPE(s modelSpec, ids map[string]int) *bpe {
	s.Merges = json.RawMessage("[]")
	b, _ := newBPE(&s, ids) // which fails only on merges, dropout or an unknown token
	return b
}

func (l List) byteLevel(s *spec, ids map[string]int) (model, error) {
	s.PreTokenizer, s.Decoder = &component{Type: "Sequence"}, &component{Type: "ByteLevel"}
	for _, p := range l.Patterns {
		s.PreTokenizer.PreTokenizers = append(s.PreTokenizer.PreTokenizers, &component{Type: "Split", Pattern: patternSpec{Regex: p}, Behavior: isolated})
	}
	s.PreTokenizer.PreTokenizers = append(s.PreTokenizer.PreTokenizers, &component{Type: "ByteLevel", AddPrefixSpace: new(false), UseRegex: new(false)})

	b := bareBPE(modelSpec{IgnoreMerges: l.WholeWords}, ids)
	b.merges = make(map[pair]merge, len(l.Merges))
	for rank, line := range slices.Backward(l.Merges) { // so that the first of two alike stays
		first, second, _ := strings.Cut(line, " ")
		left, hasLeft := ids[first]
		right, hasRight := ids[second]
		if joined, ok := ids[first+second]; ok && hasLeft && hasRight {
			b.merges[pair{int32(left), int32(right)}] = merge{int32(rank), int32(joined)}
		} else if !strings.Contains(first+second, " ") && !l.respelt(first+second) {
			return nil, fmt.Errorf("merge %d, %q, needs a token that is not in the vocabulary", rank, line)
		}
	}
	return b, nil
}

// respelt reports whether a token that is cut out whole is stored as its plain text, where the merges spell its bytes.
func (l List) respelt(token string) bool {
	plain := unspellBytes(token)
	return slices.ContainsFunc(l.Tokens, func(t Token) bool { return t.Kind != Normal && t.Text == plain })
}

// sentencePiece joins the neighbours that make the token of the highest score. That is BPE with a merge for each way
// to cut a token in two, ranked by its score, where equal ranks go from left to right.
func (l List) sentencePiece(s *spec, ids map[string]int) model {
	s.Decoder = &component{Type: "Sequence", Decoders: []*component{
		{Type: "Replace", Pattern: patternSpec{String: "▁"}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"},
	}}
	if l.SpacePrefix {
		s.Normalizer.Normalizers = append(s.Normalizer.Normalizers, &component{Type: "Prepend", Prepend: " "})
		s.Decoder.Decoders = append(s.Decoder.Decoders, &component{Type: "Strip", Content: " ", Start: 1})
	}
	s.Normalizer.Normalizers = append(s.Normalizer.Normalizers, &component{Type: "Replace", Pattern: patternSpec{String: " "}, Content: "▁"})

	b := bareBPE(modelSpec{ByteFallback: true, FuseUnknown: true}, ids)
	for _, id := range l.Unknown {
		b.unknown = id
	}
	scores := make([]float64, len(l.Tokens))
	for id, token := range l.Tokens {
		scores[id] = -token.Score
	}
	slices.Sort(scores)
	const longest = 1 << 10 // far above any trained piece, and a bound on the square below
	for id, token := range l.Tokens {
		if token.Kind != Normal && token.Kind != Whole || len(token.Text) > longest {
			continue
		}
		rank, _ := slices.BinarySearch(scores, -token.Score)
		for cut := range token.Text {
			if left, ok := ids[token.Text[:cut]]; ok {
				if right, ok := ids[token.Text[cut:]]; ok {
					b.merges[pair{int32(left), int32(right)}] = merge{int32(rank), int32(id)}
				}
			}
		}
	}
	return b
}

func (l List) wordPiece(s *spec, ids map[string]int) (model, error) {
	if len(l.Unknown) == 0 {
		return nil, errors.New("the vocabulary has no unknown token, which WordPiece needs")
	}
	s.Normalizer.Normalizers = append(s.Normalizer.Normalizers, &component{Type: "BertNormalizer", Lowercase: &l.Lowercase, StripAccents: &l.StripAccents})
	s.PreTokenizer, s.Decoder = &component{Type: "BertPreTokenizer"}, &component{Type: "WordPiece", Prefix: "##"}
	return newWordPiece(&modelSpec{Unknown: l.Tokens[l.Unknown[0]].Text, Prefix: "##"}, ids)
}
