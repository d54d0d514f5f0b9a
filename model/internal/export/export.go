// Package export writes a model's tensors in the layout of compressed-tensors, and the quantization_config that
// describes them. docs/saving.md specifies both.
package export

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/tensor"
)

// The values of quant_method, and the version of our own.
const (
	Compressed = "compressed-tensors"
	Own        = "vkquant"
	version    = 1
)

// Class is the PyTorch class of a module.
type Class int

// A Conv1D is a Linear that holds its floats as [inputs, outputs].
const (
	Linear Class = iota
	Embedding
	Conv1D
)

// Module is a layer's matrix or a table.
type Module struct {
	Name  string
	Class Class
	// Parts have one format but for their blocks' height, and lie one below the other. A fused layer has several.
	Parts []tensor.Source
	// Input is the format to which a layer quantizes its inputs, or zero.
	Input tensor.Format
	// Tied marks a head whose Parts are an Embedding's.
	Tied bool
	// Copied marks floats that are among the Copies.
	Copied bool
}

// Model is everything that goes into the safetensors files.
type Model struct {
	Modules []Module
	// Copies are written as they are, and Release is told of their bytes once they have been.
	Copies  []safetensors.Tensor
	Release func(data []byte)
	// Float8Caches names the attention modules whose KV cache is e4m3.
	Float8Caches []string
	// Dequantize asks transformers to unpack the weights as it loads them.
	Dequantize bool
	// Target, if set, gives a pattern for a module's name, where PyTorch's may differ from the file's.
	// Ignore then has patterns for other modules that those could match.
	Target func(name string) string
	Ignore []string
}

// Obstacle ends a sentence that starts "compressed-tensors", with why that cannot express the model. It is empty if it can.
func (m *Model) Obstacle() string {
	for _, mod := range m.Modules {
		format, l := mod.joined()
		switch group := mod.Input.Block.Cols; {
		case !format.Quantized():
		case format.Code == tensor.E5M2 || mod.Input.Code == tensor.E5M2:
			return "has no e5m2"
		case format.Shift == tensor.Offset:
			return "has no float offsets"
		case mod.Class == Conv1D:
			return "does not quantize GPT-2's Conv1D layers"
		case group > 0 && l.Cols%group != 0:
			return fmt.Sprintf("needs act-group=%d to divide the %d inputs of %s", group, l.Cols, mod.Name)
		}
	}
	return ""
}

// Method returns the quant_method, which is empty for a model of plain floats.
func (m *Model) Method() string {
	switch {
	case m.Obstacle() != "":
		return Own
	case len(m.Float8Caches) > 0 || slices.ContainsFunc(m.Modules, Module.quantized):
		return Compressed
	}
	return ""
}

// Check reports a module that no layout holds.
func (m *Model) Check() error {
	for _, mod := range m.Modules {
		first, _ := mod.Parts[0].Describe()
		for _, part := range mod.Parts {
			format, _ := part.Describe()
			if format.Block.Rows = first.Block.Rows; format != first {
				return fmt.Errorf("%s is one tensor, so it cannot be saved as both %v and %v: skip all its parts or none", mod.Name, first, format)
			}
		}
		if first.Super > 0 || first.Code == tensor.NL4 {
			return fmt.Errorf("%s is %v, which cannot be saved: name another scheme", mod.Name, first)
		}
	}
	return nil
}

func (mod Module) quantized() bool {
	format, _ := mod.Parts[0].Describe()
	return format.Quantized()
}

// joined returns the format of the parts as one matrix. If a block would span two, each row has its own copy of the scales.
func (mod Module) joined() (tensor.Format, tensor.Layout) {
	format, shape := mod.Parts[0].Describe()
	rows := 0
	for _, part := range mod.Parts {
		own, shape := part.Describe()
		if height := format.Block.Rows; format.Quantized() && rows > 0 && (height == 0 || rows%height != 0 || own.Block.Rows != height) {
			format.Block.Rows = 1
		}
		rows += shape[0]
	}
	l, _ := format.Layout(rows, shape[1]) // the parts are in a verified graph
	return format, l
}
