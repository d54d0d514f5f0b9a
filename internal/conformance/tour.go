package conformance

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Tour lists the cases that selftest runs on a GPU, where the time goes to compiling a pipeline for each format and
// tile. They reach every kernel, code and kind of scale, and the faults that are a driver's, in few pipelines.
func Tour() []Case {
	s := &suite{cases: Quick(FewFloats, FewIntegers, ManyFloats, ManyIntegers, ManyWholeIntegers, Norm, Attention, ManyQueries, FusedFloats, FusedIntegers)}
	s.group("linear", s.eachCode)
	s.group("embedding", func() {
		s.table(format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16), 128)
		s.table(format(tensor.Int5, byGroup(7), tensor.Symmetric, tensor.F16, tensor.F16), 200)
	})
	s.group("published", s.publishedTour)
	s.group("quantize", func() {
		for _, f := range activations[1:] {
			s.quantizer(f, 1001)
		}
	})
	s.group("attention", s.attentionTour)
	s.group("fused", s.fusedTour)
	s.group("sampling", s.samplingTour)
	s.group("cache", s.cache)
	s.group("rows", func() { s.rowOps(33, 576) })
	s.group("arrays", s.arrayTour)
	s.group("faults", func() {
		s.add("tanh", tanh)
		s.add("subgroup sum", func(t *trial) { subgroupSum(t, 1) })
		s.add("integer extremes", func(t *trial) { integerExtremes(t, 33) })
		s.add("staging", func(t *trial) { overflowingStage(t, 33) })
		for _, m := range []int{1, 33} {
			s.add(fmt.Sprint("accumulator/", m), func(t *trial) { longSum(t, m, unscaled(t, tensor.E4M3, e4m3One, 3, 4096)) })
		}
		s.add("every float8 code", func(t *trial) { everyCode(t, 1) })
	})
	return s.cases
}

// eachCode has a product for each code that the other cases leave out, and for each sort of tile.
func (s *suite) eachCode() {
	byToken, grouped := dynamic(tensor.Int8, byRow), dynamic(tensor.Int8, byGroup(32))
	for _, p := range []product{
		{x: ir.Float, w: symmetric(tensor.Int1, byGroup(128)), m: 2, n: 33, k: 288, bias: true},
		{x: ir.Float, w: tensor.Format{Code: tensor.BF16}, m: 5, n: 65, k: 33, residual: true, spare: 3},
		{x: byToken, w: format(tensor.Int3, byRow, tensor.ZeroPoint, tensor.F16, tensor.F32), m: 5, n: 31, k: 1001, bias: true, spare: 3},
		{x: grouped, w: symmetric(tensor.Int7, byGroup(128)), m: 1, n: 136, k: 576, residual: true},
		{x: ir.Float, w: tensor.Format{Code: tensor.F16}, m: 9, n: 65, k: 160, bias: true, spare: 3},
		{x: ir.Float, w: ir.Float, m: 31, n: 33, k: 33},
		{x: symmetric(tensor.E4M3, byTensor), w: symmetric(tensor.E5M2, tensor.Block{Rows: 128, Cols: 128}), m: 130, n: 132, k: 200, constant: true},
		// Enough tiles that a GPU picks its largest.
		{x: byToken, w: symmetric(tensor.Int2, byRow), m: 257, n: 4097, k: 64, bias: true, constant: true},
		{x: ir.Float, w: symmetric(tensor.Int6, byGroup(32)), m: 257, n: 4097, k: 64, residual: true},
	} {
		s.product(p)
	}
}
