package conformance

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// sampling covers the ops that choose a token.
func (s *suite) sampling() { s.samplingTour() }

func (s *suite) samplingTour() { s.add("argmax ties and NaN", argMaxTies) }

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
