package conformance

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// rows covers the ops that work on each row or element by itself.
func (s *suite) rows() {
	for _, shape := range [][2]int{{1, 2}, {3, 66}, {33, 576}, {2, 5002}} {
		s.rowOps(shape[0], shape[1])
	}
	s.add("three axes", threeAxes)
	s.add("no live rows", func(t *trial) {
		b, w := t.bench(), normal(seeded(), 8, 32)
		b.spare = 4
		x := b.Add("gather", ir.Gather{}, b.input("x", "m", w, 32), b.indices("chosen", "c", nil))
		x = b.Add("norm", ir.RMSNorm{Epsilon: 1}, x, b.param("weight", tensor.FromFloat32(w[:32])))
		x = b.Add("quantized", ir.Quantize{Format: dynamic(tensor.Int8, byGroup(32))}, x)
		y := b.Add("y", ir.Linear{}, x, b.packed("w", symmetric(tensor.Int8, byRow), w, 32))
		b.check(y, b.Add("argmax", ir.ArgMax{}, y))
	})
}

func (s *suite) rowOps(m, k int) {
	s.add(fmt.Sprintf("%dx%d", m, k), func(t *trial) {
		b, rng := t.bench(), seeded(m, k)
		b.spare = 1
		x, y := b.input("x", "m", normal(rng, m, k), k), b.input("y", "m", normal(rng, m, k), k)
		weight, bias := b.param("weight", tensor.FromFloat32(normal(rng, 1, k))), b.param("bias", tensor.FromFloat32(normal(rng, 1, k)))
		head := map[int]int{2: 2, 66: 22, 576: 64, 5002: 82}[k]
		b.check(
			b.Add("rms", ir.RMSNorm{Epsilon: 1e-5}, x, weight),
			b.Add("layer", ir.LayerNorm{Epsilon: 1e-5}, x, weight, bias),
			b.Add("rope", ir.RoPE{}, x, b.input("angles", "m", normal(rng, m, head), head)),
			b.Add("add", ir.Add{}, x, y),
			b.Add("mul", ir.Mul{}, x, y),
			b.Add("gelu", ir.Activate{Function: ir.GELU}, x),
			b.Add("cap", ir.Activate{Function: ir.SoftCap, Cap: 3}, x),
			b.Add("gated", ir.Mul{}, y, b.Add("silu", ir.Activate{Function: ir.SiLU}, x)),
			b.Add("gather", ir.Gather{}, x, b.indices("chosen", "c", []int32{int32(m - 1), 0, int32(m / 2)})),
			b.Add("argmax", ir.ArgMax{}, x),
		)
	})
}

func threeAxes(t *trial) {
	b, rng := t.bench(), seeded()
	b.inputs["ids"], b.sizes["batch"], b.spare = codec.Bytes([]int32{4, 0, 1, 1, 3, 2, 4, 4, 0, 2}), 2, 1
	ids := b.Add("ids", ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: "batch"}, {Size: 5}}}})
	table := b.packed("table", symmetric(tensor.Int5, byRow), normal(rng, 5, 40), 40)
	x := b.Add("norm", ir.RMSNorm{Epsilon: 1e-6}, b.Add("rows", ir.Embedding{}, table, ids), b.param("weight", tensor.FromFloat32(normal(rng, 1, 40))))
	x = b.Add("quantized", ir.Quantize{Format: dynamic(tensor.Int8, byRow)}, x)
	b.check(b.Add("gelu", ir.Activate{Function: ir.GELU}, b.Add("y", ir.Linear{}, x, table)))
}
