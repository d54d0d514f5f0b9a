package measure

import (
	"math"
	"slices"
	"testing"
)

func TestDeviation(t *testing.T) {
	nan, inf, none := float32(math.NaN()), float32(math.Inf(1)), math.Inf(-1)
	for _, c := range []struct {
		got, want []float32
		figures   [3]float64 // SQNR, greatest error, greatest ULP
	}{
		{[]float32{3, 4.5}, []float32{3, 4}, [3]float64{20, 0.5, 1 << 20}},
		{[]float32{0, nan, inf}, []float32{0, nan, inf}, [3]float64{300, 0, 0}},
		{[]float32{-0x1p-149}, []float32{0x1p-149}, [3]float64{-20 * math.Log10(2), 0x1p-148, 2}},
		{[]float32{1}, []float32{0}, [3]float64{-300, 1, 127 << 23}},
		{[]float32{1, nan}, []float32{1, 0}, [3]float64{none, none, none}},
		{[]float32{1, 0}, []float32{1, nan}, [3]float64{none, none, none}},
		{[]float32{1, inf}, []float32{1, -inf}, [3]float64{none, none, none}},
		{nil, nil, [3]float64{none, none, none}},
	} {
		var d Deviation
		d.Add(c.got, c.want)
		for i, figure := range []*float64{d.SQNR(), d.Greatest(), d.GreatestULP()} {
			if want := c.figures[i]; (figure == nil) != (want == none) || figure != nil && math.Abs(*figure-want) > 1e-9*math.Abs(want) {
				t.Errorf("%v against %v: figure %d is not %v", c.got, c.want, i, want)
			}
		}
	}
}

func TestCensus(t *testing.T) {
	var c Census
	c.Add([]float32{0, 0.25, -0.49, 1, float32(math.NaN()), float32(math.Inf(-1)), float32(math.Copysign(0, -1))})
	if least, counts := c.Binades(); least != -2 || !slices.Equal(counts, []int64{2, 0, 1}) || c.Zeros != 2 || c.NaNs != 1 || c.Infs != 1 {
		t.Errorf("from 2^%d: %v, with %d zeros, %d NaN and %d infinite", least, counts, c.Zeros, c.NaNs, c.Infs)
	}
}
