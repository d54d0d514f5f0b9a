package onnx

import (
	"errors"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/network"
)

// lowestOpset returns the first opset, from the network's own on, that has all that its nodes use.
func (e *exporter) lowestOpset() int {
	operators := map[string]int{"Round": 11, "Range": 11, "GreaterOrEqual": 12, "LessOrEqual": 12, "HardSwish": 14, "Trilu": 14, "LayerNormalization": 17}
	types := map[network.Elem]int{
		network.BF16: 13, network.E4M3: 19, network.E5M2: 19, network.Int4: 21, network.Uint4: 21, network.Int2: 25, network.Uint2: 25,
	}
	opset := e.from.Opset
	need := func(since int, applies bool) {
		if applies {
			opset = max(opset, since)
		}
	}
	for _, node := range e.out.Nodes {
		need(operators[node.Op], true)
		for _, name := range slices.Concat(node.Inputs, node.Outputs) {
			need(types[e.elems[name]], true)
		}
		switch node.Op {
		case "QuantizeLinear", "DequantizeLinear":
			scale, codes := node.Input(1), e.elems[node.Input(2)]
			need(13, node.Attrs["axis"] != nil || e.out.Constants[scale] != nil && count(e.out.Constants[scale].Shape) > 1)
			need(19, isHalf(e.elems[scale]))
			need(21, node.Attrs["block_size"] != nil || node.Attrs["output_dtype"] != nil || codes.Bits() == 16)
			need(23, node.Op == "QuantizeLinear" && isHalf(e.elems[scale]) && e.elems[node.Input(0)] != e.elems[scale])
		case "Clip":
			need(11, len(node.Inputs) > 1)
			need(12, !e.elems[node.Input(0)].IsFloat())
		case "Constant":
			need(12, node.Attrs["value"] == nil)
		case "Squeeze", "Unsqueeze", "ReduceSum":
			need(13, len(node.Inputs) > 1)
		case "BatchNormalization":
			need(14, node.Attrs["training_mode"] != nil)
		}
	}
	// Expansions count axes from the end.
	need(11, slices.ContainsFunc(e.from.Nodes, func(node *network.Node) bool { return e.expansionOf(node) != nil }))
	return opset
}

// upgrade adds a node in the form of the new opset.
func (e *exporter) upgrade(node *network.Node) error {
	opset := e.out.Opset
	// move turns an attribute into an input.
	move := func(since int, attribute string, input int) {
		value, present := node.Attrs[attribute]
		if !present || opset < since {
			return
		}
		delete(node.Attrs, attribute)
		node.Inputs = append(node.Inputs, make([]string, max(input+1-len(node.Inputs), 0))...)
		switch v := value.(type) {
		case []int:
			node.Inputs[input] = e.ints(v...)
		case float32:
			node.Inputs[input] = e.cast(e.float(v), e.elems[node.Input(0)])
		}
	}
	switch node.Op {
	case "Clip":
		move(11, "min", 1)
		move(11, "max", 2)
	case "Pad":
		move(11, "pads", 1)
		move(11, "value", 2)
	case "Dropout":
		move(12, "ratio", 1)
	case "Squeeze", "Unsqueeze", "ReduceSum":
		move(13, "axes", 1)
	case "Split":
		if move(13, "split", 1); opset >= 18 && node.Input(1) == "" {
			node.Inputs, node.Attrs = node.Inputs[:1], network.Attrs{"axis": network.Attr(node, "axis", 0), "num_outputs": len(node.Outputs)}
		}
	case "Resize":
		if e.from.Opset < 11 && opset >= 11 {
			return e.upgradeResize(node)
		}
	case "GroupNormalization":
		// Each group used to have one weight and bias.
		if e.from.Opset < 21 && opset >= 21 {
			channels := e.op("Gather", nil, e.op("Shape", nil, node.Input(0)), e.integer(1))
			groups := e.op("Div", nil, e.op("Range", nil, e.integer(0), channels, e.integer(1)), e.op("Div", nil, channels, e.integer(network.Attr(node, "num_groups", 1))))
			node.Inputs = []string{node.Input(0), e.op("Gather", nil, node.Input(1), groups), e.op("Gather", nil, node.Input(2), groups)}
		}
	case "Softmax", "LogSoftmax", "Hardmax":
		// It used to span all axes from one on.
		if axis := network.Attr(node, "axis", 1); e.from.Opset < 13 && opset >= 13 && axis != -1 {
			x, y := node.Input(0), node.Outputs[0]
			node.Inputs, node.Outputs, node.Attrs = []string{e.op("Flatten", network.Attrs{"axis": axis}, x)}, []string{e.fresh("rows")}, nil
			e.add(node)
			e.rename(e.op("Reshape", nil, node.Outputs[0], e.op("Shape", nil, x)), y)
			return nil
		}
	}
	if strings.HasPrefix(node.Op, "Reduce") {
		move(18, "axes", 1)
	}
	if e.hidesClamps {
		e.hideClamp(node)
	}
	e.add(node)
	return nil
}

// misleadsClamps reports whether a node quantizes to float8 or to under 8 bits. Before such a node, onnxruntime's optimizer
// drops a Relu that the codes' range does not replace, and fails on a Clip.
func (e *exporter) misleadsClamps(node *network.Node) bool {
	if node.Op != "QuantizeLinear" || e.out.Constants[node.Input(1)] == nil {
		return false
	}
	codes := e.elems[node.Outputs[0]]
	return codes.IsFloat() || codes.Bits() < 8
}

// hideClamp makes a Relu or a Clip of floats the Max and Min that do the same.
func (e *exporter) hideClamp(node *network.Node) {
	switch x, lo, hi := node.Input(0), node.Input(1), node.Input(2); {
	case !e.elems[x].IsFloat():
	case node.Op == "Relu":
		node.Op, node.Inputs = "Max", []string{x, e.cast(e.float(0), e.elems[x])}
	case node.Op == "Clip":
		if lo != "" {
			x = e.op("Max", nil, x, lo)
		}
		if node.Op, node.Inputs = "Min", []string{x}; hi != "" {
			node.Inputs = append(node.Inputs, hi)
		}
	}
}

// upgradeResize spells out what opset 10 took for granted: it rounded down where it enlarged, and up where it shrank.
func (e *exporter) upgradeResize(node *network.Node) error {
	attrs := network.Attrs{"mode": network.Attr(node, "mode", "nearest"), "coordinate_transformation_mode": "asymmetric"}
	if attrs["mode"] == "nearest" {
		var scales []float32
		if c := e.out.Constants[node.Input(1)]; c != nil {
			scales, _ = c.Float32()
		}
		switch {
		case len(scales) > 0 && slices.Min(scales) >= 1:
			attrs["nearest_mode"] = "floor"
		case len(scales) > 0 && slices.Max(scales) <= 1:
			attrs["nearest_mode"] = "ceil"
		default:
			return errors.New("later opsets have no equal unless its scales are constant and all enlarge or all shrink: export the model at opset 11 or later")
		}
	}
	node.Inputs, node.Attrs = []string{node.Input(0), e.constant("roi", network.Floats(nil, 0)), node.Input(1)}, attrs
	e.add(node)
	return nil
}
