package sample

import (
	"math"
	"math/rand/v2"
	"sort"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/tensor"
)

func pick(t *testing.T, logits []float32, draw ir.Draw, seen []int32) int32 {
	out := oracle.Must(reference.Eval(ir.Sample{}, []*tensor.Tensor{
		tensor.FromFloat32(logits, 1, len(logits)), tensor.FromInt32(draw.Words(), 1, ir.DrawWords), tensor.FromInt32(seen, 1, len(seen)),
	}))(t)
	return codec.View[int32](out.Data)[0]
}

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
		s := New(c.Settings, 0, len(logits), prompt)
		// Each token takes one run of the random numbers.
		for draw, first := s.Draw(), 0; first < 1<<32; {
			at := func(random int) int32 {
				draw.Random = uint32(random)
				return pick(t, logits, draw, s.Seen())
			}
			id := at(first)
			run := sort.Search(1<<32-first, func(i int) bool { return at(first+i) != id })
			weights[id], first = weights[id]+float64(run)/(1<<32), first+run
		}
		for range draws {
			counts[pick(t, logits, s.Draw(), s.Seen())]++
			s.Advance()
		}
		for id, p := range c.Probabilities {
			// Weights are whole multiples of 2⁻³¹ of the greatest. Counts get five deviations, and one draw for the rarest.
			if math.Abs(weights[id]-p) > 1e-5*p+math.Ceil(p)*0x1p-30 || math.Abs(counts[id]-p*draws) > 5*math.Sqrt(draws*p*(1-p))+math.Ceil(p) {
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
			s := New(settings, 0, len(logits), nil)
			if id := pick(t, logits, s.Draw(), s.Seen()); id != 1 {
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
