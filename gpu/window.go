package gpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
)

// The MODE of slide.comp.
const (
	slideUnfold = iota
	slideFold
	slidePool
)

// windowWords returns the shaders' Window struct.
func windowWords(w ir.Window, images []int, channels int) []uint32 {
	return words(images[1], images[2], w.Places(0, images[1]), w.Places(1, images[2]), w.Stride[0], w.Stride[1],
		w.Dilation[0], w.Dilation[1], w.Before[0], w.Before[1], w.Size[1], channels)
}

// images returns the view that follows a value's first axis.
func (c *compiler) images(v *ir.Value) view { return c.rows(v).by(c.rows(v).Size / v.Shape[0]) }

func (c *compiler) slide(s *ir.Step, w ir.Window, mode int, reduction ir.Reduction, fill float32) kernel {
	return single("slide", func() launch {
		images, elements := s.Inputs[0].Shape, ir.Count(s.Output.Shape[1:])
		if mode == slideFold {
			images = s.Output.Shape
		}
		return launch{
			shader: "slide", constants: words(mode, int(reduction)),
			push:  append(windowWords(w, images, images[3]), words(w.Size[0], elements, int(reference.Word(s.Output.Format, fill)))...),
			views: []view{c.images(s.Inputs[0]), c.images(s.Output).written()},
			rows:  fixedRows(images[0]), cost: 16 * float64(elements*w.Taps()*flag(mode != slideUnfold)),
		}.perThread(c.device, elements)
	})
}

const (
	// leastTiledOutputs is the fewest in a group of a convolution that are worth a tile.
	leastTiledOutputs = 16
	// depthwisePlaces is the PLACES of depthwise.comp.
	depthwisePlaces = 4
)

// conv is a Linear whose kernel gathers each row of x from the images.
func (c *compiler) conv(plan *ir.Plan, s *ir.Step, op ir.Conv) (kernel, error) {
	shards := shardsOfWeights(s)
	if len(shards) > 1 {
		return kernel{}, c.outgrown(s.Inputs[1].Name, s.Inputs[1].Buffer.Bytes())
	}
	w, images := shards[0], s.Inputs[0]
	p := product{x: c.plain(images), w: w.planes, m: s.Output.Layout.Rows, n: w.host.Rows, k: w.host.Cols, conv: true}
	p.sharded = max(p.x.bytes, p.m*p.n*word) > largestBinding(&c.Adapter)
	// The kernel's rows are patches, and all have the images' one scale.
	p.x.host.Cols, p.x.host.Block.Rows = p.k, math.MaxInt32
	outputs, channels := p.n/op.Groups, images.Shape[3]/op.Groups

	t := tiling{productKernel: &productKernel{conv: "depthwise", sums: ir.FloatArithmetic}, tile: tile{tokens: depthwisePlaces}, slice: chunk, splits: 1}
	direct := op.Groups > 1 && outputs < leastTiledOutputs && p.integer() == p.whole()
	if !direct {
		// Groups take as many tiles as more tokens would.
		tiled := p
		tiled.m, tiled.n = p.m*op.Groups, outputs
		work := fmt.Sprintf("conv %v × %v %dx%dx%d in %d groups of %d", p.x.format, p.w.format, p.m, p.n, p.k, op.Groups, channels)
		t = pick(c.device, s, work, c.productVariants(tiled))
	} else if p.whole() {
		t.sums, t.factorBytes = ir.IntegerArithmetic, 1
	}
	s.Arithmetic = t.sums
	var parts *ir.Slot
	if t.splits > 1 {
		parts = plan.Reserve(s, p.m*t.splits*p.n*word)
	}
	class, grain := "conv", 1
	if t.sums != ir.FloatArithmetic {
		class = "integer_conv"
	}
	switch {
	case channels%16 == 0 && t.sums != ir.FloatArithmetic && !direct:
		grain = 16
	case channels%4 == 0:
		grain = 4
	}
	return kernel{class + "/" + t.conv, func() []launch {
		x := *c.place(images)
		x.host.Cols, x.host.Block = p.x.host.Cols, p.x.host.Block
		launches := c.multiply(s, ir.Linear{Bias: op.Bias}, t, p, &x, w, parts)
		l := &launches[0]
		l.shader, l.constants = t.conv, convConstants(t, op.Bias && parts == nil, p.whole() && t.factorBytes == 1, outputs%4 == 0, grain)
		l.push = slices.Concat(words(p.k, outputs), l.push[2:], windowWords(op.Window, images.Shape, channels))
		l.groups = func(rows int) int { return op.Groups * t.tiles(rows, outputs) * t.splits }
		if direct {
			l.threads = c.wide()
			l.groups = func(rows int) int { return codec.CeilDiv(codec.CeilDiv(rows, depthwisePlaces)*p.n, c.wide()) }
		}
		l.views[xView] = l.views[xView].whole()
		if p.sharded {
			return c.byImages(*l, images, s.Output)
		}
		return launches
	}}, nil
}

// convConstants returns a product's constants from 12 on, and then patches.glsl's GRAIN.
func convConstants(t tiling, bias, whole, aligned bool, grain int) []uint32 {
	const first, grainID = 12, 26
	constants := make([]uint32, grainID-first, grainID-first+1)
	copy(constants, t.constants(bias, false, whole, aligned))
	return append(constants, uint32(grain))
}

// byImages cuts a convolution into launches that each bind as many images as fit.
func (c *compiler) byImages(whole launch, images, out *ir.Value) (launches []launch) {
	x, y := c.images(images), c.images(out)
	for first, count := range c.portions(out.Shape[0], x, y) {
		l := whole
		l.views, l.rows = slices.Clone(l.views), fixedRows(count*out.Shape[1]*out.Shape[2])
		l.views[xView], l.views[yView] = x.part(first, count).whole(), y.part(first, count).by(out.Shape[3]*word).written()
		launches = append(launches, l)
	}
	return launches
}
