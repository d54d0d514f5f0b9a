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
	// Bias is added to the logits of its ids. A token of the reply loses Presence once, and Frequency for each appearance.
	Bias                map[int]float64
	Presence, Frequency float64

	RepeatPenalty float64 // 1 is none
	Temperature   float64 // 0 takes the likeliest token
	TopK          int     // 0 keeps all
	TopP          float64 // 1 keeps all
	MinP          float64 // 0 keeps all
}

// Check reports a setting that is out of range.
func (s Settings) Check() error {
	for id, bias := range s.Bias {
		if !(math.Abs(bias) <= 100) {
			return fmt.Errorf("the bias of token %d must be from -100 to 100, not %v", id, bias)
		}
	}
	switch {
	case !(math.Abs(s.Presence) <= 2):
		return fmt.Errorf("the presence penalty must be from -2 to 2, not %v", s.Presence)
	case !(math.Abs(s.Frequency) <= 2):
		return fmt.Errorf("the frequency penalty must be from -2 to 2, not %v", s.Frequency)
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
func (s Settings) Greedy() bool { return s.Temperature == 0 && s.RepeatPenalty == 1 && !s.adjusts() }

func (s Settings) adjusts() bool { return len(s.Bias) > 0 || s.Presence != 0 || s.Frequency != 0 }

// Sampler holds the inputs of ir.Sample for one sequence.
type Sampler struct {
	settings   Settings
	vocabulary int
	draw       ir.Draw
	random     *rand.Rand
	seen       []int32
	counts     map[int]int // of the reply's tokens, if it adjusts
}

// New returns a sampler for the reply to prompt, whose tokens count as repeats. The ids of s.Bias must be in the vocabulary.
func New(s Settings, seed uint64, vocabulary int, prompt []int) *Sampler {
	sampler := &Sampler{
		settings: s, vocabulary: vocabulary, draw: ir.NewDraw(s.RepeatPenalty, s.Temperature, s.TopK, s.TopP, s.MinP),
		random: rand.New(rand.NewPCG(seed, 0)), seen: make([]int32, ir.SeenWords(vocabulary)),
	}
	for _, id := range prompt {
		sampler.Note(id)
	}
	if s.adjusts() {
		sampler.counts = map[int]int{}
	}
	sampler.Advance()
	return sampler
}

// Vocabulary returns the length of a row of logits.
func (s *Sampler) Vocabulary() int { return s.vocabulary }

// Adjusts reports whether the logits need what Adjust gives.
func (s *Sampler) Adjusts() bool { return s.counts != nil }

// Adjust writes into a row of zeros what must be added to the logits.
func (s *Sampler) Adjust(row []float32) {
	for id, bias := range s.settings.Bias {
		row[id] = float32(bias)
	}
	for id, count := range s.counts {
		row[id] -= float32(s.settings.Presence + float64(s.settings.Frequency*float64(count)))
	}
}

// Draw returns the settings and the random number for the next token.
func (s *Sampler) Draw() ir.Draw { return s.draw }

// Advance takes a new random number.
func (s *Sampler) Advance() { s.draw.Random = s.random.Uint32() }

// Note counts a token as a repeat from now on. It ignores an id that only a faulty device could give.
func (s *Sampler) Note(id int) {
	if id < 0 || id >= s.vocabulary {
		return
	}
	if s.seen[id/32] |= 1 << (id % 32); s.counts != nil {
		s.counts[id]++
	}
}

// Seen returns a bit for each token of the vocabulary, set for the repeats.
func (s *Sampler) Seen() []int32 { return s.seen }
