package weights

import "github.com/vkquant/vkquant/tensor"

// Input is what a checkpoint says of the input of a layer whose weights are kept as they are.
type Input struct {
	// Weights is their format. It is zero if the set has nothing to say.
	Weights tensor.Format
	// Order, if set, is the input that each column takes when the weights are opened as Spec.Sorted.
	Order []int32
	Activations
}

// Activations is the operands of ir.Quantize. The zero value is none.
type Activations struct {
	Format tensor.Format
	Scale  float32
	Zero   int8
}

// InputOf returns the input of the layer whose weights spec asks for. A Set need not know of any.
func InputOf(set Set, spec Spec) (Input, error) {
	if s, ok := set.(interface{ Input(Spec) (Input, error) }); ok {
		return s.Input(spec)
	}
	return Input{}, nil
}

// perToken gives each token a scale of its own, or one for each group of its inputs.
func perToken(code tensor.DType, group int) Activations {
	return Activations{Format: tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: group}}}
}

// activationGroupStep divides every group of inputs that ir.Quantize takes.
const activationGroupStep = 32
