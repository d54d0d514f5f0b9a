package gguf

import (
	"fmt"

	"github.com/vkquant/vkquant/tensor"
)

// Type is how a tensor's values are stored.
type Type uint32

const supported = "F32, F16, BF16, F8_E4M3, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K and IQ4_NL"

func (t Type) String() string {
	names := [...]string{
		0: "F32", "F16", "Q4_0", "Q4_1",
		6: "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K",
		16: "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS",
		24: "I8", "I16", "I32", "I64", "F64", "IQ1_M", "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0",
		39: "MXFP4", "NVFP4", "Q1_0", "Q2_0", "F8_E4M3",
	}
	if t < Type(len(names)) && names[t] != "" {
		return names[t]
	}
	return fmt.Sprintf("number %d", uint32(t))
}

// Format returns the format that holds the type's values exactly. F8_E4M3 has no scale of its own.
func (t Type) Format() (tensor.Format, error) {
	b := t.block()
	if b.values == 0 {
		return tensor.Format{}, fmt.Errorf("the type %v is not supported: choose a file of the types %s", t, supported)
	}
	return b.format, nil
}

// block is the unit in which a type is stored.
type block struct {
	values, bytes int
	format        tensor.Format
	codes
	record recorder // of a K type
}

// block returns the zero value for a type that is not supported.
func (t Type) block() block {
	dense := func(code tensor.DType) block {
		return block{values: 1, bytes: code.Bits() / 8, format: tensor.Format{Code: code}}
	}
	packed := func(values, bytes int, code tensor.DType, group int, shift tensor.Shift, c codes, record recorder) block {
		f := tensor.Format{Code: code, Scale: tensor.F16, Block: tensor.Block{Rows: 1, Cols: group}, Shift: shift, Model: tensor.F32}
		if values > group {
			f.Super = values / group
		}
		return block{values, bytes, f, c, record}
	}
	switch t.String() {
	case "F32":
		return dense(tensor.F32)
	case "F16":
		return dense(tensor.F16)
	case "BF16":
		return dense(tensor.BF16)
	case "F8_E4M3":
		return dense(tensor.E4M3)
	case "Q4_0":
		return packed(32, 18, tensor.Int4, 32, tensor.Symmetric, codes{low: planeAt(2, 4)}, nil)
	case "IQ4_NL":
		return packed(32, 18, tensor.NL4, 32, tensor.Symmetric, codes{low: planeAt(2, 4)}, nil)
	case "Q4_1":
		return packed(32, 20, tensor.Int4, 32, tensor.Offset, codes{low: planeAt(4, 4)}, nil)
	case "Q5_0":
		return packed(32, 22, tensor.Int5, 32, tensor.Symmetric, codes{planeAt(6, 4), planeAt(2, 1)}, nil)
	case "Q5_1":
		return packed(32, 24, tensor.Int5, 32, tensor.Offset, codes{planeAt(8, 4), planeAt(4, 1)}, nil)
	case "Q8_0":
		return packed(32, 34, tensor.Int8, 32, tensor.Symmetric, codes{}, nil)
	case "Q2_K":
		return packed(256, 84, tensor.Int2, 16, tensor.Offset, codes{low: planeAt(16, 2)}, recordQ2K)
	case "Q3_K":
		return packed(256, 110, tensor.Int3, 16, tensor.Symmetric, codes{planeAt(32, 2), planeAt(0, 1)}, recordQ3K)
	case "Q4_K":
		return packed(256, 144, tensor.Int4, 32, tensor.Offset, codes{low: planeAt(16, 4)}, recordQ4K)
	case "Q5_K":
		return packed(256, 176, tensor.Int5, 32, tensor.Offset, codes{planeAt(48, 4), planeAt(16, 1)}, recordQ4K)
	case "Q6_K":
		return packed(256, 210, tensor.Int6, 16, tensor.Symmetric, codes{crossed(), planeAt(128, 2)}, recordQ6K)
	}
	return block{}
}
