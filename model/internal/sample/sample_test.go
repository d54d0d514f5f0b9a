package sample

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

func TestProbabilitiesAreTransformers(t *testing.T) {
	var file struct {
		Sampling struct {
			Logits []float32
			Prompt []int
			Cases  []struct {
				Settings      Settings
				Probabilities []float64
			}
		}
	}
	if err := textfile.ReadJSON(testenv.Data(t, "models/expected.json"), &file); err != nil || len(file.Sampling.Cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	const draws = 4000
	logits, prompt := file.Sampling.Logits, file.Sampling.Prompt
	for _, c := range file.Sampling.Cases {
		weights, counts := make([]float64, len(logits)), make([]float64, len(logits))
		list := New(c.Settings, 0, prompt).weigh(slices.Clone(logits))
		for _, candidate := range list {
			weights[candidate.id] = candidate.score / total(list)
		}
		for seed := range uint64(draws) {
			counts[New(c.Settings, seed, prompt).Pick(slices.Clone(logits))]++
		}
		for id, p := range c.Probabilities {
			// Five deviations of a binomial count, and one draw for the rarest.
			if math.Abs(weights[id]-p) > 1e-5*p || math.Abs(counts[id]-p*draws) > 5*math.Sqrt(draws*p*(1-p))+math.Ceil(p) {
				t.Errorf("%+v: token %d has probability %v and %v of %d draws, want %v", c.Settings, id, weights[id], counts[id], draws, p)
			}
		}
	}
}

func TestExtremeLogitsAndSettings(t *testing.T) {
	inf := float32(math.Inf(1))
	for _, logits := range [][]float32{{-inf, 3, -inf}, {0, inf, 3e38}, {-3e38, 3e38, 0}} {
		for _, temperature := range []float64{0, 1e-300, 1} {
			settings := Settings{RepeatPenalty: 1, Temperature: temperature, TopK: math.MaxInt, TopP: 0.5}
			if id := New(settings, 0, nil).Pick(logits); id != 1 {
				t.Errorf("%v at temperature %v gave %d", logits, temperature, id)
			}
		}
	}
}

// However a text arrives, what is shown is all that comes before its first stop string.
func TestStopStringsNeverLeak(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(length int) string {
		var text strings.Builder
		for range length {
			text.WriteString([]string{"a", "b", "é", "è"}[random.IntN(4)])
		}
		return text.String()
	}
	for range 2000 {
		s := Stopper{Stops: []string{word(3), word(2 + random.IntN(3))}}
		var all, shown string
		var stopped bool
		for i := 0; i < 8 && !stopped; i++ {
			piece := word(random.IntN(4))
			all += piece
			piece, stopped = s.Add(piece)
			shown += piece
		}
		want := all
		for _, stop := range s.Stops {
			if before, _, _ := strings.Cut(all, stop); len(before) < len(want) {
				want = before
			}
		}
		if shown += s.Flush(); shown != want || stopped != (want != all) {
			t.Fatalf("%q with stops %q showed %q (stopped: %v), want %q", all, s.Stops, shown, stopped, want)
		}
	}
}
