package adaround

import (
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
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

// sampler picks rows of a layer's input, each as likely as any other, and hands them on in blocks.
type sampler struct {
	random *rand.Rand
	// It has yet to pick wanted of the rows that are left.
	wanted, left int
	// x holds the partly quantized model's rows and exact the float model's. Those past filled are zero in the last block.
	x, exact block
	filled   int
	take     func(x, exact block, rows int) error
}

func (s *sampler) add(r reading, x, exact *tensor.Tensor) error {
	groups, size := s.x.Shape[0], s.x.Shape[1]
	for row := range r.rows() {
		if s.left--; s.random.IntN(s.left+1) >= s.wanted {
			continue
		}
		for g := range groups {
			r.patch(s.x.row(g, s.filled), codec.View[float32](x.Data), row, g*r.channels/groups)
			r.patch(s.exact.row(g, s.filled), codec.View[float32](exact.Data), row, g*r.channels/groups)
		}
		if s.filled, s.wanted = s.filled+1, s.wanted-1; s.filled < size && s.wanted > 0 {
			continue
		}
		if err := s.take(s.x, s.exact, s.filled); err != nil {
			return err
		}
		s.filled = 0
		clear(s.x.Data)
		clear(s.exact.Data)
	}
	return nil
}
