package runtime

import (
	"context"
	"errors"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/graphfile"
	"github.com/vkquant/vkquant/tensor"
)

// Case is a graph and the inputs for one run of it: what [Device.Compare] and [Device.Profile] take.
type Case struct {
	Graph  *graph.Graph
	Inputs map[string]*tensor.Tensor
	// Unquantized is the default for [CompareOptions]. It may be nil, and is not saved.
	Unquantized *graph.Graph
	// Note says where the case came from.
	Note string
}

var errNoCase = errors.New("the case is nil")

// ReadCase reads a file that [Case.Save] wrote.
func ReadCase(path string) (*Case, error) {
	f, err := graphfile.Read(path)
	if err != nil {
		return nil, err
	}
	return &Case{Graph: seal(f.Graph), Inputs: f.Inputs, Note: f.Note}, nil
}

// Save writes the case, with its weights, to a safetensors file. An existing file is replaced only by a whole new one.
func (c *Case) Save(ctx context.Context, path string) error {
	switch {
	case ctx == nil:
		return errNilContext
	case c == nil:
		return errNoCase
	case unseal(c.Graph) == nil:
		return errNotBuilt
	}
	return graphfile.Write(ctx, path, graphfile.File{Graph: unseal(c.Graph), Inputs: c.Inputs, Note: c.Note})
}

func (d *Device) loadCase(ctx context.Context, c *Case) (*Session, error) {
	if c == nil {
		return nil, errNoCase
	}
	return d.Load(ctx, c.Graph)
}

// runner returns a function that runs the case on its session.
func (c *Case) runner(s *Session) func(context.Context) error {
	outputs := map[string]*tensor.Tensor{}
	for _, n := range s.graph.Outputs {
		outputs[n.Name] = &tensor.Tensor{}
	}
	return func(ctx context.Context) error { return s.RunInto(ctx, c.Inputs, outputs) }
}
