package ir

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/tensor"
)

// Sizes returns a shape that has no symbols.
func (t Type) Sizes() []int {
	sizes := make([]int, len(t.Shape))
	for i, d := range t.Shape {
		sizes[i] = d.Size
	}
	return sizes
}

// Count returns the number of elements in a shape.
func Count(shape []int) int {
	count := 1
	for _, n := range shape {
		count *= n
	}
	return count
}

// fixed returns the operand that has one of the formats and no symbols, and the rank if that is not 0.
func fixed(what string, rank int, formats ...tensor.Format) operand {
	return operand{what + " of a fixed shape", func(n *Node) bool {
		shape := n.Type.Sizes()
		return slices.Contains(formats, n.Type.Format) && !slices.Contains(shape, 0) && len(shape) <= MaxRank && (rank == 0 || len(shape) == rank)
	}}
}

var (
	array      = fixed("f32 or int32", 0, Float, Index)
	floatArray = fixed("f32", 0, Float)
	indexArray = fixed("int32", 0, Index)
	matrices   = fixed("a stack of f32 or int32 matrices", 3, Float, Index)
)

func expectSome(in []*Node, want operand) error {
	if len(in) == 0 || len(in) > MaxOperands {
		return fmt.Errorf("takes 1 to %d inputs, not %d", MaxOperands, len(in))
	}
	return expect(in, slices.Repeat([]operand{want}, len(in))...)
}

// like returns the type with n's format and the sizes.
func like(n *Node, sizes ...int) Type { return Type{n.Type.Format, Fixed(sizes...)} }

func hasAxis(n *Node, axis int) error {
	if axis < 0 || axis >= len(n.Type.Shape) {
		return fmt.Errorf("%s %v has no axis %d", n.Name, n.Type.Shape, axis)
	}
	return nil
}

func misfit(a, b *Node) error {
	return fmt.Errorf("%s (%v) does not fit %s (%v)", b.Name, b.Type, a.Name, a.Type)
}

func (op Variable) infer(in []*Node) (Type, error) {
	if _, err := op.Initial.Layout(); err != nil {
		return Type{}, err
	}
	if op.Initial.Format != Float {
		return Type{}, fmt.Errorf("must be f32, not %v", op.Initial.Format)
	}
	return Type{Float, Fixed(op.Initial.Shape...)}, expect(in)
}

func (Assign) infer(in []*Node) (Type, error) {
	if err := expect(in, operand{"a variable", isVariable}, floatArray); err != nil {
		return Type{}, err
	}
	if in[0] == in[1] {
		return Type{}, errors.New("cannot assign a variable to itself")
	}
	return in[0].Type, shaped(in[0].Type.Shape, in[1])
}

func (op Map) infer(in []*Node) (Type, error) {
	if err := expectSome(in, array); err != nil {
		return Type{}, err
	}
	out := Type{Float, slices.Clone(in[0].Type.Shape)}
	if op.Int {
		out.Format = Index
	}
	for _, n := range in {
		if len(n.Type.Shape) != len(out.Shape) {
			return Type{}, misfit(in[0], n)
		}
		for axis, d := range n.Type.Shape {
			if out.Shape[axis].Size == 1 {
				out.Shape[axis] = d
			} else if d.Size != 1 && d != out.Shape[axis] {
				return Type{}, misfit(in[0], n)
			}
		}
	}
	return out, op.Formula.check(len(in))
}

func (op Reshape) infer(in []*Node) (Type, error) {
	if err := expect(in, array); err != nil {
		return Type{}, err
	}
	if Count(op.Shape) != Count(in[0].Type.Sizes()) {
		return Type{}, fmt.Errorf("%s %v cannot take the shape %v", in[0].Name, in[0].Type.Shape, op.Shape)
	}
	return like(in[0], op.Shape...), nil
}

