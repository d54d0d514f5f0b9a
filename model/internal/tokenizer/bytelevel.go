package tokenizer

import "strings"

// Byte-level vocabularies spell each byte as one visible character. Visible Latin-1 bytes stand for themselves, and
// the other 68 take U+0100 onwards, in order: 0x00–0x20, 0x7F–0xA0 and 0xAD.
const (
	firstControl  = 0x100
	firstDelete   = firstControl + 0x21
	softHyphen    = firstDelete + 0x22
	gpt2WordRegex = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
)

func byteLetter(b byte) rune {
	switch {
	case b <= 0x20:
		return firstControl + rune(b)
	case b >= 0x7F && b <= 0xA0:
		return firstDelete + rune(b-0x7F)
	case b == 0xAD:
		return softHyphen
	}
	return rune(b)
}

func spellBytes(text string) string {
	var out strings.Builder
	out.Grow(len(text) + 1)
	for i := range len(text) {
		out.WriteRune(byteLetter(text[i]))
	}
	return out.String()
}

// unspellBytes undoes spellBytes. A token with any other character is an added one, and stands for its own text.
func unspellBytes(token string) string {
	out := make([]byte, 0, len(token))
	for _, r := range token {
		b := byte(r)
		switch {
		case r == softHyphen:
			b = 0xAD
		case r >= firstDelete:
			b = byte(r - firstDelete + 0x7F)
		}
		if byteLetter(b) != r {
			return token
		}
		out = append(out, b)
	}
	return string(out)
}
