package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var (
	tagStart   = regexp.MustCompile(`\{[{%#]`)
	rawEnd     = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	filterName = regexp.MustCompile(`^\|\s*(\w+)`)
	keyword    = regexp.MustCompile(`^\w+`)
)

// rewrite returns a template that means to our engine what source means to Python's Jinja under transformers.
//
// The engine trims white space across neighbouring tags, and knows neither "+" marks, raw blocks nor most string
// escapes. So white space is settled here, and all text reaches it as string literals, which it cannot trim. Its
// built-in filters cannot be replaced, so those that we have our own for are renamed.
func rewrite(source string) (string, error) {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	var out strings.Builder
	var previous tag
	for at, line := 0, 1; ; {
		opener := tagStart
		if previous.code == "raw" && previous.kind == '%' {
			opener = rawEnd
		}
		found := opener.FindStringIndex(source[at:])
		if found == nil && opener == rawEnd {
			return "", fmt.Errorf("line %d: the raw block is not closed", line)
		}
		if found == nil {
			return out.String() + printText(previous.trimAfter(source[at:])), nil
		}
		start := at + found[0]
		next, length, err := readTag(source[start:])
		if err != nil {
			return "", fmt.Errorf("line %d: %w", line+strings.Count(source[at:start], "\n"), err)
		}
		text := next.trimBefore(source[at:start], at == 0)
		// A comment stands in for the lines that were passed, so that the engine's errors give the right one.
		lines := strings.Count(source[at:start+length], "\n")
		out.WriteString(printText(previous.trimAfter(text)) + "{#" + strings.Repeat("\n", lines) + "#}" + next.String())
		previous, at, line = next, start+length, line+lines
	}
}

// tag is {{ code }}, {% code %} or {# … #}.
type tag struct {
	kind        byte // the second character of its opener
	left, right byte // '-', '+' or 0
	code        string
}

func (t tag) isBlock() bool { return t.kind == '%' || t.kind == '#' }

// trimBefore applies a "-" mark, or lstrip_blocks, to the text before the tag.
func (t tag) trimBefore(text string, startsTemplate bool) string {
	if t.left == '-' {
		return strings.TrimRightFunc(text, unicode.IsSpace)
	}
	lineStart := strings.LastIndexByte(text, '\n') + 1
	if t.isBlock() && t.left != '+' && (lineStart > 0 || startsTemplate) && strings.TrimSpace(text[lineStart:]) == "" {
		return text[:lineStart]
	}
	return text
}

// trimAfter applies a "-" mark, or trim_blocks, to the text after the tag.
func (t tag) trimAfter(text string) string {
	if t.right == '-' {
		return strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if t.isBlock() && t.right != '+' && t.code != "raw" {
		return strings.TrimPrefix(text, "\n")
	}
	return text
}

func (t tag) String() string {
	if t.kind == '{' {
		return "{{ " + ownPrefix + "string((" + t.code + ")) }}"
	}
	if t.kind == '#' || t.code == "raw" || t.code == "endraw" {
		return ""
	}
	statement := "{% " + t.code + " %}"
	switch keyword.FindString(t.code) {
	case "macro":
		return statement + "{{ " + ownPrefix + "enter() }}"
	case "endmacro":
		return "{{ " + ownPrefix + "leave() }}" + statement
	}
	return statement
}

// readTag reads the tag that starts source.
func readTag(source string) (t tag, length int, err error) {
	t.kind = source[1]
	closer := strings.Replace(source[1:2], "{", "}", 1) + "}"
	at := 2
	if at < len(source) && (source[at] == '-' || source[at] == '+') {
		t.left = source[at]
		at++
	}
	var code strings.Builder
	for braces := 0; at < len(source); at++ {
		c, rest := source[at], source[at:]
		if (c == '-' || c == '+') && braces == 0 && strings.HasPrefix(rest[1:], closer) {
			t.right = c
			continue
		}
		switch {
		case braces == 0 && strings.HasPrefix(rest, closer):
			t.code = strings.TrimSpace(code.String())
			return t, at + len(closer), nil
		case t.kind == '#':
		case c == '"' || c == '\'':
			text, n, err := readString(rest)
			if err != nil {
				return t, 0, err
			}
			code.WriteString(quote(text))
			at += n - 1
		case c == '{':
			braces++
			code.WriteByte(c)
		case c == '}':
			braces--
			code.WriteString("} ") // or the engine would take two for the tag's end
		case c == '\n':
			code.WriteByte(' ')
		case c == '|':
			code.WriteByte(c)
			if m := filterName.FindStringSubmatch(rest); m != nil && (m[1] == "tojson" || m[1] == "string") {
				code.WriteString(ownPrefix + m[1])
				at += len(m[0]) - 1
			}
		default:
			code.WriteByte(c)
		}
	}
	return t, 0, fmt.Errorf("%s is not closed", source[:2])
}

// readString reads the Python string literal that starts source, and joins to it those that follow directly.
func readString(source string) (text string, length int, err error) {
	var out strings.Builder
	for closer, rest := source[0], source[1:]; rest != ""; {
		switch {
		case rest[0] == closer:
			after := strings.TrimLeftFunc(rest[1:], unicode.IsSpace)
			if after == "" || (after[0] != '"' && after[0] != '\'') {
				return out.String(), len(source) - len(rest) + 1, nil
			}
			closer, rest = after[0], after[1:]
		case strings.HasPrefix(rest, "\\\n"):
			rest = rest[2:]
		case strings.HasPrefix(rest, `\'`) || strings.HasPrefix(rest, `\"`):
			out.WriteByte(rest[1])
			rest = rest[2:]
		default:
			r, _, tail, err := strconv.UnquoteChar(rest, 0)
			if err != nil { // an unknown escape keeps its backslash
				r, tail = '\\', rest[1:]
			}
			out.WriteRune(r)
			rest = tail
		}
	}
	return "", 0, errors.New("a string is not closed")
}

// quote writes a literal with only the escapes that the engine knows.
func quote(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch r {
		case '\n':
			out.WriteString(`\n`)
		case '\\', '"':
			out.WriteString(`\` + string(r))
		default:
			out.WriteRune(r)
		}
	}
	return `"` + out.String() + `"`
}

func printText(text string) string {
	if text == "" {
		return ""
	}
	return "{{ " + quote(text) + " }}"
}
