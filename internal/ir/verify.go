package ir

import (
	"errors"
	"fmt"
	"slices"
)

// Verify checks that names are distinct, nodes follow their inputs, types agree with ops,
// and no node reads a state or a variable that is already overwritten.
func Verify(g *Graph) error {
	defined, stale := map[string]*Node{}, map[*Node]bool{}
	for _, n := range g.Nodes {
		t, err := infer(n)
		switch {
		case err != nil:
			return err
		case !t.Equal(n.Type):
			return fmt.Errorf("node %s is marked %v but gives %v", n.Name, n.Type, t)
		case defined[n.Name] != nil:
			return fmt.Errorf("two nodes are named %q", n.Name)
		}
		for _, in := range n.Inputs {
			if defined[in.Name] != in {
				return fmt.Errorf("node %s reads %s, which is not an earlier node of this graph", n.Name, in.Name)
			}
			if stale[in] {
				return fmt.Errorf("node %s reads %s after it was overwritten", n.Name, in.Name)
			}
		}
		if overwrites(n) {
			stale[n.Inputs[0]] = true
		}
		defined[n.Name] = n
	}
	for i, n := range g.Outputs {
		switch {
		case n == nil || defined[n.Name] != n:
			return fmt.Errorf("output %d is not a node of this graph", i)
		case IsLeaf(n.Op) || overwrites(n) || n.Type.Format.Quantized():
			return fmt.Errorf("output %s must be a computed f32 or int32 value", n.Name)
		case slices.Contains(g.Outputs[:i], n):
			return fmt.Errorf("output %s is listed twice", n.Name)
		}
	}
	return nil
}

// Result returns the type that op gives for these inputs, or why it does not take them.
func Result(op Op, inputs ...*Node) (Type, error) {
	t, err := op.infer(inputs)
	if err == nil {
		err = checkType(t)
	}
	return t, err
}

func infer(n *Node) (Type, error) {
	if n.Name == "" || n.Op == nil {
		return Type{}, errors.New("every node needs a name and an op")
	}
	if slices.Contains(n.Inputs, nil) {
		return Type{}, fmt.Errorf("node %s (%s) has an input that is not a node", n.Name, Kind(n.Op))
	}
	t, err := Result(n.Op, n.Inputs...)
	if err != nil {
		return Type{}, fmt.Errorf("node %s (%s): %w", n.Name, Kind(n.Op), err)
	}
	return t, nil
}

func checkType(t Type) error {
	if len(t.Shape) == 0 {
		return errors.New("a value needs at least one axis")
	}
	sizes := make([]int, len(t.Shape))
	for i, d := range t.Shape {
		if d.Symbol == "" && d.Size < 1 || d.Symbol != "" && d.Size != 0 {
			return fmt.Errorf("each axis of %v needs a positive size or a symbol", t.Shape)
		}
		sizes[i] = max(d.Size, 1)
	}
	_, err := t.Format.Layout(sizes...)
	return err
}
