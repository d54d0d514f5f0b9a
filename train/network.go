package train

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/autodiff"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/glob"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// plan is how a network is trained.
type plan struct {
	// forward is the original as it runs in training: with mutable f32 weights, and roundings and statistics as the options ask.
	original, forward *network.Network
	criterion         *criterion // nil if the network gives its own loss
	// loss is an output's name, and lossNode that of its node in a step.
	loss, lossNode   string
	outputs, weights []string
	optimizer        Optimizer
	casts            *autodiff.Casts
	scaled           bool
	// template gives the graph of a step for each size of the inputs.
	template *ir.Template
	// zeros is as long as the largest weight. Every moment starts from it.
	zeros []float32
}

// float8Mark ends the name of a node that has casts, so that its Linear can be found once it is lowered.
const float8Mark = "#float8"

// exit is the name in training of one of the network's outputs, which has a node to itself so that all others keep their names.
func exit(output string) string { return output + "#output" }

func namesOf(ports []network.Port) (names []string) {
	for _, port := range ports {
		names = append(names, port.Name)
	}
	return names
}

func checkOutputs(whose string, n *network.Network, names ...string) error {
	for _, name := range names {
		if !n.IsOutput(name) {
			return fmt.Errorf("the %s has no output %q: it gives %v", whose, name, namesOf(n.Outputs))
		}
	}
	return nil
}

// findLoss returns the part of the network on which the loss depends.
func (p *plan) findLoss(opts Options) (needed *network.Network, err error) {
	whose, scored := "graph", p.original
	if opts.Criterion != nil {
		whose = "criterion"
		if scored, err = networkOf(whose, opts.Criterion); err != nil {
			return nil, err
		}
	}
	if p.loss = cmp.Or(opts.Loss, "loss"); opts.Loss == "" && len(scored.Outputs) == 1 {
		p.loss = scored.Outputs[0].Name
	}
	if err := checkOutputs(whose, scored, p.loss); err != nil {
		return nil, err
	}
	needed = p.original.Clone()
	p.lossNode, needed.Outputs = exit(p.loss), []network.Port{{Name: p.loss}}
	if opts.Criterion != nil {
		if p.criterion, err = newCriterion(scored, p.original); err != nil {
			return nil, err
		}
		p.lossNode, needed.Outputs = criterionScope+p.loss, p.criterion.reads
	}
	needed.Prune()
	return needed, nil
}

func networkOf(what string, g *graph.Graph) (*network.Network, error) {
	if n := ir.NetworkOf((*ir.Sealed)(g)); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("the %s must come from a graph.Builder or from graph.Open", what)
}

func newPlan(g *graph.Graph, opts Options) (*plan, error) {
	n, err := networkOf("graph", g)
	if err != nil {
		return nil, err
	}
	p := &plan{original: n, forward: n.Clone(), outputs: slices.Clone(opts.Outputs), scaled: opts.LossScaling != nil}
	needed, err := p.findLoss(opts)
	if err == nil {
		err = checkOutputs("graph", n, p.outputs...)
	}
	if err != nil {
		return nil, err
	}
	if p.optimizer, err = withDefaults(opts.Optimizer); err != nil {
		return nil, err
	}
	if p.weights, err = chooseWeights(needed, opts); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkConstants(needed, p.weights), checkObservers(needed)); err != nil {
		return nil, err
	}
	largest := 0
	for _, name := range p.weights {
		largest = max(largest, ir.Count(n.Constants[name].Shape))
	}
	p.zeros = make([]float32, largest)
	if err := p.rewrite(opts); err != nil {
		return nil, err
	}
	p.template = p.stepOf(lower.Template(p.forward))
	return p, p.check()
}

func (p *plan) rewrite(opts Options) (err error) {
	n := p.forward
	var narrow, float8 []string
	var half network.Elem
	if opts.Mixed != nil {
		if narrow, half, err = opts.Mixed.choose(n); err != nil {
			return err
		}
	}
	if opts.Float8 != nil {
		if float8, err = opts.Float8.choose(n); err != nil {
			return err
		}
		if p.casts, err = opts.Float8.casts(); err != nil {
			return err
		}
	}
	if err := p.setStatistics(opts.FreezeStatistics); err != nil {
		return err
	}
	nodes, standsFor := n.Nodes, map[string]string{}
	n.Nodes = nil
	convert := func(op string, to network.Elem, in, out string) string {
		n.Nodes = append(n.Nodes, &network.Node{Name: out, Op: op, Inputs: []string{in}, Outputs: []string{out}, Attrs: network.Attrs{"to": int(to)}})
		return out
	}
	for _, name := range p.weights {
		if elem := n.Constants[name].Elem; elem != network.F32 {
			standsFor[name] = convert("Cast", elem, name, name+"#cast")
		}
		if err := p.loosen(name); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		name, rounds := node.Name, slices.Contains(narrow, node.Name)
		for i, in := range node.Inputs {
			node.Inputs[i] = cmp.Or(standsFor[in], in)
			if isState := n.Constants[in] != nil && n.Constants[in].Mutable && !slices.Contains(p.weights, in); rounds && in != "" && !isState {
				node.Inputs[i] = convert(lower.Narrow, half, node.Inputs[i], fmt.Sprint(name, "#operand", i))
			}
		}
		if n.Nodes = append(n.Nodes, node); slices.Contains(float8, name) {
			node.Name += float8Mark
		}
		for _, out := range node.Outputs {
			if rounds && out != "" {
				standsFor[out] = convert(lower.Narrow, half, out, out+"#rounded")
			}
		}
	}
	for i, port := range n.Outputs {
		n.Outputs[i].Name = convert(lower.Narrow, network.F32, cmp.Or(standsFor[port.Name], port.Name), exit(port.Name))
	}
	return nil
}

