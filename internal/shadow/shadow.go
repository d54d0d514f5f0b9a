// Package shadow runs a graph on the host a node at a time, in step with a device that runs the same or a like one.
// It holds the values that are still needed and its own state, but no weights.
package shadow

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Evaluator computes one node, as reference.Stream does.
type Evaluator func(ctx context.Context, n *ir.Node, in []tensor.Source) (*tensor.Tensor, error)

// Shadow keeps its state from one run to the next.
type Shadow struct {
	evaluate Evaluator
	pools    map[string]*tensor.Tensor
	// variables holds those that runs have read, and initial what the others start as.
	variables, initial map[string]*tensor.Tensor

	inputs     map[string]*tensor.Tensor
	pending    []*ir.Node
	last       *ir.Node // what was computed last, whose inputs are not yet dropped
	live       map[string]*tensor.Tensor
	lastReader map[*ir.Node]*ir.Node
}

// New returns a shadow whose state is as its graph declares it, but for these variables, which it does not change.
func New(variables map[string]*tensor.Tensor, evaluate Evaluator) *Shadow {
	return &Shadow{evaluate: evaluate, pools: map[string]*tensor.Tensor{}, variables: map[string]*tensor.Tensor{}, initial: variables}
}

// Start begins a run of g, on inputs whose indices are in range.
func (s *Shadow) Start(g *ir.Graph, inputs map[string]*tensor.Tensor) {
	s.inputs, s.pending, s.last = inputs, nil, nil
	s.live, s.lastReader = map[string]*tensor.Tensor{}, map[*ir.Node]*ir.Node{}
	for _, n := range g.Nodes {
		if !ir.IsLeaf(n.Op) {
			s.pending = append(s.pending, n)
		}
		for _, in := range n.Inputs {
			s.lastReader[in] = n
		}
	}
}

// Through returns the nodes that are still to be computed, up to the named one. There are none if that is not among them.
func (s *Shadow) Through(name string) []*ir.Node {
	return s.pending[:slices.IndexFunc(s.pending, func(n *ir.Node) bool { return n.Name == name })+1]
}

// Value runs as far as the named node and returns its value, which for a Store is the whole pool.
// It is nil if there is no such node, or no more need of it.
func (s *Shadow) Value(ctx context.Context, name string) (*tensor.Tensor, error) {
	if t := s.inputs[name]; t != nil {
		return t, nil
	}
	for _, n := range s.Through(name) {
		if err := s.step(ctx, n); err != nil {
			return nil, fmt.Errorf("node %s: %w", n.Name, err)
		}
	}
	return s.live[name], nil
}

// Finish runs what is left, so that the state is whole.
func (s *Shadow) Finish(ctx context.Context) (err error) {
	if len(s.pending) > 0 {
		_, err = s.Value(ctx, s.pending[len(s.pending)-1].Name)
	}
	s.live, s.inputs = nil, nil
	return err
}

func (s *Shadow) step(ctx context.Context, n *ir.Node) (err error) {
	for i := 0; s.last != nil && i < len(s.last.Inputs); i++ {
		if in := s.last.Inputs[i]; s.lastReader[in] == s.last {
			delete(s.live, in.Name)
		}
	}
	in := make([]tensor.Source, len(n.Inputs))
	for i, from := range n.Inputs {
		switch op := from.Op.(type) {
		case ir.Param:
			in[i] = op.Source
		case ir.Input:
			in[i] = s.inputs[from.Name]
		case ir.State, ir.Store:
			if in[i], err = s.pool(from.Storage(), s.rowsNeeded(n)); err != nil {
				return err
			}
		case ir.Variable, ir.Assign:
			in[i] = s.variable(from.Storage())
		default:
			in[i] = s.live[from.Name]
		}
	}
	s.last, s.pending = n, s.pending[1:]
	s.live[n.Name], err = s.evaluate(ctx, n, in)
	return err
}

// rowsNeeded returns how long a pool must be for a node that reads or writes it.
func (s *Shadow) rowsNeeded(n *ir.Node) int {
	count := func(input int) (end int) {
		for _, i := range codec.View[int32](s.inputs[n.Inputs[input].Name].Data) {
			end = max(end, int(i)+1)
		}
		return end
	}
	if _, stores := n.Op.(ir.Store); stores {
		return codec.RoundUp(count(2), ir.PageSize)
	}
	return count(3) * ir.PageSize
}

func (s *Shadow) variable(n *ir.Node) *tensor.Tensor {
	if s.variables[n.Name] == nil {
		first := *n.Op.(ir.Variable).Initial
		if t := s.initial[n.Name]; t != nil && slices.Equal(t.Shape, first.Shape) {
			first = *t
		}
		first.Data = slices.Clone(first.Data)
		s.variables[n.Name] = &first
	}
	return s.variables[n.Name]
}

// pool returns a State's value, with at least that many rows.
func (s *Shadow) pool(n *ir.Node, rows int) (*tensor.Tensor, error) {
	op, old := n.Op.(ir.State), s.pools[n.Name]
	if old != nil && old.Shape[0] >= rows {
		return old, nil
	}
	if old == nil && op.Initial != nil {
		old, rows = op.Initial, max(rows, op.Initial.Shape[0])
	}
	grown, err := tensor.New(n.Type.Format, max(rows, ir.PageSize), op.Cols)
	if err == nil && old != nil {
		copy(grown.Data, old.Data)
	}
	s.pools[n.Name] = grown
	return grown, err
}
