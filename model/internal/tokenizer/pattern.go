package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// pattern reports its matches in text, in order, as byte ranges.
type pattern func(text string, match func(start, end int))

type patternSpec struct{ String, Regex string }

func (s patternSpec) compile() (pattern, error) {
	switch {
	case s.Regex != "":
		return regexPattern(s.Regex)
	case s.String != "":
		return literalPattern(s.String), nil
	}
	return nil, errors.New("a pattern needs a String or a Regex")
}

func literalPattern(literal string) pattern {
	return func(text string, match func(start, end int)) {
		for at := 0; ; {
			i := strings.Index(text[at:], literal)
			if i < 0 {
				return
			}
			at += i + len(literal)
			match(at-len(literal), at)
		}
	}
}

// runePattern matches each character of a class on its own.
func runePattern(in func(rune) bool) pattern {
	return func(text string, match func(start, end int)) {
		for i, r := range text {
			if in(r) {
				match(i, i+utf8.RuneLen(r))
			}
		}
	}
}

func regexPattern(expr string) (pattern, error) {
	// The patterns are written for Oniguruma, where ^ and $ always mean lines.
	re, err := regexp2.Compile(expr, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("the pattern %q is not supported: %q", expr, err.Error())
	}
	return func(text string, match func(start, end int)) {
		// Only a time or stack limit makes a search fail, and neither is set.
		matches, _ := re.FindAllStringIndex(text, -1)
		for _, m := range matches {
			match(m[0], m[1])
		}
	}, nil
}

// newReplacer serves the normalizer and the decoder that are both named Replace.
func newReplacer(c *component) (func(string) string, error) {
	find, err := c.Pattern.compile()
	if err != nil {
		return nil, err
	}
	return func(text string) string {
		var out strings.Builder
		done := 0
		find(text, func(start, end int) {
			out.WriteString(text[done:start])
			out.WriteString(c.Content)
			done = end
		})
		return out.String() + text[done:]
	}, nil
}
