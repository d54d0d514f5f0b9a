package bound

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func TestStagedAttentionStillShowsFaults(t *testing.T) {
	const positions, dim = 512, 128
	op, staging := ir.Attention{Heads: 4, KVHeads: 1, HeadDim: dim, Scale: 0.088}, ir.Staging{Type: tensor.F16}
	pages := make([]int32, positions/ir.PageSize)
	for i := range pages {
		pages[i] = int32(i)
	}
	seeing := func(length int32) *tensor.Tensor { return tensor.FromInt32([]int32{length}) }
	q := oracle.Seeded(1, 1, 1, 4*dim)
	in := []*tensor.Tensor{q, oracle.Seeded(2, 1, positions, dim), oracle.Seeded(3, 1, positions, dim), tensor.FromInt32(pages), seeing(0), seeing(500)}

	narrow := slices.Clone(in)
	narrow[0] = tensor.FromFloat32(slices.Clone(slab.Floats(q)), q.Shape...)
	for i, v := range slab.Floats(q) {
		slab.Floats(narrow[0])[i] = tensor.F16.Round(v)
	}
	right := oracle.Must(reference.Eval(op, narrow))(t)
	oracle.Must(0, Check(op, staging, in, right))(t)

	for _, length := range []int32{499, 501} {
		got := oracle.Must(reference.Eval(op, append(narrow[:5:5], seeing(length))))(t)
		oracle.Refused(t, Check(op, staging, in, got), "element")
	}
	windowed := op
	windowed.Window = 499
	oracle.Refused(t, Check(op, staging, in, oracle.Must(reference.Eval(windowed, narrow))(t)), "element")
}
