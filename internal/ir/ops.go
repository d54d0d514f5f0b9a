package ir

import (
	"fmt"
	"reflect"

	"github.com/vkquant/vkquant/tensor"
)

// Op is one of the structs in this file or array.go. Package internal/reference defines their arithmetic.
// Values are f32, and a row is a value's last axis, unless an op says otherwise.
type Op interface {
	infer(in []*Node) (Type, error)
}

// Kind returns the name of an op's type.
func Kind(op Op) string { return reflect.TypeOf(op).Name() }

// Describe returns an op's kind and its attributes.
func Describe(op Op) string {
	if IsLeaf(op) || reflect.ValueOf(op).IsZero() {
		return Kind(op)
	}
	return fmt.Sprintf("%s%+v", Kind(op), op)
}

// IsLeaf reports whether op names a value and computes nothing.
func IsLeaf(op Op) bool {
	switch op.(type) {
	case Input, Param, State, Variable:
		return true
	}
	return false
}

// Input is an f32 or int32 value that each run supplies.
type Input struct{ Type Type }

// Param is a constant, read from its source when a device binds it.
type Param struct{ Source tensor.Source }

// State is a matrix of f32, f16 or e4m3 that lives on the device between runs, such as a pool of KV cache pages.
// Its row count is that of the buffer bound to it.
type State struct {
	Code tensor.DType
	Cols int
	// Initial, if set, is what it holds at first. Otherwise that is a page of zeros.
	Initial *tensor.Tensor
}

// Embedding (table, ids) dequantizes rows of a Param, rounding to its model type.
type Embedding struct{}

// Gather (x, rows) copies the chosen rows of a matrix.
type Gather struct{}

// Quantize (x) quantizes with scales taken from x itself, by the rule of minmax.Activations.
// Scales are f32. Int8 is asymmetric by row or symmetric by row or group; float8 takes any block.
// Blocks span a whole row or a multiple of 32 columns.
//
// With a positive Scale it is static: every block has that scale and the zero point Zero, and the codes, which span
// their type's whole range, come from x × (1/Scale), saturating. A block that is not finite still gets a NaN scale.
type Quantize struct {
	Format tensor.Format
	Scale  float32
	Zero   int8
	// PowerOfTwo rounds the multipliers of dynamic float8 down, as float8.PowerOfTwo does.
	PowerOfTwo bool
}

// Permute (x, order) puts column order[i] of x in column i. Order is a Param that holds an int32 tensor.
type Permute struct{}

// Linear (x, w[, bias][, residual]) is x·wᵀ + bias + residual, for w of shape [N, K]: a Param, or any f32 or float8 matrix.
// Either operand may be quantized, and the product uses their unrounded values: that makes it the weight-only
// linear, the integer linear (int8 × int1..8) and the float8 scaled matmul.
type Linear struct{ Bias, Residual bool }

// RMSNorm (x, weight) is x / √(mean(x²) + Epsilon) × weight, over each run of x that is as long as the weight:
// a whole row, or one head of it.
type RMSNorm struct{ Epsilon float32 }

// LayerNorm (x, weight, bias) is (x − mean) / √(variance + Epsilon) × weight + bias.
type LayerNorm struct{ Epsilon float32 }

// RoPE (x, angles) rotates elements i and i+D/2 of each head of x. A row of angles is D/2 cosines, then D/2 sines.
type RoPE struct{}

// Store (state, x, slots) writes row t of x to row slots[t] of a State, saturating, and gives the updated state.
// Slots must be distinct.
type Store struct{}

// PageSize is the number of tokens in a page of the KV cache.
const PageSize = 16

// Attention (q, keys, values, pages, firsts, lengths) attends over paged State.
// Token t sees positions 0 to lengths[t]−1 of its sequence, or only the last Window of them if Window is positive.
// Position p is in row pages[firsts[t] + p/PageSize] × PageSize + p%PageSize of keys and values.
// Query head h reads KV head h / (Heads/KVHeads). Scores are multiplied by Scale.
type Attention struct {
	Heads, KVHeads, HeadDim int
	Window                  int
	Scale                   float32
}

// Add (a, b) sums two values of one shape.
type Add struct{}

// Mul (a, b) multiplies two values of one shape.
type Mul struct{}

// Function is an elementwise nonlinearity.
type Function uint8

// The nonlinearities.
const (
	SiLU      Function = iota + 1
	GELU               // the tanh approximation
	SoftCap            // Cap × tanh(x / Cap)
	ExactGELU          // x (1 + erf(x / √2)) / 2
	Times              // x × Cap
)

func (f Function) String() string {
	return [...]string{"none", "silu", "gelu", "softcap", "gelu_exact", "times", "unknown"}[min(f, Times+1)]
}

// Activate (x[, up]) is Function(x), times up if Gated.
type Activate struct {
	Function Function
	Cap      float32
	Gated    bool
}

// ArgMax (x) gives the int32 index of the first greatest value in each row of a matrix, or −1 if the row has a NaN.
type ArgMax struct{}

// Sample (x, draws, seen) chooses an int32 index from each row of a matrix of logits, or −1 if the row has a NaN.
// Each row has a Draw, which says how, and a bit for each index that counts as a repeat, 32 to an int32.
// The result is the same on every device.
type Sample struct{}
