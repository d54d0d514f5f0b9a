package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

const (
	// maxWords is the most products of two words whose sum cannot overflow.
	maxWords = 1 << 31 / (255 * 255)
	// wordPanels is the most panels in a piece, whose rows then fit in a block.
	wordPanels = blockSize / kernel.Lanes
	// wordBytes is how much of L2 a piece's sums, or its spread tiles, may take.
	wordBytes = 192 << 10
)

func sumsWords(n node) bool {
	return n.in[0].Format == ir.Encoded && kernel.Integer(n.w.Format.Code) && n.w.Layout.Cols <= maxWords && !n.FloatsFirst
}

// pairUp writes columns as a panel of words, with each run of that length padded to whole pairs. Dst must be zero.
func pairUp(dst []int16, columns []kernel.Vector, length int) {
	for i := range columns {
		col := i + i/length*(length%2)
		line := (*[2 * kernel.Lanes]int16)(dst[col&^1*kernel.Lanes:])
		for lane, code := range &columns[i] {
			line[2*lane+col&1] = int16(code)
		}
	}
}

// rowsWithin returns how many rows of that size a piece may have.
func (c *conv) rowsWithin(bytes int) int {
	return min(max(wordBytes/bytes/c.TileTokens*c.TileTokens, 24), maxTokens)
}

// runStarts returns where each run of a patch starts in the padded images, and their length.
func (c *conv) runStarts() (starts []int, length int) {
	axes, length := c.runs(c.op.Groups)
	starts = make([]int, c.w.Layout.Cols/length)
	for i := range starts {
		_, starts[i] = locate(axes, i)
	}
	return starts, length
}

// buildWordConv reads each patch where it lies in the padded images, and sums all of it in int32.
func buildWordConv(n node) func() {
	n.step.Arithmetic = ir.IntegerArithmetic
	c := newConv(n)
	runs, length := c.runStarts()
	pairs := codec.CeilDiv(length, 2)
	size := len(runs) * pairs * 2 * kernel.Lanes
	w := filters(n, filterForm{length: length}, n.w.Panels*size, func(dst []int16, panel int, columns []kernel.Vector) {
		pairUp(dst[panel*size:], columns, length)
	})
	panels := min(c.panels, wordPanels)
	rows := min(c.rowsWithin(panels*kernel.Line), n.out.Layout.Rows)
	memory := own[float32](n, rows*panels*kernel.Lanes)
	return inTurn(c.rowScales(), c.stageWords(), c.tiled(n.out.Layout.Rows, rows, panels, func(worker int, at piece) {
		sums, x := memory(worker), c.words()[at.stack*c.channels/c.op.Groups:]
		places := c.places(n.device.scratch[worker].linear.places[:at.rows], at.row)
		for i := range at.panels {
			rest := w[(at.panel+i)*size:]
			n.SumWords(sums[i*kernel.Lanes:], rest, x, rest[size:min(2*size, len(rest))], places, runs, pairs, at.panels*kernel.Lanes)
		}
		c.finish(worker, at, sums, n.RescaleInts)
	}))
}

// suitsTiles holds for a plain 3 × 3 filter whose sums have two bits to spare, if tiles save a third of the products.
func suitsTiles(n node) bool {
	op, y, one := n.step.Op.(ir.Conv), n.out.Shape, [2]int{1, 1}
	tiles := codec.CeilDiv(y[1], 2) * codec.CeilDiv(y[2], 2)
	return op.Groups == 1 && op.Window.Size == [2]int{3, 3} && op.Window.Stride == one && op.Window.Dilation == one &&
		n.in[0].Layout.Cols%kernel.Lanes == 0 && n.w.Layout.Cols <= maxWords/4 && tiles*kernel.TilePoints <= y[1]*y[2]*6
}

// winograd takes 16 products for each tile of 2 × 2 results, in place of 36. Its sums are exact, so it gives the bits of conv.words.
type winograd struct {
	*conv
	// tiles is the window that covers a tile's pixels.
	tiles *padded
	// points holds a panel of words for each point of each panel.
	points []int16
	// spread, products and sums are a worker's memory for each stage. The matrices in spread lie stride apart.
	spread         func(worker int) []int16
	products, sums func(worker int) []float32
	stride         int
	// starts says where each row of those matrices starts. The first, 0, is also the one run of each.
	starts []int
}

func buildWinograd(n node) func() {
	n.step.Arithmetic = ir.IntegerArithmetic
	c := &winograd{conv: newConv(n)}
	tile := c.op.Window
	tile.Size, tile.Stride, tile.After = [2]int{4, 4}, [2]int{2, 2}, [2]int{tile.After[0] + c.rows%2, tile.After[1] + c.cols%2}
	c.tiles = newPadded(n, tile)
	size := kernel.TilePoints * c.channels * kernel.Lanes
	c.points = filters(n, filterForm{length: c.channels, spread: true}, n.w.Panels*size, func(dst []int16, panel int, columns []kernel.Vector) {
		taps := make([]int16, len(columns)*kernel.Lanes)
		pairUp(taps, columns, c.channels)
		kernel.SpreadFilters(dst[panel*size:], taps)
	})
	count, panels := n.out.Shape[0]*c.tiles.rows*c.tiles.cols, min(c.panels, wordPanels)
	rows := min(c.rowsWithin(2*kernel.TilePoints*c.channels+4*panels*kernel.Line), count)
	for r := range rows {
		c.starts = append(c.starts, r*c.channels)
	}
	c.stride = staggered(2*rows*c.channels) / 2
	c.spread, c.products = own[int16](n, kernel.TilePoints*c.stride), own[float32](n, rows*kernel.TilePoints*kernel.Lanes)
	c.sums = own[float32](n, 4*rows*panels*kernel.Lanes)
	return inTurn(c.rowScales(), c.tiles.stageWords(), c.tiled(count, rows, panels, c.piece))
}

func (c *winograd) piece(worker int, at piece) {
	tiles, spread, products, sums := c.tiles, c.spread(worker), c.products(worker), c.sums(worker)
	size, width := c.channels*kernel.Lanes, at.panels*kernel.Lanes
	places := tiles.places(c.device.scratch[worker].linear.places[:at.rows], at.row)
	c.SpreadTiles(spread, tiles.words(), places, c.channels, tiles.width*c.channels, c.stride)
	for i := range at.panels {
		for point := range kernel.TilePoints {
			rest := c.points[((at.panel+i)*kernel.TilePoints+point)*size:]
			c.SumWords(products[point*kernel.Lanes:], rest, spread[point*c.stride:], rest[size:min(2*size, len(rest))],
				c.starts[:at.rows], c.starts[:1], c.channels/2, kernel.TilePoints*kernel.Lanes)
		}
		c.GatherTiles(sums[i*kernel.Lanes:], products, at.rows, width)
	}
	// Tiles that lie side by side give two stretches of places.
	for t := 0; t < at.rows; {
		band, col := (at.row+t)/tiles.cols, (at.row+t)%tiles.cols
		count, top, stretch := min(tiles.cols-col, at.rows-t), band%tiles.rows*2, at
		for r := range min(2, c.rows-top) {
			stretch.row, stretch.rows = (band/tiles.rows*c.rows+top+r)*c.cols+2*col, min(2*count, c.cols-2*col)
			c.finish(worker, stretch, sums[2*(r*at.rows+t)*width:], c.RescaleInts)
		}
		t += count
	}
}
