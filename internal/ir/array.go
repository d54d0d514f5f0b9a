package ir

import "github.com/vkquant/vkquant/tensor"

// The ops of this file serve networks other than language models, and their gradients. Their operands have fixed
// shapes. An array is an f32 or an int32 value.

// Variable is an f32 value that lives on the device between runs, such as a weight in training.
type Variable struct{ Initial *tensor.Tensor }

// Assign (variable, x) overwrites a Variable with x, and gives the updated variable.
// It happens in the runs that compute the output named With, or in every run if that is empty.
type Assign struct{ With string }

// Map (arrays…) evaluates a formula for each element, in f32. Operands have one rank, and an axis of 1 is repeated.
// With Int the result is int32: truncated and saturated, and 0 for a NaN.
type Map struct {
	Formula Formula
	Int     bool
}

// MaxOperands bounds the inputs of a Map or a Concat, and MaxRank the axes of any array, for a GPU's bindings and indices.
const (
	MaxOperands = 6
	MaxRank     = 8
)

// Reshape (array) gives the same elements another shape.
type Reshape struct{ Shape []int }

// Axis is one axis of a Rearrange. Its index i stands for index Start + i × Step on the operand's axis From.
type Axis struct{ From, Start, Step, Size int }

// Rearrange (array) transposes, slices, repeats and pads. Axes names each axis of the operand once.
// What lies outside the operand is Fill.
type Rearrange struct {
	Axes []Axis
	Fill float32
}

// Concat (arrays…) joins its operands along an axis.
type Concat struct{ Axis int }

// Reduction is a way to combine values.
type Reduction uint8

// The reductions. A NaN makes the result of each NaN.
const (
	Sum Reduction = iota + 1
	Greatest
	Least
)

func (r Reduction) String() string {
	return [...]string{"none", "sum", "greatest", "least", "unknown"}[min(r, Least+1)]
}

// Reduce (x) combines axes Lo to Hi−1, which keep a size of 1.
type Reduce struct {
	Reduction Reduction
	Lo, Hi    int
}

// Take (array, indices) replaces an axis with the axes of the int32 indices. A negative index counts from the end.
// A call is refused if an index that is an input is out of range. A computed one then gives NaN, or the int32 0.
type Take struct {
	Axis int
	// IDs says that the indices are tokens for axis 0, so a negative one in an input is out of range.
	IDs bool
}

// Scatter (x, indices) is the transpose of Take: it sums slices of x into an axis of Size, in the order of the indices.
// Those out of range add nothing.
type Scatter struct{ Axis, Size int }

// MatMul (a, b) multiplies [B, M, K] by [B, K, N], where either B may be 1. A flag swaps its operand's last two axes.
// Both are f32, or both int32, whose sums are exact but for wrapping.
type MatMul struct{ TransposeA, TransposeB bool }

// Window slides over the rows and columns of images [N, H, W, C]. Before and After pad them.
type Window struct{ Size, Stride, Dilation, Before, After [2]int }

// Places returns how often the window fits along an axis, 0 for rows and 1 for columns, of that length.
func (w Window) Places(axis, length int) int {
	room := length + w.Before[axis] + w.After[axis] - (w.Size[axis]-1)*w.Dilation[axis] - 1
	if room < 0 {
		return 0
	}
	return room/w.Stride[axis] + 1
}

// Unfold (images) gives [N, rows, columns, taps, C]: what the window covers in each place, row by row. Padding is Fill.
type Unfold struct {
	Window Window
	Fill   float32
}

// Fold (patches) is the transpose of Unfold: it sums patches into images of Height × Width, in the order of the taps.
type Fold struct {
	Window        Window
	Height, Width int
}

// Pool (images) reduces each channel over the window, leaving out the padding.
type Pool struct {
	Window    Window
	Reduction Reduction
}

// Conv (images, w[, bias]) is a Linear over each patch that Unfold would give, padded with the value 0. The images are
// f32 or encoded. W is a Param [outputs, taps × C/Groups], and each group of its rows reads one group of channels.
// Encoded images and integer weights make it an integer product.
type Conv struct {
	Window Window
	Groups int
	Bias   bool
}

// Encode (x) gives int8 codes with one scale and zero point: round(x / Scale) + Zero, ties to even, clamped from Lo to Hi.
// A NaN becomes Lo. Unsigned codes are held less 128.
type Encode struct {
	Scale        float32
	Zero, Lo, Hi int8
}

// Encoded is the format that Encode gives.
var Encoded = tensor.Format{Code: tensor.Int8, Scale: tensor.F32, Model: tensor.F32, Shift: tensor.ZeroPoint}

// Decode (encoded) is (code − zero) × scale.
type Decode struct{}
