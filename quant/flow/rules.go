package flow

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// rule is a Spec that has been checked. A nil rule leaves its node float.
type rule struct {
	Spec
	scheme   quant.Scheme
	training bool
	// rank is 0 for Config.Global, 1 for ByOp and more for ByName, by the length of its key.
	rank int
	// inputs is the quantizer of activations, if they have one.
	inputs *fake.Quantizer
}

func nameRank(key string) int { return 2 + len(key) }

func (r *rule) static() bool { return r != nil && r.inputs != nil && r.inputs.Static }

func newRule(s Spec, rank int, training bool) (r *rule, err error) {
	s.Scheme = cmp.Or(strings.TrimSpace(s.Scheme), "int8,act=int8")
	r = &rule{Spec: s, rank: rank, training: training}
	if r.scheme, err = quant.ParseScheme(s.Scheme); err != nil {
		return nil, err
	}
	if s.Method != "" && s.Method != quant.MinMax && s.Method != quant.Search {
		return nil, fmt.Errorf("a network's method is %s or %s, not %q", quant.MinMax, quant.Search, s.Method)
	}
	r.scheme = r.scheme.ForMethod(cmp.Or(s.Method, quant.MinMax))
	weights := r.scheme.WeightFormat(tensor.Format{Code: tensor.F32})
	if !weights.Quantized() {
		if text := r.scheme.String(); text != "" && text != "f32" {
			return nil, fmt.Errorf("the scheme %q has no codes: use int1 to int8, float8 or stored", s.Scheme)
		}
		return nil, nil
	}
	if format, ok := r.scheme.ActivationFormat(weights); ok {
		err = r.setInputs(format)
	} else if s.Observer != "" {
		err = fmt.Errorf("the observer %s is for activations, so the scheme %q needs act=int8 or act=e4m3", s.Observer, s.Scheme)
	}
	if err != nil {
		return nil, err
	}
	q := r.weights(linear, tensor.F32)
	return r, q.Validate()
}

func (r *rule) setInputs(dynamic tensor.Format) error {
	fallback := MinMax
	if r.training {
		fallback = MovingAverage
	}
	q := &fake.Quantizer{Format: dynamic, Observer: string(cmp.Or(r.Observer, fallback)), Training: r.training, Unmasked: r.Unmasked}
	if r.inputs = q; q.Observer == fake.Dynamic {
		if r.Symmetric {
			return errors.New("dynamic activations are affine by token, or symmetric with act-group: drop Symmetric")
		}
		return nil
	}
	if dynamic.Block.Cols != 0 {
		return fmt.Errorf("act-group needs the observer %s", Dynamic)
	}
	q.Static, q.Frozen, q.Format.Block = true, !r.training || q.Observer == fake.Histogram, tensor.Block{}
	if r.Symmetric || q.IsAbsMax() {
		q.Format.Shift = tensor.Symmetric
	}
	return q.Validate()
}

// weights returns the quantizer of a kind of layer's weights. Its format is dense if they stay float.
func (r *rule) weights(kind string, model tensor.DType) fake.Quantizer {
	q := fake.Quantizer{
		Observer: string(cmp.Or(r.WeightObserver, Dynamic)), Weights: true, Static: r.static(),
		Search: r.Method == quant.Search, Training: r.training, Unmasked: r.Unmasked,
	}
	// Weights that never change have nothing to average.
	if fixed, ok := map[string]string{fake.MinMax: fake.Dynamic, fake.MovingAverage: fake.Dynamic, fake.MovingAbsMax: fake.AbsMax}[q.Observer]; ok && !r.training {
		q.Observer = fixed
	}
	// Rounding what is dequantized to 16 bits would move the codes of the activations that follow, and integer kernels do not.
	if q.Static {
		model = tensor.F32
	}
	scheme, stored := r.scheme, tensor.Format{Code: model}
	// or applies an option unless the scheme has decided otherwise.
	or := func(option string) {
		if s, err := quant.ParseScheme(scheme.String() + "," + option); err == nil {
			scheme = s.ForMethod(cmp.Or(r.Method, quant.MinMax))
		}
	}
	if kind == conv {
		or("row")
	}
	if q.IsAbsMax() {
		or("sym")
	}
	if q.Format = scheme.WeightFormat(stored); kind == embedding {
		if r.rank > 0 {
			or("embed=" + q.Format.Code.String())
		}
		q.Format = scheme.EmbeddingFormat(stored)
	}
	return q
}

// rules returns the rule of each node, by its name.
func (c Config) rules(nodes []*network.Node, kindOf func(*network.Node) string) (map[string]*rule, error) {
	rules := map[string]*rule{}
	apply := func(what string, spec Spec, rank int, fits func(*network.Node) bool) error {
		r, err := newRule(spec, rank, c.Training)
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		err = fmt.Errorf("%s matches no node", what)
		for _, node := range nodes {
			if fits(node) {
				rules[node.Name], err = r, nil
			}
		}
		return err
	}
	errs := []error{apply("Global", c.Global, 0, func(*network.Node) bool { return true })}
	for _, key := range slices.Sorted(maps.Keys(c.ByOp)) {
		errs = append(errs, apply(fmt.Sprintf("ByOp[%q]", key), c.ByOp[key], 1, func(node *network.Node) bool { return key != "" && kindOf(node) == key }))
	}
	// A scope sorts before what is in it.
	for _, key := range slices.Sorted(maps.Keys(c.ByName)) {
		errs = append(errs, apply(fmt.Sprintf("ByName[%q]", key), c.ByName[key], nameRank(key), func(node *network.Node) bool {
			rest, ok := strings.CutPrefix(node.Name, key)
			return ok && key != "" && (rest == "" || rest[0] == '.' || rest[0] == '/')
		}))
	}
	const standard = "skip_quant"
	patterns := c.Skip
	if patterns == nil {
		patterns = []string{standard}
	}
	for _, pattern := range patterns {
		err := apply(fmt.Sprintf("the skip pattern %q", pattern), Spec{Scheme: "stored"}, 0, func(node *network.Node) bool {
			return pattern != "" && strings.Contains(node.Name, pattern)
		})
		if pattern != standard {
			errs = append(errs, err)
		}
	}
	return rules, cmp.Or(errs...)
}

func (c Config) checkMilestones() error {
	switch m := c.Milestones; {
	case m == nil:
	case !c.Training:
		return errors.New("milestones are for training: set Training")
	case min(m.Observe, m.Quantize, stepOf(m.FreezeStatistics)) < 0:
		return errors.New("a milestone is negative: steps count from 0")
	case m.Observe >= stepOf(m.FreezeObservers):
		return fmt.Errorf("observers must start before they freeze, but Observe is %d and FreezeObservers %d", m.Observe, stepOf(m.FreezeObservers))
	}
	return nil
}
