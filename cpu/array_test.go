package cpu

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

func array(shape ...int) *tensor.Tensor {
	return tensor.FromFloat32(gaussian(ir.Count(shape)), shape...)
}

// integers returns int32 from −limit to limit−1.
func integers(limit int, shape ...int) *tensor.Tensor {
	rng, values := rand.New(rand.NewPCG(2, 3)), make([]int32, ir.Count(shape))
	for i := range values {
		values[i] = int32(rng.IntN(2*limit) - limit)
	}
	return tensor.FromInt32(values, shape...)
}

var bytewise = ir.Encode{Scale: 0.02, Zero: -37, Lo: -128, Hi: 127}

func encoded(t testing.TB, shape ...int) *tensor.Tensor {
	return must(reference.Eval(bytewise, []*tensor.Tensor{array(shape...)}))(t)
}

func square(size, stride, pad int) ir.Window {
	return ir.Window{Size: [2]int{size, size}, Stride: [2]int{stride, stride}, Dilation: [2]int{1, 1}, Before: [2]int{pad, pad}, After: [2]int{pad, pad}}
}

func filter(t testing.TB, code tensor.DType, shift tensor.Shift, rows, cols int) *tensor.Tensor {
	return quantized(t, grouped(code, 0, shift, tensor.F32), rows, cols)
}

func TestArraysAcrossPieces(t *testing.T) {
	type tensors = []*tensor.Tensor
	axis := func(from, size int) ir.Axis { return ir.Axis{From: from, Step: 1, Size: size} }
	sum := ir.Map{Formula: ir.Arg(0).Mul(ir.Arg(1).Add(ir.Num(2))).Sub(ir.Arg(2)).Formula()}
	skewed := ir.Window{Size: [2]int{2, 3}, Stride: [2]int{1, 2}, Dilation: [2]int{3, 2}, Before: [2]int{0, 3}, After: [2]int{2, 1}}
	plain, int8s := ir.Conv{Window: square(3, 1, 1), Groups: 1, Bias: true}, func(rows, cols int) *tensor.Tensor {
		return filter(t, tensor.Int8, tensor.ZeroPoint, rows, cols)
	}
	blocked := tensor.Format{Code: tensor.E4M3, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 32, Cols: 128}}
	for i, c := range []struct {
		op ir.Op
		in tensors
	}{
		{sum, tensors{array(5, 7, 300), integers(9, 1, 7, 1), array(1, 1, 300)}},
		{sum, tensors{array(3, 1, 1), array(1, 1, 3100), array(3, 2, 1)}},
		{ir.Rearrange{Axes: []ir.Axis{axis(0, 2), axis(2, 70), axis(1, 133)}}, tensors{array(2, 133, 70)}},
		{ir.Rearrange{Axes: []ir.Axis{axis(1, 3000), axis(0, 3)}}, tensors{array(3, 3000)}},
		{ir.Rearrange{Axes: []ir.Axis{{From: 0, Start: 3, Step: -2, Size: 4}, {From: 1, Start: -5, Step: 1, Size: 9000}}, Fill: 7}, tensors{integers(99, 3, 8990)}},
		{ir.Concat{Axis: 1}, tensors{array(900, 1), array(900, 13)}},
		{ir.Take{Axis: 1}, tensors{array(3, 9, 100), integers(9, 50)}},
		{ir.Scatter{Size: 9}, tensors{array(50, 600), integers(9, 50)}},
		{ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}, tensors{array(2, 2*partElements+5)}},
		{ir.Reduce{Reduction: ir.Sum, Hi: 1}, tensors{array(partRows*partRows+1, 3)}},
		{ir.Reduce{Reduction: ir.Least, Lo: 1, Hi: 2}, tensors{array(2, partRows+3, stripe+9)}},
		{ir.MatMul{}, tensors{array(2, 150, 260), array(1, 260, 19)}},
		{ir.MatMul{TransposeA: true}, tensors{array(1, 260, 150), array(1, 260, 35)}},
		{ir.MatMul{TransposeA: true, TransposeB: true}, tensors{integers(1<<30, 1, 300, 13), integers(1<<30, 2, 150, 300)}},
		{ir.Linear{}, tensors{array(7, 300), quantized(t, blocked, 70, 300)}},
		{ir.Unfold{Window: skewed, Fill: 3}, tensors{array(2, 20, 30, 5)}},
		{ir.Fold{Window: skewed, Height: 20, Width: 30}, tensors{array(2, 19, 15, 6, 5)}},
		{ir.Pool{Window: square(3, 2, 1), Reduction: ir.Greatest}, tensors{array(2, 5, 41, 70)}},
		{ir.Pool{Window: skewed, Reduction: ir.Sum}, tensors{array(1, 4, 5, blockSize+9)}},
		{plain, tensors{array(2, 9, 10, 30), array(20, 270), array(20)}},
		{plain, tensors{encoded(t, 3, 13, 15, 16), int8s(20, 144), array(20)}},
		{plain, tensors{encoded(t, 1, 4, 2, 16), int8s(blockSize+20, 144), array(blockSize + 20)}},
		{ir.Conv{Window: square(7, 2, 3), Groups: 1}, tensors{encoded(t, 2, 20, 21, 3), int8s(33, 147)}},
		{ir.Conv{Window: square(7, 2, 3), Groups: 1}, tensors{encoded(t, 2, 30, 31, 3), filter(t, tensor.Int8, tensor.Symmetric, 83, 147)}},
		{ir.Conv{Window: skewed, Groups: 1}, tensors{encoded(t, 1, 9, 8, 5), filter(t, tensor.Int3, tensor.Symmetric, 165, 30)}},
		{ir.Conv{Window: skewed, Groups: 3}, tensors{encoded(t, 1, 15, 25, 9), filter(t, tensor.Int4, tensor.Symmetric, 60, 18)}},
		{ir.Conv{Window: skewed, Groups: 3}, tensors{encoded(t, 1, 6, 7, 150), quantized(t, published()["Q4_1"], 60, 300)}},
		{ir.Conv{Window: skewed, Groups: 70, Bias: true}, tensors{encoded(t, 2, 5, 41, 70), int8s(70, 6), array(70)}},
		{ir.Conv{Window: square(3, 1, 1), Groups: blockSize + 9}, tensors{array(1, 2, 3, blockSize+9), array(blockSize+9, 9)}},
	} {
		eachTier(t, func(t *testing.T, tier string) {
			alone := apply(t, Options{Tier: tier, Threads: 1}, c.op, c.in...)
			if err := bound.Check(c.op, ir.Staging{}, c.in, alone); err != nil {
				t.Errorf("case %d, %s: %v", i, ir.Describe(c.op), err)
			}
			if !bytes.Equal(apply(t, Options{Tier: tier, Threads: 3}, c.op, c.in...).Data, alone.Data) {
				t.Errorf("case %d, %s: the bits depend on the threads", i, ir.Describe(c.op))
			}
		})
	}
}

