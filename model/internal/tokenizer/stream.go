package tokenizer

import (
	"slices"
	"strings"
)

// Stream decodes ids as they arrive. It gives each character once and whole, even one that spans several tokens.
// It is for one goroutine.
//
// Some vocabularies drop the space that starts a text. To continue a prompt, pass its ids first and discard their text.
type Stream struct {
	t           *Tokenizer
	skipSpecial bool
	input       sink
	text        strings.Builder
}

// NewStream returns a decoder at the start of a text.
func (t *Tokenizer) NewStream(skipSpecial bool) *Stream {
	s := &Stream{t: t, skipSpecial: skipSpecial}
	s.reset()
	return s
}

func (s *Stream) reset() {
	s.input = sink{func(text string) { s.text.WriteString(text) }, func() {}}
	for _, d := range slices.Backward(s.t.decoders) {
		s.input = d(s.input)
	}
}

// Next returns the text that id completes, which may be empty. An id outside the vocabulary has no text.
func (s *Stream) Next(id int) string {
	if id >= 0 && id < s.t.Size() && s.t.tokens[id] != "" && (!s.skipSpecial || !s.t.special[id]) {
		s.input.put(s.t.tokens[id])
	}
	return s.take()
}

// Flush returns what was held back, with U+FFFD for an unfinished character, and starts a new text.
func (s *Stream) Flush() string {
	s.input.end()
	s.reset()
	return s.take()
}

func (s *Stream) take() string {
	defer s.text.Reset()
	return s.text.String()
}
