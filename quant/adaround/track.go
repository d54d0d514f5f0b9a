package adaround

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

type tensors = map[string]*tensor.Tensor

// track takes the calibration batches through a network, a layer at a time. Between layers it keeps the values that
// later ones need, so each node runs once. A batch for which there is no room starts again from its inputs.
type track struct {
	device *runtime.Device
	net    *network.Network
	layers []string // the names of their nodes
	room   int64    // in bytes
	kept   map[int]tensors

	// The rest is for the current layer.
	plans   map[string][]*ir.Node // by the shapes of the inputs
	session *runtime.Session
	loaded  []*ir.Node // what the session's graph was cut from
}

// turn readies the track for another layer, or for changed weights.
func (t *track) turn() (err error) {
	if t.session != nil {
		err = t.session.Close()
	}
	t.plans, t.session, t.loaded = nil, nil, nil
	return err
}

// products returns the Conv or Linear that each layer becomes for a batch, or nil for one that is folded into a constant.
func (t *track) products(batch tensors) ([]*ir.Node, error) {
	shapes := map[string][]int{}
	for name, x := range batch {
		if _, err := x.Layout(); err != nil {
			return nil, fmt.Errorf("input %s: %w", name, err)
		}
		shapes[name] = x.Shape
	}
	key := fmt.Sprint(shapes)
	if t.plans[key] != nil {
		return t.plans[key], nil
	}
	tapped := t.net.Clone()
	tapped.Outputs = nil
	for _, name := range t.layers {
		tapped.Outputs = append(tapped.Outputs, network.Port{Name: nodeNamed(t.net, name).Outputs[0]})
	}
	tapped.Prune()
	tapped.Inputs = slices.DeleteFunc(tapped.Inputs, func(p network.Port) bool { return len(tapped.Readers(p.Name)) == 0 })
	if err := fits(batch, lower.Template(tapped).Inputs); err != nil {
		return nil, err
	}
	g, err := lower.Lower(tapped, shapes)
	if err != nil {
		return nil, err
	}
	products := slices.Clone(g.Outputs)
	for i, n := range products {
		// Whatever follows the product, such as a change of layout, has it as its first operand.
		for n != nil && ir.UseOf(n.Op, 1) != ir.Weights {
			n = append(slices.Clip(n.Inputs), nil)[0]
		}
		products[i] = n
	}
	if t.plans == nil {
		t.plans = map[string][]*ir.Node{}
	}
	t.plans[key] = products
	return products, nil
}

func fits(batch tensors, inputs []*ir.Node) error {
	for _, in := range inputs {
		x := batch[in.Name]
		if x == nil {
			return fmt.Errorf("input %s (%v) is missing", in.Name, in.Type)
		}
		if x.Format != in.Type.Format || !slices.EqualFunc(in.Type.Shape, x.Shape, func(d ir.Dim, size int) bool { return d.Symbol != "" || d.Size == size }) {
			return fmt.Errorf("input %s must be %v, not %v %v", in.Name, in.Type, x.Format, x.Shape)
		}
	}
	return nil
}

// input returns what a layer reads for a batch, as f32 and with channels last.
func (t *track) input(ctx context.Context, layer, index int, batch tensors) (*tensor.Tensor, error) {
	products, err := t.products(batch)
	if err != nil {
		return nil, err
	}
	x := products[layer].Inputs[0]
	if _, dynamic := x.Op.(ir.Quantize); dynamic {
		x = x.Inputs[0]
	}
	known := maps.Clone(batch)
	for name, value := range t.kept[index] {
		known[name], t.room = value, t.room+int64(len(value.Data))
	}
	delete(t.kept, index)

	onward := frontier(products, layer)
	if err := t.compute(ctx, append(slices.Clip(onward), x), known); err != nil {
		return nil, err
	}
	kept, size := tensors{}, int64(0)
	for _, n := range onward {
		kept[n.Name], size = known[n.Name], size+int64(len(known[n.Name].Data))
	}
	if size <= t.room {
		t.kept[index], t.room = kept, t.room-size
	}
	return known[x.Name], nil
}

// frontier returns the values on the way to a layer from which the inputs of the later layers can be computed.
func frontier(products []*ir.Node, layer int) (values []*ir.Node) {
	passed, seen := map[*ir.Node]bool{}, map[*ir.Node]bool{}
	var walk func(n *ir.Node, visited map[*ir.Node]bool, stop func(*ir.Node) bool)
	walk = func(n *ir.Node, visited map[*ir.Node]bool, stop func(*ir.Node) bool) {
		if visited[n] || ir.IsLeaf(n.Op) {
			return
		}
		if visited[n] = true; stop(n) {
			values = append(values, n)
			return
		}
		for _, in := range n.Inputs {
			walk(in, visited, stop)
		}
	}
	for i, p := range products {
		switch {
		case p == nil:
		case i <= layer:
			walk(p.Inputs[0], passed, func(*ir.Node) bool { return false })
		default:
			walk(p.Inputs[0], seen, func(n *ir.Node) bool { return passed[n] && !n.Type.Format.Quantized() })
		}
	}
	return values
}

// compute adds the wanted values to the known ones. It decodes one that is codes.
func (t *track) compute(ctx context.Context, wanted []*ir.Node, known tensors) error {
	var (
		b             program
		from, outputs []*ir.Node
		copyOf        func(*ir.Node) *ir.Node
	)
	copies, inputs := map[*ir.Node]*ir.Node{}, tensors{}
	copyOf = func(n *ir.Node) *ir.Node {
		if c, done := copies[n]; done {
			return c
		}
		op, operands := n.Op, []*ir.Node{}
		if known[n.Name] != nil {
			op, inputs[n.Name] = ir.Input{Type: n.Type}, known[n.Name]
		} else {
			for _, in := range n.Inputs {
				operands = append(operands, copyOf(in))
			}
		}
		name := n.Name
		if n.Type.Format == ir.Encoded && !ir.IsLeaf(op) {
			name += ".codes" // which leaves the name to its values
		}
		copies[n], from = b.Add(name, op, operands...), append(from, n)
		return copies[n]
	}
	for _, n := range wanted {
		if known[n.Name] != nil {
			continue
		}
		c := copyOf(n)
		if n.Type.Format == ir.Encoded {
			c = b.Add(n.Name, ir.Decode{}, c)
		}
		if !slices.Contains(outputs, c) {
			outputs = append(outputs, c)
		}
	}
	if len(outputs) == 0 {
		return nil
	}
	if !slices.Equal(from, t.loaded) {
		var err error
		if t.session != nil {
			err = t.session.Close()
		}
		session, failed := b.load(ctx, t.device, outputs...)
		if t.session, t.loaded = session, from; err != nil || failed != nil {
			return errors.Join(failed, err)
		}
	}
	results, err := t.session.Run(ctx, inputs)
	maps.Copy(known, results)
	return err
}
