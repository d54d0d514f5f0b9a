package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/vkquant/vkquant/internal/textfile"
)

// wordPiece takes the longest token that starts what is left of a word. A word that it cannot finish is one unknown token.
type wordPiece struct {
	vocab            map[string]int
	prefix           string
	unknown, longest int
}

func newWordPiece(s *modelSpec, vocab map[string]int) (*wordPiece, error) {
	unknown, ok := vocab[s.Unknown]
	if !ok {
		return nil, fmt.Errorf(`key "model.unk_token" is %q, which is not in the vocabulary`, s.Unknown)
	}
	return &wordPiece{vocab: vocab, prefix: s.Prefix, unknown: unknown, longest: cmp.Or(s.LongestWord, 100)}, nil
}

func (w *wordPiece) appendWord(ids []int, word string) []int {
	if utf8.RuneCountInString(word) > w.longest {
		return append(ids, w.unknown)
	}
	start, prefix := len(ids), ""
	for end := len(word); word != ""; {
		if id, ok := w.vocab[prefix+word[:end]]; ok {
			ids, word, prefix = append(ids, id), word[end:], w.prefix
			end = len(word)
			continue
		}
		_, size := utf8.DecodeLastRuneInString(word[:end])
		if end -= size; end == 0 {
			return append(ids[:start], w.unknown)
		}
	}
	return ids
}

// readVocabulary reads a vocab.txt, in which a token's id is its line.
func readVocabulary(path string) (s spec, err error) {
	text, err := textfile.Read(path)
	if err != nil {
		return s, err
	}
	ids, id := map[string]int{}, 0
	for line := range strings.Lines(text) {
		ids[strings.TrimRightFunc(line, unicode.IsSpace)] = id
		id++
	}
	if id < 2 {
		return s, fmt.Errorf("%s should have a token on each line, with LF or CRLF between them", path)
	}
	s.Model.Type = "WordPiece"
	s.Model.Vocab, err = json.Marshal(ids)
	return s, err
}

func newBertNormalizer(c *component) normalizer {
	decomposed, lower := unicodeForm(norm.NFD, norm.NFD), orTrue(c.Lowercase)
	return func(s string) string {
		var out strings.Builder
		for _, r := range s {
			switch clean := orTrue(c.CleanText); {
			case clean && (r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) && r != '\t' && r != '\n' && r != '\r'):
			case clean && unicode.IsSpace(r):
				out.WriteByte(' ')
			case orTrue(c.SplitChinese) && isIdeograph(r):
				out.WriteString(" " + string(r) + " ")
			default:
				out.WriteRune(r)
			}
		}
		if s = out.String(); *cmp.Or(c.StripAccents, &lower) {
			s = string(slices.DeleteFunc([]rune(decomposed(s)), func(r rune) bool { return unicode.Is(unicode.Mn, r) }))
		}
		if lower {
			s = lowercase(s)
		}
		return s
	}
}

// isIdeograph has the tokenizers library's blocks, which are fewer than Unicode's.
func isIdeograph(r rune) bool {
	blocks := [...][2]rune{{0x3400, 0x4DBF}, {0x4E00, 0x9FFF}, {0xF900, 0xFAFF}, {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}}
	return slices.ContainsFunc(blocks[:], func(block [2]rune) bool { return r >= block[0] && r <= block[1] })
}

// wordPieceDecoder starts a word at each token that lacks the prefix. Cleaning up keeps punctuation on the word before.
func wordPieceDecoder(c *component) decoder {
	clean := func(s string) string { return s }
	if orTrue(c.Cleanup) {
		clean = strings.NewReplacer(" .", ".", " ?", "?", " !", "!", " ,", ",", " ' ", "'", " n't", "n't", " 'm", "'m", " do not", " don't",
			" 's", "'s", " 've", "'ve", " 're", "'re").Replace
	}
	return firstAndRest(clean, func(token string) string {
		if rest, ok := strings.CutPrefix(token, c.Prefix); ok {
			return clean(rest)
		}
		return clean(" " + token)
	})
}
