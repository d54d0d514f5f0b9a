package conformance

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// kType returns the format of one of GGUF's K types, whose records cover 256 columns.
func kType(code tensor.DType, group int, shift tensor.Shift) tensor.Format {
	f := format(code, byGroup(group), shift, tensor.F16, tensor.F32)
	f.Super = 256 / group
	return f
}

var (
	q2K, q3K = kType(tensor.Int2, 16, tensor.Offset), kType(tensor.Int3, 16, tensor.Symmetric)
	q4K, q5K = kType(tensor.Int4, 32, tensor.Offset), kType(tensor.Int5, 32, tensor.Offset)
	q6K      = kType(tensor.Int6, 16, tensor.Symmetric)
	kTypes   = []tensor.Format{q2K, q3K, q4K, q5K, q6K}
	iq4NL    = format(tensor.NL4, byGroup(32), tensor.Symmetric, tensor.F16, tensor.F32)

	offsetBlocks = []tensor.Block{byRow, byGroup(16), byGroup(32), byGroup(64), byGroup(192), byGroup(7)}
)

func withOffsets(code tensor.DType, group int) tensor.Format {
	return format(code, byGroup(group), tensor.Offset, tensor.F16, tensor.F32)
}

// publishedKinds counts the integer codes with offsets, NL4 and the K types.
const publishedKinds = 8 + 1 + 5

// publishedFormat drops the options that a kind does not have.
func publishedFormat(kind int, block tensor.Block, scale, model tensor.DType) tensor.Format {
	switch {
	case kind < 8:
		return format(codes[kind], block, tensor.Offset, scale, model)
	case kind == 8:
		return format(tensor.NL4, block, tensor.Symmetric, scale, model)
	}
	f := kTypes[kind-9]
	f.Model = model
	return f
}

// published samples the formats that only checkpoints bring. They are crossed apart from the others, because each
// case costs a GPU a pipeline.
func (s *suite) published() {
	ms := [2][]int{{1, 2, 5}, {31, 33, 65}}
	// The widths end within a quad, a group and a record, and on a record.
	ns, ks := []int{1, 33, 136}, []int{33, 208, 512, 608}
	for _, c := range s.choices(3, publishedKinds, len(activations), 2, len(offsetBlocks), 3, 3, len(ns), len(ks), 2, 2) {
		s.product(product{
			w: publishedFormat(c[0], offsetBlocks[c[3]], floatTypes[c[4]], tensor.BF16), x: activations[c[1]], synthetic: true,
			m: ms[c[2]][c[5]], n: ns[c[6]], k: ks[c[7]], bias: c[8] == 1, residual: c[9] == 1, spare: 3 * c[8],
		})
	}
	widths := []int{5, 256, 300}
	for _, c := range s.choices(1, publishedKinds, len(offsetBlocks), 3, 3, len(widths)) {
		s.syntheticTable(publishedFormat(c[0], offsetBlocks[c[1]], floatTypes[c[2]], floatTypes[c[3]]), widths[c[4]])
	}
	if s.Brief {
		return
	}
	grouped := dynamic(tensor.Int8, byGroup(32))
	for _, m := range []int{1, 19} {
		for _, w := range []tensor.Format{q2K, q4K, q6K, iq4NL, withOffsets(tensor.Int5, 192)} {
			s.product(product{x: grouped, w: w, m: m, n: 48, k: 2304, synthetic: true})
		}
		for _, x := range activations[:3] {
			s.add(fmt.Sprintf("zero point beyond the codes/%v/%d", x, m), func(t *trial) { zeroBeyondCodes(t, x, m) })
		}
	}
	for _, op := range []ir.Quantize{
		{Format: dynamic(tensor.Int8, byRow), Scale: 0.03, Zero: -37},
		{Format: symmetric(tensor.Int8, byRow), Scale: 0.25},
		{Format: dynamic(tensor.Int8, byGroup(32)), Scale: 0.03},
		{Format: dynamic(tensor.E4M3, byRow), Scale: 0.011},
		{Format: dynamic(tensor.E5M2, byGroup(64)), Scale: 0x1p-14},
	} {
		s.staticQuantizer(op)
	}
	for _, shape := range [][3]int{{1, 2, 1}, {3, 66, 22}, {33, 576, 64}, {2, 5120, 256}} {
		s.familyOps(shape[0], shape[1], shape[2])
	}
}

