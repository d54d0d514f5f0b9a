package export

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/tensor"
)

// laid is a module with its layout decided.
type laid struct {
	Module
	tensor.Layout
	format tensor.Format
	// strategy is compressed-tensors' word for what shares a scale.
	strategy string
	// packed codes are bit streams in 32-bit words, and others take a byte each.
	packed bool
	// head, if set, is a tied head that repeats this table's scales and zero points.
	head string
}

func (m *Model) lay() []laid {
	own, all := m.Method() == Own, make([]laid, len(m.Modules))
	for i, mod := range m.Modules {
		x := laid{Module: mod}
		x.format, x.Layout = mod.joined()
		switch b := x.format.Block; {
		case b == tensor.Block{}:
			x.strategy = "tensor"
		case b == tensor.Block{Rows: 1}:
			x.strategy = "channel"
		case b.Rows == 1 && (own || x.Cols%b.Cols == 0):
			x.strategy = "group"
		default: // which may be partial, as a group may not
			x.strategy = "block"
		}
		// transformers cannot load a packed table, and vLLM takes int8 unpacked only with int8 inputs.
		w8a8 := x.format.Code == tensor.Int8 && mod.Input.Code == tensor.Int8
		x.packed = x.format.Code.IsInt() && (own || mod.Class != Embedding && !mod.Tied && !w8a8)
		for _, head := range m.Modules {
			if head.Tied && !mod.Tied && !own && head.Parts[0] == mod.Parts[0] {
				x.head = head.Name
			}
		}
		all[i] = x
	}
	return all
}

// packsZeros reports whether zero points are packed down their columns.
func (x laid) packsZeros() bool {
	return x.packed && (x.strategy == "channel" || x.strategy == "group")
}

// words counts the 32-bit words that hold a stream of codes.
func (x laid) words(codes int) int { return codec.CeilDiv(codes*x.format.Code.Bits(), 32) }

// The last parts of a module's tensors' names.
const (
	weight       = ".weight"
	weightPacked = ".weight_packed"
	weightShape  = ".weight_shape"
	weightScale  = ".weight_scale"
	weightZero   = ".weight_zero_point"
	weightOffset = ".weight_offset"
)

// owners names the modules that store x's scales and zero points.
func (x laid) owners() []string {
	if x.head != "" {
		return []string{x.Name, x.head}
	}
	return []string{x.Name}
}

// tensors lists what write fills.
func (x laid) tensors() (list []safetensors.Tensor) {
	add := func(name, dtype string, shape ...int) {
		list = append(list, safetensors.Tensor{Name: name, DType: dtype, Shape: shape})
	}
	switch {
	case x.packed:
		add(x.Name+weightPacked, "I32", x.Rows, x.words(x.Cols))
		add(x.Name+weightShape, "I64", 2)
	case x.Class == Conv1D && !x.format.Quantized():
		add(x.Name+weight, DType(x.format.Code), x.Cols, x.Rows)
	default:
		add(x.Name+weight, DType(x.format.Code), x.Rows, x.Cols)
	}
	if !x.format.Quantized() {
		return list
	}
	grid := []int{x.Grid.Rows, x.Grid.Cols}
	if x.strategy == "tensor" {
		grid = []int{1}
	}
	for _, name := range x.owners() {
		switch add(name+weightScale, DType(x.format.Scale), grid...); {
		case x.format.Shift == tensor.Symmetric:
		case x.format.Shift == tensor.Offset:
			add(name+weightOffset, DType(x.format.Scale), grid...)
		case x.packsZeros():
			add(name+weightZero, "I32", x.words(x.Grid.Rows), x.Grid.Cols)
		default:
			add(name+weightZero, "I8", grid...)
		}
	}
	return list
}

// DType returns safetensors' name for the type that holds one code.
func DType(d tensor.DType) string {
	if d.IsInt() {
		return "I8"
	}
	return map[tensor.DType]string{tensor.F32: "F32", tensor.F16: "F16", tensor.BF16: "BF16", tensor.E4M3: "F8_E4M3", tensor.E5M2: "F8_E5M2"}[d]
}
