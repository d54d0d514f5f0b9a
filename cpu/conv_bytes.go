package cpu

import (
	"encoding/binary"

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
	x := p.in[0]
	return pad(p, func(dst []byte) {
		for i := range dst {
			dst[i] = x.zeros[0] ^ 0x80
		}
	}, func(dst []byte, at int) {
		codes, whole := x.data[at:][:len(dst)], len(dst)&^7
		for i := 0; i < whole; i += 8 {
			binary.LittleEndian.PutUint64(dst[i:], binary.LittleEndian.Uint64(codes[i:])^0x8080808080808080)
		}
		for i := whole; i < len(dst); i++ {
			dst[i] = codes[i] ^ 0x80
		}
	})
}

// buildByteConv gives the bits of conv.words. Each sum starts from what takes x's zero point out of it.
func buildByteConv(n node) func() {
	n.step.Arithmetic = ir.IntegerArithmetic
	c := newConv(n)
	axes, length := c.runs(1)
	runs, quads := make([]int, n.w.Layout.Cols/length), codec.CeilDiv(length, 4)
	for i := range runs {
		_, runs[i] = locate(axes, i)
	}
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
	rows := min(maxTokens, n.out.Layout.Rows)
	memory := own[float32](n, rows*kernel.BandPanels*kernel.Lanes)
	bands := tiling{1, n.out.Layout.Rows, codec.CeilDiv(n.w.Panels, kernel.BandPanels), n.w.Layout.Cols, rows, 1}
	return inTurn(c.rowScales(), begin, c.stageBytes(), n.tiled(bands, func(worker int, at piece) {
		at.panel *= kernel.BandPanels
		at.panels = width(at.panel)
		sums, places := memory(worker), c.places(n.device.scratch[worker].linear.places[:at.rows], at.row)
		n.SumBand(sums, starts[at.panel*kernel.Lanes:][:at.panels*kernel.Lanes], w[at.panel*size:], c.slot(c.memory), places, runs, quads)
		c.finish(worker, at, sums, n.RescaleInts)
	}))
}
