package weights

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/tensor"
)

// module is the tensors of one layer or table, as an importer sees them. It keeps the first fault, and gives empty
// tensors after it. Nothing may be allocated by rows or cols until a tensor has shown them to be real.
type module struct {
	file *file
	name string
	// class is PyTorch's: Linear, Embedding or Conv1D.
	class string
	// Quantized weights are [outputs, inputs] whatever the class, with the parts of a fused layer one below the other.
	rows, cols int
	keys       string // of the config, behind rows and cols
	err        error
}

func (m *module) failf(suffix, format string, args ...any) {
	m.err = cmp.Or(m.err, fmt.Errorf("%s %s", m.file.where(m.name+"."+suffix), fmt.Sprintf(format, args...)))
}

// peek returns a tensor unchecked. Its DType is empty if it is absent.
func (m *module) peek(suffix string) safetensors.Tensor {
	t, _ := m.file.Tensor(m.name + "." + suffix)
	return t
}

// has reports whether any of the tensors is there.
func (m *module) has(suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return m.peek(suffix).DType != "" })
}

// take returns a tensor, which must have the shape and one of the types. Axes of size 1 may come and go.
func (m *module) take(suffix string, shape []int, dtypes ...string) safetensors.Tensor {
	squeeze := func(shape []int) []int {
		return slices.DeleteFunc(slices.Clone(shape), func(n int) bool { return n == 1 })
	}
	t := m.peek(suffix)
	switch {
	case t.DType == "":
		m.failf(suffix, "is missing, though config.json implies it")
	case !slices.Contains(dtypes, t.DType):
		m.failf(suffix, "is %s, but config.json implies %s", t.DType, strings.Join(dtypes, " or "))
	case !slices.Equal(squeeze(t.Shape), squeeze(shape)):
		m.failf(suffix, "has shape %v, but config.json implies %v for weights of [%d %d] (%s)", t.Shape, shape, m.rows, m.cols, m.keys)
	}
	if m.err != nil {
		return safetensors.Tensor{}
	}
	m.file.use(t.Name)
	return t
}

// floats is take for scales and offsets.
func (m *module) floats(suffix string, shape ...int) safetensors.Tensor {
	return m.take(suffix, shape, "F32", "F16", "BF16")
}

// scalar returns the value of a tensor of one element.
func (m *module) scalar(suffix string, dtypes ...string) float32 {
	t := m.take(suffix, []int{1}, dtypes...)
	if m.err != nil {
		return 0
	}
	value, err := (&tensor.Tensor{Shape: []int{1}, Format: tensor.Format{Code: codeOf(t.DType)}, Data: slices.Clone(t.Data)}).Float32()
	if err != nil {
		m.failf(suffix, "cannot be read: %v", err)
		return 0
	}
	return value[0]
}

// static returns activations of one scale, and with a zero point if that has a name.
func (m *module) static(code tensor.DType, scale, zero string) Activations {
	a := perToken(code, 0)
	if a.Scale = m.scalar(scale, "F32", "F16", "BF16"); !(a.Scale >= 0x1p-120 && a.Scale <= 0x1p120) {
		m.failf(scale, "is %v, which cannot scale an input: calibrate the model again", a.Scale)
	}
	if zero != "" {
		z := m.scalar(zero, "I8", "I32")
		if a.Format.Shift, a.Zero = tensor.ZeroPoint, int8(z); z < -128 || z > 127 {
			m.failf(zero, "is %v, which is no int8", z)
		}
	}
	return a
}

// zeroed accepts the zero points that some writers store for symmetric codes.
func (m *module) zeroed(suffix string) {
	if t := m.peek(suffix); !allZeros(t.Data) {
		m.failf(suffix, "is not all zeros, though config.json says that the codes are symmetric")
	} else {
		m.file.use(t.Name)
	}
}

func allZeros(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// groups returns the group of each column, or nil if no tensor gives them.
func (m *module) groups(suffix string, count int) []int32 {
	if !m.has(suffix) {
		return nil
	}
	groups := codec.View[int32](slices.Clone(m.take(suffix, []int{m.cols}, "I32").Data))
	if i := slices.IndexFunc(groups, func(g int32) bool { return g < 0 || int(g) >= count }); i >= 0 {
		m.failf(suffix, "puts column %d in group %d, but there are %d groups", i, groups[i], count)
	}
	return groups
}

// grid counts the blocks down and across the weights.
func (m *module) grid(b tensor.Block) (rows, cols int) {
	return codec.CeilDiv(m.rows, cmp.Or(b.Rows, m.rows)), codec.CeilDiv(m.cols, cmp.Or(b.Cols, m.cols))
}

// words counts the 32-bit words of a bit stream of codes.
func words(codes, bits int) int { return codec.CeilDiv(codes*bits, 32) }

// codeOf returns the type that safetensors calls dtype, or 0.
func codeOf(dtype string) tensor.DType {
	return map[string]tensor.DType{
		"F32": tensor.F32, "F16": tensor.F16, "BF16": tensor.BF16, "F8_E4M3": tensor.E4M3, "F8_E5M2": tensor.E5M2,
		"I8": tensor.Int8, "I32": tensor.Int32,
	}[dtype]
}
