// Package sample turns logits into a reply: it chooses each token, and finds where the text should stop.
package sample

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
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

// NeedsLogits reports whether the choice can be other than the ArgMax of the logits.
func (s Settings) NeedsLogits() bool { return s.Temperature > 0 || s.RepeatPenalty != 1 }

// Sampler chooses the tokens of one sequence.
type Sampler struct {
	settings   Settings
	random     *rand.Rand
	seen       map[int]bool
	candidates []candidate
}

type candidate struct {
	id    int
	score float64 // a logit, and later a probability relative to the greatest
}

// New returns a sampler for the reply to prompt, whose tokens count as repeats.
func New(settings Settings, seed uint64, prompt []int) *Sampler {
	s := &Sampler{settings: settings, random: rand.New(rand.NewPCG(seed, 0)), seen: map[int]bool{}}
	for _, id := range prompt {
		s.seen[id] = true
	}
	return s
}

// Pick returns the next token. It changes logits, which must hold no NaN.
func (s *Sampler) Pick(logits []float32) int {
	candidates := s.weigh(logits)
	left, id := s.random.Float64()*total(candidates), 0
	for _, c := range candidates {
		if id, left = c.id, left-c.score; left < 0 {
			break
		}
	}
	s.seen[id] = true
	return id
}

// weigh returns the tokens that may be chosen, with weights in proportion to their probabilities.
func (s *Sampler) weigh(logits []float32) []candidate {
	if penalty := float32(s.settings.RepeatPenalty); penalty != 1 {
		for id := range s.seen {
			if logits[id] > 0 {
				logits[id] /= penalty
			} else {
				logits[id] *= penalty
			}
		}
	}
	peak := slices.Max(logits)
	if s.settings.Temperature == 0 || math.IsInf(float64(peak), 0) {
		s.candidates = append(s.candidates[:0], candidate{slices.Index(logits, peak), 1})
		return s.candidates
	}
	list := s.greatest(logits, min(cmp.Or(s.settings.TopK, len(logits)), len(logits)))
	for i, c := range list {
		list[i].score = math.Exp((c.score - float64(peak)) / s.settings.Temperature)
	}
	if s.settings.TopP < 1 {
		list = nucleus(list, s.settings.TopP)
	}
	return slices.DeleteFunc(list, func(c candidate) bool { return c.score < s.settings.MinP || c.score == 0 })
}

// greatest returns the k greatest logits. It sorts only a buffer of 2k, whose least survivor bars later entries.
func (s *Sampler) greatest(logits []float32, k int) []candidate {
	list, bar := s.candidates[:0], math.Inf(-1)
	for id, logit := range logits {
		if float64(logit) > bar {
			list = append(list, candidate{id, float64(logit)})
		}
		if len(list) == 2*k || id == len(logits)-1 && len(list) > k {
			slices.SortFunc(list, likelier)
			list, bar = list[:k], list[k-1].score
		}
	}
	s.candidates = list
	return list
}

// nucleus returns the fewest candidates that hold a share p of the weight.
func nucleus(list []candidate, p float64) []candidate {
	all := total(list)
	// Those below this floor weigh less than 1−p together, so they need no sorting.
	floor := min((1-p)*all/float64(len(list)), 1)
	list = slices.DeleteFunc(list, func(c candidate) bool { return c.score < floor })
	slices.SortFunc(list, likelier)
	sum := 0.0
	for i, c := range list {
		if sum += c.score; sum >= p*all {
			return list[:i+1]
		}
	}
	return list
}

func likelier(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.id, b.id))
}

func total(list []candidate) (sum float64) {
	for _, c := range list {
		sum += c.score
	}
	return sum
}
