package gpu

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// sheet is a graph of constants, all of whose steps are checked.
type sheet struct {
	ir.Builder
	*rand.Rand
	t     *testing.T
	count int
	last  *ir.Node
}

func newSheet(t *testing.T) *sheet { return &sheet{Rand: rand.New(rand.NewPCG(1, 2)), t: t} }

func (s *sheet) do(op ir.Op, in ...*ir.Node) *ir.Node {
	s.count++
	n := s.Add(fmt.Sprint(ir.Kind(op), s.count), op, in...)
	if n != nil && !ir.IsLeaf(op) && !n.Type.Format.Quantized() {
		s.last = n
	}
	return n
}

func (s *sheet) constant(t *tensor.Tensor) *ir.Node { return s.do(ir.Param{Source: t}) }

// small returns small whole numbers, whose sums are exact in any order.
func (s *sheet) small(shape ...int) *tensor.Tensor {
	values := make([]float32, ir.Count(shape))
	for i := range values {
		values[i] = float32(s.IntN(15) - 7)
	}
	return tensor.FromFloat32(values, shape...)
}

func (s *sheet) floats(shape ...int) *ir.Node { return s.constant(s.small(shape...)) }

// ints returns numbers from −limit to limit−1.
func (s *sheet) ints(limit int64, shape ...int) *ir.Node {
	values := make([]int32, ir.Count(shape))
	for i := range values {
		values[i] = int32(s.Int64N(2*limit) - limit)
	}
	return s.constant(tensor.FromInt32(values, shape...))
}

func (s *sheet) compile(d *device) (ir.Program, error) {
	return d.Compile(oracle.Must(s.Finish(s.last))(s.t), ir.CompileOptions{NoFuse: true, Guard: true, Bind: func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
		return d.Upload(s.t.Context(), n.Op.(ir.Param).Source, use)
	}})
}

// run gives judge each step's inputs and result, and returns the plan.
func (s *sheet) run(d *device, judge func(step *ir.Step, in []*tensor.Tensor, got *tensor.Tensor) error) *ir.Plan {
	s.t.Helper()
	p := oracle.Must(s.compile(d))(s.t)
	defer p.Close()
	check(s.t, p.Run(s.t.Context(), &ir.Call{
		Outputs: [][]byte{make([]byte, p.Plan().Outputs[0].Layout.Bytes())},
		Watch: func(step *ir.Step, probe ir.Probe) error {
			var in []*tensor.Tensor
			for _, v := range step.Inputs {
				t, ok := v.Source.(*tensor.Tensor)
				if !ok {
					t = oracle.Must(probe.Read(v))(s.t)
				}
				in = append(in, t)
			}
			if err := judge(step, in, oracle.Must(probe.Read(step.Output))(s.t)); err != nil {
				s.t.Errorf("%s of %v on %s: %v", ir.Describe(step.Op), step.Inputs[0].Shape, step.Kernel, err)
			}
			return nil
		},
	}))
	return p.Plan()
}

// sameBits demands the reference's result, subnormals included.
func sameBits(step *ir.Step, in []*tensor.Tensor, got *tensor.Tensor) error {
	want, err := reference.Eval(step.Op, in)
	switch {
	case err != nil || bound.SameBits(got, want):
		return err
	case got.Format == ir.Float:
		return bound.Compare(oracle.Floats(got), oracle.Floats(want), nil)
	}
	return errors.New("the bits differ")
}

// sameOrBounded allows products the error of their scales.
func sameOrBounded(step *ir.Step, in []*tensor.Tensor, got *tensor.Tensor) error {
	switch step.Op.(type) {
	case ir.Linear, ir.Conv:
		return bound.Check(step.Op, step.Staging, in, got)
	}
	return sameBits(step, in, got)
}

func (s *sheet) shape(rank int) []int {
	shape := make([]int, rank)
	for i := range shape {
		shape[i] = 1 + s.IntN([]int{300, 70, 20, 9, 5, 4, 3, 3}[rank-1])
	}
	return shape
}

func (s *sheet) window() ir.Window {
	pair := func(least, count int) [2]int { return [2]int{least + s.IntN(count), least + s.IntN(count)} }
	return ir.Window{Size: pair(1, 3), Stride: pair(1, 2), Dilation: pair(1, 2), Before: pair(0, 3), After: pair(0, 3)}
}

