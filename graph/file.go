package graph

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/onnx"
	"github.com/vkquant/vkquant/internal/rewrite"
	"github.com/vkquant/vkquant/internal/saved"
)

// Open reads a saved program or an ONNX file, whichever the file holds. In an ONNX file, batch norms fold into their convolutions.
func Open(path string) (*Graph, error) {
	read := readONNX
	if saved.Is(path) {
		read = saved.Read
	}
	n, err := read(path)
	if err != nil {
		return nil, err
	}
	g, err := seal(n)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return g, nil
}

func readONNX(path string) (*network.Network, error) {
	n, err := onnx.Read(path)
	if err != nil {
		return nil, err
	}
	if n, err = rewrite.FoldBatchNorm(n); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return n, nil
}

// Save writes the graph and its parameters, packed as they are, to one file that [Open] reads. The usual suffix is .vkq.
// The file is replaced only when the new one is whole, and may be the one that the graph came from.
func (g *Graph) Save(ctx context.Context, path string) error {
	n, err := g.whole(ctx)
	if err != nil {
		return err
	}
	return saved.Write(ctx, path, n)
}

// SaveONNX writes the graph as standard ONNX operators, with quantization as QuantizeLinear and DequantizeLinear.
func (g *Graph) SaveONNX(ctx context.Context, path string) error {
	n, err := g.whole(ctx)
	if err != nil {
		return err
	}
	// ONNX's checker wants a shape for each output, which an imported file may not have given.
	if n, err = onnx.Export(ctx, lower.Ranked(n)); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return onnx.Write(ctx, path, n)
}