// The largest words, in the longest sums that each kernel takes, and just beyond.
func TestIntegerConvolutionsDoNotOverflow(t *testing.T) {
	extreme := func(shape ...int) *tensor.Tensor {
		v := must(tensor.New(ir.Encoded, shape...))(t)
		copy(v.Data, bytes.Repeat([]byte{0x80}, len(v.Data)))
		v.Zeros[0], codec.View[float32](v.Scales)[0] = 0x7F, 1
		return v
	}
	eachTier(t, func(t *testing.T, tier string) {
		for _, channels := range []int{912, 928, 3669, 3670} {
			got := apply(t, Options{Tier: tier}, ir.Conv{Window: square(3, 1, 0), Groups: 1}, extreme(1, 4, 4, channels), extreme(1, 9*channels))
			want := float32(9 * channels * 255 * 255)
			if y := codec.View[float32](got.Data); slices.Min(y) < want*(1-1e-5) || slices.Max(y) > want*(1+1e-5) {
				t.Errorf("%d channels sum to %v, want %v", channels, y, want)
			}
		}
	})
}

// residualBlock is a quantized convolution and what follows it in a ResNet.
func residualBlock(t testing.TB, w ir.Window, outputs int, images ...int) *ir.Graph {
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(images...)}})
	weights := b.Add("w", ir.Param{Source: filter(t, tensor.Int8, tensor.Symmetric, outputs, w.Taps()*images[3])})
	y := b.Add("conv", ir.Conv{Window: w, Groups: 1}, b.Add("codes", bytewise, x), weights)
	y = b.Add("decoded", ir.Decode{}, b.Add("encoded", ir.Encode{Scale: 0.3, Lo: -128, Hi: 127}, y))
	if y.Type.Equal(x.Type) {
		y = b.Add("sum", ir.Map{Formula: ir.Arg(0).Add(ir.Arg(1)).Formula()}, x, y)
	}
	flat := b.Add("flat", ir.Reshape{Shape: []int{ir.Count(y.Type.Sizes())}}, y)
	return must(b.Finish(b.Add("relu", ir.Map{Formula: ir.Arg(0).Do(ir.Greater, ir.Num(0)).Formula()}, flat)))(t)
}

