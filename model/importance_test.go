package model

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
)

// Otherwise the search clips columns that SmolLM2-360M depends on, and loses to minmax.
func TestATinyNormWeightCountsHalfAsMuchAsATypicalOne(t *testing.T) {
	dir := folder(t, "llama", nil)
	editTensors(t, dir, func(all tensors) {
		norm := all["model.layers.0.input_layernorm.weight"]
		values := slices.Repeat([]float32{1}, norm.Shape[0])
		values[0], values[1] = 0, 3
		norm.DType, norm.Data = "F32", codec.Bytes(values)
		all[norm.Name] = norm
	})
	l := openLoader(t, dir, Options{Scheme: "int4"})
	n, err := l.finalNet(t.Context(), l.recipe)
	must(t, err)
	squares, err := n.guessSquares("layers.0.attn.q.weight")
	must(t, err)
	equal(t, squares[:min(3, len(squares))], []float32{1, 10, 2})
}
