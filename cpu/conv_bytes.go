package cpu

import (
	"bytes"
	"crypto/subtle"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// sumsBytes holds if the tier multiplies bytes without saturating, and the weights are bytes as they stand.
func sumsBytes(n node) bool {
	return n.BytesFirst && sumsWords(n) && n.w.Format.Shift == tensor.Symmetric && n.step.Op.(ir.Conv).Groups == 1
}

// stageBytes pads codes plus 128, and their zero point stands for the padding.
func (p *padded) stageBytes() func() {
	x, signs, zeros := p.in[0], bytes.Repeat([]byte{0x80}, p.width*p.channels), make([]byte, p.width*p.channels)
	return inTurn(func() {
		if zero := x.zeros[0] ^ 0x80; zeros[0] != zero {
			for i := range zeros {
				zeros[i] = zero
			}
		}
	}, pad(p, func(dst []byte) { copy(dst, zeros) }, func(dst []byte, at int) { subtle.XORBytes(dst, x.data[at:][:len(dst)], signs) }))
}

// buildByteConv gives the bits of conv.words. Each sum starts from what takes x's zero point out of it.
func buildByteConv(n node) func() {
	n.step.Arithmetic = ir.IntegerArithmetic
	c := newConv(n)
	runs, length := c.runStarts()
	quads := codec.CeilDiv(length, 4)
	size, channels := len(runs)*quads*kernel.Line, n.w.Panels*kernel.Lanes
	width := func(first int) int { return min(kernel.BandPanels, n.w.Panels-first) }
	// The bands are followed by each channel's sum of codes.
	w := filters(n, filterForm{length: length, bands: true}, n.w.Panels*size+4*channels, func(dst []byte, panel int, columns []kernel.Vector) {
		first, totals := panel/kernel.BandPanels*kernel.BandPanels, codec.View[int32](dst[n.w.Panels*size:])[panel*kernel.Lanes:]
		for i := range columns {
			col := i/length*quads*4 + i%length
			line := dst[first*size+(col/4*width(first)+panel-first)*kernel.Line:]
			for lane, code := range &columns[i] {
				line[4*lane+col%4] = byte(int8(code))
				totals[lane] += int32(code)
			}
		}
	})
	starts := make([]int32, channels)
	begin := func() {
		for i, total := range codec.View[int32](w[n.w.Panels*size:]) {
			starts[i] = -total * int32(n.in[0].zeros[0]^0x80)
		}
	}
	// A piece takes whole rows of the result if it can, which the steps that follow then get in long blocks.
	bands := codec.CeilDiv(n.w.Panels, kernel.BandPanels)
	most := min(bands, wordPanels/kernel.BandPanels)
	rows := min(c.rowsWithin(most*kernel.BandPanels*kernel.Line), n.out.Layout.Rows)
	memory := own[float32](n, rows*most*kernel.BandPanels*kernel.Lanes)
	return inTurn(c.rowScales(), begin, c.stageBytes(), n.tiled(tiling{1, n.out.Layout.Rows, bands, n.w.Layout.Cols, rows, most}, func(worker int, at piece) {
		at.panel *= kernel.BandPanels
		at.panels = min(at.panels*kernel.BandPanels, n.w.Panels-at.panel)
		sums, places := memory(worker), c.places(n.device.scratch[worker].linear.places[:at.rows], at.row)
		for p := at.panel; p < at.panel+at.panels; p += kernel.BandPanels {
			n.SumBand(sums[(p-at.panel)*kernel.Lanes:], starts[p*kernel.Lanes:][:width(p)*kernel.Lanes], w[p*size:], c.slot(c.memory),
				places, runs, quads, at.panels*kernel.Lanes)
		}
		c.finish(worker, at, sums, n.RescaleInts)
	}))
}
