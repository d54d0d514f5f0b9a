package kernel

import (
	"math/rand/v2"
	"testing"
)

func TestPeakLoopsCountTheirWork(t *testing.T) {
	data, want := make([]uint64, 6*PeakWords), uint64(0)
	for i := range data {
		if data[i] = rand.Uint64(); i < 5*PeakWords {
			want += data[i]
		}
	}
	for _, s := range Sets() {
		for _, rounds := range []int{0, 1, 77, PeakRounds} {
			if floats, ints := s.PeakFloat(rounds, 1), s.PeakInt(rounds, 1); floats != rounds*PeakFloats || ints != rounds*PeakInts {
				t.Errorf("%s: %d rounds did %d float and %d integer multiply-adds", s.Name, rounds, floats, ints)
			}
		}
		if got := s.PeakRead(data[:5*PeakWords]); got != want {
			t.Errorf("%s: the words sum to %#x, want %#x", s.Name, got, want)
		}
	}
}
