package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// sampling covers the ops that choose a token.
func (s *suite) sampling() {
	s.samplingTour()
	s.add("distribution", distribution)
	sizes := []int{3}
	if s.Full || s.Variant%2 == 0 { // the reference takes a second to sort it
		sizes = append(sizes, 262144)
	}
	if s.Full {
		sizes = append(sizes, 64, 2049, 50257, 128256)
	}
	for _, k := range sizes {
		s.vocabulary(k)
	}
}

func (s *suite) samplingTour() {
	s.add("argmax ties and NaN", argMaxTies)
	s.add("known choices", knownChoices)
	s.vocabulary(5003)
}

// choice is one row of a Sample.
type choice struct {
	logits []float32
	draw   ir.Draw
	seen   []int
}

// drawn returns the settings with a random number, which is from 0 to 1.
func drawn(d ir.Draw, random float64) ir.Draw {
	d.Random = uint32(min(random*0x1p32, math.MaxUint32))
	return d
}

// sample checks the rows against the reference, with the ArgMax of each, and returns what was chosen.
func (t *trial) sample(rows []choice) []int32 {
	b, k := t.bench(), len(rows[0].logits)
	var logits []float32
	var draws, seen []int32
	for _, row := range rows {
		bits := make([]int32, ir.SeenWords(k))
		for _, i := range row.seen {
			bits[i/32] |= 1 << (i % 32)
		}
		logits, draws, seen = append(logits, row.logits...), append(draws, row.draw.Words()...), append(seen, bits...)
	}
	words := func(name string, values []int32) *ir.Node {
		b.inputs[name] = codec.Bytes(values)
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: "m"}, {Size: len(values) / len(rows)}}}})
	}
	b.spare = 1
	x := b.input("x", "m", logits, k)
	chosen := b.check(b.Add("sample", ir.Sample{}, x, words("draws", draws), words("seen", seen)), b.Add("argmax", ir.ArgMax{}, x))
	return codec.View[int32](codec.Bytes(chosen))
}

// knownChoices has rows whose answers need no arithmetic.
func knownChoices(t *trial) {
	const k = 1000
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	type at = map[int]float32
	plain, penalized := ir.NewDraw(1, 1, 0, 1, 0), ir.NewDraw(2, 0, 0, 1, 0)
	carried := penalized
	carried.Last = 7
	cases := []struct {
		name   string
		rest   float32
		logits at
		draw   ir.Draw
		want   int32
	}{
		{"NaN", 0, at{999: nan}, plain, -1},
		{"NaN in a repeat", 0, at{5: nan}, penalized, -1},
		{"infinity", 3e38, at{40: inf, 900: inf}, drawn(plain, 1), 40},
		{"nothing finite", -inf, nil, drawn(plain, 1), 0},
		{"one finite", -inf, at{77: -3e38}, drawn(ir.NewDraw(1, 1e300, 500, 1, 0), 1), 77},
		{"a gap that overflows", -3e38, at{1: 3e38}, drawn(plain, 1), 1},
		{"equals", 2, nil, drawn(plain, 0.7775), 777},
		{"both zeros", float32(math.Copysign(0, -1)), at{9: 0, 10: 1e-42}, drawn(plain, 0), 0},
		{"top-k of 1 among equals", 0, at{600: 1, 30: 1}, drawn(ir.NewDraw(1, 1, 1, 1, 0), 1), 30},
		{"top-k among equals", 2, nil, drawn(ir.NewDraw(1, 1, 600, 1, 0), 1), 599},
		{"top-k beyond the row", 2, nil, drawn(ir.NewDraw(1, 1, math.MaxInt, 1, 0), 1), 999},
		{"top-p of 0", 0, at{512: 0.01}, drawn(ir.NewDraw(1, 1, 0, 0, 0), 1), 512},
		{"top-p reached exactly", 2, nil, drawn(ir.NewDraw(1, 1, 0, 0.5, 0), 1), 499},
		{"top-p of what top-k kept", 2, nil, drawn(ir.NewDraw(1, 1, 10, 0.5, 0), 1), 4},
		{"min-p of 1", 0, at{3: 0.01, 800: 0.01}, drawn(ir.NewDraw(1, 1, 0, 1, 1), 1), 800},
		{"min-p", 0, at{3: 2, 4: 1.5}, drawn(ir.NewDraw(1, 1, 0, 1, 0.5), 1), 4},
		{"tiny temperature", 1, at{321: 1.0000001}, drawn(ir.NewDraw(1, 1e-300, 0, 1, 0), 1), 321},
		{"huge temperature", -90, at{8: 50, 2: -9, 700: 20}, drawn(ir.NewDraw(1, 1e300, 3, 1, 0), 0.5), 700},
		{"a positive repeat", 0, at{5: 3, 6: 2}, penalized, 6},
		{"a negative repeat", -9, at{5: -2, 6: -3}, penalized, 6},
		{"the last token", 0, at{7: 3, 8: 2}, carried, 8},
	}
	var rows []choice
	for _, c := range cases {
		logits := filled(k, c.rest)
		for i, v := range c.logits {
			logits[i] = v
		}
		rows = append(rows, choice{logits, c.draw, []int{5}})
	}
	for i, got := range t.sample(rows) {
		if got != cases[i].want {
			t.failf("%s: got %d, want %d", cases[i].name, got, cases[i].want)
		}
	}
}

