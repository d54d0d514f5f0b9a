package ir

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// Cost returns the bytes that a step must read and write in a call, each counted once, and its arithmetic operations.
// A multiply-add is two, and an exponential one. Decoding packed weights counts for nothing.
func (p *Plan) Cost(s *Step, call *Call) (bytes, operations int64) {
	size := func(v *Value) int64 {
		return int64(v.Layout.Bytes()) * int64(v.Leading(call.Sizes)) / int64(v.Shape[0])
	}
	perRow := func(v *Value) int64 { return int64(v.Layout.Bytes() / v.Layout.Rows) }
	count := int64(s.Output.Elements(call.Sizes))
	if count == 0 {
		return 0, 0
	}
	bytes = size(s.Output)
	for _, v := range s.Inputs {
		bytes += size(v)
	}
	first := s.Inputs[0]
	switch op := s.Op.(type) {
	case Linear:
		return bytes, count * int64(2*first.Layout.Cols+len(s.Inputs)-2)
	case Embedding, Gather:
		return bytes - size(first) + int64(s.Inputs[1].Elements(call.Sizes))*perRow(first), 0
	case Store:
		return bytes - 2*size(first) + int64(s.Inputs[2].Elements(call.Sizes))*perRow(first), 0
	case Attention:
		input := func(i int) []int32 { return codec.View[int32](call.Inputs[slices.Index(p.Inputs, s.Inputs[i])]) }
		pairs, positions := op.reach(input(4), input(5))
		return bytes - 2*size(s.Inputs[1]) + 2*positions*perRow(s.Inputs[1]), pairs * int64(op.Heads*(4*op.HeadDim+3))
	case Conv:
		return bytes, count * int64(2*s.Inputs[1].Layout.Cols+len(s.Inputs)-2)
	case MatMul:
		_, _, k, _ := op.Sides(first.Shape, s.Inputs[1].Shape)
		return bytes, 2 * count * int64(k)
	case Pool:
		return bytes, count * int64(op.Window.Taps())
	case Map:
		return bytes, count * int64(len(slices.DeleteFunc(slices.Clone(op.Formula), func(t Term) bool { return t.Verb.Arity() == 0 })))
	case Take, Rearrange:
		return bytes - size(first) + min(size(first), size(s.Output)), 0
	case Assign:
		return bytes - size(first), 0
	case Permute, Reshape, Concat, Unfold:
		return bytes, 0
	case ArgMax, Reduce, Scatter, Fold:
		return bytes, int64(first.Elements(call.Sizes))
	case Sample:
		return bytes, 3 * int64(first.Elements(call.Sizes))
	case Quantize:
		return bytes, 2 * count
	case RoPE:
		return bytes, 3 * count
	case RMSNorm:
		return bytes, 4 * count
	case LayerNorm:
		return bytes, 7 * count
	case Activate:
		return bytes, int64(2+len(s.Inputs)) * count
	}
	return bytes, count
}

// reach counts the pairs of a token and a position that it sees, and the distinct positions among them.
func (op Attention) reach(firsts, lengths []int32) (pairs, positions int64) {
	spans := map[int32][2]int32{}
	for t, end := range lengths {
		var start int32
		if op.Window > 0 {
			start = int32(max(int(end)-op.Window, 0))
		}
		pairs += int64(end - start)
		if span, ok := spans[firsts[t]]; ok {
			start, end = min(start, span[0]), max(end, span[1])
		}
		spans[firsts[t]] = [2]int32{start, end}
	}
	for _, span := range spans {
		positions += int64(span[1] - span[0])
	}
	return pairs, positions
}
