package flow

import (
	"cmp"
	"errors"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/rewrite"
)

// preparation is a network on its way to having fake quantizers.
type preparation struct {
	*draft
	config Config
	rules  map[string]*rule
	// elems holds each value's type, and varies marks those that depend on what the inputs hold.
	elems  map[string]network.Elem
	varies map[string]bool

	// sites holds the tensors to quantize, and reads the one that stands in for a node's input.
	sites map[siteKey]*site
	reads map[operand]*site
	step  string
}

type operand struct {
	node  *network.Node
	input int
}

// Prepare returns g with a fake quantizer on each tensor that the configuration quantizes.
func Prepare(g *graph.Graph, config Config) (*graph.Graph, error) {
	d, err := open(g)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(d.Nodes, func(node *network.Node) bool { return node.Op == network.FakeQuantize }) {
		return nil, errors.New("the graph is prepared already")
	}
	p := &preparation{draft: d, config: config, sites: map[siteKey]*site{}, reads: map[operand]*site{}}
	p.rules, err = config.rules(d.Nodes, d.kindOf)
	if err = cmp.Or(err, config.checkMilestones(), d.checkWeights()); err != nil {
		return nil, err
	}
	if !config.Training {
		if p.Network, err = rewrite.FoldBatchNorm(p.Network); err != nil {
			return nil, err
		}
		p.noteNames()
	}
	p.infer()
	p.widen()
	if err := p.match(); err != nil {
		return nil, err
	}
	if len(p.sites) == 0 {
		return nil, errors.New("there is nothing to quantize: the graph has no convolution, linear layer or embedding with float weights that is not skipped")
	}
	if config.Milestones != nil {
		p.step = p.constant("flow.step", variable(0, 1))
	}
	if config.Training {
		p.trainNorms()
	}
	p.insert()
	return p.seal()
}

func variable(value float32, count int) *network.Constant {
	c := network.Floats(slices.Repeat([]float32{value}, count), count)
	c.Mutable = true
	return c
}

func (p *preparation) infer() {
	p.elems, p.varies = map[string]network.Elem{}, map[string]bool{}
	for _, port := range p.Inputs {
		p.elems[port.Name], p.varies[port.Name] = port.Elem, true
	}
	for name, c := range p.Constants {
		p.elems[name] = c.Elem
	}
	for _, node := range p.Nodes {
		varies := node.Op != "Shape" && node.Op != "Size" && slices.ContainsFunc(node.Inputs, func(name string) bool { return p.varies[name] })
		for i, name := range node.Outputs {
			p.elems[name], p.varies[name] = node.ResultElem(i, p.elems), varies && name != ""
		}
	}
}

// widen has the layers that will be quantized take and give f32, as DequantizeLinear and the integer kernels do.
func (p *preparation) widen() {
	wide, nodes := map[string]string{}, p.Nodes
	layers := make([]layer, len(nodes))
	for i, node := range nodes {
		layers[i] = p.layerOf(node)
	}
	p.Nodes = nil
	for i, node := range nodes {
		l, elem := layers[i], p.elems[node.Outputs[0]]
		if p.rules[node.Name] != nil && (l.kind == conv || l.kind == linear) && !l.transposed {
			node.Inputs[l.input] = l.weights // as it will be when converting folds batch norms
		}
		// Our own lookup rounds to the table's type by itself.
		if r := p.rules[node.Name]; r == nil || l.kind == "" || elem == network.F32 || node.Op == network.Embedding || !r.weights(l.kind, elem.DType()).Format.Quantized() {
			p.Nodes = append(p.Nodes, node)
			continue
		}
		for j, name := range node.Inputs {
			if j == l.input || !p.elems[name].IsFloat() {
				continue
			}
			if wide[name] == "" {
				wide[name] = p.add(name+".f32", "Cast", network.Attrs{"to": int(network.F32)}, name)
			}
			node.Inputs[j] = wide[name]
		}
		result, inner := node.Outputs, []string{p.fresh(node.Name + ".wide")}
		node.Outputs = inner
		p.Nodes = append(p.Nodes, node, &network.Node{
			Name: p.fresh(node.Name + ".round"), Op: "Cast", Inputs: slices.Clone(inner), Outputs: result, Attrs: network.Attrs{"to": int(elem)},
		})
	}
	p.infer()
}

