package graph

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// Embedding gives, as F32, the rows of a table that Int32 ids choose.
// A Linear that reads the same Param shares its packed memory.
func (b *Builder) Embedding(name string, table, ids Value) Value {
	return b.add(name, "Embedding", func(s *step) *value {
		rows, chosen := s.floats(table).ofRank(2), s.indices(ids)
		return s.finish(s.op(network.Embedding, nil, rows, chosen).shaped(slices.Concat(chosen.shape, rows.shape[1:])...), network.F32)
	})
}

// Quantize quantizes x on the device for a Linear or ScaledMatMul, with an f32 scale for each block.
// Blocks span whole rows or a multiple of 32 columns. E4M3 and E5M2 take any such block. Int8 is asymmetric
// by row, which is torchao's rule, and symmetric by group.
func (b *Builder) Quantize(name string, x Value, code tensor.DType, block tensor.Block) Value {
	return b.add(name, "Quantize", func(s *step) *value {
		v, format := s.floats(x), tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: block}
		check(ir.Result(ir.Quantize{Format: format}, &ir.Node{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(v.fixed(-1))}}))
		y := s.op(network.Quantize, attrs{"code": code.String(), "block": []int{block.Rows, block.Cols}}, v).typed(network.F32)
		y.format, y.quantized = format, true
		return y
	})
}

// Linear is x·wᵀ + bias, for a w of shape [outputs, inputs] in any format.
// With Int8 x and integer w, the sums are integers. A quantized x gives F32.
func (b *Builder) Linear(name string, x, w, bias Value) Value {
	return b.add(name, "Linear", func(s *step) *value { return s.linear(x, w, bias) })
}

// ScaledMatMul is [Builder.Linear] for operands that must both be scaled float8, E4M3 or E5M2 on either side.
func (b *Builder) ScaledMatMul(name string, x, w, bias Value) Value {
	return b.add(name, "ScaledMatMul", func(s *step) *value {
		for _, v := range []*value{s.factor(x), s.factor(w)} {
			if !v.format.Code.IsFloat8() {
				failf("%s must be e4m3 or e5m2, with scales", v.name)
			}
		}
		return s.linear(x, w, bias)
	})
}

func (s *step) linear(x, w, bias Value) *value {
	rows, weights := s.factor(x), s.factor(w).ofRank(2)
	switch {
	case !rows.elem.IsFloat() || !weights.elem.IsFloat():
		failf("%s and %s must be floats or quantized, not int32", rows.name, weights.name)
	case weights.quantized && weights.format.Code.IsInt():
		failf("%s must be a Param if it is quantized to integers", weights.name)
	case !agree(rows.dim(-1), weights.dim(1)):
		failf("%v and %v must have the same last axis", rows, weights)
	}
	return s.op(network.Linear, nil, rows, weights, s.bias(bias, weights.dim(0))).shaped(rows.with(-1, weights.dim(0))...)
}

// MatMul multiplies the matrices in the last two axes of x and y. The axes before them broadcast.
func (b *Builder) MatMul(name string, x, y Value) Value {
	return b.add(name, "MatMul", func(s *step) *value { return s.matMul(s.floats(x), s.floats(y)) })
}

func (s *step) matMul(x, y *value) *value {
	rows := x.dim(-2)
	if !agree(x.dim(-1), y.dim(-2)) {
		failf("%v and %v do not multiply", x, y)
	}
	return s.op("MatMul", nil, x, y).shaped(append(broadcast(x, y, 2), rows, y.dim(-1))...)
}

func normAttrs(epsilon float32) attrs {
	if !(epsilon >= 0) {
		failf("epsilon must not be %v", epsilon)
	}
	return attrs{"epsilon": epsilon}
}

// RMSNorm is x / √(mean(x²) + epsilon) × weight, for each row, or for each head of it if the weight is shorter.
func (b *Builder) RMSNorm(name string, x, weight Value, epsilon float32) Value {
	return b.add(name, "RMSNorm", func(s *step) *value {
		v, gain := s.floats(x), s.floats(weight).ofRank(1)
		if width, head := v.fixed(-1), gain.fixed(0); width%head != 0 {
			gain.mustHave(v.dim(-1))
		} else if width > head {
			v = s.lastAxes(v, 1, width/head, head)
		}
		// The operator gives the type of its weight.
		if gain.elem != v.elem {
			gain = s.cast(gain, network.F32)
		}
		y := s.finish(s.op("RMSNormalization", normAttrs(epsilon), v, gain).typed(gain.elem), v.elem)
		if v != x.v {
			return s.lastAxes(y, 2, x.v.fixed(-1))
		}
		return y
	})
}

// LayerNorm is (x − mean) / √(variance + epsilon) × weight + bias, for each row.
func (b *Builder) LayerNorm(name string, x, weight, bias Value, epsilon float32) Value {
	return b.add(name, "LayerNorm", func(s *step) *value {
		width := Size(s.floats(x).fixed(-1))
		return s.op("LayerNormalization", normAttrs(epsilon), x.v, s.vector(weight, width), s.bias(bias, width))
	})
}

// BatchNorm is (x − mean) / √(variance + epsilon) × weight + bias, with stored statistics for each index of axis 1.
func (b *Builder) BatchNorm(name string, x, weight, bias, mean, variance Value, epsilon float32) Value {
	return b.add(name, "BatchNorm", func(s *step) *value {
		inputs := []*value{s.floats(x)}
		for _, v := range []Value{weight, bias, mean, variance} {
			inputs = append(inputs, s.vector(v, x.v.dim(1)))
		}
		return s.op("BatchNormalization", normAttrs(epsilon), inputs...)
	})
}
