package ir

import (
	"context"
	"errors"

	"github.com/vkquant/vkquant/tensor"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrDeviceLost  = errors.New("the GPU was lost")
	ErrOutOfMemory = errors.New("out of memory")
	ErrClosed      = errors.New("already closed")
)

// Device owns buffers and compiles graphs against them. Its methods, and those of its buffers and programs,
// may be called from several goroutines; runs may take turns.
type Device interface {
	Info() Info
	// Upload copies a tensor to the device, reading it in pieces.
	Upload(ctx context.Context, src tensor.Source, use Use) (Buffer, error)
	Compile(g *Graph, opts CompileOptions) (Program, error)
	// Close frees the device, with any buffers and programs still open.
	Close() error
}

// Placer is a Device made of several, which cannot know from a tensor alone where it goes. Its Upload reads nothing.
type Placer interface {
	// Place copies to their devices the tensors that g reads.
	Place(ctx context.Context, g *Graph, bind func(n *Node, use Use) (Buffer, error)) error
}

// Info describes a device.
type Info struct {
	// ID is what selects the device: "gpu:0", "cpu" or "reference".
	ID   string
	Name string
	// Kind is "discrete", "integrated", "virtual", "software", "cpu" or "reference".
	Kind string
	// Tiers lists the families of kernels that the device may use, fastest first.
	Tiers []string
	// Memory is the bytes that the device can still give, or 0 if unknown.
	Memory int64
	// MaxBuffer is the most bytes that one State may hold, or 0 for no limit.
	MaxBuffer int64
	// ActivationGroup is positive if integer weights run fastest on int8 activations in groups of that size.
	ActivationGroup int
	// Limits holds what else a user may want to know, by name.
	Limits map[string]int64
	// Parts describes the devices of a Placer.
	Parts []Info
}

// Use is what a buffer is for.
type Use uint8

const (
	// Plain is any operand but the one below. State is Plain.
	Plain Use = iota
	// Weights is the table of an Embedding or the w of a Linear or a Conv, if it is a Param.
	// One buffer serves them all, in any order the device likes.
	Weights
)

// UseOf returns how op uses its input at index, if that is a Param.
func UseOf(op Op, index int) Use {
	at := -1
	switch op.(type) {
	case Embedding:
		at = 0
	case Linear, Conv:
		at = 1
	}
	if index == at {
		return Weights
	}
	return Plain
}

// Use returns how the node uses its input at index.
func (n *Node) Use(index int) Use {
	if !is[Param](n.Inputs[index]) {
		return Plain
	}
	return UseOf(n.Op, index)
}

// Use returns how the step uses its input at index.
func (s *Step) Use(index int) Use {
	if s.Inputs[index].Source == nil {
		return Plain
	}
	return UseOf(s.Op, index)
}

// Buffer is a tensor on a device.
type Buffer interface {
	// Rows returns the number of rows in the tensor.
	Rows() int
	// Bytes returns the device memory that it takes.
	Bytes() int
	// Grow lengthens a dense Plain matrix to rows, keeping what it holds. The new rows hold anything.
	// Programs compiled against the buffer must be closed first.
	Grow(rows int) error
	Close() error
}

// CompileOptions binds a graph to sizes and buffers.
type CompileOptions struct {
	// Sizes gives each symbol its size. A run may use fewer rows of a symbol that only ever leads a shape.
	Sizes map[string]int
	// Bind returns the device's buffer for a Param, State or Variable node.
	Bind   func(n *Node, use Use) (Buffer, error)
	NoFuse bool
	// Sibling, if set, is an open program of the same device whose scratch memory this one may use. Neither is ever started.
	Sibling Program
	// Guard, for tests, leaves gaps between the values in the arena and fills it with NaN before each run.
	Guard bool
}

// Program is a compiled graph.
type Program interface {
	// Plan lists the program's steps, with the kernel that the device chose for each.
	Plan() *Plan
	// Run allocates nothing in its steady state, unless the call is watched. It starts with Plan.Check.
	Run(ctx context.Context, call *Call) error
	Close() error
}

// Call holds the arguments of one run, in the order of the plan's Symbols, Inputs and Outputs.
// Inputs and outputs are exactly as long as their live rows. Sizes may be 0.
type Call struct {
	Sizes   []int
	Inputs  [][]byte
	Outputs [][]byte
	// Watch, if set, stops the program after each step.
	Watch func(step *Step, probe Probe) error
	// Timing, if set, is filled in. The steps then run one at a time. A call is not both watched and timed.
	Timing *Timing
}

// Probe reads a stopped program's memory. It is valid until Watch returns.
type Probe interface {
	// Read returns a copy of the live rows of one of the step's inputs, or of its output.
	// Params are not read this way, but from Value.Source.
	Read(v *Value) (*tensor.Tensor, error)
	// Write replaces the live rows of a dense value, so that a test can plant a fault.
	Write(v *Value, t *tensor.Tensor) error
	// Arena returns a copy of the memory that Plan.Allocate laid out.
	Arena() ([]byte, error)
}
