package ir

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// operand is a kind of value that an op accepts.
type operand struct {
	what   string
	accept func(*Node) bool
}

func is[T Op](n *Node) bool {
	_, ok := n.Op.(T)
	return ok
}

func isState(n *Node) bool { return is[State](n) || is[Store](n) }

func isVariable(n *Node) bool { return is[Variable](n) || is[Assign](n) }

// overwrites reports whether n writes its result over its first input.
func overwrites(n *Node) bool { return is[Store](n) || is[Assign](n) }

var (
	floats = operand{"f32", func(n *Node) bool { return n.Type.Format == Float && !isState(n) }}
	matrix = operand{"an f32 matrix", func(n *Node) bool { return floats.accept(n) && len(n.Type.Shape) == 2 }}
	// Indices are inputs so that the host can check their range before a device follows them.
	indices = operand{"an int32 input", func(n *Node) bool { return n.Type.Format == Index && is[Input](n) }}
	vector  = operand{"an int32 input vector", func(n *Node) bool { return indices.accept(n) && len(n.Type.Shape) == 1 }}
	state   = operand{"state", isState}
	weights = operand{"a parameter matrix of floats or quantized codes", func(n *Node) bool {
		return is[Param](n) && len(n.Type.Shape) == 2 && (n.Type.Format.Quantized() || n.Type.Format.Code.IsFloat())
	}}
	factors = operand{"a parameter matrix, or an f32 or float8 matrix of a fixed shape", func(n *Node) bool {
		return weights.accept(n) || (floats.accept(n) || is[Quantize](n) && n.Type.Format.Code.IsFloat8()) &&
			len(n.Type.Shape) == 2 && !slices.Contains(n.Type.Sizes(), 0)
	}}
	factor = operand{"f32, or quantized to int8, e4m3 or e5m2", func(n *Node) bool {
		f := n.Type.Format
		return floats.accept(n) || f.Quantized() && f.Code.Bits() == 8 && f.Shift != tensor.Offset && f.Super == 0
	}}
)

func expect(in []*Node, want ...operand) error {
	if len(in) != len(want) {
		return fmt.Errorf("takes %d inputs, not %d", len(want), len(in))
	}
	for i, n := range in {
		if !want[i].accept(n) {
			return fmt.Errorf("%s must be %s, not %v", n.Name, want[i].what, n.Type)
		}
	}
	return nil
}

// shaped checks that each node has the shape.
func shaped(shape []Dim, nodes ...*Node) error {
	for _, n := range nodes {
		if !slices.Equal(n.Type.Shape, shape) {
			return fmt.Errorf("%s must have shape %v, not %v", n.Name, shape, n.Type.Shape)
		}
	}
	return nil
}

func withWidth(shape []Dim, width Dim) []Dim {
	return append(slices.Clone(shape[:len(shape)-1]), width)
}

func (op Input) infer(in []*Node) (Type, error) {
	if op.Type.Format != Float && op.Type.Format != Index {
		return Type{}, fmt.Errorf("must be f32 or int32, not %v", op.Type.Format)
	}
	return op.Type, expect(in)
}

func (op Param) infer(in []*Node) (Type, error) {
	if op.Source == nil {
		return Type{}, errors.New("has no tensor")
	}
	if t, ok := op.Source.(*tensor.Tensor); ok {
		if _, err := t.Layout(); err != nil {
			return Type{}, err
		}
	}
	format, shape := op.Source.Describe()
	return Type{format, Fixed(shape...)}, expect(in)
}

func (op State) infer(in []*Node) (Type, error) {
	if op.Code != tensor.F32 && op.Code != tensor.F16 && op.Code != tensor.E4M3 {
		return Type{}, fmt.Errorf("must be f32, f16 or e4m3, not %v", op.Code)
	}
	if op.Cols%4 != 0 {
		return Type{}, fmt.Errorf("needs a multiple of 4 columns, not %d", op.Cols)
	}
	if t := op.Initial; t != nil && (t.Format != tensor.Format{Code: op.Code} || len(t.Shape) != 2 || t.Shape[0] < 1 || t.Shape[1] != op.Cols) {
		return Type{}, fmt.Errorf("holds rows of %d %v, and cannot start as %v %v", op.Cols, op.Code, t.Format, t.Shape)
	}
	return Type{tensor.Format{Code: op.Code}, []Dim{{Symbol: stateRows}, {Size: op.Cols}}}, expect(in)
}

