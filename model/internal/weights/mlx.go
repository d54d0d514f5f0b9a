package weights

import (
	"slices"

	"github.com/vkquant/vkquant/tensor"
)

// mlx reads MLX's affine mode. A module is quantized if its tensors are.
type mlx struct {
	weightsOnly
	format    tensor.Format
	overrides map[string]tensor.Format
}

func readMLX(o *object) importer {
	c := &mlx{format: readMLXFormat(o), overrides: map[string]tensor.Format{}}
	for _, key := range o.keys {
		if !o.asked[key] && o.is(key, '{') {
			override := o.object(key)
			c.overrides[key] = readMLXFormat(override)
			override.rest()
		} else if !slices.Contains([]string{"mode", "bits", "group_size"}, key) && !o.is(key, 't') {
			o.unsupported(key) // true and false only say whether a module is quantized
		}
	}
	return c
}

func readMLXFormat(o *object) tensor.Format {
	o.word("mode", "affine", "affine")
	return tensor.Format{
		Code: tensor.DType(oneOf(o, "bits", o.number("bits", 4), 2, 3, 4, 5, 6, 8)), Shift: tensor.Offset,
		Block: tensor.Block{Rows: 1, Cols: oneOf(o, "group_size", o.number("group_size", 64), 32, 64, 128)},
	}
}

func (c *mlx) matrix(m *module) *matrix {
	if !m.has("scales", "biases") && m.peek("weight").DType != "U32" {
		return nil
	}
	format, ok := c.overrides[m.name]
	if !ok {
		format = c.format
	}
	bits := format.Code.Bits()
	down, across := m.grid(format.Block)
	codes := m.take("weight", []int{m.rows, words(m.cols, bits)}, "U32").Data
	scales := m.floats("scales", down, across)
	format.Scale, format.Model = codeOf(scales.DType), codeOf(scales.DType)
	return &matrix{
		format: format, codes: signed(padded(codes, 4*words(m.cols, bits)), m.cols, bits), release: m.releaseRows(codes),
		scales: copied(scales.Data), zeros: copied(m.take("biases", []int{down, across}, scales.DType).Data),
	}
}