// loadArrays compiles a graph of fixed shapes, with a call for it.
func loadArrays(t testing.TB, d ir.Device, g *ir.Graph, opts ir.CompileOptions) (ir.Program, *ir.Call) {
	opts.Bind = func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
		return d.Upload(t.Context(), n.Op.(ir.Param).Source, use)
	}
	p, call := must(d.Compile(g, opts))(t), &ir.Call{}
	for _, v := range p.Plan().Inputs {
		call.Inputs = append(call.Inputs, array(v.Shape...).Data)
	}
	for _, v := range p.Plan().Outputs {
		call.Outputs = append(call.Outputs, make([]byte, v.Layout.DataBytes))
	}
	return p, call
}

func TestChainsKeepTheirBits(t *testing.T) {
	g := residualBlock(t, square(3, 1, 1), 48, 2, 9, 14, 48)
	// One result in the middle of the chain is also needed after it.
	g.Outputs = append(g.Outputs, g.Find("decoded"))
	eachTier(t, func(t *testing.T, tier string) {
		var want [][]byte
		for i, opts := range []ir.CompileOptions{{NoFuse: true}, {Guard: true}, {}} {
			p, call := loadArrays(t, open(t, Options{Tier: tier, Threads: 1 + i}), g, opts)
			if allocations := testing.AllocsPerRun(1, func() { must(0, p.Run(t.Context(), call))(t) }); allocations > 0 {
				t.Errorf("a run allocates %v times", allocations)
			}
			if i == 0 {
				want = call.Outputs
			} else if conv := p.Plan().Steps[1]; conv.Shares != 5 || !slices.EqualFunc(call.Outputs, want, bytes.Equal) {
				t.Errorf("with %+v the convolution shares its loop with %d steps, or the results differ", opts, conv.Shares)
			}
		}
	})
}

func benchmarkGraph(b *testing.B, g *ir.Graph, products int) {
	p, call := loadArrays(b, open(b, Options{}), g, ir.CompileOptions{})
	for b.Loop() {
		must(0, p.Run(b.Context(), call))(b)
	}
	b.ReportMetric(2*float64(b.N*products)/float64(b.Elapsed()), "GOP/s")
}

// BenchmarkConv times the int8 layers of ResNet-18.
func BenchmarkConv(b *testing.B) {
	for _, batch := range []int{1, 8} {
		for _, l := range [][5]int{
			{224, 3, 64, 7, 2}, {56, 64, 64, 3, 1}, {56, 64, 128, 3, 2}, {56, 64, 128, 1, 2}, {28, 128, 128, 3, 1},
			{14, 256, 256, 3, 1}, {14, 256, 512, 3, 2}, {7, 512, 512, 3, 1},
		} {
			side, channels, outputs, w := l[0], l[1], l[2], square(l[3], l[4], l[3]/2)
			b.Run(fmt.Sprintf("%dx%dx%d/to%d/size%d", batch, side, channels, outputs, l[3]), func(b *testing.B) {
				benchmarkGraph(b, residualBlock(b, w, outputs, batch, side, side, channels), batch*w.Places(0, side)*w.Places(1, side)*outputs*w.Taps()*channels)
			})
		}
	}
}

// BenchmarkGradient times a 3 × 3 convolution with computed weights, and their gradient, as training runs them.
func BenchmarkGradient(b *testing.B) {
	for _, l := range [][2]int{{56, 64}, {14, 256}, {7, 512}} {
		side, channels := l[0], l[1]
		b.Run(fmt.Sprintf("8x%dx%d", side, channels), func(b *testing.B) {
			var g ir.Builder
			input := func(name string, shape ...int) *ir.Node {
				return g.Add(name, ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(shape...)}})
			}
			rows, k := 8*side*side, 9*channels
			patches := g.Add("rows", ir.Reshape{Shape: []int{1, rows, k}}, g.Add("patches", ir.Unfold{Window: square(3, 1, 1)}, input("x", 8, side, side, channels)))
			y := g.Add("y", ir.Linear{}, patches, input("w", channels, k))
			benchmarkGraph(b, must(g.Finish(g.Add("dw", ir.MatMul{TransposeA: true}, y, patches)))(b), 2*rows*k*channels)
		})
	}
}
