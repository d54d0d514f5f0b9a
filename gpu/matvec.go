package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// fusedBindings is how many storage buffers the fused variants bind. A device with fewer runs each node by itself.
const fusedBindings = 27

var matvecShaders = []shader{
	{"matvec_int_dot", []string{tierDot, tierSubgroup}}, {"matvec_fused_int_dot", []string{tierDot, tierSubgroup}},
	{"matvec_subgroup", []string{tierSubgroup}}, {"matvec_fused_subgroup", []string{tierSubgroup}},
	{"matvec_int", nil}, {"matvec_fused_int", nil}, {"matvec", nil}, {"matvec_fused", nil},
}

// activationGroup is ir.Info's field of that name. Packed dot products are several times as fast as f32 for a prompt,
// but matrices are faster still, and they take floats.
func (h *hardware) activationGroup() int {
	return chunk * flag(h.has(tierDot) && h.Features.IntegerDotAccelerated && !h.prefersMatrices() && h.Kind != driver.Software)
}

// matvecKernel is a chain with its shader and shape.
type matvecKernel struct {
	*compiler
	*chain
	matvecWork
	name          string
	shape         matvecShape
	whole, finite bool
	// sink stands in for the results that the chain does not have.
	sink *ir.Slot
}

func (c *compiler) matvec(plan *ir.Plan, ch *chain) kernel {
	x := c.plain(ch.x())
	m := &matvecKernel{compiler: c, chain: ch, name: "matvec", whole: true, finite: true, matvecWork: matvecWork{
		tokens: x.host.Rows, k: x.host.Cols, integer: true, fused: len(ch.steps) > 1,
		paired: anyOf(ch.rotations) != nil || ch.gated(),
	}}
	if ch.quantizer != nil {
		m.blocks = x.host.Grid.Cols
	}
	class, work := "", fmt.Sprint(m.tokens, "×", m.k, " ", x.format)
	for _, s := range ch.products {
		shards := shardsOfWeights(s)
		p := product{x: x, w: shards[0].planes, k: m.k}
		m.n, m.run = m.n+shards[0].host.Rows, max(m.run, runOf(p.w))
		m.integer, m.whole = m.integer && p.integer(), m.whole && p.whole()
		m.finite = m.finite && !slices.ContainsFunc(shards, func(w *shard) bool { return w.hasNaN })
		if work += fmt.Sprint(" × ", s.Output.Layout.Cols, " ", p.w.format); class == "" || !p.integer() {
			class = p.class()
		}
	}
	if m.fused {
		plan.Share(ch.steps[0], len(ch.steps)-1)
		m.name, m.sink = m.name+"_fused", plan.Reserve(ch.steps[0], 4*word)
	}
	switch m.subgroups = c.has(tierSubgroup) && (!m.integer || c.has(tierDot)); {
	case m.integer && m.subgroups:
		m.name += "_int_dot"
	case m.integer:
		m.name += "_int"
	case m.subgroups:
		m.name += "_subgroup"
	}
	if m.integer {
		m.run = chunk
		for _, s := range ch.steps {
			s.Arithmetic = ir.IntegerArithmetic
		}
	}
	m.shape = pick(c.device, ch.steps[0], fmt.Sprint(m.name, " of ", len(ch.steps), " nodes, ", work), c.matvecShapes(m.matvecWork))
	return kernel{class + "/" + m.name, func() (launches []launch) {
		for _, w := range shardsOfWeights(ch.products[0]) {
			launches = append(launches, m.launch(w))
		}
		return launches
	}}
}

func (ch *chain) gated() bool { return ch.activation != nil && len(ch.activation.Inputs) == 2 }

