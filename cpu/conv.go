package cpu

import (
	"slices"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// conv is what the kernels of a Conv share. Each pads the images, sums a piece into scratch, and then scales it.
type conv struct {
	*padded
	outlet *outlet
	op     ir.Conv
	// outputs is the number of channels that a group makes, and panels the most panels that those touch.
	outputs, panels int
	// A sum is multiplied by its channel's element of scales, which a run sets to that of wScales × x's scale.
	wScales, scales, noBias []float32
}

func newConv(n node) *conv {
	op, channels := n.step.Op.(ir.Conv), n.w.Layout.Rows
	c := &conv{padded: newPadded(n, op.Window), outlet: newOutlet(n), op: op, outputs: channels / op.Groups}
	for g := range op.Groups {
		c.panels = max(c.panels, codec.CeilDiv((g+1)*c.outputs, kernel.Lanes)-g*c.outputs/kernel.Lanes)
	}
	c.scales, c.noBias = slices.Repeat([]float32{1}, channels), make([]float32, channels)
	return c
}

// scaledByRow holds if each output channel has one scale, and no offset.
func scaledByRow(n node) bool { return n.w.Layout.Grid.Cols <= 1 && n.w.Format.Shift != tensor.Offset }

// rowScales returns a step that sets the scales, for weights that are scaledByRow.
func (c *conv) rowScales() func() {
	weights, s := newFloatWeights(c.node, 0), &c.device.scratch[0].linear
	for p := range c.w.Panels {
		weights.affines(s.affines[:1], p, 0, 1)
		c.wScales = append(c.wScales, s.affines[0][0][:]...)
	}
	return func() {
		scale, _ := c.in[0].affine()
		c.Scale(c.scales, c.wScales, scale)
	}
}

// tiled is program.tiled with a stack for each group. Its pieces count panels from the first of the whole matrix.
func (c *conv) tiled(rows, mostRows, mostPanels int, do func(worker int, at piece)) func() {
	return c.program.tiled(tiling{c.op.Groups, rows, c.panels, c.w.Layout.Cols, mostRows, mostPanels}, func(worker int, at piece) {
		at.panel += at.stack * c.outputs / kernel.Lanes
		if at.panels = min(at.panels, codec.CeilDiv((at.stack+1)*c.outputs, kernel.Lanes)-at.panel); at.panels > 0 {
			do(worker, at)
		}
	})
}

// finish scales the sums of a piece, a row for each place, and writes the channels that belong to its group.
func (c *conv) finish(worker int, at piece, sums []float32, rescale func(dst, src, scales, bias []float32, g kernel.Grid)) {
	first, width := at.panel*kernel.Lanes, at.panels*kernel.Lanes
	lo, hi, bias := max(first, at.stack*c.outputs), min(first+width, (at.stack+1)*c.outputs), c.bias()
	c.outlet.pour(worker, at.row*len(c.scales)+lo, at.rows, hi-lo, func(row, col int, g kernel.Grid, dst []float32) {
		g.SrcStride = width
		rescale(dst, sums[row*width+lo-first+col:], c.scales[lo+col:], bias[lo+col:], g)
	})
}

func (c *conv) bias() []float32 {
	if c.op.Bias {
		return c.in[2].floats()
	}
	return c.noBias
}

// buildFloatConv gathers a chunk of the patches at a time, and multiplies it as linear.gemm.float would.
func buildFloatConv(n node) func() {
	c, weights, xScale := newConv(n), newFloatWeights(n, 0), make([]float32, 1)
	axes, length := c.runs(c.op.Groups)
	rows, panels := min(n.out.Layout.Rows, maxTokens), min(c.panels, 2*maxPanels)
	patches, memory := own[float32](n, rows*chunkStride), own[float32](n, rows*panels*kernel.Lanes)
	multiply := c.tiled(n.out.Layout.Rows, rows, panels, func(worker int, at piece) {
		s, width := &n.device.scratch[worker].linear, at.panels*kernel.Lanes
		x, sums, places := patches(worker), memory(worker)[:at.rows*width], c.places(s.places[:at.rows], at.row)
		clear(sums)
		for chunk, segments := range weights.chunks {
			lo := chunk * floatChunk
			gather(x, c.floats()[at.stack*c.channels/c.op.Groups:], places, axes, length, lo, min(lo+floatChunk, n.w.Layout.Cols), chunkStride)
			for i := range at.panels {
				codes, next := weights.chunk(s.codes[0][:], at.panel+i, chunk), n.packed(at.panel+(i+1)%at.panels, chunk+(i+1)/at.panels, floatChunk)
				for _, seg := range segments {
					w, wScale := weights.columns(s, codes, at.panel+i, seg)
					n.GemmFloat(sums[i*kernel.Lanes:], w, x[seg.lo-lo:], wScale, xScale, next, at.rows, seg.hi-seg.lo, width, kernel.Lanes, chunkStride, 0)
				}
			}
		}
		c.finish(worker, at, sums, n.Rescale)
	})
	return inTurn(func() { xScale[0], _ = n.in[0].affine() }, c.stageFloats(0), multiply)
}

// depthwise holds if each channel makes one, from few enough taps that f32 sums their codes exactly.
func depthwise(n node) bool {
	groups := n.step.Op.(ir.Conv).Groups
	return groups > 1 && groups == n.in[0].Layout.Cols && groups == n.w.Layout.Rows && n.w.Layout.Cols <= floatChunk
}

// buildDepthwise puts channels in the lanes, and adds one tap at a time to a block of the result.
func buildDepthwise(n node) func() {
	c := newConv(n)
	w, stride := &c.op.Window, n.w.Panels*kernel.Lanes
	taps := filters(n, filterForm{}, n.w.Layout.Cols*stride, func(dst []float32, panel int, columns []kernel.Vector) {
		for tap := range columns {
			copy(dst[tap*stride+panel*kernel.Lanes:], columns[tap][:])
		}
	})
	return inTurn(c.rowScales(), c.stageFloats(0), n.loopEach(n.out.Layout.Rows/c.cols, c.cols*c.channels*w.Taps(), func(worker, r int) {
		x := c.floats()[c.places(n.device.scratch[worker].linear.places[:1], r*c.cols)[0]:]
		c.outlet.pour(worker, r*c.cols*c.channels, c.cols, c.channels, func(place, channel int, g kernel.Grid, dst []float32) {
			clear(dst)
			g.SrcStride = w.Stride[1] * c.channels
			for tap := range w.Taps() {
				pixel := tap/w.Size[1]*w.Dilation[0]*c.width + tap%w.Size[1]*w.Dilation[1]
				n.MulAdd(dst, x[place*g.SrcStride+pixel*c.channels+channel:], taps[tap*stride+channel:], g)
			}
			g.SrcStride = g.Cols
			n.Rescale(dst, dst, c.scales[channel:], c.bias()[channel:], g)
		})
	}))
}
