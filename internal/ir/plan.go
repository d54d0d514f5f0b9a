package ir

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/tensor"
)

// Plan is a fused graph bound to sizes and buffers: the part of compiling that devices share.
type Plan struct {
	Steps   []*Step
	Inputs  []*Value
	Outputs []*Value
	// Symbols names the sizes of a call, and Capacity holds the most that each may be.
	Symbols  []string
	Capacity []int
	// Exact marks the symbols that are inside some shape, so that a run cannot shorten them.
	Exact         []bool
	Guard, NoFuse bool

	ranges []indexCheck
	slots  []*Slot
}

// Step is one node, run as one kernel.
type Step struct {
	Name    string
	Origins []string
	Op      Op
	Inputs  []*Value
	// Output of a Store or an Assign is its first input.
	Output *Value
	// Scratch is arena memory that only this step uses.
	Scratch []*Slot
	// Kernel is the device's name for what it runs.
	Kernel string
	// Dispatches counts the commands that a GPU is given for the step. Other devices count 1, or 0 if it Follows.
	Dispatches int
	// Shares counts the steps after this one that its dispatch also runs. They have no dispatches, and their spans are empty.
	Shares     int
	Arithmetic Arithmetic
	Staging    Staging

	index  int
	leader *Step
}

// Staging is how a kernel narrows its operands for matrix units. The zero value is not at all, and with a float8 type
// the codes are multiplied as they are. docs/numerics.md has the rule for Attention.
//
// With F16, a Linear's codes that have one scale a row, and f16 weights, are taken as they are. Any other row of x is
// divided by the power of two that puts its largest value in [2¹⁴, 2¹⁵), other weights by at most Unit, and both round to
// 11 bits. Weights with offsets are never taken as they are: what is divided is f32(f32(code × scale) + offset).
// With no Unit, as for a computed w, each of its rows is divided as one of x is. A Conv's patches count as rows of x,
// and so do the rows of a MatMul's a and the columns of its b.
type Staging struct {
	Type tensor.DType
	Unit float32
}

// Value is an input, a bound buffer or a step's result.
type Value struct {
	Name   string
	Format tensor.Format
	// Shape and Layout are at full capacity.
	Shape  []int
	Layout tensor.Layout
	// Extent is the index in Call.Sizes of the leading axis, or −1 if that is fixed.
	Extent int
	// Buffer is set for a Param, State or Variable, and Source for a Param.
	Buffer Buffer
	Source tensor.Source
	// Slot is where Plan.Allocate put a value that has no buffer.
	Slot *Slot
	// Home, if set, is the value whose memory this one shares.
	Home *Value

	first, last int
}

// EndsAt reports whether no step after s reads v.
func (v *Value) EndsAt(s *Step) bool { return v.last == s.index }

// Leading returns the live length of the first axis.
func (v *Value) Leading(sizes []int) int {
	if v.Extent < 0 {
		return v.Shape[0]
	}
	return sizes[v.Extent]
}

// Elements returns how many elements are live.
func (v *Value) Elements(sizes []int) int {
	return v.Layout.Rows * v.Layout.Cols / v.Shape[0] * v.Leading(sizes)
}

// Rows returns how many rows are live, for a value whose last axis is fixed.
func (v *Value) Rows(sizes []int) int { return v.Elements(sizes) / v.Layout.Cols }

// LiveShape returns the shape with the first axis cut to its live length.
func (v *Value) LiveShape(sizes []int) []int {
	return append([]int{v.Leading(sizes)}, v.Shape[1:]...)
}

// Symbols returns g's symbols in order of appearance, and for each whether it is inside some shape.
// A run can use less than the capacity of the others.
func Symbols(g *Graph) (symbols []string, exact []bool) {
	for _, n := range g.Nodes {
		for axis, d := range n.Type.Shape {
			if d.Symbol == "" || isState(n) {
				continue
			}
			i := slices.Index(symbols, d.Symbol)
			if i < 0 {
				i, symbols, exact = len(symbols), append(symbols, d.Symbol), append(exact, false)
			}
			exact[i] = exact[i] || axis > 0
		}
	}
	return symbols, exact
}

// NewPlan verifies, fuses and binds g.
func NewPlan(g *Graph, opts CompileOptions) (*Plan, error) {
	err := Verify(g)
	if err == nil && !opts.NoFuse {
		g, err = Fuse(g)
	}
	if err != nil {
		return nil, err
	}
	b := binder{Plan: &Plan{Guard: opts.Guard, NoFuse: opts.NoFuse}, bind: opts.Bind, values: map[binding]*Value{}}
	b.Symbols, b.Exact = Symbols(g)
	for _, symbol := range b.Symbols {
		if opts.Sizes[symbol] < 1 {
			return nil, fmt.Errorf("the size %q needs a positive value, not %d", symbol, opts.Sizes[symbol])
		}
		b.Capacity = append(b.Capacity, opts.Sizes[symbol])
	}
	for _, n := range g.Nodes {
		if err := b.add(n); err != nil {
			return nil, err
		}
	}
	for _, n := range g.Outputs {
		v := b.values[binding{n, Plain}]
		v.last, b.Outputs = len(b.Steps), append(b.Outputs, v)
	}
	return b.Plan, nil
}

type binding struct {
	node *Node
	use  Use
}

type binder struct {
	*Plan
	bind   func(*Node, Use) (Buffer, error)
	values map[binding]*Value
}

func (b *binder) add(n *Node) error {
	if is[Input](n) {
		v, err := b.value(n, Plain)
		if err == nil {
			v.first, b.Inputs = -1, append(b.Inputs, v)
		}
		return err
	}
	if IsLeaf(n.Op) {
		return nil // bound by its readers, which know the use
	}
	step := &Step{Name: n.Name, Origins: n.Origins, Op: n.Op, Dispatches: 1, Arithmetic: FloatArithmetic, index: len(b.Steps)}
	for i, in := range n.Inputs {
		v, err := b.value(in, n.Use(i))
		if err != nil {
			return err
		}
		v.last, step.Inputs = step.index, append(step.Inputs, v)
	}
	if overwrites(n) {
		b.values[binding{n, Plain}] = step.Inputs[0]
	}
	var err error
	if step.Output, err = b.value(n, Plain); err != nil {
		return err
	}
	b.Steps = append(b.Steps, step)
	b.noteIndices(step)
	return nil
}

func (b *binder) value(n *Node, use Use) (*Value, error) {
	if v := b.values[binding{n, use}]; v != nil {
		return v, nil
	}
	v := &Value{Name: n.Name, Format: n.Type.Format, Extent: -1, first: len(b.Steps), last: len(b.Steps)}
	var err error
	if IsLeaf(n.Op) && !is[Input](n) {
		if v.Buffer, err = b.bind(n, use); err != nil {
			return nil, err
		}
	}
	if p, ok := n.Op.(Param); ok {
		v.Source = p.Source
	}
	for axis, d := range n.Type.Shape {
		if is[State](n) && axis == 0 {
			d.Size = v.Buffer.Rows()
		} else if i := slices.Index(b.Symbols, d.Symbol); i >= 0 {
			if d.Size = b.Capacity[i]; axis == 0 {
				v.Extent = i
			}
		}
		v.Shape = append(v.Shape, d.Size)
	}
	if v.Layout, err = v.Format.Layout(v.Shape...); err != nil {
		return nil, fmt.Errorf("node %s: %w", n.Name, err)
	}
	b.values[binding{n, use}] = v
	return v, nil
}
