package conformance

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// half is one half of a decoder's layer, for a few tokens: the nodes that a GPU runs in one dispatch.
type half struct {
	norm ir.Op // nil for none
	x    ir.Quantize
	// w has a format for each product. With three they give queries, keys and values; with fewer, an activation's inputs.
	w []tensor.Format
	// head is 0 for no RoPE.
	m, k, head, spare int
	cache             tensor.DType
	function          ir.Function // 0 adds a residual instead
	bias              bool
}

func (s *suite) half(h half) {
	s.add(fmt.Sprintf("%T,%v×%v/%dx%d/head=%d,%v,%v", h.norm, h.x.Format, h.w, h.m, h.k, h.head, h.cache, h.function), func(t *trial) {
		b := t.bench()
		b.spare = h.spare
		b.check(b.half(h)...)
	})
}

func (b *bench) half(h half) []*ir.Node {
	rng := seeded(h.m, h.k, h.head)
	vector := func(name string, n int) *ir.Node { return b.param(name, tensor.FromFloat32(normal(rng, 1, n))) }
	// Widths end within a workgroup. What does not read x comes first, as in a model.
	widths := []int{44, 44}
	var angles, slots *ir.Node
	if len(h.w) == 3 {
		widths = []int{3 * max(h.head, 12), max(h.head, 12), max(h.head, 12)}
		slots = b.indices("slots", "m", []int32{17, 3, 31, 0, 4, 5, 16, 9}[:h.m])
		if h.head > 0 {
			angles = b.input("angles", "m", normal(rng, h.m, h.head), h.head)
		}
	}
	x := b.input("x", "m", normal(rng, h.m, h.k), h.k)
	switch h.norm.(type) {
	case ir.RMSNorm:
		x = b.Add("norm", h.norm, x, vector("weight", h.k))
	case ir.LayerNorm:
		x = b.Add("norm", h.norm, x, vector("weight", h.k), vector("shift", h.k))
	}
	if h.x.Format.Quantized() {
		x = b.Add("quantized", h.x, x)
	}
	var y []*ir.Node
	for i, f := range h.w {
		name := fmt.Sprint("y", i)
		in := []*ir.Node{x, b.weights(name+".w", f, widths[i], h.k)}
		// One product goes without, so that each must have its own.
		if h.bias && i != 1 {
			in = append(in, vector(name+".bias", widths[i]))
		}
		y = append(y, b.Add(name, ir.Linear{Bias: len(in) == 3}, in...))
	}
	switch {
	case len(y) == 3:
		for i := 0; i < 2 && angles != nil; i++ {
			y[i] = b.Add(fmt.Sprint("rope", i), ir.RoPE{}, y[i], angles)
		}
		for i := 1; i < 3; i++ {
			b.Add(fmt.Sprint("store", i), ir.Store{}, b.state(fmt.Sprint("pool", i), h.cache, 32, widths[i]), y[i], slots)
		}
		return y
	case h.function == 0:
		return []*ir.Node{b.Add("sum", ir.Add{}, y[0], b.input("residual", "m", normal(rng, h.m, widths[0]), widths[0]))}
	}
	out := b.Add("activation", ir.Activate{Function: h.function, Cap: 3}, y[0])
	if len(y) == 2 {
		out = b.Add("product", ir.Mul{}, out, y[1])
	}
	return []*ir.Node{out}
}

// weights declares a seeded matrix of any format.
func (b *bench) weights(name string, f tensor.Format, n, k int) *ir.Node {
	if f.Shift == tensor.Offset || f.Super > 0 || f.Code == tensor.NL4 {
		return b.param(name, must(Synthetic(f, n, k))(b.t))
	}
	return b.packed(name, f, normal(seeded(n, k, len(b.inputs), int(name[1])), n, k), k)
}

func twoLevels(code tensor.DType, group int, shift tensor.Shift) tensor.Format {
	return tensor.Format{Code: code, Block: byGroup(group), Shift: shift, Scale: tensor.F16, Model: tensor.F32, Super: 256 / group}
}

var (
	fusedInt4 = format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16)
	rms       = ir.RMSNorm{Epsilon: 1e-5}
)