// publishedTour reaches each way to store scales, and each of the ops, in few pipelines.
func (s *suite) publishedTour() {
	grouped := dynamic(tensor.Int8, byGroup(32))
	for _, p := range []product{
		{x: grouped, w: q4K, m: 1, n: 33, k: 608},
		{x: grouped, w: q6K, m: 33, n: 33, k: 512},
		{x: ir.Float, w: iq4NL, m: 1, n: 33, k: 608},
		{x: ir.Float, w: withOffsets(tensor.Int5, 64), m: 33, n: 33, k: 208},
	} {
		p.synthetic = true
		s.product(p)
	}
	s.syntheticTable(q2K, 300)
	s.staticQuantizer(ir.Quantize{Format: dynamic(tensor.Int8, byRow), Scale: 0.03, Zero: -37})
	s.familyOps(33, 576, 64)
}

func (s *suite) syntheticTable(f tensor.Format, k int) {
	s.add(fmt.Sprintf("table/%v,model=%v/%d", f, f.Model, k), func(t *trial) {
		b := t.bench()
		b.tied(b.param("table", must(Synthetic(f, 70, k))(t)), normal(seeded(k), 1, k))
	})
}

// zeroBeyondCodes has the zero point 2ᵇ⁻¹, which GPTQ's first version can store.
func zeroBeyondCodes(t *trial, x tensor.Format, m int) {
	const n, k = 33, 256
	b := t.bench()
	w := must(Synthetic(format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.F16, tensor.F16), n, k))(t)
	for i := 0; i < len(w.Zeros); i += 3 {
		w.Zeros[i] = 8
	}
	table := b.param("w", w)
	y := b.Add("y", ir.Linear{}, b.activation(x, normal(seeded(m), m, k), k), table)
	b.check(y, b.Add("rows", ir.Embedding{}, table, b.indices("ids", "i", []int32{32, 0, 1})))
}

// staticQuantizer saturates at both ends, near and far, and meets ties and values that are not finite.
func (s *suite) staticQuantizer(op ir.Quantize) {
	s.add(fmt.Sprintf("static/%v,%v,%d", op.Format, op.Scale, op.Zero), func(t *trial) {
		const m, k = 9, 288
		b, rng := t.bench(), seeded()
		values := normal(rng, m, k)
		for i := range k {
			values[i] = 0
			values[k+i] *= 1e4
			values[2*k+i] *= 1e15
			values[3*k+i] = float32(1-i%2*2) * math.MaxFloat32
			values[4*k+i] = (float32(i-k/2) + 0.5) * op.Scale
		}
		values[5*k+40], values[6*k+k-1] = float32(math.NaN()), float32(math.Inf(-1))
		b.spare = 2
		x := b.Add("quantized", op, b.input("x", "m", values, k))
		b.check(b.Add("y", ir.Linear{}, x, b.packed("w", symmetric(op.Format.Code, byRow), normal(rng, 5, k), k)))
	})
}

// familyOps covers the ops that only some checkpoints and families need.
func (s *suite) familyOps(m, k, head int) {
	s.add(fmt.Sprintf("ops/%dx%d", m, k), func(t *trial) {
		b, rng := t.bench(), seeded(m, k)
		b.spare = 1
		values, order := normal(rng, m, k), make([]int32, k)
		for i, from := range rng.Perm(k) {
			order[i] = int32(from)
		}
		copy(values[1:], []float32{-13.24, 20.625, 0, 1e4, -1e4, 1e15, -1e15, -5.5, 5.5, 1e-9})
		x, y := b.input("x", "m", values, k), b.input("y", "m", normal(rng, m, k), k)
		b.check(
			b.Add("permute", ir.Permute{}, x, b.param("order", tensor.FromInt32(order))),
			b.Add("heads", ir.RMSNorm{Epsilon: 1e-6}, x, b.param("weight", tensor.FromFloat32(normal(rng, 1, head)))),
			b.Add("gelu", ir.Activate{Function: ir.ExactGELU}, x),
			b.Add("gated", ir.Mul{}, x, b.Add("gate", ir.Activate{Function: ir.ExactGELU}, y)),
			b.Add("times", ir.Activate{Function: ir.Times, Cap: 25.298}, x),
		)
	})
}
