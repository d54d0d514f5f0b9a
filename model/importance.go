package model

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// guessSquares returns the mean square of each input of a matrix, as far as the norm before it tells, or nil.
func (n *net) guessSquares(weight string) ([]float32, error) {
	i := slices.IndexFunc(n.graph.Nodes, func(node *ir.Node) bool { return ir.UseOf(node.Op, 1) == ir.Weights && node.Inputs[1].Name == weight })
	if i < 0 {
		return nil, nil
	}
	squares, err := normSquares(n.graph.Nodes[i].Inputs[0])
	if len(squares) == 0 {
		return nil, err
	}
	// A small norm weight often scales down a huge activation, so no column may count much less than a typical one.
	median := slices.Sorted(slices.Values(squares))[len(squares)/2]
	for j := range squares {
		squares[j] += median
	}
	return squares, nil
}

// normSquares returns weight² + bias² if x is the result of a norm over whole rows, and otherwise nil.
func normSquares(x *ir.Node) ([]float32, error) {
	switch x.Op.(type) {
	case ir.Quantize:
		return normSquares(x.Inputs[0])
	case ir.RMSNorm, ir.LayerNorm:
	default:
		return nil, nil
	}
	squares := make([]float32, x.Type.Width().Size)
	for _, in := range x.Inputs[1:] {
		param, ok := in.Op.(ir.Param)
		if !ok {
			return nil, nil
		}
		values, err := floatsOf(param.Source)
		if err != nil || len(values) != len(squares) {
			return nil, err
		}
		for i, v := range values {
			squares[i] += float32(v * v)
		}
	}
	return squares, nil
}

// floatsOf reads a small weight without counting it as loaded.
func floatsOf(src tensor.Source) ([]float32, error) {
	if m, ok := src.(interface{ unmetered() tensor.Source }); ok {
		src = m.unmetered()
	}
	t, err := slab.All(context.Background(), src)
	if err != nil {
		return nil, err
	}
	return t.Float32()
}