// distribution spreads the random numbers evenly, so each token's count is within one of its share.
func distribution(t *trial) {
	const draws = 200
	// At temperature 2 these weigh 1, 8, 3, 5, 2, 4 and 0.5, once the second is penalized. Top-k leaves 8 5 4 3 2, of
	// which the first four reach 90% of that, though not of all.
	var logits []float32
	for _, weight := range []float64{1, 64, 3, 5, 2, 4, 0.5} {
		logits = append(logits, float32(2*math.Log(weight)))
	}
	for draw, weights := range map[ir.Draw][]float64{
		ir.NewDraw(2, 2, 0, 1, 0):      {1, 8, 3, 5, 2, 4, 0.5},
		ir.NewDraw(2, 2, 5, 0.9, 0):    {0, 8, 3, 5, 0, 4, 0},
		ir.NewDraw(2, 2, 5, 0.9, 0.45): {0, 8, 0, 5, 0, 4, 0},
	} {
		rows, counts, sum := make([]choice, draws), make([]float64, len(logits)), 0.0
		for i := range rows {
			rows[i] = choice{logits, drawn(draw, (float64(i)+0.5)/draws), []int{1}}
		}
		for _, id := range t.sample(rows) {
			counts[id]++
		}
		for _, weight := range weights {
			sum += weight
		}
		for id, weight := range weights {
			if want := draws * weight / sum; math.Abs(counts[id]-want) >= 1 {
				t.failf("%+v: token %d was chosen %v times, want %.1f", draw, id, counts[id], want)
			}
		}
	}
}

// vocabulary crosses settings with rows that are peaked, flat, or full of ties.
func (s *suite) vocabulary(k int) {
	s.add(fmt.Sprint("vocabulary of ", k), func(t *trial) {
		rng := seeded(k)
		draws := []ir.Draw{
			ir.NewDraw(1.1, 0.7, 20, 0.8, 0), ir.NewDraw(1, 1, 0, 0.95, 0), ir.NewDraw(0.8, 1.5, 3000, 0.99, 0.001), ir.NewDraw(1, 1, 0, 1, 0),
			ir.NewDraw(1, 0.05, 0, 1, 0.05), ir.NewDraw(1, 30, 250, 1, 0), ir.NewDraw(1.3, 0, 0, 1, 0),
		}
		count := 4 * len(draws)
		if k < 10000 {
			count *= 3
		} else if !s.Full {
			count = 4
		}
		rows := make([]choice, count)
		for r := range rows {
			logits := normal(rng, 1, k)
			for i, v := range logits {
				logits[i] = [...]float32{2 * v, v / 64, float32(math.Round(float64(v))), v - 100}[r%4]
			}
			rows[r] = choice{logits, drawn(draws[r%len(draws)], rng.Float64()), []int{slices.Index(logits, slices.Max(logits)), rng.IntN(k), k - 1}}
			rows[r].draw.Last = rng.Int32N(int32(k))
		}
		t.sample(rows)
	})
}

func argMaxTies(t *trial) {
	const k = 1003
	values := filled(5*k, -2)
	values[k+700], values[k+1002] = -1, -1
	values[2*k+5], values[2*k+1002] = 9, float32(math.NaN())
	values[3*k+9], values[3*k+800] = float32(math.Copysign(0, -1)), 0
	copy(values[4*k:], filled(k, float32(math.Inf(-1))))
	b := t.bench()
	got := codec.View[int32](codec.Bytes(b.check(b.Add("argmax", ir.ArgMax{}, b.input("x", "m", values, k)))))
	if want := []int32{0, 700, -1, 9, 0}; !slices.Equal(got, want) {
		t.failf("got %v, want %v", got, want)
	}
}
