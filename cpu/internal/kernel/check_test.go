package kernel

import (
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

func TestTheFirstUseCheck(t *testing.T) {
	faults := map[string]func(*Set){
		"":                   func(*Set) {},
		"MatVecInt for int5": func(s *Set) { s.MatVecInt[tensor.Int5] = s.MatVecInt[tensor.Int4] },
		"Unpack for nl4":     func(s *Set) { s.Unpack[tensor.NL4] = s.Unpack[tensor.Int4] },
		"GemmWide":           func(s *Set) { s.GemmWide = func([]Vector, []int16, []Affine, []byte, []byte, int, Walk) {} },
		"the verb floor":     func(s *Set) { s.Verbs[ir.Floor] = s.Verbs[ir.Nearest] },
		"SumWords":           func(s *Set) { s.Centre = func(dst []int16, codes []byte, _ int) { centre(dst, codes, 0) } },
		"GemmNarrow": func(s *Set) {
			s.GemmNarrow = func(c []Vector, w []byte, affines []Affine, x, next []byte, xStride int, walk Walk) {
				walk.Shift = uint8(tensor.ZeroPoint)
				gemmNarrow(c, w, affines, x, next, xStride, walk)
			}
		},
		"MatVecOffsets": func(s *Set) {
			s.MatVecOffsets = func(c *[2]Vector, w0, _ []byte, x []float32, affines *[2]Affine, xScale float32) {
				matVecOffsets(c, w0, w0, x, affines, xScale)
			}
		},
	}
	for _, s := range Sets() {
		for want, plant := range faults {
			broken := *s
			if plant(&broken); Faulty(&broken) != want {
				t.Errorf("%s fails %q, want %q", s.Name, Faulty(&broken), want)
			}
		}
	}
}

func BenchmarkFirstUseCheck(b *testing.B) {
	for b.Loop() {
		Faulty(Sets()[0])
	}
}
