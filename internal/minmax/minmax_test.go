package minmax_test

import (
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func byRow(code tensor.DType, shift tensor.Shift) tensor.Format {
	return tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1}, Shift: shift}
}

func TestRangesIncludeZeroAndKeepNaN(t *testing.T) {
	for _, c := range []struct{ first, second, want []float32 }{
		{nil, nil, []float32{0, 0}},
		{[]float32{2, 3}, []float32{1}, []float32{0, 3}},
		{[]float32{-2}, []float32{-3, -1}, []float32{-3, 0}},
		{[]float32{-1, 5}, []float32{-4, 2}, []float32{-4, 5}},
		{[]float32{1, -nan}, []float32{7}, []float32{nan, nan}},
		{[]float32{-1}, []float32{nan, -7}, []float32{nan, nan}},
	} {
		var r minmax.Range
		r.Include(c.first)
		r.Include(c.second)
		if err := bound.Compare([]float32{r.Lo, r.Hi}, c.want, func(int) float64 { return 0 }); err != nil {
			t.Errorf("%v then %v: end %v", c.first, c.second, err)
		}
	}
}

// The table's tiny rows tell torchao's floor on the scale, the least normal f32, from the machine epsilon.
func TestInt8ActivationsAreTorchaos(t *testing.T) {
	x, digests := oracle.ReadTensors(t, "floats")(t, "awkward"), oracle.ReadDigests(t, "products")
	q := oracle.Must(minmax.Activations(byRow(tensor.Int8, tensor.ZeroPoint)).Quantize(oracle.Floats(x), x.Shape, nil))(t)
	digests.Expect(t, "int8/awkward", 0, "codes", q.Data)
	digests.Expect(t, "int8/awkward", 1, "scales", q.Scales)
	digests.Expect(t, "int8/awkward", 2, "zero points", q.Zeros)
}

func TestSymmetricActivationsAvoidMinus128(t *testing.T) {
	q := oracle.Must(minmax.Activations(byRow(tensor.Int8, tensor.Symmetric)).Quantize([]float32{-254, 254, 1, 3, 5}, []int{5}, nil))(t)
	codes, scales, _, err := q.Unpack()
	if err != nil || !slices.Equal(codes, []float32{-127, 127, 0, 2, 2}) || scales[0] != 2 {
		t.Errorf("got codes %v, scales %v and error %v", codes, scales, err)
	}
}

func TestABadValueSpoilsItsBlockAlone(t *testing.T) {
	for _, f := range []tensor.Format{
		byRow(tensor.Int8, tensor.ZeroPoint), byRow(tensor.Int8, tensor.Symmetric), byRow(tensor.E4M3, 0), byRow(tensor.E5M2, 0),
	} {
		clean := oracle.Must(oracle.Must(minmax.Activations(f).Quantize([]float32{1, -3}, []int{1, 2}, nil))(t).Float32())(t)
		for _, bad := range []float32{nan, inf, -inf} {
			q := oracle.Must(minmax.Activations(f).Quantize([]float32{bad, 2, 1, -3}, []int{2, 2}, nil))(t)
			if err := bound.Compare(oracle.Must(q.Float32())(t), append([]float32{nan, nan}, clean...), nil); err != nil {
				t.Errorf("%v with %v: element %v", f, bad, err)
			}
		}
	}
}

func TestFirstNotFiniteLooksEverywhere(t *testing.T) {
	finite := slices.Repeat([]float32{math.MaxFloat32}, 11)
	if i := minmax.FirstNotFinite(finite); i != -1 {
		t.Errorf("finite values gave %d", i)
	}
	for want := range finite {
		for _, bad := range []float32{nan, inf, -inf} {
			values := slices.Clone(finite)
			values[want], values[len(values)-1] = bad, bad
			if got := minmax.FirstNotFinite(values); got != want {
				t.Errorf("%v at %d was found at %d", bad, want, got)
			}
		}
	}
}
