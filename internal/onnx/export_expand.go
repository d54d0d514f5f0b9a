package onnx

import (
	"math"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/network"
)

// expansionOf returns what spells out a node that is ours, or newer than the network's opset. For any other it is nil.
// An expansion returns the output of the last node that it adds.
func (e *exporter) expansionOf(node *network.Node) func(*network.Node) string {
	switch opset := e.from.Opset; {
	case node.Op == network.Linear:
		return e.linear
	case node.Op == network.Embedding:
		return func(n *network.Node) string { return e.op("Gather", nil, n.Inputs...) }
	case node.Op == network.Quantize:
		return e.quantize
	case node.Op == "Gelu" && opset < 20:
		return e.gelu
	case node.Op == "RMSNormalization" && opset < 23:
		return e.rmsNorm
	case node.Op == "Swish" && opset < 24:
		return e.swish
	}
	return nil
}

func (e *exporter) linear(n *network.Node) string {
	w := n.Input(1)
	y := e.op("MatMul", nil, n.Input(0), e.once("transposed", w, func() string { return e.op("Transpose", nil, w) }))
	if n.Input(2) == "" {
		return y
	}
	return e.op("Add", nil, y, n.Input(2))
}

func (e *exporter) gelu(n *network.Node) string {
	x := n.Input(0)
	var curve string
	if network.Attr(n, "approximate", "none") == "tanh" {
		cubic := e.op("Add", nil, x, e.op("Mul", nil, e.op("Pow", nil, x, e.float(3)), e.float(0.044715)))
		curve = e.op("Tanh", nil, e.op("Mul", nil, cubic, e.float(math.Sqrt2/math.SqrtPi)))
	} else {
		curve = e.op("Erf", nil, e.op("Div", nil, x, e.float(math.Sqrt2)))
	}
	return e.op("Mul", nil, e.op("Mul", nil, x, e.op("Add", nil, curve, e.float(1))), e.float(0.5))
}

func (e *exporter) swish(n *network.Node) string {
	gate := n.Input(0)
	if alpha := network.Attr[float32](n, "alpha", 1); alpha != 1 {
		gate = e.op("Mul", nil, gate, e.float(alpha))
	}
	return e.op("Mul", nil, n.Input(0), e.op("Sigmoid", nil, gate))
}

// rmsNorm is over the last axis, since only a builder puts one in an old opset.
func (e *exporter) rmsNorm(n *network.Node) string {
	x := n.Input(0)
	mean := e.op("ReduceMean", network.Attrs{"axes": []int{-1}}, e.op("Mul", nil, x, x))
	root := e.op("Sqrt", nil, e.op("Add", nil, mean, e.float(network.Attr[float32](n, "epsilon", 1e-5))))
	return e.op("Mul", nil, e.op("Div", nil, x, root), n.Input(1))
}

// quantize takes scales from the rows of its input by the rule of minmax.Activations, and gives the values of the codes.
func (e *exporter) quantize(n *network.Node) string {
	x, block, code := n.Input(0), network.Attr(n, "block", []int{1, 0}), network.Attr(n, "code", "")
	rows := e.op("Flatten", network.Attrs{"axis": -1}, x)
	scale, zero, attrs := "", "", network.Attrs{"axis": 0}
	if block[1] > 0 {
		attrs = network.Attrs{"axis": 1, "block_size": block[1]}
	} else if block[0] == 0 {
		attrs = nil
	}
	const leastScale = 0x1p-126
	if code == "int8" && block[1] == 0 {
		byRow := func() network.Attrs { return network.Attrs{"axes": []int{1}, "keepdims": 0} }
		lo, hi := e.op("Min", nil, e.op("ReduceMin", byRow(), rows), e.float(0)), e.op("Max", nil, e.op("ReduceMax", byRow(), rows), e.float(0))
		scale = e.op("Max", nil, e.op("Div", nil, e.op("Sub", nil, hi, lo), e.float(255)), e.float(leastScale))
		zero = e.op("Sub", nil, e.float(-128), e.op("Round", nil, e.op("Div", nil, lo, scale)))
		zero = e.cast(e.op("Clip", nil, zero, e.float(-128), e.float(127)), network.Int8)
	} else {
		// A float8 range is at least 1e-12, as in torchao.
		elem, greatest, least := network.Int8, float32(127), float32(leastScale)
		if format, ok := map[string]float8.Format{"e4m3": float8.E4M3, "e5m2": float8.E5M2}[code]; ok {
			elem, greatest, least = map[string]network.Elem{"e4m3": network.E4M3, "e5m2": network.E5M2}[code], format.Max(), 1/format.Scale(0)
		}
		scale = e.op("Max", nil, e.op("Div", nil, e.peaks(rows, block[0], block[1]), e.float(greatest)), e.float(least))
		zero = e.cast(e.op("ConstantOfShape", nil, e.op("Shape", nil, scale)), elem)
	}
	values := e.op("DequantizeLinear", attrs, e.op("QuantizeLinear", attrs, rows, scale, zero), scale, zero)
	return e.op("Reshape", nil, values, e.op("Shape", nil, x))
}

// peaks returns the greatest magnitude in each block of a matrix, whose sides are 0 where they span an axis.
// The result is shaped as QuantizeLinear wants its scales, so rows that share a block each have a copy.
func (e *exporter) peaks(matrix string, down, across int) string {
	peaks := e.op("Abs", nil, matrix)
	if down == 0 && across == 0 {
		return e.op("ReduceMax", network.Attrs{"keepdims": 0}, peaks)
	}
	for axis, side := range []int{down, across} {
		if side == 0 {
			peaks = e.op("ReduceMax", network.Attrs{"axes": []int{axis}}, peaks)
		}
	}
	if window := []int{max(down, 1), max(across, 1)}; window[0]*window[1] > 1 {
		// The padding makes room for partial blocks.
		attrs := network.Attrs{"kernel_shape": window, "strides": window, "pads": []int{0, 0, window[0] - 1, window[1] - 1}}
		peaks = e.op("Squeeze", nil, e.op("MaxPool", attrs, e.op("Unsqueeze", nil, peaks, e.ints(0, 1))), e.ints(0, 1))
	}
	if down != 1 {
		height := e.op("Gather", nil, e.op("Shape", nil, matrix), e.integer(0))
		side := height
		if down > 0 {
			side = e.integer(down)
		}
		peaks = e.op("Gather", nil, peaks, e.op("Div", nil, e.op("Range", nil, e.integer(0), height, e.integer(1)), side))
	}
	if across == 0 {
		return e.op("Squeeze", nil, peaks, e.ints(1))
	}
	return peaks
}
