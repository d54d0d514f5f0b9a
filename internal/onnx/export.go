package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/network"
)

// exporter rewrites a network node by node. What it adds follows opset 13, and upgrade then serves later ones.
type exporter struct {
	ctx       context.Context
	from, out *network.Network
	// elems holds the type of every value so far, and taken all names of values and nodes.
	elems map[string]network.Elem
	taken map[string]bool
	// made finds a value again that several nodes may read, by what it is of which value.
	made map[[2]string]string
	// stem starts the names of what is added.
	stem string
	// hidesClamps says that Relu and Clip must be spelled as Max and Min.
	hidesClamps bool
}

// Export returns n in ONNX's standard operators and types, at the lowest opset that serves and is not below n's.
func Export(ctx context.Context, n *network.Network) (*network.Network, error) {
	e := &exporter{ctx: ctx, from: n, out: n.Clone(), elems: map[string]network.Elem{}, taken: map[string]bool{}, made: map[[2]string]string{}}
	for _, p := range n.Inputs {
		e.elems[p.Name], e.taken[p.Name] = p.Elem, true
	}
	for name, c := range n.Constants {
		e.elems[name], e.taken[name] = c.Elem, true
	}
	for _, node := range n.Nodes {
		for _, name := range append([]string{node.Name}, node.Outputs...) {
			e.taken[name] = true
		}
	}
	if err := e.rewrite(e.expand); err != nil {
		return nil, err
	}
	e.out.Prune()
	e.out.Opset, e.hidesClamps = e.lowestOpset(), slices.ContainsFunc(e.out.Nodes, e.misleadsClamps)
	if err := e.rewrite(e.upgrade); err != nil {
		return nil, err
	}
	for i, p := range e.out.Outputs {
		e.out.Outputs[i].Elem = cmp.Or(e.elems[p.Name], p.Elem)
	}
	return e.out, nil
}

// rewrite has each node replaced by what replace adds.
func (e *exporter) rewrite(replace func(*network.Node) error) error {
	nodes := e.out.Nodes
	e.out.Nodes = nil
	for _, node := range nodes {
		e.stem = node.Name
		if err := cmp.Or(e.ctx.Err(), replace(node)); err != nil {
			return node.Blame(err)
		}
	}
	return nil
}

func (e *exporter) fresh(part string) string {
	name := network.Fresh(e.stem+"/"+part, func(name string) bool { return e.taken[name] })
	e.taken[name] = true
	return name
}

func (e *exporter) add(node *network.Node) {
	for i, name := range node.Outputs {
		if name != "" {
			e.elems[name] = node.ResultElem(i, e.elems)
		}
	}
	e.out.Nodes = append(e.out.Nodes, node)
}

// op adds a node, and returns its output.
func (e *exporter) op(op string, attrs network.Attrs, inputs ...string) string {
	name := e.fresh(op)
	e.add(&network.Node{Name: name, Op: op, Inputs: inputs, Outputs: []string{name}, Attrs: attrs})
	return name
}

// rename gives a value that was just made, and that nothing reads yet, another name.
func (e *exporter) rename(value, to string) {
	e.out.Nodes[len(e.out.Nodes)-1].Outputs[0], e.elems[to] = to, e.elems[value]
}

// once returns the value that define gave the first time that it was asked for.
func (e *exporter) once(what, of string, define func() string) string {
	key := [2]string{what, of}
	if e.made[key] == "" {
		stem := e.stem
		e.stem = of
		e.made[key], e.stem = define(), stem
	}
	return e.made[key]
}

func (e *exporter) constant(part string, c *network.Constant) string {
	name := e.fresh(part)
	e.out.Constants[name], e.elems[name] = c, c.Elem
	return name
}

func (e *exporter) float(x float32) string { return e.constant("number", network.Floats([]float32{x})) }

func (e *exporter) integer(i int) string {
	return e.constant("number", network.Integers(network.Int64, []int{i}))
}

func (e *exporter) ints(list ...int) string {
	return e.constant("list", network.Integers(network.Int64, list, len(list)))
}

func (e *exporter) cast(value string, to network.Elem) string {
	if e.elems[value] == to {
		return value
	}
	return e.op("Cast", network.Attrs{"to": int(to)}, value)
}

func isHalf(elem network.Elem) bool { return elem == network.F16 || elem == network.BF16 }

// expand adds a node in standard terms. Where ONNX or its runtimes do not take its types, it computes in f32 and rounds, as devices do.
func (e *exporter) expand(node *network.Node) (err error) {
	if node.Op == network.FakeQuantize {
		return errors.New("the graph is prepared for quantization: convert it first, with flow.Convert")
	}
	expansion := e.expansionOf(node)
	if expansion == nil && !node.IsStandard() {
		return errors.New("the graph is prepared for training, or ONNX has no such operator: convert it first")
	}
	for i := range node.Inputs {
		if node.Inputs[i], err = e.unpacked(node, i); err != nil {
			return err
		}
	}
	outputs, results := slices.Clone(node.Outputs), make([]network.Elem, len(node.Outputs))
	for i := range results {
		results[i] = node.ResultElem(i, e.elems)
	}
	if e.widens(node, expansion != nil) {
		for i, name := range node.Inputs {
			if isHalf(e.elems[name]) {
				node.Inputs[i] = e.once("f32", name, func() string { return e.cast(name, network.F32) })
			}
		}
	}
	for i, name := range outputs {
		if name != "" && isHalf(results[i]) && node.ResultElem(i, e.elems) != results[i] {
			node.Outputs[i] = e.fresh("f32")
		}
	}
	if expansion == nil {
		e.add(node)
	} else {
		first := len(e.out.Nodes)
		e.rename(expansion(node), node.Outputs[0])
		// The name passes to the product, or else to the last part, where skip patterns will find it.
		parts := e.out.Nodes[first:]
		product := slices.IndexFunc(parts, func(part *network.Node) bool { return part.Op == "MatMul" })
		parts[(product+len(parts))%len(parts)].Name = node.Name
	}
	for i, name := range outputs {
		if name != node.Outputs[i] {
			e.rename(e.cast(node.Outputs[i], results[i]), name)
		}
	}
	return nil
}

// widens reports whether a node must compute in f32. Runtimes have f16 arithmetic, but little in bf16.
func (e *exporter) widens(node *network.Node, expands bool) bool {
	switch node.Op {
	case "Cast", "CastLike", "Shape", "Size", "Identity", network.Embedding:
		return false
	case "QuantizeLinear":
		return !isHalf(e.elems[node.Input(1)]) // or else the division is in 16 bits
	}
	has := func(elem network.Elem) bool {
		return slices.ContainsFunc(node.Inputs, func(name string) bool { return e.elems[name] == elem })
	}
	return expands || has(network.BF16) || has(network.F32)
}

// unpacked returns the name of an input. For a packed constant, that is its values.
func (e *exporter) unpacked(node *network.Node, input int) (name string, err error) {
	name = node.Inputs[input]
	c := e.from.Constants[name]
	if c == nil || c.Source == nil {
		return name, nil
	}
	format, _ := c.Source.Describe()
	if !format.Quantized() {
		return name, nil
	}
	var p planes
	values := e.once("values", name, func() string {
		if p, err = split(e.ctx, c.Source); err != nil {
			return name
		}
		return e.dequantize(name, p)
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	// Products take the values as they are, and all else rounds them to the model's type.
	product := input == 1 && (node.Op == network.Linear || node.Op == "Gemm" && network.Attr(node, "transB", 0) != 0)
	return e.finishPacked(name, values, format, c.Shape, !product), nil
}
