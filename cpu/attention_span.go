package cpu

import (
	"math"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
)

func (a *attention) gatherQueries(s *attentionScratch, t tile) {
	size := t.heads * a.HeadDim
	for i := range t.tokens {
		copy(s.queries[i*size:][:size], a.q.row(t.token + i)[t.head*a.HeadDim:])
	}
}

// span writes a part for each query of the tile, over the positions from start. Those of tokens that see none of
// them hold anything. Both products are the Linear's f32 microkernel.
func (a *attention) span(s *attentionScratch, t tile, start int, parts []float32) {
	lo, firstEnd := a.within(t.token, start)
	lastStart, hi := a.within(t.token+t.tokens-1, start)
	queries, firstPage := t.tokens*t.heads, lo-lo%ir.PageSize

	clear(s.scores[:queries*spanLength])
	skip := 0
	for at := firstPage; at < hi; at += ir.PageSize {
		// Tokens that end before this page need no scores from it.
		for _, end := a.visible(t.token + skip); end <= start+at; _, end = a.visible(t.token + skip) {
			skip++
		}
		a.readPage(s.rows[:], a.keys, t, start+at, 0, ir.PageSize)
		a.Prefetch(a.ahead(a.keys, t, start+at))
		a.Transpose(s.keys[:], s.rows[:], a.width)
		values := a.ahead(a.values, t, start+at)
		a.Prefetch(values[:len(values)/2])
		r := skip * t.heads
		a.GemmFloat(s.scores[r*spanLength+at:], s.keys[:], s.queries[r*a.HeadDim:], &a.scale, a.ones[:], values[len(values)/2:],
			queries-r, a.HeadDim, spanLength, kernel.Lanes, a.HeadDim, 0)
	}

	clear(parts[:queries*a.part])
	for i := range t.tokens {
		first, end := a.within(t.token+i, start)
		for r := i * t.heads; r < (i+1)*t.heads; r++ {
			a.weigh(s.scores[r*spanLength:][:hi], lo, first, end, parts[r*a.part+a.width:])
		}
	}

	for at := firstPage; at < hi; at += ir.PageSize {
		a.readPage(s.rows[at*a.width:], a.values, t, start+at, max(lo-at, 0), min(hi-at, ir.PageSize))
	}
	// A weight of 0 hides a finite value exactly. Any other must be kept from the tokens that do not see it.
	if a.finite(s, lo, min(lastStart, hi)) && a.finite(s, max(firstEnd, lo), hi) {
		a.mix(s, parts, 0, queries, lo, hi)
		return
	}
	for i := range t.tokens {
		if first, end := a.within(t.token+i, start); first < end {
			a.mix(s, parts, i*t.heads, t.heads, first, end)
		}
	}
}

// pageAt returns the page of a pool that holds a position of the tile's sequence.
func (a *attention) pageAt(pool *value, t tile, position int) []byte {
	page, size := int(a.pages.ints()[int(a.firsts.ints()[t.token])+position/ir.PageSize]), ir.PageSize*pool.Layout.RowBytes
	return pool.data[page*size:][:size]
}

// ahead returns what a lone token should fetch while it works on a page. A head's rows are too scattered to stream
// from memory, but a worker takes the heads of a span in turn, so each fetches a slice of the next span's whole pages.
func (a *attention) ahead(pool *value, t tile, position int) []byte {
	if _, end := a.visible(t.token); t.tokens > 1 || position+spanLength >= end {
		return nil
	}
	size := ir.PageSize * a.HeadDim * pool.Format.Code.Bits() / 8
	return a.pageAt(pool, t, position+spanLength)[t.kv*size:][:size]
}

// readPage decodes the tile's head in rows lo to hi−1 of the page that starts at position, into those rows of dst.
func (a *attention) readPage(dst []float32, pool *value, t tile, position, lo, hi int) {
	code, rowBytes := pool.Format.Code, pool.Layout.RowBytes
	src := a.pageAt(pool, t, position)[lo*rowBytes+t.kv*a.HeadDim*code.Bits()/8:]
	a.Convert(code, dst[lo*a.width:], src, hi-lo, a.HeadDim, a.width, rowBytes)
	for r := lo; r < hi && a.HeadDim < a.width; r++ {
		clear(dst[r*a.width:][a.HeadDim:a.width])
	}
}

// weigh turns scores first to end−1 into weights, and the others from lo on into 0.
func (a *attention) weigh(scores []float32, lo, first, end int, tail []float32) {
	if first >= end {
		clear(scores)
		return
	}
	tail[partPeak] = max(a.Max(scores[first:end]), -math.MaxFloat32)
	tail[partTotal] = a.Exp(scores[first:end], tail[partPeak])
	clear(scores[lo:first])
	clear(scores[end:])
}

func (a *attention) finite(s *attentionScratch, lo, hi int) bool {
	if lo >= hi {
		return true
	}
	below, above := a.Range(s.rows[lo*a.width : hi*a.width])
	return minmax.Finite(below) && minmax.Finite(above)
}

// mix adds values lo to hi−1, weighted, to the parts of count queries from the first.
func (a *attention) mix(s *attentionScratch, parts []float32, first, count, lo, hi int) {
	for d := 0; d < a.width; d += kernel.Lanes {
		a.GemmFloat(parts[first*a.part+d:], s.rows[lo*a.width+d:], s.scores[first*spanLength+lo:], &a.ones, a.ones[:], nil,
			count, hi-lo, a.part, a.width, spanLength, 0)
	}
}
