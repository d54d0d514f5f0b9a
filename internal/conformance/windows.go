package conformance

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

func square(size, stride, pad int) ir.Window {
	return ir.Window{Size: [2]int{size, size}, Stride: [2]int{stride, stride}, Dilation: [2]int{1, 1}, Before: [2]int{pad, pad}, After: [2]int{pad, pad}}
}

// skewed differs in everything between rows and columns, and its last row of places covers only padding.
var skewed = ir.Window{Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{0, 3}, After: [2]int{3, 1}}

// The size of the images under a window.
const imageHeight, imageWidth = 9, 11

// windows covers Pool, Unfold and Fold.
func (s *suite) windows() {
	for i, w := range []ir.Window{skewed, square(3, 2, 1), square(2, 3, 0), square(9, 1, 0)} {
		channels := []int{3, 33, 1, 64}
		s.deal(unary(ir.Pool{Window: w, Reduction: ir.Sum}, plain, 2, imageHeight, imageWidth, channels[i]))
		s.deal(unary(ir.Pool{Window: w, Reduction: ir.Greatest + ir.Reduction(i/3)}, marred, 2, imageHeight, imageWidth, channels[(i+1)%4]))
		s.deal(fmt.Sprint("unfold and fold/", w), func(t *trial) { unfoldAndFold(t, w, channels[(i+2)%4]) })
	}
	s.deal(unary(ir.Unfold{Window: skewed, Fill: -7}, words, 1, imageHeight, imageWidth, 3))
}

func unfoldAndFold(t *trial, w ir.Window, channels int) {
	b := t.bench()
	patches := b.array("patches", 2, w.Places(0, imageHeight), w.Places(1, imageWidth), w.Taps(), channels)
	b.check(b.Add("unfold", ir.Unfold{Window: w, Fill: 0.5}, b.given("x", marred(2, imageHeight, imageWidth, channels))),
		b.Add("fold", ir.Fold{Window: w, Height: imageHeight, Width: imageWidth}, patches))
}

// filter is the shape of a Conv.
type filter struct {
	window                    ir.Window
	channels, outputs, groups int
}

func (s *suite) convs() {
	filters := []filter{
		{square(3, 1, 1), 32, 40, 1}, {square(7, 2, 3), 3, 33, 1}, {skewed, 33, 3, 1}, {square(1, 2, 0), 64, 65, 1},
		{square(3, 2, 1), 33, 33, 33}, {skewed, 3, 6, 3}, {square(3, 1, 0), 64, 34, 2}, {square(5, 5, 0), 1, 1, 1}, {square(1, 1, 0), 15, 9, 3},
	}
	// A zero point of −128 is what follows a ReLU, and padding must stand for it.
	low, off := ir.Encode{Scale: 0.02, Zero: -128, Lo: -128, Hi: 127}, ir.Encode{Scale: 0.03, Zero: 17, Lo: -128, Hi: 127}
	asym := func(code tensor.DType, block tensor.Block) tensor.Format {
		return format(code, block, tensor.ZeroPoint, tensor.F32, tensor.F32)
	}
	operands := []struct {
		x ir.Encode // zero for f32
		w tensor.Format
	}{
		{w: ir.Float}, {low, symmetric(tensor.Int8, byRow)},
		{off, asym(tensor.Int8, byTensor)}, {off, asym(tensor.Int4, byRow)}, {low, symmetric(tensor.Int4, byGroup(32))}, {off, ir.Float},
		{w: symmetric(tensor.Int8, byRow)}, {w: symmetric(tensor.E4M3, byRow)}, {w: tensor.Format{Code: tensor.F16}},
		{w: format(tensor.Int3, byGroup(7), tensor.ZeroPoint, tensor.BF16, tensor.BF16)}, {off, symmetric(tensor.E5M2, byTensor)},
	}
	for i, f := range filters {
		for j, o := range operands {
			// Where cases are dealt they are dear, and each of the rarer operands meets one filter.
			if j >= 2 && j-2 != i && s.Variants > 1 && !s.Full {
				continue
			}
			s.deal(fmt.Sprintf("%v/%v×%v", f, o.x, o.w), func(t *trial) {
				b := t.bench()
				b.check(b.conv("y", b.encoded(b.array("x", 1+i%2, imageHeight, imageWidth, f.channels), o.x), f, o.w, (i+j)%3 != 0))
			})
		}
	}
	s.deal("a NaN spoils only its own patches", func(t *trial) {
		b := t.bench()
		b.check(b.conv("y", b.given("x", marred(1, imageHeight, imageWidth, 6)), filter{square(3, 1, 1), 6, 4, 2}, ir.Float, true))
	})
	s.deal("extreme codes", func(t *trial) {
		const channels = 512 // the sums pass 2²⁴, and pairs of products would saturate an int16
		b := t.bench()
		x := b.encoded(b.given("x", tensor.FromFloat32(filled(9*channels, 255), 1, 3, 3, channels)), ir.Encode{Scale: 1, Zero: -128, Lo: -128, Hi: 127})
		b.check(b.Add("y", ir.Conv{Window: square(3, 1, 1), Groups: 1}, x, b.param("w", unscaled(t, tensor.Int8, 0x80, 3, 9*channels))))
	})
	s.deal("net", func(t *trial) {
		b := t.bench()
		b.check(b.convNet())
	})
}

