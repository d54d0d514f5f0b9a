// Package sample tells the device how to choose each token of a reply, and finds where the text should stop.
package sample

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/ir"
)

// Settings are applied in the order of the fields, as in transformers.
type Settings struct {
	RepeatPenalty float64 // 1 is none
	Temperature   float64 // 0 takes the likeliest token
	TopK          int     // 0 keeps all
	TopP          float64 // 1 keeps all
	MinP          float64 // 0 keeps all
}

// Check reports a setting that is out of range.
func (s Settings) Check() error {
	switch {
	case !(s.RepeatPenalty >= 1e-3 && s.RepeatPenalty <= 1e3):
		return fmt.Errorf("the repetition penalty must be from 0.001 to 1000, where 1 is none, not %v", s.RepeatPenalty)
	case !(s.Temperature >= 0) || math.IsInf(s.Temperature, 0):
		return fmt.Errorf("the temperature must be 0 or more, not %v", s.Temperature)
	case s.TopK < 0:
		return fmt.Errorf("top-k must be positive, or 0 for all tokens, not %d", s.TopK)
	case !(s.TopP >= 0 && s.TopP <= 1):
		return fmt.Errorf("top-p must be from 0 to 1, not %v", s.TopP)
	case !(s.MinP >= 0 && s.MinP <= 1):
		return fmt.Errorf("min-p must be from 0 to 1, not %v", s.MinP)
	}
	return nil
}

// Greedy reports whether the choice is always the ArgMax of the logits.
func (s Settings) Greedy() bool { return s.Temperature == 0 && s.RepeatPenalty == 1 }

// Sampler holds the inputs of ir.Sample for one sequence.
type Sampler struct {
	draw   ir.Draw
	random *rand.Rand
	seen   []int32
}

// New returns a sampler for the reply to prompt, whose tokens count as repeats.
func New(s Settings, seed uint64, vocabulary int, prompt []int) *Sampler {
	sampler := &Sampler{
		draw:   ir.NewDraw(s.RepeatPenalty, s.Temperature, s.TopK, s.TopP, s.MinP),
		random: rand.New(rand.NewPCG(seed, 0)), seen: make([]int32, ir.SeenWords(vocabulary)),
	}
	for _, id := range prompt {
		sampler.Note(id)
	}
	sampler.Advance()
	return sampler
}

// Draw returns the settings and the random number for the next token.
func (s *Sampler) Draw() ir.Draw { return s.draw }

// Advance takes a new random number.
func (s *Sampler) Advance() { s.draw.Random = s.random.Uint32() }

// Note counts a token as a repeat from now on. It ignores an id that only a faulty device could give.
func (s *Sampler) Note(id int) {
	if id >= 0 && id/32 < len(s.seen) {
		s.seen[id/32] |= 1 << (id % 32)
	}
}

// Seen returns a bit for each token of the vocabulary, set for the repeats.
func (s *Sampler) Seen() []int32 { return s.seen }
