package slab

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Floats returns the memory of a dense F32 tensor.
func Floats(t *tensor.Tensor) []float32 { return codec.View[float32](t.Data) }

// Ints returns the memory of an Int32 tensor.
func Ints(t *tensor.Tensor) []int32 { return codec.View[int32](t.Data) }
