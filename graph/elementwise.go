package graph

import (
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// Add is x + y. Shapes broadcast as in NumPy, and floats of two types give F32. Either operand may be a [Scalar].
func (b *Builder) Add(name string, x, y Value) Value { return b.arithmetic(name, "Add", x, y) }

// Sub is x − y, with the rules of [Builder.Add].
func (b *Builder) Sub(name string, x, y Value) Value { return b.arithmetic(name, "Sub", x, y) }

// Mul is x × y, element by element, with the rules of [Builder.Add].
func (b *Builder) Mul(name string, x, y Value) Value { return b.arithmetic(name, "Mul", x, y) }

// Div is x / y, with the rules of [Builder.Add].
func (b *Builder) Div(name string, x, y Value) Value { return b.arithmetic(name, "Div", x, y) }

func (b *Builder) arithmetic(name, op string, x, y Value) Value {
	return b.add(name, op, func(s *step) *value {
		var operands []*value
		var result network.Elem
		for _, v := range []Value{x, y} {
			if v.v != nil && v.v.number != nil {
				operands = append(operands, s.float(*v.v.number))
				continue
			}
			if operands = append(operands, s.floats(v)); result == 0 {
				result = v.v.elem
			} else if result != v.v.elem {
				result = network.F32
			}
		}
		left, right := operands[0], operands[1]
		shape := broadcast(left, right, 0)
		if left.elem != right.elem {
			left, right = s.cast(left, network.F32), s.cast(right, network.F32)
		}
		return s.finish(s.op(op, nil, left, right).shaped(shape...), max(result, network.F32))
	})
}

// Cast rounds x to F32, F16 or BF16, or truncates it to Int32.
func (b *Builder) Cast(name string, x Value, code tensor.DType) Value {
	return b.add(name, "Cast", func(s *step) *value {
		return s.op("Cast", attrs{"to": int(elemOf(code))}, s.array(x)).typed(elemOf(code))
	})
}

func (b *Builder) activation(name, kind, op string, a attrs, x Value) Value {
	return b.add(name, kind, func(s *step) *value { return s.op(op, a, s.floats(x)) })
}

// ReLU is max(x, 0).
func (b *Builder) ReLU(name string, x Value) Value { return b.activation(name, "ReLU", "Relu", nil, x) }

// LeakyReLU is x where that is positive, and otherwise x × slope.
func (b *Builder) LeakyReLU(name string, x Value, slope float32) Value {
	return b.activation(name, "LeakyReLU", "LeakyRelu", attrs{"alpha": slope}, x)
}

// Clip keeps x from lo to hi. With 0 and 6 it is ReLU6.
func (b *Builder) Clip(name string, x Value, lo, hi float32) Value {
	return b.add(name, "Clip", func(s *step) *value {
		if !(lo <= hi) {
			failf("nothing lies from %v to %v", lo, hi)
		}
		v := s.floats(x)
		return s.op("Clip", nil, v, s.cast(s.float(lo), v.elem), s.cast(s.float(hi), v.elem))
	})
}

// Sigmoid is 1 / (1 + exp(−x)).
func (b *Builder) Sigmoid(name string, x Value) Value {
	return b.activation(name, "Sigmoid", "Sigmoid", nil, x)
}

// Tanh is the hyperbolic tangent.
func (b *Builder) Tanh(name string, x Value) Value { return b.activation(name, "Tanh", "Tanh", nil, x) }

// SiLU is x × sigmoid(x).
func (b *Builder) SiLU(name string, x Value) Value {
	return b.activation(name, "SiLU", "Swish", nil, x)
}

// HardSwish is x × clip(x/6 + ½, 0, 1).
func (b *Builder) HardSwish(name string, x Value) Value {
	return b.activation(name, "HardSwish", "HardSwish", nil, x)
}

// GELU is x × (1 + erf(x / √2)) / 2.
func (b *Builder) GELU(name string, x Value) Value { return b.activation(name, "GELU", "Gelu", nil, x) }

// GELUTanh is the tanh approximation of GELU.
func (b *Builder) GELUTanh(name string, x Value) Value {
	return b.activation(name, "GELUTanh", "Gelu", attrs{"approximate": "tanh"}, x)
}
