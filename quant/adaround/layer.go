package adaround

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
)

// layer is a product of a converted network whose weights are integer codes.
type layer struct {
	node string
	// constant names the codes, and reader is their DequantizeLinear, or nil if they are packed with their scales.
	constant string
	reader   *network.Node
	// order lists the constant's axes as kernels take them: outputs, taps, inputs.
	order []int
	bits  int
}

func nodeNamed(n *network.Network, name string) *network.Node {
	if i := slices.IndexFunc(n.Nodes, func(node *network.Node) bool { return node.Name == name }); i >= 0 {
		return n.Nodes[i]
	}
	return nil
}

// layerAt returns false for a node that is no such product, and for weights that are shared, since what suits one use may harm another.
func layerAt(n, prepared *network.Network, node *network.Node) (l layer, ok bool) {
	if !slices.Contains([]string{"Conv", "Gemm", "MatMul", network.Linear}, node.Op) {
		return l, false
	}
	l = layer{node: node.Name, constant: node.Input(1)}
	swapped := node.Op == "MatMul" || node.Op == "Gemm" && network.Attr(node, "transB", 0) == 0
	for len(n.Readers(l.constant)) == 1 && n.Producer(l.constant) != nil {
		switch from := n.Producer(l.constant); {
		case l.reader != nil:
			return l, false
		case from.Op == "DequantizeLinear":
			l.reader = from
		case from.Op == "Transpose" && node.Op != "Conv":
			swapped = swapped != (network.Attr(from, "perm", []int{1, 0})[0] != 0)
		case from.Op != "Cast" && from.Op != "Identity":
			return l, false
		}
		l.constant = n.Producer(l.constant).Input(0)
	}
	c := n.Constants[l.constant]
	if c == nil || len(n.Readers(l.constant)) != 1 {
		return l, false
	}
	switch rank := len(c.Shape); {
	case node.Op == "Conv" && rank > 2:
		l.order = slices.Concat([]int{0, 2, 3}[:min(rank-1, 3)], []int{1})
	case rank != 2:
		return l, false
	case swapped:
		l.order = []int{1, 0}
	default:
		l.order = []int{0, 1}
	}
	for _, reader := range prepared.Readers(l.constant) {
		if q, err := fake.Read(reader); reader.Op == network.FakeQuantize && err == nil && q.Format.Code.IsInt() {
			l.bits = q.Format.Code.Bits()
		}
	}
	return l, l.bits > 0
}

// grid has, for each weight in the order of kernels, its code and what codes stand for: code × scale + origin.
type grid struct {
	codes, scale, origin []float32
	least, greatest      float32
	// constant returns the network's constant with other codes.
	constant func(codes []float32) *network.Constant
}

func (g grid) value(i int, code float32) float32 { return code*g.scale[i] + g.origin[i] }

func (l layer) grid(ctx context.Context, n *network.Network) (g grid, err error) {
	c := n.Constants[l.constant]
	var s stored
	if l.reader != nil {
		s, err = dequantized(n, l.reader)
	} else {
		s, err = packed(ctx, c)
	}
	if err != nil {
		return g, err
	}
	blocks := make([]int, len(c.Shape))
	for axis, size := range c.Shape {
		blocks[axis] = codec.CeilDiv(size, s.block[axis])
	}
	places, index := make([]int, ir.Count(c.Shape)), make([]int, len(c.Shape))
	for i := range places {
		rest, block := i, 0
		for _, axis := range slices.Backward(l.order) {
			index[axis], rest = rest%c.Shape[axis], rest/c.Shape[axis]
		}
		for axis, at := range index {
			places[i], block = places[i]*c.Shape[axis]+at, block*blocks[axis]+at/s.block[axis]
		}
		g.codes, g.scale, g.origin = append(g.codes, s.codes[places[i]]), append(g.scale, s.scales[block]), append(g.origin, s.origins[block])
	}
	half := float32(int(1) << (l.bits - 1))
	g.least, g.greatest = -half, half-1
	g.constant = func(codes []float32) *network.Constant {
		laid := make([]int8, len(codes))
		for i, code := range codes {
			laid[places[i]] = int8(code)
		}
		return s.with(laid)
	}
	return g, nil
}

// stored is a constant's signed codes, and a scale and an origin for each block of them.
type stored struct {
	codes, scales, origins []float32
	block                  []int
	with                   func(codes []int8) *network.Constant
}

func dequantized(n *network.Network, reader *network.Node) (s stored, err error) {
	c, scale := n.Constants[reader.Input(0)], n.Constants[reader.Input(1)]
	if s.codes, err = c.Float32(); err != nil {
		return s, err
	}
	if s.scales, err = scale.Float32(); err != nil {
		return s, err
	}
	s.origins = make([]float32, len(s.scales))
	if zero := n.Constants[reader.Input(2)]; zero != nil {
		for i, z := range zero.Ints() {
			s.origins[i] = -float32(z) * s.scales[i]
		}
	}
	s.block = slices.Clone(c.Shape)
	axis := (network.Attr(reader, "axis", 1) + len(c.Shape)) % len(c.Shape)
	if size := network.Attr(reader, "block_size", 0); size > 0 {
		s.block = slices.Repeat([]int{1}, len(c.Shape))
		s.block[axis] = size
	} else if len(s.scales) > 1 {
		s.block[axis] = 1
	}
	s.with = func(codes []int8) *network.Constant {
		return &network.Constant{Elem: c.Elem, Shape: c.Shape, Data: codec.Bytes(codes)}
	}
	return s, nil
}

func packed(ctx context.Context, c *network.Constant) (s stored, err error) {
	t, err := slab.Whole(ctx, c.Source)
	if err != nil {
		return s, err
	}
	layout, err := t.Layout()
	if err != nil {
		return s, err
	}
	var zeros []float32
	if s.codes, s.scales, zeros, err = t.Unpack(); err != nil {
		return s, err
	}
	bits := t.Format.Code.Bits()
	s.block, s.origins = []int{layout.Block.Rows, layout.Block.Cols}, make([]float32, len(s.scales))
	for i, z := range zeros {
		s.origins[i] = -z * s.scales[i]
	}
	s.with = func(codes []int8) *network.Constant {
		out := *t
		out.Data = make([]byte, len(t.Data))
		for row := range layout.Rows {
			codec.Pack(out.Data[row*layout.RowBytes:], codes[row*layout.Cols:][:layout.Cols], bits)
		}
		return &network.Constant{Elem: c.Elem, Shape: c.Shape, Source: &out}
	}
	return s, nil
}
