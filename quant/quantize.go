// Package quant parses quantization schemes and turns float tensors into packed int1..8 and float8 ones.
// To quantize a whole network, see package flow below it; for a language model, package model.
package quant

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/convert"
	"github.com/vkquant/vkquant/internal/search"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Method is a way to choose scales and codes. The empty Method is the default, which is Search.
type Method string

// The methods.
const (
	// MinMax takes each block's scale from its range. Its codes, scales and zero points are torchao's, bit for bit.
	MinMax Method = "minmax"
	// Search tries several ranges for each block of integers, and keeps the fit with the least squared error.
	// It needs no data. Float8 codes are those of MinMax.
	Search Method = "search"
	// GPTQ takes the scales of Search, and lets each column make up for the rounding of those before it.
	// It needs a layer's inputs, so package model applies it.
	GPTQ Method = "gptq"
)

// Validate reports an unknown method.
func (m Method) Validate() error {
	if m != "" && m != MinMax && m != Search && m != GPTQ {
		return fmt.Errorf("unknown quantization method %q: use %s, %s or %s", string(m), Search, GPTQ, MinMax)
	}
	return nil
}

// Quantize returns src in the weight format of a scheme such as "int4,group=32,asym". See [ParseScheme].
func Quantize(src tensor.Source, scheme string, method Method) (*tensor.Tensor, error) {
	s, err := ParseScheme(scheme)
	if err != nil {
		return nil, err
	}
	stored, _, err := slab.Layout(src)
	if err != nil {
		return nil, err
	}
	lazy, err := Lazy(src, s.ForMethod(method).WeightFormat(stored), method)
	if err != nil {
		return nil, err
	}
	return slab.All(context.Background(), lazy)
}

// Lazy returns a source that converts the rows of src to format as they are read. A dense format is a plain cast.
// Reading fails on a NaN, an infinity, or a value too large for the format.
// A source that is already in the format is returned as it is, unchecked.
func Lazy(src tensor.Source, format tensor.Format, method Method) (tensor.Source, error) {
	if err := method.Validate(); err != nil {
		return nil, err
	}
	switch method {
	case GPTQ:
		return nil, fmt.Errorf("the %s method needs a layer's inputs, so it is for whole models: see model.Options", GPTQ)
	case MinMax:
		return convert.Lazy(src, format, convert.Options{})
	}
	return convert.Lazy(src, format, convert.Options{Rounds: search.Quick})
}