// launch runs the chain with one shard of its first product's weights. Only a chain with one product has several.
func (m *matvecKernel) launch(first *shard) launch {
	x, groupRows := m.place(m.x()), m.shape.teams*m.shape.rows
	l := launch{
		shader: m.name, threads: m.shape.threads(), reduces: m.fused, noSubgroups: !m.subgroups, x: x.planes, w: first.planes,
		rows: rowsOf(m.products[0].Output), tile: m.tokens,
	}
	var weights [3]planes
	var biased, groups int
	for i, s := range m.products {
		w := first
		if i > 0 {
			w = shardsOfWeights(s)[0]
		}
		weights[i], biased, groups = w.planes, biased|flag(s.Op.(ir.Linear).Bias)<<i, groups+codec.CeilDiv(w.host.Rows, groupRows)
		l.cost += 2*float64(w.host.Rows*m.k) + operationsPerByte*float64(w.bytes)/float64(m.tokens)
	}
	if m.gated() {
		groups = codec.CeilDiv(m.n, groupRows)
	}
	l.groups = func(int) int { return groups }

	l.constants = words(m.tokens, m.run, m.shape.lanes, m.shape.teams, m.shape.rows, flag(m.spans(m.matvecWork, m.shape)),
		flag(m.whole), flag(m.finite), biased, flag(m.products[0].Op.(ir.Linear).Residual))
	l.push = slices.Concat(
		words(m.k, first.firstRow, m.products[0].Output.Layout.Cols, weights[0].host.Rows, weights[1].host.Rows, weights[2].host.Rows),
		x.push(), weights[0].push(), weights[1].push(), weights[2].push())
	source, blocks := m.operand(m.place(m.steps[0].Inputs[0]))
	residual := m.unused()
	if s := m.products[0]; s.Op.(ir.Linear).Residual {
		residual = m.rows(s.Inputs[len(s.Inputs)-1])
	}
	l.views = slices.Insert(m.matrixViews(0, first), 3, residual)
	l.views = slices.Insert(l.views, 0, source, blocks)
	if m.fused {
		m.addFusion(&l, weights)
	}
	return l
}

// matrixViews returns a product's codes, blocks, bias and result.
func (m *matvecKernel) matrixViews(i int, w *shard) []view {
	if i >= len(m.products) {
		return []view{m.unused(), m.unused(), m.unused(), m.output(nil)}
	}
	s, bias := m.products[i], m.unused()
	if s.Op.(ir.Linear).Bias {
		bias = m.rows(s.Inputs[2]).whole()
	}
	codes, blocks := m.operand(cmp.Or(w, shardsOfWeights(s)[0]))
	return []view{codes.whole(), blocks, bias, m.output(s)}
}

// input returns a step's input by rows, or a stand-in if there is no such step or input.
func (m *matvecKernel) input(s *ir.Step, i int) view {
	if s == nil || i >= len(s.Inputs) {
		return m.unused()
	}
	return m.rows(s.Inputs[i])
}

func (m *matvecKernel) output(s *ir.Step) view {
	if s == nil {
		return m.scratch(m.sink).written()
	}
	return m.rows(s.Output).written()
}

// addFusion adds what only the fused variants have.
func (m *matvecKernel) addFusion(l *launch, weights [3]planes) {
	var norm, head, cache int
	var epsilon float32
	var quantize ir.Quantize
	var activate ir.Activate
	quantizedBlocks, slots := m.output(nil), m.unused()
	for _, s := range m.steps {
		switch op := s.Op.(type) {
		case ir.RMSNorm:
			norm, epsilon = 1, op.Epsilon
		case ir.LayerNorm:
			norm, epsilon = 2, op.Epsilon
		case ir.Quantize:
			_, blocks := m.operand(m.place(s.Output))
			quantize, quantizedBlocks = op, blocks.written()
		case ir.RoPE:
			head = s.Inputs[1].Layout.Cols
		case ir.Store:
			cache, slots = int(s.Output.Format.Code), m.rows(s.Inputs[2]).by(word)
		case ir.Activate:
			activate = op
		}
	}
	l.constants = append(l.constants, words(len(m.products), norm, m.blocks, flag(quantize.Scale != 0), mask(m.rotations), max(head, 8),
		mask(m.stores), cmp.Or(cache, int(tensor.F16)), int(activate.Function), flag(activate.Gated))...)
	for _, w := range weights[1:] {
		w.format.Code, l.tall = cmp.Or(w.format.Code, tensor.F32), l.tall || w.tall()
		l.constants = append(append(l.constants, w.constants()...), uint32(w.format.Super))
	}
	l.push = slices.Concat(l.push, floatWords(epsilon, activate.Cap), ruleWords(quantize))
	l.views = slices.Concat(l.views, m.matrixViews(1, nil), m.matrixViews(2, nil), []view{
		m.input(m.normalizer, 1).whole(), m.input(m.normalizer, 2).whole(), m.output(m.normalizer), m.output(m.quantizer), quantizedBlocks,
		m.input(anyOf(m.rotations), 1), slots, m.output(cmp.Or(m.rotations[0], m.activation)), m.output(m.rotations[1]),
		m.output(m.stores[1]).whole(), m.output(m.stores[2]).whole(),
	})
}