// loosen makes a constant a mutable f32.
func (p *plan) loosen(name string) error {
	c := p.forward.Constants[name]
	values, err := c.Float32()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if i := minmax.FirstNotFinite(values); i >= 0 {
		return fmt.Errorf("element %d of %s is %v", i, name, values[i])
	}
	p.forward.Constants[name] = network.Floats(values, c.Shape...)
	p.forward.Constants[name].Mutable = true
	return nil
}

// setStatistics makes the batch norms read their stored statistics, or else follow the batches.
func (p *plan) setStatistics(frozen bool) error {
	if frozen {
		fake.FreezeNorms(p.forward)
	}
	for _, node := range p.forward.Nodes {
		if node.Op != "BatchNormalization" {
			continue
		}
		// One that was exported in training mode also gives its next statistics.
		node.Outputs = node.Outputs[:1]
		if delete(node.Attrs, "training_mode"); frozen {
			continue
		}
		for _, name := range []string{node.Input(3), node.Input(4)} {
			c := p.original.Constants[name]
			readers := slices.DeleteFunc(p.original.Readers(name), func(r *network.Node) bool { return r.Op == network.FakeQuantize })
			if c == nil || c.Source == nil || len(readers) > 1 || node.Input(3) == node.Input(4) {
				return node.Blame(fmt.Errorf("%s cannot follow the batches, since it is not a constant that this node alone reads: set FreezeStatistics", name))
			}
			if err := p.loosen(name); err != nil {
				return err
			}
		}
		node.Op = fake.TrainBatchNorm
	}
	return nil
}

// choose returns the names of the nodes that round, and what to.
func (m *Mixed) choose(n *network.Network) (names []string, to network.Elem, _ error) {
	to, ok := map[tensor.DType]network.Elem{0: network.F16, tensor.F16: network.F16, tensor.BF16: network.BF16}[m.Type]
	if !ok {
		return nil, 0, fmt.Errorf("mixed precision is f16 or bf16, not %v", m.Type)
	}
	matched := map[string]bool{}
	listed := func(list []string, node *network.Node) (found bool) {
		for _, entry := range list {
			if entry == kindOf(node) || glob.Match(entry, node.Name) {
				matched[entry], found = true, true
			}
		}
		return found
	}
	for _, node := range n.Nodes {
		allowed, denied := listed(m.Allow, node), listed(m.Deny, node)
		if !denied && (allowed || isOneOf(node, "Conv ConvTranspose Gemm MatMul Linear")) {
			names = append(names, node.Name)
		}
	}
	for _, entry := range slices.Concat(m.Allow, m.Deny) {
		if !matched[entry] {
			return nil, 0, fmt.Errorf("the entry %q in Allow or Deny matches no node's operator or name", entry)
		}
	}
	return names, to, nil
}

// choose returns the names of the linear layers that are not skipped.
func (f *Float8) choose(n *network.Network) ([]string, error) {
	var layers []string
	for _, node := range n.Nodes {
		if !isOneOf(node, "Linear Gemm MatMul") {
			continue
		}
		if c := n.Constants[origin(n, node.Input(1))]; mayTrain(c) && len(c.Shape) == 2 {
			layers = append(layers, node.Name)
		}
	}
	if len(layers) == 0 {
		return nil, errors.New("the graph has no linear layer to train in float8")
	}
	skipped, err := matching("Skip", f.Skip, layers)
	return slices.DeleteFunc(layers, func(name string) bool { return slices.Contains(skipped, name) }), err
}

// trained returns the original network with what its constants have become.
func (p *plan) trained(variables map[string]*tensor.Tensor) (*network.Network, error) {
	n := p.original.Clone()
	for name, old := range n.Constants {
		if variables[name] == nil {
			continue
		}
		values, err := variables[name].Cast(old.Elem.DType())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		values.Shape = old.Shape
		n.Constants[name] = &network.Constant{Elem: old.Elem, Shape: old.Shape, Source: values, Mutable: old.Mutable}
	}
	return n, nil
}