// anyArrays adds each op that moves or sums elements, on random shapes.
func (s *sheet) anyArrays(rank int) {
	shape := s.shape(rank)
	x, axis := s.floats(shape...), s.IntN(rank)
	var turned, cut []ir.Axis
	for _, from := range s.Perm(rank) {
		turned = append(turned, ir.Axis{From: from, Step: 1, Size: shape[from]})
		cut = append(cut, ir.Axis{From: from, Start: s.IntN(shape[from]+2) - 1, Step: s.IntN(5) - 2, Size: 1 + s.IntN(shape[from]+1)})
	}
	s.do(ir.Rearrange{Axes: turned}, x)
	s.do(ir.Rearrange{Axes: cut, Fill: -9}, s.ints(99, shape...))
	s.do(ir.Concat{Axis: axis}, x, s.floats(slices.Replace(slices.Clone(shape), axis, axis+1, 2)...), x)
	s.do(ir.Reduce{Reduction: ir.Sum + ir.Reduction(s.IntN(3)), Lo: axis, Hi: axis + 1 + s.IntN(rank-axis)}, x)

	indices := s.ints(int64(shape[axis]+1), 1+s.IntN(2*shape[axis]))
	s.do(ir.Take{Axis: axis}, x, indices)
	s.do(ir.Scatter{Axis: axis, Size: shape[axis]}, s.floats(slices.Replace(slices.Clone(shape), axis, axis+1, indices.Type.Shape[0].Size)...), indices)

	repeated := func() *ir.Node {
		thin := slices.Clone(shape)
		for i := range thin {
			thin[i] = []int{thin[i], 1}[s.IntN(2)]
		}
		return s.floats(thin...)
	}
	s.do(ir.Map{Formula: ir.Arg(0).Mul(ir.Arg(1)).Sub(ir.Arg(2)).Formula()}, repeated(), x, repeated())
	s.do(ir.Decode{}, s.do(ir.Encode{Scale: 0.4, Zero: 3, Lo: -9, Hi: 12}, x))

	w, images := s.window(), []int{1 + s.IntN(3), 5 + s.IntN(4), 5 + s.IntN(4), 1 + s.IntN(5)}
	s.do(ir.Pool{Window: w, Reduction: ir.Sum + ir.Reduction(s.IntN(2))}, s.floats(images...))
	s.do(ir.Fold{Window: w, Height: images[1], Width: images[2]}, s.do(ir.Unfold{Window: w, Fill: 2}, s.floats(images...)))
}

func (s *sheet) matMul(op ir.MatMul, integer bool, aStack, bStack, m, k, n int) {
	a, b := []int{aStack, m, k}, []int{bStack, k, n}
	if op.TransposeA {
		slices.Reverse(a[1:])
	}
	if op.TransposeB {
		slices.Reverse(b[1:])
	}
	if integer {
		s.do(op, s.ints(1<<31, a...), s.ints(1<<31, b...))
	} else {
		s.do(op, s.floats(a...), s.floats(b...))
	}
}

func TestArraysOfAnyShape(t *testing.T) {
	d, s := open(t, Options{unchecked: true, minimumLimits: true}), newSheet(t)
	for i := range 4 * ir.MaxRank {
		s.anyArrays(1 + i%ir.MaxRank)
		stack := 1 + s.IntN(3)
		s.matMul(ir.MatMul{TransposeA: i&1 > 0, TransposeB: i&2 > 0}, i&4 > 0, []int{stack, 1}[i/8%2], []int{stack, 1}[i/16], 1+s.IntN(40), 1+s.IntN(40), 1+s.IntN(40))
	}
	s.run(d, sameBits)
}

func TestLongSumsAreSharedOut(t *testing.T) {
	d, s := open(t, Options{unchecked: true, minimumLimits: true}), newSheet(t)
	for i, shape := range [][]int{{1, 70001, 1}, {3, 9001, 2}, {1, 1001, 37}} {
		s.do(ir.Reduce{Reduction: ir.Sum + ir.Reduction(i), Lo: 1, Hi: 2}, s.floats(shape...))
	}
	s.matMul(ir.MatMul{TransposeA: true}, false, 1, 1, 5, 3001, 7)
	s.matMul(ir.MatMul{}, true, 2, 2, 5, 1000, 3)
	for _, step := range s.run(d, sameBits).Steps {
		if step.Dispatches != 2 {
			t.Errorf("%s has %d dispatches, want its parts and their join", step.Name, step.Dispatches)
		}
	}
}

