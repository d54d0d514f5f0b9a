package flow

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/rewrite"
	"github.com/vkquant/vkquant/tensor"
)

// Convert returns the quantized network that a prepared graph simulates.
//
// Layers and weights keep their names. The weights W of a built Linear or Embedding become one packed constant.
// Any others become codes W, in the float weights' shape, which a DequantizeLinear reads with W.scale and W.zero_point.
// Codes of up to 4 bits are held as int4, and wider ones as int8.
func Convert(prepared *graph.Graph) (*graph.Graph, error) {
	d, quantizers, err := reopen(prepared)
	if err != nil {
		return nil, err
	}
	states := make([][2][]float32, len(quantizers))
	for i, q := range quantizers {
		if states[i], err = d.state(q); err != nil {
			return nil, q.Blame(err)
		}
	}
	// Batch norms fold only into float weights, so those are put back for a moment.
	readers := make([][]reader, len(quantizers))
	for i, q := range quantizers {
		if q.Weights {
			for _, node := range d.Readers(q.Outputs[0]) {
				readers[i] = append(readers[i], reader{node.Name, slices.Index(node.Inputs, q.Outputs[0])})
			}
			d.redirect(q.Outputs[0], q.Input(fake.X))
		} else if err := d.convertActivation(q, states[i]); err != nil {
			return nil, q.Blame(err)
		}
	}
	if err := d.foldNorms(quantizers[0].Training); err != nil {
		return nil, err
	}
	for i, q := range quantizers {
		if err := d.convertWeights(q, states[i], readers[i]); err != nil {
			return nil, err
		}
	}
	if err := d.checkWeights(); err != nil {
		return nil, err
	}
	return d.seal()
}

// reader is an input of a node, by a name that outlasts a Clone.
type reader struct {
	node  string
	input int
}

// foldNorms makes what training changed constant. Other networks were folded when they were prepared.
func (d *draft) foldNorms(trained bool) (err error) {
	fake.FreezeNorms(d.Network)
	d.Prune()
	for name, c := range d.Constants {
		if c.Mutable {
			fixed := *c
			fixed.Mutable, d.Constants[name] = false, &fixed
		}
	}
	if !trained {
		return nil
	}
	if d.Network, err = rewrite.FoldBatchNorm(d.Network); err == nil {
		d.noteNames()
	}
	return err
}

func (d *draft) convertActivation(q quantizer, state [2][]float32) error {
	stem, x, f := strings.TrimSuffix(q.Name, fakeSuffix), q.Input(fake.X), q.Format
	if !q.Observes() {
		*q.Node = network.Node{
			Name: d.fresh(stem + ".quantize"), Op: network.Quantize, Inputs: []string{x}, Outputs: q.Outputs[:1],
			Attrs: network.Attrs{"code": f.Code.String(), "block": []int{f.Block.Rows, f.Block.Cols}},
		}
		return nil
	}
	span, _ := q.Range(state[0][0], state[1][0])
	sample, err := q.Rule().Quantize([]float32{0}, []int{1}, []minmax.Range{span})
	if err != nil {
		return err
	}
	_, scales, zeros, _ := sample.Unpack()
	if !minmax.Finite(scales[0]) {
		return fmt.Errorf("the range of %s, %v to %v, is too wide", x, span.Lo, span.Hi)
	}
	// Clamping at the least code does a Relu's work.
	if from := d.Producer(x); from != nil && from.Op == "Relu" && zeros[0] == -128 && len(d.Readers(x)) == 1 {
		x = from.Input(0)
	}
	elem := codeElem(f.Code)
	if elem == network.Int8 && !q.IsAbsMax() {
		elem, zeros[0] = network.Uint8, zeros[0]+128
	}
	scale, zero := d.constant(stem+".scale", network.Floats(scales)), d.constant(stem+".zero_point", codes(elem, zeros, nil))
	quantize := &network.Node{Name: d.fresh(stem + ".quantize"), Op: "QuantizeLinear", Inputs: []string{x, scale, zero}, Outputs: []string{d.fresh(stem + ".codes")}}
	*q.Node = network.Node{Name: d.fresh(stem + ".dequantize"), Op: "DequantizeLinear", Inputs: []string{quantize.Outputs[0], scale, zero}, Outputs: q.Outputs[:1]}
	d.Nodes = slices.Insert(d.Nodes, slices.Index(d.Nodes, q.Node), quantize)
	return nil
}

