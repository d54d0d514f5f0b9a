package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
)

// tiling cuts a stack of products into pieces, each a block of rows by a run of panels. No result's bits depend on it.
type tiling struct {
	stacks, rows, panels int
	// depth is the number of multiplications for each result.
	depth int
	// mostRows and mostPanels bound a piece.
	mostRows, mostPanels int
}

// piece is the work of a tiling from a first row and panel on.
type piece struct{ stack, row, rows, panel, panels int }

// tiled returns a step that does each piece. If they are few, it makes their count a multiple of the threads'.
func (p *program) tiled(t tiling, do func(worker int, at piece)) func() {
	height := min(codec.RoundUp(codec.CeilDiv(t.rows, codec.CeilDiv(t.rows, t.mostRows)), p.TileTokens), t.mostRows)
	blocks, runs, threads := codec.CeilDiv(t.rows, height), codec.CeilDiv(t.panels, t.mostPanels), p.device.threads
	uneven := func(count int) bool {
		return threads > 1 && (count < 2*threads || count < 8*threads && count%threads != 0)
	}
	for runs < t.panels && uneven(t.stacks*blocks*runs) {
		runs++
	}
	work := min(height, t.rows) * codec.CeilDiv(t.panels, runs) * kernel.Lanes * t.depth
	return p.loop(t.stacks*runs*blocks, pieceProducts/work, func(worker, lo, hi int) {
		for i := lo; i < hi; i++ {
			row, run := i%blocks*height, i/blocks%runs
			first := t.panels * run / runs
			do(worker, piece{i / blocks / runs, row, min(height, t.rows-row), first, t.panels*(run+1)/runs - first})
		}
	})
}

// chunkStride is the distance between staged rows of floatChunk values: an odd number of cache lines.
const chunkStride = floatChunk + kernel.Lanes
