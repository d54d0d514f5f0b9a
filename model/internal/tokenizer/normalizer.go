package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

type normalizer func(string) string

func newNormalizer(c *component) (normalizer, error) {
	if c == nil {
		return func(s string) string { return s }, nil
	}
	switch c.Type {
	case "Sequence":
		return newNormalizerSequence(c.Normalizers)
	case "NFC":
		return unicodeForm(norm.NFC, norm.NFD), nil
	case "NFD":
		return unicodeForm(norm.NFD, norm.NFD), nil
	case "NFKC":
		return unicodeForm(norm.NFKC, norm.NFKD), nil
	case "NFKD":
		return unicodeForm(norm.NFKD, norm.NFKD), nil
	case "Lowercase":
		return lowercase, nil
	case "BertNormalizer":
		return newBertNormalizer(c), nil
	case "StripAccents":
		return func(s string) string { return string(slices.DeleteFunc([]rune(s), unicode.IsMark)) }, nil
	case "Strip":
		return func(s string) string {
			if c.StripLeft {
				s = strings.TrimLeftFunc(s, unicode.IsSpace)
			}
			if c.StripRight {
				s = strings.TrimRightFunc(s, unicode.IsSpace)
			}
			return s
		}, nil
	case "Prepend":
		return func(s string) string {
			if s == "" {
				return ""
			}
			return c.Prepend + s
		}, nil
	case "Replace":
		return newReplacer(c)
	case "ByteLevel":
		return spellBytes, nil
	}
	return nil, unsupported("normalizer", c.Type)
}

// lowercase knows that İ is the one letter whose lower case is two characters.
func lowercase(s string) string { return strings.ToLower(strings.ReplaceAll(s, "İ", "i\u0307")) }

func newNormalizerSequence(parts []*component) (normalizer, error) {
	steps := make([]normalizer, len(parts))
	for i, part := range parts {
		var err error
		if steps[i], err = newNormalizer(part); err != nil {
			return nil, err
		}
	}
	return func(s string) string {
		for _, step := range steps {
			s = step(s)
		}
		return s
	}, nil
}

// unicodeForm normalizes to form. x/text breaks a run of over 30 combining marks with a joiner, which the tokenizers
// library does not, so such text takes the slow way.
func unicodeForm(form, decomposed norm.Form) normalizer {
	return func(s string) string {
		if out := form.String(s); !strings.Contains(out, norm.GraphemeJoiner) {
			return out
		}
		runes := decompose(s, decomposed)
		if form != decomposed {
			runes = compose(runes)
		}
		return string(runes)
	}
}

func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

func decompose(s string, form norm.Form) (runes []rune) {
	for _, r := range s {
		runes = append(runes, []rune(form.String(string(r)))...)
	}
	start := 0
	for i := 0; i <= len(runes); i++ {
		if i == len(runes) || combiningClass(runes[i]) == 0 {
			slices.SortStableFunc(runes[start:i], func(a, b rune) int { return cmp.Compare(combiningClass(a), combiningClass(b)) })
			start = i + 1
		}
	}
	return runes
}

// compose joins each character to the last starter, unless a character between them of the same class blocks it.
func compose(runes []rune) (out []rune) {
	starter := -1
	for _, r := range runes {
		class := combiningClass(r)
		if last := len(out) - 1; starter >= 0 && (last == starter || combiningClass(out[last]) < class) {
			if joined := []rune(norm.NFC.String(string([]rune{out[starter], r}))); len(joined) == 1 {
				out[starter] = joined[0]
				continue
			}
		}
		if class == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return out
}
