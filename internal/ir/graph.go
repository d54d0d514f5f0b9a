// Package ir is the typed graph that every device runs: its ops, verifier, printer, fusion and memory planning,
// and the interfaces that devices implement.
package ir

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vkquant/vkquant/tensor"
)

// The formats of values between nodes.
var (
	Float = tensor.Format{Code: tensor.F32}
	Index = tensor.Format{Code: tensor.Int32}
)

// Dim is a fixed size, or a symbol whose size is bound at compile time.
type Dim struct {
	Size   int
	Symbol string
}

// Fixed returns a shape without symbols.
func Fixed(sizes ...int) []Dim {
	shape := make([]Dim, len(sizes))
	for i, n := range sizes {
		shape[i].Size = n
	}
	return shape
}

func (d Dim) String() string {
	if d.Symbol != "" {
		return d.Symbol
	}
	return strconv.Itoa(d.Size)
}

// Type is the format and shape of a value.
type Type struct {
	Format tensor.Format
	Shape  []Dim
}

func (t Type) String() string { return fmt.Sprint(t.Format, " ", t.Shape) }

// Equal reports whether two types are the same.
func (t Type) Equal(u Type) bool { return t.Format == u.Format && slices.Equal(t.Shape, u.Shape) }

// Width returns the last dimension.
func (t Type) Width() Dim { return t.Shape[len(t.Shape)-1] }

// Node is one op and the value that it gives. A node never changes once it is in a graph.
type Node struct {
	// Name is stable across rewrites, because skip patterns, comparisons and profiles key on it.
	Name   string
	Op     Op
	Inputs []*Node
	Type   Type
	// Origins names the nodes that this one stands for: itself, or several after fusion.
	Origins []string
}

// Storage returns the node whose memory holds n's value: n itself, or the state or variable that it overwrites.
func (n *Node) Storage() *Node {
	for overwrites(n) {
		n = n.Inputs[0]
	}
	return n
}

// Graph lists nodes so that each follows its inputs. A rewrite returns a new graph.
type Graph struct {
	Nodes   []*Node
	Outputs []*Node
}

// Find returns the node of that name, or nil.
func (g *Graph) Find(name string) *Node {
	if i := slices.IndexFunc(g.Nodes, func(n *Node) bool { return n.Name == name }); i >= 0 {
		return g.Nodes[i]
	}
	return nil
}

// String prints one node a line.
func (g *Graph) String() string {
	var s strings.Builder
	for _, n := range g.Nodes {
		fmt.Fprintf(&s, "%s = %s(%s): %v\n", n.Name, Describe(n.Op), names(n.Inputs), n.Type)
	}
	fmt.Fprintf(&s, "return %s\n", names(g.Outputs))
	return s.String()
}

func names(nodes []*Node) string {
	list := make([]string, len(nodes))
	for i, n := range nodes {
		list[i] = n.Name
	}
	return strings.Join(list, ", ")
}

// Builder makes a graph. After the first error it returns nil nodes, and Finish reports that error,
// so that a network reads top to bottom without checks.
type Builder struct {
	nodes []*Node
	err   error
}

// Add appends a node.
func (b *Builder) Add(name string, op Op, inputs ...*Node) *Node {
	if b.err != nil {
		return nil
	}
	n := &Node{Name: name, Op: op, Inputs: slices.Clone(inputs), Origins: []string{name}}
	if n.Type, b.err = infer(n); b.err != nil {
		return nil
	}
	b.nodes = append(b.nodes, n)
	return n
}

// Fail records err as the builder's error, unless it has one.
func (b *Builder) Fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Finish returns the verified graph.
func (b *Builder) Finish(outputs ...*Node) (*Graph, error) {
	if b.err != nil {
		return nil, b.err
	}
	if len(outputs) == 0 {
		return nil, errors.New("a graph needs at least one output")
	}
	g := &Graph{Nodes: slices.Clone(b.nodes), Outputs: slices.Clone(outputs)}
	if err := Verify(g); err != nil {
		return nil, err
	}
	return g, nil
}