func TestEveryMatMulTile(t *testing.T) {
	d, s := openAs(t, described("rdna2"), Options{}), newSheet(t)
	s.matMul(ir.MatMul{TransposeB: true}, false, 2, 1, 130, 35, 131)
	for i := range 3 {
		d.picker = func(*ir.Step, string, []string) int { return i }
		s.run(d, sameBits)
	}
}

func (s *sheet) packed(format tensor.Format, rows, cols int) *ir.Node {
	values := oracle.Seeded(s.Uint64(), 1, rows, cols)
	return s.constant(oracle.Must(slab.All(s.t.Context(), oracle.Must(quant.Lazy(values, format, quant.MinMax))(s.t)))(s.t))
}

func quantized(code tensor.DType, block tensor.Block, shift tensor.Shift) tensor.Format {
	return tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: block, Shift: shift}
}

var (
	byRow  = tensor.Block{Rows: 1}
	encode = ir.Encode{Scale: 0.06, Zero: -5, Lo: -128, Hi: 127}
)

// conv adds a convolution with so many channels and outputs in each group.
func (s *sheet) conv(w ir.Window, encoded bool, format tensor.Format, images, groups, channels, outputs int) {
	x := s.floats(images, 7, 9, groups*channels)
	if encoded {
		x = s.do(encode, x)
	}
	s.do(ir.Conv{Window: w, Groups: groups, Bias: true}, x, s.packed(format, groups*outputs, w.Taps()*channels), s.floats(groups*outputs))
}

var threeByThree = ir.Window{Size: [2]int{3, 3}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Before: [2]int{1, 1}, After: [2]int{1, 1}}

// Each sort of gather meets each kernel, with groups that end within a tile, and with splits.
func TestConvolutionKernels(t *testing.T) {
	d := open(t, Options{unchecked: true})
	offered, int4 := d.tiers, quantized(tensor.Int4, byRow, tensor.ZeroPoint)
	for i, tier := range offered {
		if d.tiers = offered[i:]; tier == tierSubgroup || i > 0 && !testenv.Full() {
			continue
		}
		s := newSheet(t)
		s.conv(threeByThree, true, int8Rows, 1, 2, 64, 20)
		if testenv.Full() {
			s.conv(s.window(), true, int4, 2, 3, 3, 17)
			s.conv(s.window(), true, int4, 2, 5, 1, 2)
			s.conv(s.window(), false, ir.Float, 1, 2, 4, 18)
			s.conv(s.window(), true, int8Rows, 2, 1, 12, 70)
			s.conv(threeByThree, true, quantized(tensor.Int5, tensor.Block{Rows: 1, Cols: 32}, tensor.Offset), 1, 2, 20, 3)
		}
		s.conv(s.window(), true, int8Rows, 2, 5, 1, 2)
		for _, step := range s.run(d, sameOrBounded).Steps {
			if _, ok := step.Op.(ir.Conv); ok && (step.Inputs[0].Format == ir.Encoded) == (step.Arithmetic == ir.FloatArithmetic) {
				t.Errorf("%s ran on %s", step.Name, step.Kernel)
			}
		}
	}
}

// cast adds a matrix that the device quantizes.
func (s *sheet) cast(code tensor.DType, block tensor.Block, rows, cols int) *ir.Node {
	return s.do(ir.Quantize{Format: quantized(code, block, tensor.Symmetric)}, s.constant(oracle.Seeded(s.Uint64(), 1, rows, cols)))
}

// The float8 matrices take one type on both sides, so a gradient in e5m2 goes to the f16 ones, which hold both exactly.
func TestFloat8TrainingsProductsOnACard(t *testing.T) {
	d, s := openAs(t, described("hopper"), Options{}), newSheet(t)
	w := s.cast(tensor.E4M3, tensor.Block{}, 33, 70)
	s.do(ir.Linear{}, s.cast(tensor.E4M3, tensor.Block{}, 20, 70), w)
	s.do(ir.Linear{}, s.cast(tensor.E5M2, tensor.Block{}, 20, 70), w)
	var got []string
	for _, step := range s.run(d, sameOrBounded).Steps {
		if _, ok := step.Op.(ir.Linear); ok {
			got = append(got, step.Kernel)
		}
	}
	if want := []string{"scaled_matmul/matrix_e4m3", "scaled_matmul/matrix"}; !slices.Equal(got, want) {
		t.Errorf("they ran on %v, want %v", got, want)
	}
}