func (s *suite) fused() {
	q4k, q6k := twoLevels(tensor.Int4, 32, tensor.Offset), twoLevels(tensor.Int6, 16, tensor.Symmetric)
	nl4 := tensor.Format{Code: tensor.NL4, Block: byGroup(32), Scale: tensor.F16, Model: tensor.F32}
	fp8, q8 := symmetric(tensor.E4M3, byRow), symmetric(tensor.Int8, byRow)
	mixes := [][]tensor.Format{
		{fusedInt4, fusedInt4, fusedInt4}, {q8, q8, q8}, {q4k, q6k, nl4}, {fp8, q8, symmetric(tensor.Int3, byGroup(128))},
		// These cannot all be read in one dispatch.
		{{Code: tensor.BF16}, ir.Float, symmetric(tensor.Int5, byGroup(7))},
	}
	inputs := []ir.Quantize{
		{Format: ir.Float}, {Format: dynamic(tensor.Int8, byGroup(32))}, {Format: dynamic(tensor.Int8, byRow)},
		{Format: dynamic(tensor.E4M3, byGroup(128))}, {Format: dynamic(tensor.E4M3, byTensor), Scale: 0.03},
	}
	ends := []struct {
		products, head int
		function       ir.Function
	}{{3, 24, 0}, {3, 64, 0}, {3, 0, 0}, {2, 0, ir.SiLU}, {1, 0, ir.SoftCap}, {1, 0, 0}}
	norms, tokens, ks := []ir.Op{rms, ir.LayerNorm{Epsilon: 1e-5}, nil}, [][2]int{{1, 0}, {1, 1}, {2, 0}, {5, 3}}, []int{256, 2304}
	for _, c := range s.choices(3, len(mixes), len(inputs), len(ends), len(norms), len(tokens), len(ks), len(caches), 2) {
		end := ends[c[2]]
		s.half(half{
			w: mixes[c[0]][:end.products], x: inputs[c[1]], head: end.head, function: end.function, norm: norms[c[3]],
			m: tokens[c[4]][0], spare: tokens[c[4]][1], k: ks[c[5]], cache: caches[c[6]], bias: c[7] == 1,
		})
	}
	if !s.Brief {
		s.add("a result of the same dispatch", ownResidual)
	}
}

// ownResidual adds a norm's result to its own product, and reads a product's result as another's bias.
// Neither may share a dispatch, in which one workgroup would read what another has yet to write.
func ownResidual(t *trial) {
	const k = 96
	b, rng := t.bench(), seeded(k)
	b.inputs["x"] = codec.Bytes(normal(rng, 1, k))
	x := b.Add("norm", rms, b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(k)}}), b.param("weight", tensor.FromFloat32(normal(rng, 1, k))))
	w := b.packed("w", fusedInt4, normal(rng, k, k), k)
	sum := b.Add("sum", ir.Add{}, b.Add("first", ir.Linear{}, x, w), x)
	b.check(b.Add("third", ir.Linear{Bias: true}, sum, w, b.Add("second", ir.Linear{}, sum, w)))
	for _, s := range b.program.Plan().Steps {
		if s.Shares > 0 {
			t.failf("%s shares its dispatch with %d steps", s.Name, s.Shares)
		}
	}
}

func (s *suite) fusedProbe(p Probe) {
	if p == FusedFloats {
		s.half(half{norm: rms, w: slices.Repeat([]tensor.Format{symmetric(tensor.E4M3, byRow)}, 3), m: 1, k: 4640, head: 64, cache: tensor.F16})
		return
	}
	s.half(half{norm: rms, x: ir.Quantize{Format: dynamic(tensor.Int8, byGroup(32))}, w: []tensor.Format{fusedInt4, fusedInt4}, m: 1, k: 4640, function: ir.SiLU})
}

func (s *suite) fusedTour() {
	s.half(half{
		norm: ir.LayerNorm{Epsilon: 1e-5}, x: ir.Quantize{Format: dynamic(tensor.E4M3, byRow)}, m: 2, k: 256, head: 24, cache: tensor.E4M3, bias: true,
		w: []tensor.Format{twoLevels(tensor.Int4, 32, tensor.Offset), twoLevels(tensor.Int4, 32, tensor.Offset), twoLevels(tensor.Int6, 16, tensor.Symmetric)},
	})
}