// trainNorms gives each batch norm statistics of its own that its runs move.
func (p *preparation) trainNorms() {
	for _, node := range p.Nodes {
		if node.Op != "BatchNormalization" || len(node.Outputs) != 1 || !p.Constants[node.Input(3)].IsDense() || !p.Constants[node.Input(4)].IsDense() {
			continue
		}
		for i := 3; i < 5; i++ {
			name := node.Inputs[i]
			c := *p.Constants[name]
			if node.Inputs[i] = ""; len(p.Readers(name)) > 0 {
				name = p.fresh(name)
			}
			c.Elem, c.Mutable = network.F32, true
			node.Inputs[i], p.Constants[name] = name, &c
		}
		delete(node.Attrs, "training_mode")
		if node.Op = fake.TrainBatchNorm; p.step != "" {
			node.Inputs = append(node.Inputs, p.step)
			node.Attrs = with(node.Attrs, "freeze", stepOf(p.config.Milestones.FreezeStatistics))
		}
	}
}

func with(attrs network.Attrs, name string, value any) network.Attrs {
	if attrs == nil {
		attrs = network.Attrs{}
	}
	attrs[name] = value
	return attrs
}

// insert puts each site's quantizer before the first node that reads it.
func (p *preparation) insert() {
	nodes := p.Nodes
	p.Nodes = nil
	// An output keeps its name, so its float value takes another.
	var outputs []*site
	for _, port := range p.Outputs {
		if s := p.sites[siteKey{value: port.Name}]; s != nil && s.result {
			s.output, s.value, outputs = port.Name, p.fresh(port.Name+".float"), append(outputs, s)
			if byToken := p.sites[siteKey{value: port.Name, dynamic: true}]; byToken != nil {
				byToken.value = s.value
			}
			for _, node := range nodes {
				substitute(node.Inputs, port.Name, s.value)
				substitute(node.Outputs, port.Name, s.value)
			}
		}
	}
	for _, node := range nodes {
		for i := range node.Inputs {
			if s := p.reads[operand{node, i}]; s != nil {
				node.Inputs[i] = p.place(s)
				if s.transposers[node] {
					node.Inputs[i] = p.add(s.name+".transposed", "Transpose", network.Attrs{"perm": []int{1, 0}}, node.Inputs[i])
				}
			}
		}
		p.Nodes = append(p.Nodes, node)
	}
	for _, s := range outputs {
		p.place(s)
	}
}

// place adds a site's quantizer unless it is there, and returns its result.
func (p *preparation) place(s *site) string {
	if s.node != nil {
		return s.output
	}
	if s.output == "" {
		s.output = p.fresh(s.name + ".quantized")
	}
	q, inputs := s.quantizer, make([]string, fake.Inputs)
	s.node = &network.Node{Name: p.fresh(s.name + fakeSuffix), Op: network.FakeQuantize, Outputs: []string{s.output}}
	switch inputs[fake.X] = s.value; {
	case s.leader != nil:
		p.place(s.leader)
		q = s.leader.quantizer
		q.Frozen = true
		copy(inputs[fake.StateA:], s.leader.node.Outputs[fake.StateA:])
	case q.Observes():
		a, b := q.Start()
		for i, start := range []float32{a, b} {
			part := s.name + []string{".low", ".high"}[i]
			if q.IsAbsMax() {
				part = s.name + []string{".sum", ".count"}[i]
			}
			inputs[fake.StateA+i] = p.constant(part, variable(start, s.blocks))
			s.node.Outputs = append(s.node.Outputs, p.fresh(part+".next"))
		}
	}
	if m := p.config.Milestones; m != nil {
		inputs[fake.Step], q.Milestones = p.step, []int{m.Observe, m.Quantize, stepOf(m.FreezeObservers)}
	}
	if s.norm != nil {
		inputs[fake.Gamma], inputs[fake.Variance], q.Epsilon = s.norm.Inputs[1], s.norm.Inputs[4], network.Attr[float32](s.norm, "epsilon", 1e-5)
	}
	for inputs[len(inputs)-1] == "" {
		inputs = inputs[:len(inputs)-1]
	}
	s.node.Inputs, s.node.Attrs = inputs, q.Attrs()
	p.Nodes = append(p.Nodes, s.node)
	return s.output
}

// fakeSuffix follows the name of a tensor in that of its quantizer.
const fakeSuffix = ".fake"