// encoded returns x's codes, or x itself for the zero op.
func (b *bench) encoded(x *ir.Node, op ir.Encode) *ir.Node {
	if x == nil || op.Scale == 0 {
		return x
	}
	return b.Add(x.Name+".codes", op, x)
}

func (b *bench) conv(name string, x *ir.Node, f filter, w tensor.Format, bias bool) *ir.Node {
	k := f.window.Taps() * f.channels / f.groups
	in := []*ir.Node{x, b.packed(name+".w", w, normal(seeded(f.outputs, k), f.outputs, k), k)}
	if bias {
		in = append(in, b.param(name+".bias", noise(name, f.outputs)))
	}
	return b.Add(name, ir.Conv{Window: f.window, Groups: f.groups, Bias: bias}, in...)
}

// convNet has the chains that a device may run together: a conv with its residual, ReLU and codes.
func (b *bench) convNet() *ir.Node {
	const channels = 32
	relu := func(x *ir.Node, name string) *ir.Node {
		return b.Add(name, ir.Map{Formula: ir.Arg(0).Do(ir.Greater, ir.Num(0)).Formula()}, x)
	}
	codes, int8s := func(scale float32) ir.Encode { return ir.Encode{Scale: scale, Zero: -128, Lo: -128, Hi: 127} }, symmetric(tensor.Int8, byRow)
	x := b.conv("stem", b.array("x", 1, imageHeight, imageWidth, 3), filter{square(3, 1, 1), 3, channels, 1}, ir.Float, true)
	x = b.encoded(b.Add("pool", ir.Pool{Window: square(3, 1, 1), Reduction: ir.Greatest}, relu(x, "stem.relu")), codes(0.2))
	y := b.encoded(relu(b.conv("depthwise", x, filter{square(3, 1, 1), channels, channels, channels}, int8s, true), "depthwise.relu"), codes(1))
	y = b.conv("dense", y, filter{square(3, 1, 1), channels, channels, 1}, int8s, true)
	y = b.Add("values", ir.Decode{}, b.encoded(relu(b.Add("sum", ir.Add{}, y, b.Add("skip", ir.Decode{}, x)), "sum.relu"), codes(16)))
	y = b.Add("flat", ir.Reshape{Shape: []int{1, channels}}, b.Add("total", ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 3}, y))
	return b.Add("head", ir.Linear{}, b.encoded(y, codes(1024)), b.packed("head.w", int8s, normal(seeded(), 10, channels), channels))
}
