package conformance

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

// Probe is a sort of step for which a device may have a kernel of its own.
type Probe int

// The probes. Few and Many count tokens. Whole integers have one scale a row on both sides.
const (
	FewFloats Probe = iota
	FewIntegers
	ManyFloats
	ManyIntegers
	ManyWholeIntegers
	Norm
	Attention
	ManyQueries
	FusedFloats
	FusedIntegers
	IntegerImages
)

// Quick lists small cases for some probes. Those of one probe differ only in what a GPU does not specialize on,
// so they cost one pipeline. Operands are quantized on the host, so that no other kernel takes part.
func Quick(probes ...Probe) []Case {
	s := &suite{}
	s.group("quick", func() {
		for _, p := range probes {
			s.probe(p)
		}
	})
	return s.cases
}

func (s *suite) probe(p Probe) {
	int4 := format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16)
	products := func(x, w tensor.Format, shapes ...[3]int) {
		for _, shape := range shapes {
			s.product(product{x: x, w: w, m: shape[0], n: shape[1], k: shape[2], constant: x.Quantized()})
		}
	}
	// Long rows span several subgroups, and the others end within a tile.
	few, many := [][3]int{{1, 13, 8192}, {1, 6, 4640}}, [][3]int{{33, 70, 288}, {40, 9, 320}}
	switch p {
	case FewFloats:
		products(ir.Float, symmetric(tensor.E4M3, byRow), few...)
	case FewIntegers:
		products(dynamic(tensor.Int8, byGroup(32)), int4, few...)
	case ManyFloats:
		products(ir.Float, int4, many...)
	case ManyIntegers:
		products(dynamic(tensor.Int8, byGroup(32)), int4, many...)
	case ManyWholeIntegers:
		products(dynamic(tensor.Int8, byRow), symmetric(tensor.Int8, byRow), many...)
	case Norm:
		for _, k := range []int{576, 5002} {
			s.add(fmt.Sprint("norm/", k), func(t *trial) {
				b, rng := t.bench(), seeded(k)
				b.check(b.Add("rms", ir.RMSNorm{Epsilon: 1e-5}, b.input("x", "m", normal(rng, 3, k), k), b.param("weight", tensor.FromFloat32(normal(rng, 1, k)))))
			})
		}
	case IntegerImages:
		s.add("conv", func(t *trial) {
			b := t.bench()
			x := must(reference.Eval(ir.Encode{Scale: 0.03, Zero: 17, Lo: -128, Hi: 127}, []*tensor.Tensor{plain(2, imageHeight, imageWidth, 32)}))(t)
			b.check(b.conv("y", b.param("x", x), filter{square(3, 1, 1), 32, 40, 1}, symmetric(tensor.Int8, byRow), true))
		})
	case FusedFloats, FusedIntegers:
		s.fusedProbe(p)
	case Attention, ManyQueries:
		s.attentionProbe(p)
	}
}
