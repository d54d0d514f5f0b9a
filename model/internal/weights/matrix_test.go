package weights

import (
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

func TestFiniteLooksAtEveryScale(t *testing.T) {
	for d, largest := range map[tensor.DType]float32{tensor.F16: 65504, tensor.BF16: 0x1.FEp127, tensor.F32: math.MaxFloat32} {
		for at := range 11 {
			for v, good := range map[float32]bool{largest: true, float32(math.Inf(1)): false, float32(math.NaN()): false} {
				values := slices.Repeat([]float32{-largest}, 11)
				values[at] = v
				if err := finite(oracle.Must(tensor.FromFloat32(values).Cast(d))(t).Data, d, "it"); (err == nil) != good {
					t.Errorf("%v as element %d of %v gave %v", v, at, d, err)
				}
			}
		}
	}
}
