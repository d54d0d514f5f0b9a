package tensor

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
)

// Format says how a tensor's values are stored:
//
//	value = scale × (decode(code) − zero)
//	value = scale × (code + 2ᵇ⁻¹) + offset, if Shift is Offset
//
// A dense format sets Code alone. Formats are comparable.
type Format struct {
	// Code encodes each element.
	Code DType
	// Scale is F32, F16 or BF16 for a quantized format.
	Scale DType
	// Block is the part of the tensor that shares a scale and a zero point.
	Block Block
	// Shift says whether blocks have zero points or offsets.
	Shift Shift
	// Super, if not 0, is how many consecutive groups of a row share one stored F16 scale, as in GGUF's K types.
	// Each group's scale is that times an int8 of its own. Offsets are stored in the same way.
	Super int
	// Model is the float type that a quantized tensor stands for. Dequantizing and embedding round to it,
	// as torchao does, while products use the unrounded value.
	Model DType
}

// Block is a rectangle of a matrix. A side of 0 spans its whole axis, so Block{} is the tensor, Block{Rows: 1} a row
// and Block{Rows: 1, Cols: 32} a group. Blocks at the edges may be partial.
type Block struct{ Rows, Cols int }

// Shift is how a block's codes are centred.
type Shift uint8

const (
	// Symmetric codes have no zero point.
	Symmetric Shift = iota
	// ZeroPoint gives each block an integer in the range of its codes.
	ZeroPoint
	// Offset gives each block a float of the scale's type, which is the value of its least code.
	Offset
)

// Quantized reports whether the format has scales.
func (f Format) Quantized() bool { return f.Scale != 0 }

// String spells the format as a scheme does.
func (f Format) String() string {
	if !f.Quantized() {
		return f.Code.String()
	}
	shift := ""
	switch {
	case f.Shift == ZeroPoint:
		shift = ",asym"
	case f.Shift == Offset:
		shift = ",offset"
	case f.Code.IsInt():
		shift = ",sym"
	}
	if f.Super != 0 {
		shift += fmt.Sprint(",super=", f.Super)
	}
	return fmt.Sprintf("%v,%v%s,scale=%v", f.Code, f.Block, shift, f.Scale)
}

// String spells the block as a scheme does.
func (b Block) String() string {
	switch {
	case b == Block{}:
		return "tensor"
	case b == Block{Rows: 1}:
		return "row"
	case b.Rows == 1:
		return fmt.Sprintf("group=%d", b.Cols)
	case b.Rows == b.Cols:
		return fmt.Sprintf("block=%d", b.Cols)
	}
	return fmt.Sprintf("block=%dx%d", b.Rows, b.Cols)
}

// Validate reports why a format is impossible.
func (f Format) Validate() error {
	switch {
	case f.Code.Bits() == 0:
		return fmt.Errorf("format has no known code type (%v)", f.Code)
	case f == Format{Code: f.Code} && f.Code != NL4:
		return nil
	case !f.Code.IsInt() && !f.Code.IsFloat8() && f.Code != NL4:
		return fmt.Errorf("%v codes are dense: they take no scale, block, zero point or model type", f.Code)
	case !f.Scale.IsFloat():
		return fmt.Errorf("%v scales must be f32, f16 or bf16, not %v", f.Code, f.Scale)
	case !f.Model.IsFloat():
		return fmt.Errorf("the model type of %v must be f32, f16 or bf16, not %v", f, f.Model)
	case f.Block.Rows < 0 || f.Block.Cols < 0:
		return fmt.Errorf("%v has a negative block size", f)
	case f.Shift > Offset:
		return fmt.Errorf("%v has an unknown shift %d", f, f.Shift)
	case f.Shift != Symmetric && !f.Code.IsInt():
		return fmt.Errorf("%v codes have no zero points or offsets", f.Code)
	case f.Super == 0:
	case f.Super != 8 && f.Super != 16:
		return fmt.Errorf("%v must share a scale among 8 or 16 groups", f)
	case !f.Code.IsInt() || f.Scale != F16 || f.Shift == ZeroPoint || f.Block.Rows != 1 || f.Block.Cols == 0:
		return fmt.Errorf("%v has two levels of scales, which need integer codes, groups, f16 scales and no zero points", f)
	}
	return nil
}

// Layout locates a tensor's elements in its planes. The tensor is seen as a matrix whose columns are its last axis.
type Layout struct {
	Rows, Cols int
	// RowBytes is the length of a row of codes. Each row starts on a byte.
	RowBytes int
	// Block is the format's block with its sides worked out, and Grid counts the blocks down and across.
	// Both are zero for a dense format.
	Block, Grid Block
	// The lengths of the three planes.
	DataBytes, ScaleBytes, ZeroBytes int
}

// Bytes returns the size of all planes together.
func (l Layout) Bytes() int { return l.DataBytes + l.ScaleBytes + l.ZeroBytes }

// maxElements keeps every byte and bit count far from overflow.
const maxElements = 1 << 48

// Layout returns the layout of a tensor of this format, or why there can be no such tensor.
func (f Format) Layout(shape ...int) (Layout, error) {
	if err := f.Validate(); err != nil {
		return Layout{}, err
	}
	l, bound := Layout{Rows: 1, Cols: 1}, 1
	for axis, n := range shape {
		if n < 0 || n > maxElements/bound {
			return Layout{}, fmt.Errorf("axis %d has the impossible size %d", axis, n)
		}
		l.Rows, l.Cols, bound = l.Rows*l.Cols, n, bound*max(n, 1)
	}
	l.RowBytes = codec.CeilDiv(l.Cols*f.Code.Bits(), 8)
	l.DataBytes = l.Rows * l.RowBytes
	if f.Quantized() {
		l.Block = Block{side(f.Block.Rows, l.Rows), side(f.Block.Cols, l.Cols)}
		l.Grid = Block{codec.CeilDiv(l.Rows, l.Block.Rows), codec.CeilDiv(l.Cols, l.Block.Cols)}
		l.ScaleBytes = l.Grid.Rows * l.Grid.Cols * f.Scale.Bits() / 8
		if f.Super > 0 {
			l.ScaleBytes = l.Grid.Rows * codec.CeilDiv(l.Grid.Cols, f.Super) * (2 + f.Super)
		}
		l.ZeroBytes = [...]int{Symmetric: 0, ZeroPoint: l.Grid.Rows * l.Grid.Cols, Offset: l.ScaleBytes}[f.Shift]
	}
	return l, nil
}

func side(block, axis int) int {
	if block == 0 || block > axis {
		return max(axis, 1)
	}
	return block
}
