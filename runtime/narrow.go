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

// cut returns a step's nodes, after the one that quantized its first operand if there is one.
func cut(g *ir.Graph, s *ir.Step, in []tensor.Source, origins map[string]tensor.Source) *excerpt.Excerpt {
	e := &excerpt.Excerpt{Values: map[string]tensor.Source{}}
	if x := origins[s.Inputs[0].Name]; x != nil {
		quantize := g.Find(s.Inputs[0].Name)
		e.Nodes, e.Values[quantize.Inputs[0].Name] = append(e.Nodes, quantize), x
	}
	for _, name := range s.Origins {
		e.Nodes = append(e.Nodes, g.Find(name))
	}
	for i, v := range s.Inputs {
		name := v.Name
		if len(s.Origins) == 1 {
			name = g.Find(s.Name).Inputs[i].Name // the node may know a pool by the Store that wrote it last
		}
		if e.Values[name] = cmp.Or(v.Source, in[i]); v == s.Output {
			e.Values[name] = unwritten(in[i].(*tensor.Tensor), indices(in[2]))
		}
	}
	return e
}

// unwritten returns a copy of a pool with every bit of some rows wrong. Checking a Store leaves the right ones there,
// which would hide a kernel that writes too little.
func unwritten(pool *tensor.Tensor, rows []int32) *tensor.Tensor {
	spoilt := &tensor.Tensor{Format: pool.Format, Shape: pool.Shape, Data: slices.Clone(pool.Data)}
	for _, r := range rows {
		for i, b := range poolRow(pool, r) {
			poolRow(spoilt, r)[i] = ^b
		}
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
	s := c.session.device.newSession(g)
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
