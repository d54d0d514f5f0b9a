package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// scene is the inputs of bench.attend, for a case to change. Keys and values have a row for each position stored.
type scene struct {
	q, keys, values []float32
	lengths         []int32
	// width is that of a row of keys.
	width int
}

// edge is a case that tiled attention finds hard.
type edge struct {
	name   string
	batch  batch
	window int
	// gain multiplies the scale, unless it is 0.
	gain   float32
	change func(scene)
}

// AttentionEdges lists the hard cases for one shape, whose sequences each have up to that many queries.
// They differ in nothing that a GPU specializes on, except how it splits a context.
func AttentionEdges(count, kvHeads, dim int, code tensor.DType, queries int) []Case {
	s := &suite{}
	s.attentionEdges(heads(count, kvHeads, dim), code, queries)
	return s.cases
}

func (s *suite) attentionEdges(shape ir.Attention, code tensor.DType, queries int) {
	one := func(length int) batch { return batch{[]int{length}, queries} }
	for _, e := range []edge{
		{name: "tile edges", batch: batch{[]int{1, 64, 65, 127}, max(queries/2, 1)}},
		{name: "long", batch: one(590)},
		{name: "a token of each sequence", batch: batch{slices.Repeat([]int{33, 2}, max(queries/2, 1)), 1}},
		{name: "masked first tiles", batch: one(150), window: 3},
		{name: "wide window", batch: one(330), window: 270},
		{name: "bidirectional", batch: one(70), change: func(c scene) { copy(c.lengths, slices.Repeat([]int32{70}, queries)) }},
		{name: "windows apart", batch: one(200), window: 9, change: windowsApart},
		{name: "rising scores", batch: one(200), change: ramp(1)},
		{name: "falling scores", batch: one(200), change: ramp(-1)},
		{name: "huge queries", batch: one(70), gain: -0x1p-40, change: scaleQueries(0x1p40)},
		{name: "tiny queries", batch: one(70), gain: 0x1p40, change: scaleQueries(0x1p-40)},
		{name: "vast scores", batch: one(70), change: scaleQueries(0x1p32)},
		{name: "small keys and values", batch: one(70), gain: 128, change: func(c scene) { multiply(c.keys, 0x1p-7); multiply(c.values, 0x1p-7) }},
		{name: "NaN in a later token", batch: one(70), change: laterNaN},
	} {
		op := shape
		if op.Window = e.window; e.gain != 0 {
			op.Scale *= e.gain
		}
		s.add(fmt.Sprintf("%s/%d of %d×%d/%v/%d", e.name, op.Heads, op.KVHeads, op.HeadDim, code, queries), func(t *trial) {
			b := t.bench()
			b.spare = 1
			out := b.attend(op, code, e.batch.sequences, e.batch.queries)
			if floats := func(name string) []float32 { return codec.View[float32](b.inputs[name]) }; e.change != nil {
				e.change(scene{floats("q"), floats("k"), floats("v"), codec.View[int32](b.inputs["lengths"]), op.KVHeads * op.HeadDim})
			}
			b.check(out)
		})
	}
}

func multiply(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}

func scaleQueries(factor float32) func(scene) { return func(c scene) { multiply(c.q, factor) } }

// ramp tilts the scores along the sequence, so that peaks keep moving, or late weights vanish.
func ramp(slope float32) func(scene) {
	return func(c scene) {
		for i := range c.q {
			c.q[i]++
		}
		for i := range c.keys {
			c.keys[i] += slope * float32(i/c.width) / 32
		}
	}
}

// windowsApart moves pairs of tokens to the start of their sequence, and puts NaN between there and the other windows.
func windowsApart(c scene) {
	for t := range c.lengths {
		if t%4 < 2 {
			c.lengths[t] = int32(20 - t%4)
		}
	}
	for _, rows := range [][]float32{c.keys, c.values} {
		copy(rows[20*c.width:], filled(50*c.width, float32(math.NaN())))
	}
}

// laterNaN spoils a value that the last two tokens see, and a key that only the last sees.
func laterNaN(c scene) {
	c.values[len(c.values)-c.width-3], c.keys[len(c.keys)-c.width] = float32(math.NaN()), float32(math.NaN())
}
