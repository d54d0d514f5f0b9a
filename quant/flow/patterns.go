package flow

import (
	"slices"

	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/rewrite"
	"github.com/vkquant/vkquant/tensor"
)

// siteKey tells apart the ways in which one tensor may have to be quantized. For a static activation it is the value alone.
type siteKey struct {
	value   string
	dynamic bool
	weights bool
	axis    int
	norm    *network.Node
}

// site is a tensor with its one quantizer, which the rule of the highest rank chose.
type site struct {
	siteKey
	name      string
	quantizer fake.Quantizer
	rank      int
	blocks    int
	// result says that it ends a pattern, so that all nodes read it quantized, but for those that are left float.
	result bool
	// leader is the site whose scale and zero point it shares.
	leader *site
	// transposers read the transpose of these weights.
	transposers map[*network.Node]bool

	// These are set once it is placed.
	node   *network.Node
	output string
}

func (p *preparation) claim(key siteKey, q fake.Quantizer, r *rule) *site {
	s := p.sites[key]
	if s == nil {
		s = &site{siteKey: key, name: key.value, rank: -1, blocks: 1, transposers: map[*network.Node]bool{}}
		p.sites[key] = s
	}
	if r.rank > s.rank {
		s.quantizer, s.rank, s.leader = q, r.rank, nil
	}
	return s
}

// match finds the patterns, in the order of the nodes.
func (p *preparation) match() (err error) {
	folded := p.draft
	if p.config.Training {
		folded = &draft{}
		if folded.Network, err = rewrite.FoldBatchNorm(p.Network); err != nil {
			return err
		}
	}
	fused := map[*network.Node]bool{}
	for _, node := range p.Nodes {
		r := p.rules[node.Name]
		if r == nil || fused[node] {
			continue
		}
		whole := r.static() && !r.InputsOnly
		for i, name := range node.Inputs {
			if s := p.resultAt(name); s != nil && r.static() {
				p.reads[operand{node, i}] = s
			}
		}
		switch l := p.layerOf(node); {
		case l.kind != "":
			var norm *network.Node
			if folded.node(node.Name).Outputs[0] != node.Outputs[0] {
				norm = p.Readers(node.Outputs[0])[0]
			}
			if err := p.quantizeLayer(node, l, norm, r); err != nil {
				return node.Blame(err)
			}
			if whole && l.kind != embedding {
				p.quantizeResult(node, r, fused)
			}
		case whole && combines(node) && p.joins(node, r):
			p.quantizeInput(node, 0, r)
			p.quantizeInput(node, 1, r)
			p.quantizeResult(node, r, fused)
		case whole && averages(node) && p.resultAt(node.Input(0)) != nil:
			p.claim(siteKey{value: node.Outputs[0]}, *r.inputs, r).result = true
		case whole && shares(node) && p.resultAt(node.Input(0)) != nil:
			leader := p.resultAt(node.Input(0))
			s := p.claim(siteKey{value: node.Outputs[0]}, *r.inputs, r)
			s.result, s.leader = true, leader
		}
	}
	for _, s := range p.sites {
		for s.leader != nil && s.leader.leader != nil {
			s.leader = s.leader.leader
		}
		if from := p.Producer(s.value); s.result && fused[from] && p.isUnsigned(from) && s.quantizer.Format.Code.IsInt() && !s.quantizer.IsAbsMax() {
			s.quantizer.Format.Shift = tensor.ZeroPoint
		}
	}
	return nil
}

func (p *preparation) resultAt(value string) *site {
	if s := p.sites[siteKey{value: value}]; s != nil && s.result {
		return s
	}
	return nil
}

func (p *preparation) quantizeLayer(node *network.Node, l layer, norm *network.Node, r *rule) error {
	c := p.Constants[l.weights]
	q := r.weights(l.kind, c.Elem.DType())
	if q.Axis = l.axis; !q.Format.Quantized() {
		return nil
	}
	view, err := q.View(c.Shape)
	if err == nil {
		err = q.Validate()
	}
	if err != nil {
		return err
	}
	s := p.claim(siteKey{value: l.weights, weights: true, axis: l.axis, norm: norm}, q, r)
	if p.reads[operand{node, l.input}], s.transposers[node] = s, l.transposed; s.quantizer.Format == q.Format {
		s.blocks = view.Blocks
	}
	// Only the kernels of linear layers take scales by token.
	byToken := l.kind == linear && network.Attr(node, "transA", 0) == 0
	if from := p.Producer(node.Input(0)); l.kind != embedding && r.inputs != nil && (r.static() || byToken) && (from == nil || from.Op != network.Quantize) {
		p.quantizeInput(node, 0, r)
	}
	return nil
}

func (p *preparation) quantizeInput(node *network.Node, input int, r *rule) {
	p.reads[operand{node, input}] = p.claim(siteKey{value: node.Input(input), dynamic: !r.static()}, *r.inputs, r)
}

// joins reports whether an Add, a Mul or a MatMul is to be quantized. Unless it was singled out, an operand must be so already,
// which spares masks and losses. So is the sum that masks a Softmax.
func (p *preparation) joins(node *network.Node, r *rule) bool {
	isActivation := func(i int) bool { return p.varies[node.Input(i)] && p.elems[node.Input(i)] == network.F32 }
	masks := node.Op == "Add" && p.becomesScores(node.Outputs[0])
	follows := p.resultAt(node.Input(0)) != nil || p.resultAt(node.Input(1)) != nil
	return isActivation(0) && isActivation(1) && !masks && (follows || r.rank == 1 || r.rank == nameRank(node.Name))
}

// becomesScores reports whether a value reaches a Softmax through nothing but changes of shape, scaling and further masks.
func (p *preparation) becomesScores(value string) bool {
	reached := map[string]bool{value: true}
	for _, node := range p.Nodes {
		switch {
		case !slices.ContainsFunc(node.Inputs, func(name string) bool { return reached[name] }):
		case node.Op == "Softmax", node.Op == "LogSoftmax", node.Op == "Attention" && reached[node.Input(3)]:
			return true
		case shares(node), slices.Contains([]string{"Cast", "Expand", "Where", "Max", "Add"}, node.Op),
			(node.Op == "Mul" || node.Op == "Div") && p.varies[node.Input(0)] != p.varies[node.Input(1)]:
			reached[node.Outputs[0]] = true
		}
	}
	return false
}

// quantizeResult takes in the bias, the batch norm and the activation that follow a node, and quantizes what the last gives.
func (p *preparation) quantizeResult(node *network.Node, r *rule, fused map[*network.Node]bool) {
	isBias := func(next *network.Node) bool {
		return next.Op == "Add" && p.varies[next.Input(0)] != p.varies[next.Input(1)] && node.Op == "MatMul" && p.layerOf(node).kind != ""
	}
	isNorm := func(next *network.Node) bool { return next.Op == "BatchNormalization" }
	value := node.Outputs[0]
	for _, fits := range []func(*network.Node) bool{isBias, isNorm, activates} {
		if next := p.Readers(value); len(next) == 1 && !p.IsOutput(value) && fits(next[0]) && p.rules[next[0].Name] != nil {
			value, fused[next[0]] = next[0].Outputs[0], true
		}
	}
	p.claim(siteKey{value: value}, *r.inputs, r).result = true
}