func (op Rearrange) infer(in []*Node) (Type, error) {
	if err := expect(in, array); err != nil {
		return Type{}, err
	}
	var sizes, from []int
	for _, a := range op.Axes {
		if hasAxis(in[0], a.From) == nil && !slices.Contains(from, a.From) && small(a.Start, a.Step, a.Size, a.Start+a.Step*a.Size) {
			sizes, from = append(sizes, a.Size), append(from, a.From)
		}
	}
	if len(from) != len(op.Axes) || len(from) != len(in[0].Type.Shape) {
		return Type{}, fmt.Errorf("the axes %v do not fit %s %v", op.Axes, in[0].Name, in[0].Type.Shape)
	}
	return like(in[0], sizes...), nil
}

// small reports whether numbers suit a kernel's 32-bit indices.
func small(numbers ...int) bool {
	return slices.Min(numbers) > -math.MaxInt32 && slices.Max(numbers) < math.MaxInt32
}

func (op Concat) infer(in []*Node) (Type, error) {
	if err := expectSome(in, array); err != nil {
		return Type{}, err
	}
	sizes, total := in[0].Type.Sizes(), 0
	for _, n := range in {
		if err := hasAxis(n, op.Axis); err != nil {
			return Type{}, err
		}
		if sizes[op.Axis] = n.Type.Shape[op.Axis].Size; !n.Type.Equal(like(in[0], sizes...)) {
			return Type{}, misfit(in[0], n)
		}
		total += sizes[op.Axis]
	}
	sizes[op.Axis] = total
	return like(in[0], sizes...), nil
}

func (r Reduction) check() error {
	if r < Sum || r > Least {
		return fmt.Errorf("reduction %d does not exist", r)
	}
	return nil
}

func (op Reduce) infer(in []*Node) (Type, error) {
	if err := expect(in, floatArray); err != nil {
		return Type{}, err
	}
	sizes := in[0].Type.Sizes()
	if op.Lo < 0 || op.Lo >= op.Hi || op.Hi > len(sizes) {
		return Type{}, fmt.Errorf("%s %v has no axes %d to %d", in[0].Name, sizes, op.Lo, op.Hi-1)
	}
	for axis := op.Lo; axis < op.Hi; axis++ {
		sizes[axis] = 1
	}
	return like(in[0], sizes...), op.Reduction.check()
}

func (op Take) infer(in []*Node) (Type, error) {
	if err := expect(in, array, indexArray); err != nil {
		return Type{}, err
	}
	if err := hasAxis(in[0], op.Axis); err != nil {
		return Type{}, err
	}
	return like(in[0], slices.Replace(in[0].Type.Sizes(), op.Axis, op.Axis+1, in[1].Type.Sizes()...)...), nil
}

func (op Scatter) infer(in []*Node) (Type, error) {
	if err := expect(in, floatArray, indexArray); err != nil {
		return Type{}, err
	}
	sizes, taken := in[0].Type.Sizes(), in[1].Type.Sizes()
	if hasAxis(in[0], op.Axis) != nil || !slices.Equal(sizes[op.Axis:min(op.Axis+len(taken), len(sizes))], taken) {
		return Type{}, misfit(in[0], in[1])
	}
	return like(in[0], slices.Replace(sizes, op.Axis, op.Axis+len(taken), op.Size)...), nil
}

// Sides returns the sizes of the product of operands with these shapes. It does not check that they fit.
func (op MatMul) Sides(a, b []int) (batch, m, k, n int) {
	m, k, n = a[1], a[2], b[2]
	if op.TransposeA {
		m, k = k, m
	}
	if op.TransposeB {
		n = b[1]
	}
	return max(a[0], b[0]), m, k, n
}

func (op MatMul) infer(in []*Node) (Type, error) {
	if err := expect(in, matrices, matrices); err != nil {
		return Type{}, err
	}
	a, b := in[0].Type.Sizes(), in[1].Type.Sizes()
	batch, m, k, n := op.Sides(a, b)
	if in[0].Type.Format != in[1].Type.Format || b[1]*b[2]/n != k || a[0] != b[0] && min(a[0], b[0]) != 1 {
		return Type{}, misfit(in[0], in[1])
	}
	return like(in[0], batch, m, n), nil
}

