package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/excerpt"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// suspect is a dispatch that failed. It is judged once its run is over and the device is free to run it again.
type suspect struct {
	step    *ir.Step
	verdict error
	// excerpt is kept only if it will be needed, and if the fault was in the dispatch's own result.
	excerpt *excerpt.Excerpt
	// dispatch has all the nodes of a dispatch that the first failure shared with other steps. Alone, it would get another kernel.
	dispatch *excerpt.Excerpt
}

func (c *comparer) suspect(p *program, s *ir.Step, probe ir.Probe, in []tensor.Source, origins map[string]tensor.Source, verdict error) (err error) {
	isFirst := !c.spoilt
	c.spoilt = true
	if slices.ContainsFunc(s.Origins, c.failed) {
		return nil
	}
	found := suspect{step: s, verdict: verdict}
	if _, own := errors.AsType[*bound.Mismatch](verdict); own && c.narrows && (isFirst || len(s.Origins) > 1) {
		found.excerpt = cut(p.graph, s, in, origins)
		if steps := p.Plan().Together(s); isFirst && len(steps) > 1 {
			found.dispatch, err = cutDispatch(p.graph, steps, probe, origins)
		}
	}
	c.suspects = append(c.suspects, found)
	return err
}

// cutDispatch is cut for all the steps of a dispatch, whose inputs outlive it.
func cutDispatch(g *ir.Graph, steps []*ir.Step, probe ir.Probe, origins map[string]tensor.Source) (*excerpt.Excerpt, error) {
	whole := &excerpt.Excerpt{Values: map[string]tensor.Source{}}
	for _, s := range steps {
		in := make([]tensor.Source, len(s.Inputs))
		for i, v := range s.Inputs {
			var err error
			if in[i] = v.Source; v.Source == nil {
				in[i], err = probe.Read(v)
			}
			if err != nil {
				return nil, err
			}
		}
		e := cut(g, s, in, origins)
		maps.Copy(whole.Values, e.Values)
		whole.Nodes = append(whole.Nodes, slices.DeleteFunc(e.Nodes, func(n *ir.Node) bool { return slices.Contains(whole.Nodes, n) })...)
	}
	for _, n := range whole.Nodes {
		delete(whole.Values, n.Name)
	}
	return whole, nil
}

// cut returns a step's nodes, after those that quantized its operands.
func cut(g *ir.Graph, s *ir.Step, in []tensor.Source, origins map[string]tensor.Source) *excerpt.Excerpt {
	e := &excerpt.Excerpt{Values: map[string]tensor.Source{}}
	values := map[string]tensor.Source{}
	for i, v := range s.Inputs {
		if x := origins[v.Name]; x != nil && values[v.Name] == nil {
			quantize := g.Find(v.Name)
			e.Nodes, e.Values[quantize.Inputs[0].Name] = append(e.Nodes, quantize), x
		}
		if values[v.Name] = cmp.Or(v.Source, in[i]); v == s.Output {
			values[v.Name] = unwritten(s.Op, in)
		}
	}
	for _, name := range s.Origins {
		n := g.Find(name)
		e.Nodes = append(e.Nodes, n)
		for _, from := range n.Inputs {
			if value := values[from.Storage().Name]; value != nil {
				e.Values[from.Name] = value
			}
		}
	}
	return e
}

// unwritten returns a copy of what a Store or an Assign overwrites, with every bit wrong that it should write.
// Checking it leaves the right ones there, which would hide a kernel that writes too little.
func unwritten(op ir.Op, in []tensor.Source) *tensor.Tensor {
	target := in[0].(*tensor.Tensor)
	spoilt := &tensor.Tensor{Format: target.Format, Shape: target.Shape, Data: slices.Clone(target.Data)}
	invert := func(data []byte) {
		for i := range data {
			data[i] ^= 0xFF
		}
	}
	if _, assigns := op.(ir.Assign); assigns {
		invert(spoilt.Data)
		return spoilt
	}
	for _, r := range indices(in[2]) {
		invert(poolRow(spoilt, r))
	}
	return spoilt
}

// judge blames the nodes of each suspect. Of a fused one, those are the parts that also fail unfused.
func (c *comparer) judge(ctx context.Context) error {
	defer func() { c.suspects = nil }()
	for _, s := range c.suspects {
		isFirst, blamed, failure := c.first == "", s.step.Origins, s.verdict.Error()
		if s.excerpt != nil && len(blamed) > 1 {
			apart, err := c.try(ctx, *s.excerpt, true)
			if err != nil {
				return fmt.Errorf("running %s unfused: %w", s.step.Name, err)
			}
			switch {
			case apart == nil:
			case slices.ContainsFunc(blamed, apart.failed):
				for _, name := range blamed {
					c.tally(name).cleared = apart.tally(name)
				}
				blamed = slices.DeleteFunc(slices.Clone(blamed), func(name string) bool { return !apart.failed(name) })
				failure += "; unfused, this node fails too"
			default:
				failure += "; unfused, its nodes pass"
			}
		}
		for _, name := range blamed {
			c.blame(name, s.step.Kernel, failure)
		}
		if s.excerpt != nil && isFirst {
			if err := c.shrink(ctx, s); err != nil {
				return fmt.Errorf("running %s alone: %w", s.step.Name, err)
			}
		}
	}
	return nil
}

// try compares an excerpt by itself, on the same device. It gives nil if that has no room.
func (c *comparer) try(ctx context.Context, e excerpt.Excerpt, noFuse bool) (*comparer, error) {
	g, inputs, err := e.Graph()
	if err != nil {
		return nil, err
	}
	s, err := c.session.device.newSession(seal(g))
	if err != nil {
		return nil, err
	}
	s.noFuse = noFuse
	alone := newComparer(s)
	if err = s.load(ctx); err == nil {
		_, err = s.runAll(s.observed(ctx, alone.run), inputs)
	}
	if err = errors.Join(err, s.unload()); errors.Is(err, ErrOutOfMemory) {
		return nil, nil
	}
	return alone, err
}

// shrink keeps the fewest rows of a suspect's weights with which it still fails, as the comparison's case.
func (c *comparer) shrink(ctx context.Context, s suspect) error {
	mismatch, _ := errors.AsType[*bound.Mismatch](s.verdict)
	var tries []excerpt.Excerpt
	for _, rows := range []int{64, 1024} {
		window, ok, err := s.excerpt.Window(mismatch.Index, rows)
		if err != nil {
			return err
		}
		if ok {
			tries = append(tries, window)
		}
	}
	kept, again := *s.excerpt, "It was not seen to fail when run alone."
	if tries = append(tries, kept); s.dispatch != nil {
		kept, tries = *s.dispatch, append(tries, *s.dispatch)
	}
	for _, e := range tries {
		alone, err := c.try(ctx, e, c.session.noFuse)
		if err != nil {
			return err
		}
		if alone != nil && alone.first != "" {
			kept, again = e, "It fails again when run alone."
			break
		}
	}
	kept, err := kept.Own(ctx)
	if err != nil {
		return err
	}
	g, inputs, err := kept.Graph()
	info := c.session.device.info
	c.smallest = &Case{Graph: seal(g), Inputs: inputs, Note: fmt.Sprintf(
		"%s failed in kernel %s on %s, with tiers %v: %v. %s", c.first, s.step.Kernel, info.Name, info.Tiers, s.verdict, again)}
	return err
}
