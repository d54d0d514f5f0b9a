package flow

import (
	"context"
	"errors"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// Prepare returns g with a fake quantizer on each tensor that the configuration quantizes.
func Prepare(g *graph.Graph, config Config) (*graph.Graph, error) { return nil, errors.ErrUnsupported }

// Calibrate runs a prepared graph on each batch of inputs, and returns it with the ranges that its observers found.
// A graph that quantizes only weights, or whose activations are Dynamic, needs none.
func Calibrate(ctx context.Context, d *runtime.Device, prepared *graph.Graph, batches []map[string]*tensor.Tensor) (*graph.Graph, error) {
	return nil, errors.ErrUnsupported
}

// Freeze returns a prepared graph for evaluation: it quantizes, and its runs move no observer and no batch norm.
func Freeze(prepared *graph.Graph) (*graph.Graph, error) { return nil, errors.ErrUnsupported }

// Convert returns the quantized network that a prepared graph simulates.
//
// Nodes and weights keep their names. The weights W of a vkquant.Linear or a vkquant.Embedding become one packed constant.
// Any others become codes W, in the float weights' shape, which a DequantizeLinear reads with W.scale and W.zero_point.
// Codes of up to 4 bits are held as int4, and wider ones as int8. Groups lie along the axis of inputs.
func Convert(prepared *graph.Graph) (*graph.Graph, error) { return nil, errors.ErrUnsupported }
