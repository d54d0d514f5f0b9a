package tokenizer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// preTokenizer cuts a piece into words, which no token crosses. It never yields an empty one.
type preTokenizer func(p piece, yield func(piece))

func newPreTokenizer(c *component) (preTokenizer, error) {
	if c == nil {
		return whole, nil
	}
	switch c.Type {
	case "Sequence":
		all := preTokenizer(whole)
		for _, part := range c.PreTokenizers {
			next, err := newPreTokenizer(part)
			if err != nil {
				return nil, err
			}
			all = chain(all, next)
		}
		return all, nil
	case "ByteLevel":
		return newByteLevel(c)
	case "Metaspace":
		return newMetaspace(c)
	case "Split":
		find, err := c.Pattern.compile()
		if err != nil {
			return nil, err
		}
		return newSplit(find, c.Behavior, c.Invert)
	case "Digits":
		if c.IndividualDigits {
			return split(runePattern(unicode.IsNumber), isolated, false), nil
		}
		return split(runePattern(unicode.IsNumber), contiguous, false), nil
	case "Punctuation":
		return newSplit(runePattern(isPunctuation), cmp.Or(c.Behavior, isolated), false)
	case "CharDelimiterSplit":
		find, err := patternSpec{String: c.Delimiter}.compile()
		return split(find, removed, false), err
	case "WhitespaceSplit":
		return atSpaces(), nil
	case "Whitespace":
		return chain(atSpaces(), split(runePattern(isWord), contiguous, false)), nil
	case "BertPreTokenizer":
		return chain(atSpaces(), split(runePattern(isPunctuation), isolated, false)), nil
	}
	return nil, unsupported("pre_tokenizer", c.Type)
}

func whole(p piece, yield func(piece)) { yield(p) }

func atSpaces() preTokenizer { return split(runePattern(unicode.IsSpace), removed, false) }

func chain(a, b preTokenizer) preTokenizer {
	return func(p piece, yield func(piece)) { a(p, func(q piece) { b(q, yield) }) }
}

func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r <= unicode.MaxASCII && unicode.IsSymbol(r)
}

func newByteLevel(c *component) (preTokenizer, error) {
	words := preTokenizer(whole)
	if orTrue(c.UseRegex) {
		find, err := regexPattern(gpt2WordRegex)
		if err != nil {
			return nil, err
		}
		words = split(find, isolated, false)
	}
	return func(p piece, yield func(piece)) {
		if orTrue(c.AddPrefixSpace) && !strings.HasPrefix(p.text, " ") {
			p.text = " " + p.text
		}
		words(p, func(word piece) { yield(piece{spellBytes(word.text), word.first}) })
	}, nil
}

// metaspaceScheme says which pieces get a leading space: "always", "first" or "never".
func metaspaceScheme(c *component) (string, error) {
	scheme := cmp.Or(c.PrependScheme, "always")
	if !orTrue(c.AddPrefixSpace) {
		scheme = "never"
	}
	if c.Replacement == "" || !slices.Contains([]string{"always", "first", "never"}, scheme) {
		return "", fmt.Errorf("a Metaspace with replacement %q and prepend_scheme %q is not supported", c.Replacement, scheme)
	}
	return scheme, nil
}

func newMetaspace(c *component) (preTokenizer, error) {
	scheme, err := metaspaceScheme(c)
	if err != nil {
		return nil, err
	}
	words := preTokenizer(whole)
	if orTrue(c.Split) {
		words = split(literalPattern(c.Replacement), mergedWithNext, false)
	}
	return func(p piece, yield func(piece)) {
		p.text = strings.ReplaceAll(p.text, " ", c.Replacement)
		if (scheme == "always" || scheme == "first" && p.first) && !strings.HasPrefix(p.text, c.Replacement) {
			p.text = c.Replacement + p.text
		}
		words(p, yield)
	}, nil
}

// What a split does with the matches of its pattern.
const (
	removed            = "Removed"
	isolated           = "Isolated"
	contiguous         = "Contiguous"
	mergedWithPrevious = "MergedWithPrevious"
	mergedWithNext     = "MergedWithNext"
)

func newSplit(find pattern, behavior string, invert bool) (preTokenizer, error) {
	if !slices.Contains([]string{removed, isolated, contiguous, mergedWithPrevious, mergedWithNext}, behavior) {
		return nil, fmt.Errorf("the split behavior %q is not supported", behavior)
	}
	return split(find, behavior, invert), nil
}

// split tiles a piece with matches and the gaps between them, and joins neighbours as behavior says.
// With invert, the gaps count as the matches.
func split(find pattern, behavior string, invert bool) preTokenizer {
	return func(p piece, yield func(piece)) {
		start, end, lastMatched := 0, 0, false // the word being built, and the kind of its last tile
		tile := func(to int, matched bool) {
			joins := behavior == contiguous && matched == lastMatched ||
				behavior == mergedWithPrevious && matched && !lastMatched ||
				behavior == mergedWithNext && !matched && lastMatched
			if !joins {
				p.emit(start, end, yield)
				start = end
			}
			if matched && behavior == removed {
				start = to
			}
			end, lastMatched = to, matched
		}
		find(p.text, func(from, to int) {
			if from > end {
				tile(from, invert)
			}
			tile(to, !invert)
		})
		if end < len(p.text) {
			tile(len(p.text), invert)
		}
		p.emit(start, end, yield)
	}
}
