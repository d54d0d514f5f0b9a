package split

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// value is an array in the host's memory.
type value struct {
	typ ir.Type
	// It has fixed elements for each that its symbols count. Those are indices into a call's sizes.
	fixed   int
	symbols []int
	// input is 1 more than the value's place among a call's inputs, or else 0 and data holds it.
	input int
	data  []byte
	// The latest piece to receive it, and its node there.
	piece *piece
	node  *ir.Node
}

func (b *builder) newValue(t ir.Type) *value {
	v := &value{typ: t, fixed: 1}
	for _, d := range t.Shape {
		if d.Symbol == "" {
			v.fixed *= d.Size
		} else {
			v.symbols = append(v.symbols, slices.Index(b.symbols, d.Symbol))
		}
	}
	return v
}

func (v *value) size(sizes []int) int {
	bytes := 4 * v.fixed
	for _, symbol := range v.symbols {
		bytes *= sizes[symbol]
	}
	return bytes
}

// live returns the value's bytes in a call.
func (v *value) live(call *ir.Call) []byte {
	if v.input > 0 {
		return call.Inputs[v.input-1]
	}
	return v.data[:v.size(call.Sizes)]
}

// step is a piece, or else work on the host.
type step struct {
	piece *piece
	work  func(ctx context.Context, r *rank, call *ir.Call) error
	// values lists what the work reads and writes.
	values []*value
}

func (b *builder) onEachRun(work func(context.Context, *rank, *ir.Call) error, values ...*value) {
	b.steps = append(b.steps, step{work: work, values: values})
}

// onHost returns the host's copy of a value in a cut, with the steps that make it.
func (b *builder) onHost(k key) *value {
	if v := b.host[k]; v != nil {
		return v
	}
	var v *value
	switch n, chosen := k.node, b.assignment[k.node]; {
	case b.has(k):
		v = b.send(n)
	case k.cut.divides():
		v = b.slice(b.onHost(key{node: n}), k.cut)
	case !k.cut.whole():
		v = b.onHost(key{node: n})
	case chosen.reduction != 0:
		v = b.reduce(n, chosen)
	default:
		v = b.gather(b.onHost(key{n, chosen.out}), n.Type, chosen.out)
	}
	b.host[k] = v
	return v
}

// output returns a result of the graph, with the same bits on every rank even if their devices differ.
func (b *builder) output(n *ir.Node) *value {
	k := key{node: n}
	if !b.has(k) {
		return b.onHost(k)
	}
	v := b.newValue(n.Type)
	if b.rank == 0 {
		v = b.onHost(k)
	}
	b.onEachRun(func(ctx context.Context, r *rank, call *ir.Call) error { return r.group.Broadcast(ctx, v.live(call)) }, v)
	return v
}

func (b *builder) slice(all *value, c cut) *value {
	v, period := b.newValue(c.typeOf(all.typ, b.rank)), 4*c.period(all.typ.Sizes())
	b.onEachRun(func(_ context.Context, r *rank, call *ir.Call) error {
		takePart(v.live(call), all.live(call), c, r.index, period)
		return nil
	}, all, v)
	return v
}

func (b *builder) gather(part *value, t ir.Type, c cut) *value {
	all, joined, counts := b.newValue(t), b.newValue(t), make([]int, b.ranks)
	b.onEachRun(func(ctx context.Context, r *rank, call *ir.Call) error {
		dst := all.live(call)
		if len(dst) == 0 {
			return nil
		}
		period := len(dst)
		if c.divides() {
			period = 4 * c.period(t.Sizes())
		}
		for i := range counts {
			lo, hi := c.span(i, period)
			counts[i] = len(dst) / period * (hi - lo)
		}
		mine := part.live(call)[:counts[r.index]]
		if period == len(dst) {
			return r.group.Gather(ctx, mine, dst, counts)
		}
		src := joined.live(call)
		err := r.group.Gather(ctx, mine, src, counts)
		for i := range counts {
			for lo, hi := c.span(i, period); lo < hi && hi <= len(dst); lo, hi = lo+period, hi+period {
				src = src[copy(dst[lo:hi], src):]
			}
		}
		return err
	}, part, joined, all)
	return all
}

// reduce joins the ranks' results for a node.
func (b *builder) reduce(n *ir.Node, chosen choice) *value {
	v := b.send(n)
	if table := tableCut(n, chosen); table.divides() {
		b.dropOthersRows(n, table, v)
	}
	b.onEachRun(func(ctx context.Context, r *rank, call *ir.Call) error {
		values, idle := codec.View[float32](v.live(call)), !chosen.by.holds(r.index)
		if chosen.reduction == ir.Sum {
			if idle {
				clear(values)
			}
			return r.group.Sum(ctx, values)
		}
		if chosen.reduction == ir.Least {
			negate(values)
			defer negate(values)
		}
		if idle {
			fill(values, math.Inf(-1))
		}
		return r.group.Max(ctx, values)
	}, v)
	return v
}

func negate(values []float32) {
	for i, x := range values {
		values[i] = -x
	}
}

func fill(values []float32, x float64) {
	for i := range values {
		values[i] = float32(x)
	}
}