// codeElem returns the narrowest type that holds codes, among those that other runtimes have.
func codeElem(code tensor.DType) network.Elem {
	switch {
	case code == tensor.E4M3:
		return network.E4M3
	case code == tensor.E5M2:
		return network.E5M2
	case code.Bits() <= 4:
		return network.Int4
	}
	return network.Int8
}

// codes returns the constant of codes that have these values.
func codes(elem network.Elem, values []float32, shape []int) *network.Constant {
	c := &network.Constant{Elem: elem, Shape: shape}
	if elem.IsFloat() {
		t, _ := tensor.FromFloat32(values).Cast(elem.DType()) // exact
		t.Shape, c.Source = shape, t
		return c
	}
	c.Data = make([]byte, len(values))
	for i, x := range values {
		c.Data[i] = byte(int(x))
	}
	return c
}

// convertWeights replaces the float weights that the readers now have.
func (d *draft) convertWeights(q quantizer, state [2][]float32, readers []reader) error {
	for len(readers) > 0 {
		// Folding may have given some of them weights of their own.
		first := d.node(readers[0].node)
		name, ours := first.Inputs[readers[0].input], false
		var inputs []*string
		readers = slices.DeleteFunc(readers, func(r reader) bool {
			node := d.node(r.node)
			if node.Inputs[r.input] != name {
				return false
			}
			inputs, ours, node.Inputs[r.input] = append(inputs, &node.Inputs[r.input]), ours || !node.IsStandard(), ""
			return true
		})
		result, err := d.quantizeWeights(q, state, name, ours && q.Axis == 0)
		if err != nil {
			return first.Blame(fmt.Errorf("%s: %w", name, err))
		}
		for _, input := range inputs {
			*input = result
		}
	}
	return nil
}

// quantizeWeights returns the value that stands for a constant. The codes take its name unless it is still read.
func (d *draft) quantizeWeights(q quantizer, state [2][]float32, name string, packs bool) (string, error) {
	c := d.Constants[name]
	if !c.IsDense() {
		return "", errors.New("it is not a float constant")
	}
	view, err := q.View(c.Shape)
	if err != nil {
		return "", err
	}
	values, err := c.Float32()
	if err != nil {
		return "", err
	}
	packed, err := q.Quantize(values, view, state[0], state[1])
	if err != nil {
		return "", err
	}
	if len(d.Readers(name)) > 0 || d.IsOutput(name) {
		name = d.fresh(name + ".codes")
	}
	if packs {
		d.Constants[name] = &network.Constant{Elem: network.F32, Shape: c.Shape, Source: packed}
		return name, nil
	}
	var grid []int
	var attrs network.Attrs
	switch across := 1 - q.Axis; {
	case q.Format.Block.Rows == 0:
	case view.Blocks == c.Shape[q.Axis]:
		grid, attrs = []int{view.Blocks}, network.Attrs{"axis": q.Axis}
	default:
		grid, attrs = slices.Clone(c.Shape), network.Attrs{"axis": across, "block_size": view.Group}
		grid[across] = view.Groups()
	}
	values, scales, zeros, _ := packed.Unpack()
	elem := codeElem(q.Format.Code)
	d.Constants[name] = codes(elem, view.Restore(values), c.Shape)
	scale := d.constant(name+".scale", network.Floats(view.Restore(scales), grid...))
	zero := d.constant(name+".zero_point", codes(elem, view.Restore(zeros), grid))
	result := d.fresh(name + ".dequantize")
	d.Nodes = slices.Insert(d.Nodes, 0, &network.Node{Name: result, Op: "DequantizeLinear", Inputs: []string{name, scale, zero}, Outputs: []string{result}, Attrs: attrs})
	return result, nil
}
