package float8_test

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/oracle"
)

var formats = []float8.Format{float8.E4M3, float8.E5M2}

func each[In, Out any](values []In, f func(In) Out) []Out {
	out := make([]Out, len(values))
	for i, v := range values {
		out[i] = f(v)
	}
	return out
}

// every returns the numbers below count.
func every[T byte | uint16](count int) []T {
	all := make([]T, count)
	for i := range all {
		all[i] = T(i)
	}
	return all
}

func TestEveryCodeHasPyTorchsValue(t *testing.T) {
	stored := oracle.ReadTensors(t, "floats")
	for _, f := range formats {
		want := oracle.Floats(stored(t, f.String()+"/values"))
		if err := bound.Compare(each(every[byte](256), f.Decode), want, nil); err != nil {
			t.Errorf("%v code %v", f, err)
		}
	}
}

func TestEvery16BitInputCastsAsInPyTorch(t *testing.T) {
	digests := oracle.ReadDigests(t, "floats")
	for source, widen := range map[string]func(uint16) float32{"f16": codec.FromF16, "bf16": codec.FromBF16} {
		inputs := each(every[uint16](1<<16), widen)
		for _, f := range formats {
			name := f.String() + "/every/" + source
			digests.Expect(t, name, 0, "plain casts", each(inputs, f.Cast))
			digests.Expect(t, name, 1, "saturating casts", each(inputs, f.Saturate))
		}
	}
}

func TestFloat32EdgesCastAsInPyTorch(t *testing.T) {
	stored := oracle.ReadTensors(t, "floats")
	for _, f := range formats {
		for name, cast := range map[string]func(float32) byte{"cast": f.Cast, "saturate": f.Saturate} {
			want := stored(t, f.String()+"/edges/"+name).Data
			for i, x := range oracle.Floats(stored(t, "edges")) {
				if got := cast(x); got != want[i] {
					t.Errorf("%v %s of %v (%#08x) is %#02x, want %#02x", f, name, x, math.Float32bits(x), got, want[i])
				}
			}
		}
	}
}

func TestScalesAreTorchaos(t *testing.T) {
	stored := oracle.ReadTensors(t, "floats")
	for _, f := range formats {
		scales := each(oracle.Floats(stored(t, f.String()+"/amax")), f.Scale)
		for name, got := range map[string][]float32{"scale": scales, "power": each(scales, float8.PowerOfTwo)} {
			if err := bound.Compare(got, oracle.Floats(stored(t, f.String()+"/"+name)), nil); err != nil {
				t.Errorf("%v %s %v", f, name, err)
			}
		}
	}
}
