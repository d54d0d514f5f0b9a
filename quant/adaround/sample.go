package adaround

import (
	"context"
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// sides are the sizes of a layer as a product: each group's outputs read that group's inputs.
type sides struct{ groups, outputs, inputs int }

// reading is how a layer takes rows from its input. A linear layer has a window of 1×1, over an image one pixel wide.
type reading struct {
	window                          ir.Window
	images, height, width, channels int
}

func readingOf(product *ir.Node) reading {
	shape := product.Inputs[0].Type.Sizes()
	if conv, ok := product.Op.(ir.Conv); ok {
		return reading{conv.Window, shape[0], shape[1], shape[2], shape[3]}
	}
	one, last := [2]int{1, 1}, len(shape)-1
	return reading{ir.Window{Size: one, Stride: one, Dilation: one}, ir.Count(shape[:last]), 1, 1, shape[last]}
}

func (r reading) rows() int {
	return r.images * r.window.Places(0, r.height) * r.window.Places(1, r.width)
}

// patch copies some channels of what the window covers in one place, tap by tap, with zeros for the padding.
func (r reading) patch(dst, x []float32, row, firstChannel int) {
	w := r.window
	down, across, channels := w.Places(0, r.height), w.Places(1, r.width), len(dst)/w.Taps()
	image, top, left := row/across/down, row/across%down*w.Stride[0]-w.Before[0], row%across*w.Stride[1]-w.Before[1]
	for i := range w.Size[0] {
		for j := range w.Size[1] {
			if y, col := top+i*w.Dilation[0], left+j*w.Dilation[1]; y < 0 || y >= r.height || col < 0 || col >= r.width {
				clear(dst[:channels])
			} else {
				copy(dst[:channels], x[((image*r.height+y)*r.width+col)*r.channels+firstChannel:])
			}
			dst = dst[channels:]
		}
	}
}

// block is rows of a layer's input or output, as [groups, rows, width].
type block struct{ *tensor.Tensor }

func newBlock(groups, rows, width int) block {
	return block{tensor.FromFloat32(make([]float32, groups*rows*width), groups, rows, width)}
}

func (b block) values() []float32 { return codec.View[float32](b.Data) }

func (b block) row(group, i int) []float32 {
	return b.values()[(group*b.Shape[1]+i)*b.Shape[2]:][:b.Shape[2]]
}

// intake picks rows of a layer's input, each as likely as any other, and shows them to an objective in blocks.
type intake struct {
	objective
	session *runtime.Session
	random  *rand.Rand
	// Of the rows that it picks in all, it still wants some from those that are left.
	rows, wanted, left int
	// x holds the partly quantized model's rows, and exact the float model's. Those from filled on are zero.
	x, exact block
	filled   int
	// power is the mean square of each input.
	power []float64
}

func newIntake(ctx context.Context, d *runtime.Device, o objective, weights block, random *rand.Rand, rows, available, size int) (*intake, error) {
	groups, inputs := weights.Shape[0], weights.Shape[2]
	var p program
	x, exact := p.input("x", groups, size, inputs), p.input("exact", groups, size, inputs)
	miss := p.Add("miss", ir.MatMul{TransposeB: true}, p.apply(ir.Arg(0).Sub(ir.Arg(1)), x, exact), p.param(weights))
	o.gather(&p, x, miss)
	session, err := p.load(ctx, d, miss)
	return &intake{
		objective: o, session: session, random: random, rows: rows, wanted: rows, left: available,
		x: newBlock(groups, size, inputs), exact: newBlock(groups, size, inputs), power: make([]float64, groups*inputs),
	}, err
}

// add takes what the layer reads for one batch in each model.
func (in *intake) add(ctx context.Context, r reading, x, exact *tensor.Tensor) error {
	groups, size, share := in.x.Shape[0], in.x.Shape[1], 1/float64(in.rows)
	for row := range r.rows() {
		if in.left--; in.random.IntN(in.left+1) >= in.wanted {
			continue
		}
		for g := range groups {
			patch := in.x.row(g, in.filled)
			r.patch(patch, block{x}.values(), row, g*r.channels/groups)
			r.patch(in.exact.row(g, in.filled), block{exact}.values(), row, g*r.channels/groups)
			power := in.power[g*len(patch):]
			for k, v := range patch {
				power[k] += float64(v) * float64(v) * share
			}
		}
		if in.filled, in.wanted = in.filled+1, in.wanted-1; in.filled < size && in.wanted > 0 {
			continue
		}
		if err := in.take(ctx, in.session, tensors{"x": in.x.Tensor, "exact": in.exact.Tensor}, in.filled); err != nil {
			return err
		}
		in.filled = 0
		clear(in.x.Data)
		clear(in.exact.Data)
	}
	return nil
}
