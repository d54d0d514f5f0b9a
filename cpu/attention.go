package cpu

import (
	"math"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// A query's positions are cut at multiples of spanLength. Each span gives a part that depends on nothing outside it,
// and parts are merged in order. So the bits are the same whether one thread takes many queries through all their
// spans, or many threads share the spans of one.

const (
	spanLength = 128
	// maxQueries is how many query heads, over all the tokens of a tile, share an unpacked span.
	maxQueries = 96
)

// A part is a softmax-weighted sum of values before its division, then a Vector that begins with these two.
const (
	partPeak = iota
	partTotal
	maxPart = ir.MaxHeadDim + kernel.Lanes
)

// A page of keys is one panel.
const _ = uint(ir.PageSize-kernel.Lanes) + uint(kernel.Lanes-ir.PageSize)

type attentionScratch struct {
	queries       [maxQueries * ir.MaxHeadDim]float32
	scores        [maxQueries * spanLength]float32
	keys          [ir.PageSize * ir.MaxHeadDim]float32
	rows          [spanLength * ir.MaxHeadDim]float32
	parts, merged [maxQueries * maxPart]float32
}

type attention struct {
	node
	ir.Attention
	q, keys, values, pages, firsts, lengths *value
	// width is HeadDim padded to whole vectors, and part the length of a part.
	width, part int
	// shared is how many query heads read one KV head. They are taken in bundles of at most maxQueries.
	shared, bundles int
	scale, ones     kernel.Vector
}

// tile is the queries of some consecutive tokens of one sequence, for some heads that read one KV head.
type tile struct{ token, tokens, head, heads, kv int }

func newAttention(n node) *attention {
	a := &attention{
		node: n, Attention: n.step.Op.(ir.Attention), ones: ones(),
		q: n.in[0], keys: n.in[1], values: n.in[2], pages: n.in[3], firsts: n.in[4], lengths: n.in[5],
	}
	a.width = codec.RoundUp(a.HeadDim, kernel.Lanes)
	a.part, a.shared = a.width+kernel.Lanes, a.Heads/a.KVHeads
	a.bundles = a.KVHeads * codec.CeilDiv(a.shared, maxQueries)
	for i := range a.scale {
		a.scale[i] = a.Scale
	}
	return a
}

func (a *attention) tile(token, tokens, bundle int) tile {
	kv, first := bundle%a.KVHeads, bundle/a.KVHeads*maxQueries
	return tile{token, tokens, kv*a.shared + first, min(a.shared-first, maxQueries), kv}
}

// visible returns the positions that a token sees.
func (a *attention) visible(token int) (lo, hi int) {
	if hi = int(a.lengths.ints()[token]); a.Window > 0 {
		lo = max(hi-a.Window, 0)
	}
	return lo, hi
}

// within returns the positions that a token sees of the span from start, counted from there. It may be empty or reversed.
func (a *attention) within(token, start int) (lo, hi int) {
	lo, hi = a.visible(token)
	return max(lo-start, 0), min(hi-start, spanLength)
}

// buildTiledAttention shares each span of keys and values among consecutive tokens of a sequence.
func buildTiledAttention(n node) func() {
	a := newAttention(n)
	starts, limit := make([]int, 0, a.q.Layout.Rows+1), max(maxQueries/a.shared, 1)
	body := func(worker, lo, hi int) {
		for i := lo; i < hi; i++ {
			// The longest go first, so that the last pieces are short.
			run := len(starts) - 2 - i%(len(starts)-1)
			a.attend(&n.device.scratch[worker].attention, a.tile(starts[run], starts[run+1]-starts[run], i/(len(starts)-1)))
		}
	}
	return func() {
		firsts, lengths := a.firsts.ints(), a.lengths.ints()
		starts = starts[:0]
		for t := range a.q.rows() {
			// Consecutive lengths leave no gap between the tokens' windows, where the cache could hold anything.
			if t == 0 || t-starts[len(starts)-1] == limit || firsts[t] != firsts[t-1] || uint32(lengths[t]-lengths[t-1]) > 1 {
				starts = append(starts, t)
			}
		}
		starts = append(starts, a.q.rows())
		n.each((len(starts)-1)*a.bundles, 1, body)
	}
}

func (a *attention) attend(s *attentionScratch, t tile) {
	a.gatherQueries(s, t)
	lo, _ := a.visible(t.token)
	_, hi := a.visible(t.token + t.tokens - 1)
	for start := lo - lo%spanLength; start < hi; start += spanLength {
		a.span(s, t, start, s.parts[:])
		for i := range t.tokens {
			first, end := a.visible(t.token + i)
			for r := i * t.heads; r < (i+1)*t.heads && first < start+spanLength && end > start; r++ {
				if into, part := s.merged[r*a.part:][:a.part], s.parts[r*a.part:][:a.part]; first >= start {
					copy(into, part)
				} else {
					a.merge(into, part)
				}
			}
		}
	}
	for r := range t.tokens * t.heads {
		a.divide(t.token+r/t.heads, t.head+r%t.heads, s.merged[r*a.part:])
	}
}

// buildSplitAttention makes each span a piece of its own, since a few tokens have too few heads to fill the threads.
func buildSplitAttention(n node) func() {
	a := newAttention(n)
	reach := a.pages.Shape[0] * ir.PageSize
	if a.Window > 0 {
		reach = min(reach, a.Window) + spanLength
	}
	maxSpans := codec.CeilDiv(reach, spanLength)
	slot := n.plan.Reserve(n.step, 4*a.q.Layout.Rows*maxSpans*a.Heads*a.part)
	parts := func(token, span, head int) []float32 {
		return codec.View[float32](n.slot(slot))[((token*maxSpans+span)*a.Heads+head)*a.part:]
	}
	spansOf := func(token int) (first, count int) {
		lo, hi := a.visible(token)
		return lo / spanLength, (hi-1)/spanLength - lo/spanLength + 1
	}
	var spans int
	split := func(worker, lo, hi int) {
		s := &n.device.scratch[worker].attention
		for i := lo; i < hi; i++ {
			t, span := a.tile(i/a.bundles/spans, 1, i%a.bundles), i/a.bundles%spans
			if first, count := spansOf(t.token); span < count {
				a.gatherQueries(s, t)
				a.span(s, t, (first+span)*spanLength, parts(t.token, span, t.head))
			}
		}
	}
	join := func(_, lo, hi int) {
		for i := lo; i < hi; i++ {
			token, head := i/a.Heads, i%a.Heads
			_, count := spansOf(token)
			for span := 1; span < count; span++ {
				a.merge(parts(token, 0, head), parts(token, span, head))
			}
			a.divide(token, head, parts(token, 0, head))
		}
	}
	return func() {
		spans = 1
		for token := range a.q.rows() {
			_, count := spansOf(token)
			spans = max(spans, count)
		}
		n.each(a.q.rows()*spans*a.bundles, 1, split)
		if n.ctx.Err() == nil {
			n.each(a.q.rows()*a.Heads, perPiece(spans*a.part), join)
		}
	}
}

func (a *attention) merge(into, part []float32) {
	mine, theirs := into[a.width:], part[a.width:]
	keep, take := float32(1), float32(1)
	if gap := theirs[partPeak] - mine[partPeak]; gap > 0 {
		keep, mine[partPeak] = float32(math.Exp(float64(-gap))), theirs[partPeak]
	} else {
		take = float32(math.Exp(float64(gap)))
	}
	mine[partTotal] = float32(mine[partTotal]*keep) + float32(theirs[partTotal]*take)
	a.Blend(into[:a.HeadDim], into, part, keep, take)
}

func (a *attention) divide(token, head int, part []float32) {
	a.Set.Scale(a.out.row(token)[head*a.HeadDim:][:a.HeadDim], part, 1/part[a.width+partTotal])
}
