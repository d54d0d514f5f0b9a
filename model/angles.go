package model

import (
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/tensor"
)

// rotate applies RoPE to queries or keys. Local says that their layer has a sliding window.
func (n *net) rotate(name string, x *ir.Node, local bool) *ir.Node {
	r := n.rotary(local)
	if pairs := len(r.frequencies); 2*pairs < n.headDim.Size && x != nil {
		order := pairedOrder(x.Type.Width().Size, n.headDim.Size, pairs)
		x = n.Add(name+".paired", ir.Permute{}, x, n.Add(name+".order", ir.Param{Source: tensor.FromInt32(order)}))
	}
	return n.Add(name, ir.RoPE{}, x, n.angles[r])
}

// rotary returns a layer's settings, and looks up their angles if no earlier layer has. A layer calls it first,
// so that the look-up does not come between nodes that a GPU would run as one.
func (n *net) rotary(local bool) *rotary {
	r, table := n.rope, "rope"
	if local && n.localRope != nil {
		r, table = n.localRope, "local_rope"
	}
	if n.angles[r] == nil {
		n.angles[r] = n.lookUpAngles(table, r)
	}
	return r
}

// pairedOrder serves heads that turn only their first elements, i with i+pairs. It moves each partner half a head away,
// where ir.RoPE expects it. Queries and keys move alike, so their products stay the same.
func pairedOrder(width, head, pairs int) []int32 {
	order, half := make([]int32, width), head/2
	for i := range order {
		start, side, pair := i-i%head, i%head/half, i%half
		if pair < pairs {
			order[i] = int32(start + side*pairs + pair)
		} else {
			order[i] = int32(start + pairs + side*(half-pairs) + pair)
		}
	}
	return order
}

// shortLimit returns the longest sequence that has LongRoPE's short frequencies, or 0 if the context reaches no others.
func (n *net) shortLimit() int {
	if n.rope == nil || n.rope.shortLimit >= n.context {
		return 0
	}
	return n.rope.shortLimit
}

// lookUpAngles gives each token's cosines and sines from a table made on the host, since a driver's are not exact.
// The rows for long sequences follow those for short ones, as engine.Config.ShortLimit has it.
func (n *net) lookUpAngles(name string, r *rotary) *ir.Node {
	short, half := n.shortLimit(), n.headDim.Size/2
	table := weights.Computed(short+n.context, 2*half, func(row []float32, position int) {
		frequencies := r.frequencies
		if short > 0 && position >= short {
			frequencies, position = r.long, position-short
		}
		for i := range half {
			row[i], row[half+i] = 1, 0
		}
		for i, f := range frequencies {
			sin, cos := math.Sincos(float64(float32(float32(position) * f)))
			row[i], row[half+i] = float32(cos)*r.gain, float32(sin)*r.gain
		}
	})
	n.tableBytes += 4 * int64(short+n.context) * int64(n.headDim.Size)
	return n.Add(name, ir.Embedding{}, n.Add(name+".table", ir.Param{Source: table}), n.Positions)
}