func TestAReshapeWithinAProgramCopiesNothing(t *testing.T) {
	d, s := open(t, Options{unchecked: true}), newSheet(t)
	x := s.do(ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(6)}})
	x = s.do(ir.Reshape{Shape: []int{2, 3}}, x)
	s.do(ir.Reshape{Shape: []int{12}}, s.do(ir.Concat{}, x, x))
	p := oracle.Must(d.Compile(oracle.Must(s.Finish(s.last))(t), ir.CompileOptions{}))(t)
	defer p.Close()
	in, out := s.small(6).Data, make([]byte, 12*word)
	check(t, p.Run(t.Context(), &ir.Call{Inputs: [][]byte{in}, Outputs: [][]byte{out}, Timing: &ir.Timing{}}))
	if steps := p.Plan().Steps; steps[0].Dispatches != 0 || steps[2].Dispatches != 1 || !slices.Equal(out, slices.Concat(in, in)) {
		t.Errorf("%d and %d dispatches made %v of %v", steps[0].Dispatches, steps[2].Dispatches, out, in)
	}
}

func openNarrow(t *testing.T) *device {
	d := open(t, Options{unchecked: true, minimumLimits: true})
	d.Limits.MaxBinding = 32 << 10
	return d
}

func TestValuesLargerThanABinding(t *testing.T) {
	d, s := openNarrow(t), newSheet(t)
	x := s.floats(601, 64)
	s.do(ir.Reshape{Shape: []int{64, 601}}, x)
	s.do(ir.Rearrange{Axes: []ir.Axis{{From: 1, Start: 65, Step: -1, Size: 67}, {From: 0, Step: 1, Size: 601}}}, x)
	s.do(ir.Concat{Axis: 1}, x, s.floats(601, 3))
	s.do(ir.Map{Formula: ir.Arg(0).Mul(ir.Arg(1)).Sub(ir.Arg(2)).Formula()}, s.floats(601, 1), x, s.floats(1, 64))
	for _, axes := range [][2]int{{0, 1}, {0, 2}, {1, 2}} {
		s.do(ir.Reduce{Reduction: ir.Sum, Lo: axes[0], Hi: axes[1]}, x)
	}
	s.do(ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}, s.floats(3, 9001, 1))
	s.do(ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}, s.floats(2, 11, 3001))
	s.do(ir.Take{}, x, s.ints(610, 200))
	s.do(ir.Scatter{Size: 601}, s.floats(50, 64), s.ints(601, 50))
	s.do(ir.Decode{}, s.do(encode, x))
	s.matMul(ir.MatMul{TransposeB: true}, false, 1, 2, 301, 40, 210)
	s.matMul(ir.MatMul{TransposeA: true}, false, 2, 1, 101, 250, 90)
	s.do(ir.Pool{Window: threeByThree, Reduction: ir.Greatest}, s.floats(70, 7, 9, 4))
	s.conv(threeByThree, false, ir.Float, 70, 4, 1, 2)
	s.do(ir.Linear{}, s.floats(3, 64), s.cast(tensor.E4M3, tensor.Block{}, 601, 64))
	if testenv.Full() {
		s.do(ir.Linear{}, s.floats(3, 64), s.cast(tensor.E4M3, byRow, 601, 64))
		s.do(ir.Linear{}, s.floats(3, 64), x)
	}
	for _, step := range s.run(d, sameOrBounded).Steps {
		if step.Dispatches < 2 {
			t.Errorf("%s was not cut", step.Name)
		}
	}
}

func TestAValueThatCannotBeCutIsRefused(t *testing.T) {
	d := openNarrow(t)
	for name, build := range map[string]func(*sheet){
		"Pool":   func(s *sheet) { s.do(ir.Pool{Window: threeByThree, Reduction: ir.Sum}, s.floats(1, 100, 100, 1)) },
		"MatMul": func(s *sheet) { s.matMul(ir.MatMul{}, false, 1, 1, 1, 20, 1000) },
		"Conv":   func(s *sheet) { s.conv(threeByThree, false, ir.Float, 1, 1, 64, 64) },
	} {
		s := newSheet(t)
		build(s)
		_, err := s.compile(d)
		if oracle.Refused(t, err, "node "+name, "can bind 32768"); !errors.Is(err, ir.ErrOutOfMemory) {
			t.Errorf("%v is no ErrOutOfMemory", err)
		}
	}
}

func fromBits(bits []uint32, shape ...int) *tensor.Tensor {
	return tensor.FromFloat32(codec.View[float32](codec.Bytes(bits)), shape...)
}
