package tokenizer

import (
	"encoding/json"
	"strconv"
	"strings"
)

// scanner reads the two long values of a tokenizer.json, several times faster than encoding/json and with few
// allocations. Its text must be valid JSON in valid UTF-8, so it takes commas and colons for white space.
type scanner struct {
	rest string
	// failed says that a value was not of the kind asked for.
	failed bool
}

// takes consumes c if it comes next.
func (s *scanner) takes(c byte) bool {
	for i := range len(s.rest) {
		if next := s.rest[i]; next > ' ' && next != ',' && next != ':' {
			if next == c {
				i++
			}
			s.rest = s.rest[i:]
			return next == c
		}
	}
	return false
}

// until reports whether there are more values before the bracket c, which it otherwise consumes.
func (s *scanner) until(c byte) bool { return !s.failed && !s.takes(c) }

func (s *scanner) expect(c byte) { s.failed = s.failed || !s.takes(c) }

func (s *scanner) text() string {
	s.expect('"')
	for i, escaped := 0, false; i < len(s.rest) && !s.failed; i++ {
		switch s.rest[i] {
		case '\\':
			i, escaped = i+1, true
		case '"':
			text := s.rest[:i]
			if s.rest = s.rest[i+1:]; escaped {
				return s.unescape(text)
			}
			return text
		}
	}
	s.failed = true
	return ""
}

func (s *scanner) unescape(text string) (plain string) {
	s.failed = json.Unmarshal([]byte(`"`+text+`"`), &plain) != nil
	return plain
}

func (s *scanner) number() int {
	s.takes(0)
	end := 0
	for end < len(s.rest) && s.rest[end] > ' ' && s.rest[end] != ',' && s.rest[end] != '}' {
		end++
	}
	n, err := strconv.Atoi(s.rest[:end])
	s.rest, s.failed = s.rest[end:], s.failed || err != nil
	return n
}

// scanVocabulary reads {"a": 0, …}.
func scanVocabulary(raw json.RawMessage) (_ map[string]int, ok bool) {
	s := scanner{rest: string(raw)}
	vocab := make(map[string]int, strings.Count(s.rest, `":`))
	for s.expect('{'); s.until('}'); {
		token := s.text()
		vocab[token] = s.number()
	}
	return vocab, !s.failed
}

// scanMerges reads ["a b", …] or [["a", "b"], …]. Null stands for none.
func scanMerges(raw json.RawMessage) (_ [][2]string, ok bool) {
	s := scanner{rest: string(raw)}
	if s.rest == "null" {
		return nil, true
	}
	pairs := make([][2]string, 0, strings.Count(s.rest, `"`)/4)
	for s.expect('['); s.until(']'); {
		if s.takes('[') {
			pairs = append(pairs, [2]string{s.text(), s.text()})
			s.expect(']')
		} else if line := s.text(); !strings.HasPrefix(line, "#version") {
			left, right, _ := strings.Cut(line, " ")
			pairs = append(pairs, [2]string{left, right})
		}
	}
	return pairs, !s.failed
}