// over returns the window's places down and across an image.
func (w Window) over(height, width int) (rows, cols int, err error) {
	steps, pads := slices.Concat(w.Size[:], w.Stride[:], w.Dilation[:]), slices.Concat(w.Before[:], w.After[:])
	if slices.Min(steps) < 1 || slices.Min(pads) < 0 || min(height, width) < 1 || !small(slices.Concat(steps, pads, []int{height, width})...) ||
		!small(w.Taps(), height+w.Before[0]+w.After[0], width+w.Before[1]+w.After[1]) {
		return 0, 0, fmt.Errorf("the window %+v is impossible over an image of %d×%d", w, height, width)
	}
	if rows, cols = w.Places(0, height), w.Places(1, width); rows == 0 || cols == 0 {
		return 0, 0, fmt.Errorf("an image of %d×%d is too small for a window of %d×%d", height, width, w.Size[0], w.Size[1])
	}
	return rows, cols, nil
}

// Taps returns the number of pixels that the window covers.
func (w Window) Taps() int { return w.Size[0] * w.Size[1] }

func (op Unfold) infer(in []*Node) (Type, error) {
	if err := expect(in, fixed("f32 or int32 images", 4, Float, Index)); err != nil {
		return Type{}, err
	}
	x := in[0].Type.Sizes()
	rows, cols, err := op.Window.over(x[1], x[2])
	return like(in[0], x[0], rows, cols, op.Window.Taps(), x[3]), err
}

func (op Fold) infer(in []*Node) (Type, error) {
	if err := expect(in, fixed("f32 patches", 5, Float)); err != nil {
		return Type{}, err
	}
	x := in[0].Type.Sizes()
	rows, cols, err := op.Window.over(op.Height, op.Width)
	if err != nil {
		return Type{}, err
	}
	return like(in[0], x[0], op.Height, op.Width, x[4]), shaped(Fixed(x[0], rows, cols, op.Window.Taps(), x[4]), in[0])
}

func (op Pool) infer(in []*Node) (Type, error) {
	if err := expect(in, fixed("f32 images", 4, Float)); err != nil {
		return Type{}, err
	}
	x := in[0].Type.Sizes()
	rows, cols, err := op.Window.over(x[1], x[2])
	return like(in[0], x[0], rows, cols, x[3]), errors.Join(err, op.Reduction.check())
}

func (op Conv) infer(in []*Node) (Type, error) {
	want := []operand{fixed("f32 or encoded images", 4, Float, Encoded), weights}
	if op.Bias {
		want = append(want, floatArray)
	}
	if err := expect(in, want...); err != nil {
		return Type{}, err
	}
	x, w := in[0].Type.Sizes(), in[1].Type.Sizes()
	rows, cols, err := op.Window.over(x[1], x[2])
	switch {
	case err != nil:
		return Type{}, err
	case op.Groups < 1 || x[3]%op.Groups != 0 || w[0]%op.Groups != 0 || w[1]%op.Window.Taps() != 0 || w[1]/op.Window.Taps() != x[3]/op.Groups:
		return Type{}, fmt.Errorf("%s %v does not fit %d channels in %d groups and a window of %v", in[1].Name, w, x[3], op.Groups, op.Window.Size)
	}
	return Type{Float, Fixed(x[0], rows, cols, w[0])}, shaped(Fixed(w[0]), in[2:]...)
}

func (op Encode) infer(in []*Node) (Type, error) {
	if err := expect(in, floatArray); err != nil {
		return Type{}, err
	}
	if !(op.Scale >= 0x1p-120 && op.Scale <= 0x1p120) || op.Lo > op.Hi {
		return Type{}, fmt.Errorf("cannot make codes from %d to %d with a scale of %v", op.Lo, op.Hi, op.Scale)
	}
	return Type{Encoded, in[0].Type.Shape}, nil
}

func (Decode) infer(in []*Node) (Type, error) {
	if err := expect(in, fixed("encoded", 0, Encoded)); err != nil {
		return Type{}, err
	}
	return Type{Float, in[0].Type.Shape}, nil
}
