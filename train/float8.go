package train

import (
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/internal/autodiff"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Cast is how an operand becomes float8, with scales from its own values. The zero Cast leaves it as it is.
type Cast struct {
	// Format is E4M3 or E5M2.
	Format tensor.DType
	// Rowwise gives a scale to each run of values that the product sums over, in place of one to the tensor.
	Rowwise bool
}

// Product has the casts of the two operands that a product reads. Gradient is that of the layer's output.
type Product struct{ Input, Weight, Gradient Cast }

// Float8 is a recipe for the three products of a linear layer.
type Float8 struct {
	// Output reads Input and Weight, InputGradient reads Gradient and Weight, and WeightGradient reads Gradient and Input.
	Output, InputGradient, WeightGradient Product
	// PowerOfTwo rounds the scales down to powers of two.
	PowerOfTwo bool
	// Skip has patterns for the names of layers to leave as they are.
	Skip []string
}

// Tensorwise returns torchao's recipe "tensorwise": one scale for each operand, and e5m2 for gradients.
func Tensorwise() *Float8 {
	narrow, wide := Cast{Format: tensor.E4M3}, Cast{Format: tensor.E5M2}
	return &Float8{
		Output:         Product{Input: narrow, Weight: narrow},
		InputGradient:  Product{Gradient: wide, Weight: narrow},
		WeightGradient: Product{Gradient: wide, Input: narrow},
	}
}

// Rowwise returns torchao's recipe "rowwise": e4m3 throughout, with a power of two as the scale of each row.
func Rowwise() *Float8 {
	rows := Cast{Format: tensor.E4M3, Rowwise: true}
	return &Float8{
		Output:         Product{Input: rows, Weight: rows},
		InputGradient:  Product{Gradient: rows, Weight: rows},
		WeightGradient: Product{Gradient: rows, Input: rows},
		PowerOfTwo:     true,
	}
}

// RowwiseWithGWHP returns torchao's recipe "rowwise_with_gw_hp". It is [Rowwise] with the weight's gradient in high precision,
// and one scale for the weight in the input's gradient.
func RowwiseWithGWHP() *Float8 {
	f := Rowwise()
	f.InputGradient.Weight.Rowwise, f.WeightGradient = false, Product{}
	return f
}

func (f *Float8) casts() (c *autodiff.Casts, err error) {
	pair := func(name string, left, right, foreign Cast) (ops [2]ir.Quantize) {
		if foreign != (Cast{}) {
			err = fmt.Errorf("the float8 product %s has a cast for an operand that it does not read", name)
		}
		for i, cast := range []Cast{left, right} {
			if cast == (Cast{}) {
				continue
			}
			if !cast.Format.IsFloat8() {
				err = fmt.Errorf("the float8 product %s must cast to e4m3 or e5m2, not %v", name, cast.Format)
			}
			ops[i] = ir.Quantize{Format: tensor.Format{Code: cast.Format, Scale: tensor.F32, Model: tensor.F32}, PowerOfTwo: f.PowerOfTwo}
			if cast.Rowwise {
				ops[i].Format.Block.Rows = 1
			}
		}
		return ops
	}
	c = &autodiff.Casts{
		Output:         pair("Output", f.Output.Input, f.Output.Weight, f.Output.Gradient),
		InputGradient:  pair("InputGradient", f.InputGradient.Gradient, f.InputGradient.Weight, f.InputGradient.Input),
		WeightGradient: pair("WeightGradient", f.WeightGradient.Gradient, f.WeightGradient.Input, f.WeightGradient.Weight),
	}
	if *c == (autodiff.Casts{}) {
		err = errors.New("the float8 recipe casts nothing: start from Tensorwise, Rowwise or RowwiseWithGWHP")
	}
	return c, err
}
