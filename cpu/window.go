package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// padded is a copy of images with their padding written out, so that every place of a window reads the same runs.
type padded struct {
	node
	window ir.Window
	// The window has rows × cols places on each image, which is height × width with its padding.
	rows, cols, height, width, channels int
	memory                              *ir.Slot
}

func newPadded(n node, w ir.Window) *padded {
	x := n.in[0].Shape
	p := &padded{node: n, window: w, rows: w.Places(0, x[1]), cols: w.Places(1, x[2]), channels: x[3]}
	p.height, p.width = x[1]+w.Before[0]+w.After[0], x[2]+w.Before[1]+w.After[1]
	return p
}

// pad returns a step that makes the copy, in elements of type T. Convert is told where its source starts.
func pad[T float32 | int16 | byte](p *padded, fill func(dst []T), convert func(dst []T, at int)) func() {
	x, before, stride := p.in[0].Shape, p.window.Before, p.width*p.channels
	// The last pair or quad of a run may reach further.
	p.memory = p.plan.Reserve(p.step, (x[0]*p.height*stride+3)*sizeOf[T]())
	left, length := before[1]*p.channels, x[2]*p.channels
	return p.loopEach(x[0]*p.height, stride, func(_, r int) {
		dst, row := codec.View[T](p.slot(p.memory))[r*stride:][:stride], r%p.height-before[0]
		if row < 0 || row >= x[1] {
			fill(dst)
			return
		}
		fill(dst[:left])
		convert(dst[left:][:length], (r/p.height*x[1]+row)*length)
		fill(dst[left+length:])
	})
}

// stageFloats pads an array, or codes less their zero point. An array that needs no padding is read where it is.
func (p *padded) stageFloats(fill float32) func() {
	x := p.in[0]
	if x.Format != ir.Encoded && p.height == x.Shape[1] && p.width == x.Shape[2] {
		return func() {}
	}
	return pad(p, p.filler(x, fill), func(dst []float32, at int) {
		if _, zero := x.affine(); x.Format == ir.Encoded {
			p.DecodeSteps(dst, x.data[at:][:len(dst)], 1, zero)
		} else {
			copy(dst, x.floats()[at:])
		}
	})
}

func (p *padded) floats() []float32 {
	if p.memory == nil {
		return p.in[0].floats()
	}
	return codec.View[float32](p.slot(p.memory))
}

func (p *padded) stageWords() func() {
	return pad(p, func(dst []int16) { clear(dst) }, func(dst []int16, at int) {
		p.Centre(dst, p.in[0].data[at:][:len(dst)], int(int8(p.in[0].zeros[0])))
	})
}

func (p *padded) words() []int16 { return codec.View[int16](p.slot(p.memory)) }

// places fills dst with where the window starts, at each of its places from first on.
func (p *padded) places(dst []int, first int) []int {
	stride := p.window.Stride
	for i := 0; i < len(dst); {
		row, col := (first+i)/p.cols, (first+i)%p.cols
		top := row/p.rows*p.height + row%p.rows*stride[0]
		for ; col < p.cols && i < len(dst); col, i = col+1, i+1 {
			dst[i] = (top*p.width + col*stride[1]) * p.channels
		}
	}
	return dst
}

// runs describes a patch of one of so many groups of channels: the axes from run to run, and their length.
func (p *padded) runs(groups int) (axes []axis, length int) {
	w, length := p.window, p.channels/groups
	axes = merged([]axis{{w.Size[0], w.Size[1] * length, w.Dilation[0] * p.width * p.channels}, {w.Size[1], length, w.Dilation[1] * p.channels}, {length, 1, 1}})
	if last := axes[len(axes)-1]; last.from == 1 {
		return axes[:len(axes)-1], last.size
	}
	return axes, 1
}

// gather copies columns lo to hi−1 of the patch at each place to rows of dst.
func gather(dst, x []float32, places []int, axes []axis, length, lo, hi, stride int) {
	for col := lo; col < hi; {
		_, from := locate(axes, col/length)
		from, count := from+col%length, min(length-col%length, hi-col)
		for r, place := range places {
			copy(dst[r*stride+col-lo:][:count], x[place+from:])
		}
		col += count
	}
}

func buildUnfold(n node) func() {
	op := n.step.Op.(ir.Unfold)
	p, size := newPadded(n, op.Window), ir.Count(n.out.Shape[3:])
	axes, length := p.runs(1)
	return inTurn(p.stageFloats(op.Fill), n.loop(ir.Count(n.out.Shape[:3]), min(perPiece(size), maxTokens), func(worker, lo, hi int) {
		places := p.places(n.device.scratch[worker].linear.places[:hi-lo], lo)
		gather(n.out.floats()[lo*size:], p.floats(), places, axes, length, 0, size, size)
	}))
}

// under returns the places lo to hi−1, among count from first on along an axis, at which a tap covers no padding,
// and the pixel that it covers at lo.
func under(w *ir.Window, axis, tap, first, count, length int) (pixel, lo, hi int) {
	pixel = first*w.Stride[axis] + tap*w.Dilation[axis] - w.Before[axis]
	lo, hi = within(pixel, w.Stride[axis], count, length)
	return pixel + lo*w.Stride[axis], lo, hi
}

func buildPool(n node) func() {
	op, x, y := n.step.Op.(ir.Pool), n.in[0].Shape, n.out.Shape
	w, channels, out, fill := &op.Window, x[3], newOutlet(n), n.filler(n.out, start(op.Reduction))
	return n.loopEach(y[0]*y[1], y[2]*channels*w.Taps(), func(worker, r int) {
		out.pour(worker, r*y[2]*channels, y[2], channels, func(place, channel int, g kernel.Grid, dst []float32) {
			fill(dst)
			top := r%y[1]*w.Stride[0] - w.Before[0]
			for down, end := within(top, w.Dilation[0], w.Size[0], x[1]); down < end; down++ {
				row := n.in[0].floats()[(r/y[1]*x[1]+top+down*w.Dilation[0])*x[2]*channels+channel:]
				for across := range w.Size[1] {
					if pixel, lo, hi := under(w, 1, across, place, g.Rows, x[2]); lo < hi {
						n.Combine[op.Reduction](dst[lo*g.Cols:], row[pixel*channels:],
							kernel.Grid{Rows: hi - lo, Cols: g.Cols, DstStride: g.Cols, SrcStride: w.Stride[1] * channels})
					}
				}
			}
		})
	})
}

func buildFold(n node) func() {
	op, x := n.step.Op.(ir.Fold), n.in[0].Shape
	w, channels, patch := &op.Window, x[4], x[3]*x[4]
	return n.loopEach(x[0]*op.Height, x[2]*patch, func(_, r int) {
		dst := n.out.floats()[r*op.Width*channels:][:op.Width*channels]
		clear(dst)
		for down := range w.Size[0] {
			top := r%op.Height + w.Before[0] - down*w.Dilation[0]
			if top < 0 || top%w.Stride[0] != 0 || top/w.Stride[0] >= x[1] {
				continue
			}
			row := n.in[0].floats()[(r/op.Height*x[1]+top/w.Stride[0])*x[2]*patch+down*w.Size[1]*channels:]
			for across := range w.Size[1] {
				if pixel, lo, hi := under(w, 1, across, 0, x[2], op.Width); lo < hi {
					n.Combine[ir.Sum](dst[pixel*channels:], row[lo*patch+across*channels:],
						kernel.Grid{Rows: hi - lo, Cols: channels, DstStride: w.Stride[1] * channels, SrcStride: patch})
				}
			}
		}
	})
}