// stateRows stands for the row count of a state's buffer, which is no symbol of the caller's.
const stateRows = "*"

func (Embedding) infer(in []*Node) (Type, error) {
	if err := expect(in, weights, indices); err != nil {
		return Type{}, err
	}
	return Type{Float, append(slices.Clone(in[1].Type.Shape), in[0].Type.Width())}, nil
}

func (Gather) infer(in []*Node) (Type, error) {
	if err := expect(in, matrix, vector); err != nil {
		return Type{}, err
	}
	return Type{Float, []Dim{in[1].Type.Shape[0], in[0].Type.Width()}}, nil
}

func (op Quantize) infer(in []*Node) (Type, error) {
	if err := expect(in, floats); err != nil {
		return Type{}, err
	}
	f := op.Format
	switch {
	case f.Code.Bits() != 8 || f.Scale != tensor.F32 || f.Model != tensor.F32 || f.Shift == tensor.Offset:
		return Type{}, fmt.Errorf("makes int8, e4m3 or e5m2 with f32 scales, not %v", f)
	case op.Scale != 0 && !(op.Scale >= 0x1p-120 && op.Scale <= 0x1p120), op.Zero != 0 && (op.Scale == 0 || f.Shift != tensor.ZeroPoint):
		return Type{}, fmt.Errorf("cannot make %v with a static scale of %v and zero point of %d", f, op.Scale, op.Zero)
	case op.PowerOfTwo && (op.Scale != 0 || f.Code.IsInt()):
		return Type{}, errors.New("only dynamic float8 scales can be powers of two")
	case f.Block.Cols%32 != 0:
		return Type{}, fmt.Errorf("needs blocks of a multiple of 32 columns, not %v", f.Block)
	case f.Code.IsInt() && (f.Block.Rows != 1 || f.Shift == tensor.ZeroPoint && f.Block.Cols != 0):
		return Type{}, fmt.Errorf("makes int8 by row, or symmetric by group, not %v", f)
	}
	return Type{f, in[0].Type.Shape}, fixedWidth(in[0])
}

func (Permute) infer(in []*Node) (Type, error) {
	constant := operand{"a parameter that holds int32", func(n *Node) bool {
		p, _ := n.Op.(Param)
		_, whole := p.Source.(*tensor.Tensor)
		return whole && n.Type.Format == Index
	}}
	if err := expect(in, floats, constant); err != nil {
		return Type{}, err
	}
	if err := shaped([]Dim{in[0].Type.Width()}, in[1]); err != nil {
		return Type{}, err
	}
	order := codec.View[int32](in[1].Op.(Param).Source.(*tensor.Tensor).Data)
	if slices.Min(order) < 0 || int(slices.Max(order)) >= len(order) {
		return Type{}, fmt.Errorf("%s runs from %d to %d, outside the %d columns", in[1].Name, slices.Min(order), slices.Max(order), len(order))
	}
	return in[0].Type, nil
}

// fixedWidth rejects a symbolic last axis, which a run could shorten in the middle of a row.
func fixedWidth(n *Node) error {
	if n.Type.Width().Symbol != "" {
		return fmt.Errorf("the last axis of %s %v must have a fixed size", n.Name, n.Type.Shape)
	}
	return nil
}

func (op Linear) infer(in []*Node) (Type, error) {
	want := []operand{factor, factors}
	for _, present := range []bool{op.Bias, op.Residual} {
		if present {
			want = append(want, floats)
		}
	}
	if err := expect(in, want...); err != nil {
		return Type{}, err
	}
	x, w := in[0], in[1]
	if x.Type.Width() != w.Type.Width() {
		return Type{}, fmt.Errorf("%s %v and %s %v must have the same last axis", x.Name, x.Type.Shape, w.Name, w.Type.Shape)
	}
	out := Type{Float, withWidth(x.Type.Shape, w.Type.Shape[0])}
	if op.Bias {
		if err := shaped(w.Type.Shape[:1], in[2]); err != nil {
			return Type{}, err
		}
	}
	if op.Residual {
		return out, shaped(out.Shape, in[len(in)-1])
	}
	return out, nil
}

func (op RMSNorm) infer(in []*Node) (Type, error) { return inferNorm(op.Epsilon, in, floats, floats) }

func (op LayerNorm) infer(in []*Node) (Type, error) {
	return inferNorm(op.Epsilon, in, floats, floats, floats)
}

