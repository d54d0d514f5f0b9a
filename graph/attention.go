package graph

import (
	"cmp"
	"math"

	"github.com/vkquant/vkquant/internal/network"
)

// AttentionOptions shapes a [Builder.Attention].
type AttentionOptions struct {
	// Heads is the number of equal parts of a row that attend separately. The default is 1.
	Heads int
	// Causal lets query i see only keys 0 to i.
	Causal bool
}

// hidden is the score of a key that a query does not see. It is finite so that a query that sees none gives no NaN.
const hidden = -1e9

// Attention is softmax(q·kᵀ / √(head size) + mask)·v for each head, computed in f32.
// Q is [batch, queries, width], and k and v are [batch, keys, width].
// The mask, if any, broadcasts to [batch, heads, queries, keys]. One of floats is added, and one of Int32 hides a key where it is 0.
func (b *Builder) Attention(name string, q, k, v, mask Value, opts AttentionOptions) Value {
	return b.add(name, "Attention", func(s *step) *value {
		queries, heads := s.floats(q).ofRank(3), cmp.Or(opts.Heads, 1)
		width := queries.fixed(2)
		if heads < 1 || width%heads != 0 {
			failf("rows of %d do not divide into %d heads", width, heads)
		}
		for _, x := range []Value{k, v} {
			s.floats(x).mustHave(queries.dim(0), k.v.dim(1), Size(width))
		}
		split := func(x Value, order ...int) *value {
			return s.transpose(s.lastAxes(s.cast(x.v, network.F32), 1, heads, width/heads), order...)
		}
		scores := s.matMul(split(q, 0, 2, 1, 3), split(k, 0, 2, 3, 1))
		scores = s.op("Mul", nil, scores, s.float(float32(1/math.Sqrt(float64(width/heads)))))
		if mask.v != nil {
			scores = s.masked(scores, s.array(mask))
		}
		if opts.Causal {
			square := s.op("Gather", nil, s.op("Shape", nil, scores), s.ints(2, 3))
			filled := s.op("ConstantOfShape", attrs{"value": network.Floats([]float32{hidden}, 1)}, square)
			scores = s.op("Add", nil, scores, s.op("Trilu", nil, filled, s.integer(1)))
		}
		mixed := s.matMul(s.op("Softmax", nil, scores), split(v, 0, 2, 1, 3))
		return s.cast(s.lastAxes(s.transpose(mixed, 0, 2, 1, 3), 2, width), queries.elem)
	})
}

func (s *step) masked(scores, mask *value) *value {
	fits := len(mask.shape) <= len(scores.shape)
	for i := -len(mask.shape); i < 0 && fits; i++ {
		fits = mask.dim(i) == Size(1) || agree(mask.dim(i), scores.dim(i))
	}
	if !fits {
		failf("the mask %v does not broadcast to the scores %v", mask, scores.shape)
	}
	if mask.elem.IsFloat() {
		return s.op("Add", nil, scores, s.cast(mask, network.F32))
	}
	return s.op("Where", nil, s.cast(mask, network.Bool), scores, s.float(hidden)).typed(network.F32).shaped(scores.shape...)
}