func inferNorm(epsilon float32, in []*Node, want ...operand) (Type, error) {
	if err := expect(in, want...); err != nil {
		return Type{}, err
	}
	if !(epsilon >= 0) {
		return Type{}, fmt.Errorf("epsilon must not be %v", epsilon)
	}
	if err := fixedWidth(in[0]); err != nil {
		return Type{}, err
	}
	run := in[0].Type.Width()
	if head := in[1].Type.Width(); len(in) == 2 && head.Size > 0 && run.Size%head.Size == 0 {
		run = head
	}
	return in[0].Type, shaped([]Dim{run}, in[1:]...)
}

func (RoPE) infer(in []*Node) (Type, error) {
	if err := expect(in, matrix, matrix); err != nil {
		return Type{}, err
	}
	width, head := in[0].Type.Width().Size, in[1].Type.Width().Size
	if width == 0 || head == 0 || head%2 != 0 || width%head != 0 {
		return Type{}, fmt.Errorf("rows of %v do not divide into even heads of %v", in[0].Type.Width(), in[1].Type.Width())
	}
	return in[0].Type, shaped(withWidth(in[0].Type.Shape, Dim{Size: head}), in[1])
}

func (Store) infer(in []*Node) (Type, error) {
	if err := expect(in, state, matrix, vector); err != nil {
		return Type{}, err
	}
	return in[0].Type, shaped([]Dim{in[2].Type.Shape[0], in[0].Type.Width()}, in[1])
}

// MaxHeadDim bounds a head, so that kernels can keep one in registers or shared memory.
const MaxHeadDim = 256

func (op Attention) infer(in []*Node) (Type, error) {
	if err := expect(in, matrix, state, state, vector, vector, vector); err != nil {
		return Type{}, err
	}
	switch {
	case op.KVHeads < 1 || op.Heads < 1 || op.Heads%op.KVHeads != 0:
		return Type{}, fmt.Errorf("%d heads do not share %d KV heads evenly", op.Heads, op.KVHeads)
	case op.HeadDim < 4 || op.HeadDim > MaxHeadDim || op.HeadDim%4 != 0:
		return Type{}, fmt.Errorf("heads must be a multiple of 4 wide, up to %d, not %d", MaxHeadDim, op.HeadDim)
	case op.Window < 0:
		return Type{}, fmt.Errorf("the window must not be %d", op.Window)
	case !in[1].Type.Equal(in[2].Type) || in[1].Type.Width().Size != op.KVHeads*op.HeadDim:
		return Type{}, fmt.Errorf("keys (%v) and values (%v) must have one type, %d wide", in[1].Type, in[2].Type, op.KVHeads*op.HeadDim)
	}
	tokens := in[0].Type.Shape[:1]
	if err := shaped(tokens, in[4], in[5]); err != nil {
		return Type{}, err
	}
	return in[0].Type, shaped([]Dim{tokens[0], {Size: op.Heads * op.HeadDim}}, in[0])
}

func (Add) infer(in []*Node) (Type, error) { return inferElementwise(in, floats, floats) }

func (Mul) infer(in []*Node) (Type, error) { return inferElementwise(in, floats, floats) }

func (op Activate) infer(in []*Node) (Type, error) {
	if op.Function < SiLU || op.Function > Times || (op.Function == SoftCap || op.Function == Times) && !(op.Cap > 0) {
		return Type{}, fmt.Errorf("function %d with cap %v does not exist", op.Function, op.Cap)
	}
	if op.Gated {
		return inferElementwise(in, floats, floats)
	}
	return inferElementwise(in, floats)
}

func inferElementwise(in []*Node, want ...operand) (Type, error) {
	if err := expect(in, want...); err != nil {
		return Type{}, err
	}
	return in[0].Type, shaped(in[0].Type.Shape, in[1:]...)
}

func (ArgMax) infer(in []*Node) (Type, error) {
	if err := expect(in, matrix); err != nil {
		return Type{}, err
	}
	return Type{Index, in[0].Type.Shape[:1]}, fixedWidth(in[0])
}

func (Sample) infer(in []*Node) (Type, error) {
	if err := expect(in, matrix, indices, indices); err != nil {
		return Type{}, err
	}
	x := in[0].Type
	return Type{Index, x.Shape[:1]}, cmp.Or(fixedWidth(in[0]),
		shaped(withWidth(x.Shape, Dim{Size: DrawWords}), in[1]), shaped(withWidth(x.Shape, Dim{Size: SeenWords(x.Width().Size)}), in[2]))
}
