package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// maxPrograms bounds the compiled programs, and so the scratch memory, that a session keeps.
const maxPrograms = 6

// program is the graph compiled for one set of outputs and one bucket of sizes.
type program struct {
	ir.Program
	graph *ir.Graph // as it was before fusion
	call  ir.Call
	// sizes holds those of the symbols for which a template made the graph.
	sizes map[string]int
	// settings holds the contents of the inputs that the template had to know.
	settings map[string]*tensor.Tensor
}

// observer stands in for the plain run of a program whose call is filled in.
type observer func(ctx context.Context, p *program, inputs map[string]*tensor.Tensor) error

type observerKey struct{ *Session }

// observed returns a context under which the session's runs go through o. Runs under other contexts do not.
func (s *Session) observed(ctx context.Context, o observer) context.Context {
	return context.WithValue(ctx, observerKey{s}, o)
}

// Run computes all the graph's outputs from its inputs. Both go by the names of their nodes.
func (s *Session) Run(ctx context.Context, inputs map[string]*tensor.Tensor) (map[string]*tensor.Tensor, error) {
	var outputs map[string]*tensor.Tensor
	err := s.use(ctx, func() (err error) {
		outputs, err = s.runAll(ctx, inputs)
		return err
	})
	return outputs, err
}

func (s *Session) runAll(ctx context.Context, inputs map[string]*tensor.Tensor) (map[string]*tensor.Tensor, error) {
	outputs := map[string]*tensor.Tensor{}
	for _, name := range s.outputs {
		outputs[name] = &tensor.Tensor{}
	}
	if err := s.run(ctx, inputs, outputs); err != nil {
		return nil, err
	}
	return outputs, nil
}

// RunInto computes only the outputs named, into the tensors given, whose shapes and formats it sets.
// It reuses their memory, so repeated runs of like sizes allocate nothing. Inputs that the run does not need may be left out.
func (s *Session) RunInto(ctx context.Context, inputs, outputs map[string]*tensor.Tensor) error {
	return s.use(ctx, func() error { return s.run(ctx, inputs, outputs) })
}

func (s *Session) run(ctx context.Context, inputs, outputs map[string]*tensor.Tensor) error {
	if len(inputs)+len(outputs) == 0 {
		return errors.New("a run needs inputs, or outputs to compute")
	}
	if err := s.checkInputs(inputs); err != nil {
		return err
	}
	queue := ir.QueueOf(ctx)
	if queue != nil && queue.Follows {
		if !s.follows(inputs, outputs) {
			return ir.ErrCannotFollow
		}
	} else if s.stale {
		s.stale = false
		if err := s.dropPrograms(0); err != nil {
			return err
		}
	}
	p, err := s.program(ctx, inputs, outputs)
	if err != nil {
		return err
	}
	plan := p.Plan()
	for i, symbol := range plan.Symbols {
		p.call.Sizes[i] = s.size(symbol, inputs)
	}
	for i, v := range plan.Inputs {
		p.call.Inputs[i] = inputs[v.Name].Data
	}
	for i, v := range plan.Outputs {
		t, bytes := outputs[v.Name], 4*v.Elements(p.call.Sizes)
		if t == nil {
			return fmt.Errorf("the tensor for output %s is nil", v.Name)
		}
		*t = tensor.Tensor{Shape: append(t.Shape[:0], v.Shape...), Format: v.Format, Data: slices.Grow(t.Data[:0], bytes)[:bytes]}
		t.Shape[0], p.call.Outputs[i] = v.Leading(p.call.Sizes), t.Data
	}
	observe, observed := ctx.Value(observerKey{s}).(observer)
	switch _, starts := p.Program.(ir.Starter); {
	case observed:
		err = observe(ctx, p, inputs)
	case queue != nil && starts:
		err = s.start(ctx, p, queue)
	default:
		err = p.Run(ctx, &p.call)
	}
	clear(p.call.Inputs)
	clear(p.call.Outputs)
	return err
}

func (s *Session) checkInputs(inputs map[string]*tensor.Tensor) error {
	given := 0
	for _, n := range s.inputs {
		t := inputs[n.Name]
		if t == nil {
			continue // graphFor says so if it is needed
		}
		given++
		if _, err := t.Layout(); err != nil {
			return fmt.Errorf("input %s: %w", n.Name, err)
		}
		if t.Format != n.Type.Format || len(t.Shape) != len(n.Type.Shape) {
			return fmt.Errorf("input %s must be %v, not %v %v", n.Name, n.Type, t.Format, t.Shape)
		}
		for axis, d := range n.Type.Shape {
			if d.Symbol != "" {
				d.Size = s.size(d.Symbol, inputs)
			}
			if t.Shape[axis] != d.Size {
				return fmt.Errorf("input %s must be %v with %d on axis %d, not %v", n.Name, n.Type, d.Size, axis, t.Shape)
			}
		}
	}
	if len(inputs) > given {
		for name := range inputs {
			if !slices.ContainsFunc(s.inputs, func(n *ir.Node) bool { return n.Name == name }) {
				return fmt.Errorf("the graph has no input %q", name)
			}
		}
	}
	return nil
}

// size returns a symbol's value, from the first input that has it.
func (s *Session) size(symbol string, inputs map[string]*tensor.Tensor) int {
	for _, n := range s.inputs {
		if axis := slices.Index(n.Type.Shape, ir.Dim{Symbol: symbol}); axis >= 0 && inputs[n.Name] != nil {
			return inputs[n.Name].Shape[axis]
		}
	}
	return 0
}

// capacity buckets a size that runs may shorten, so that few programs serve all sizes.
func capacity(size int, exact bool) int {
	if exact {
		return size
	}
	return 1 << bits.Len(uint(max(size, 1)-1))
}

// program returns the program for these outputs and sizes, compiling it if need be.
func (s *Session) program(ctx context.Context, inputs, outputs map[string]*tensor.Tensor) (*program, error) {
	i := slices.IndexFunc(s.programs, func(p *program) bool { return s.serves(p, inputs, outputs) })
	if i < 0 {
		g, err := s.graphFor(inputs, slices.Sorted(maps.Keys(outputs)))
		if err != nil {
			return nil, err
		}
		p, err := s.replace(ctx, maxPrograms-1, g, inputs)
		if errors.Is(err, ErrOutOfMemory) && len(s.programs) > 0 {
			p, err = s.replace(ctx, 0, g, inputs)
		}
		if err != nil {
			return nil, err
		}
		i, s.programs = len(s.programs), append(s.programs, p)
	}
	p := s.programs[i]
	copy(s.programs[1:], s.programs[:i])
	s.programs[0] = p
	return p, nil
}

func (s *Session) serves(p *program, inputs, outputs map[string]*tensor.Tensor) bool {
	plan := p.Plan()
	for _, v := range plan.Outputs {
		if _, wanted := outputs[v.Name]; !wanted {
			return false
		}
	}
	for _, v := range plan.Inputs {
		if inputs[v.Name] == nil {
			return false
		}
	}
	for symbol, size := range p.sizes {
		if s.size(symbol, inputs) != size {
			return false
		}
	}
	for name, t := range p.settings {
		if inputs[name] == nil || !slices.Equal(inputs[name].Data, t.Data) {
			return false
		}
	}
	for i, symbol := range plan.Symbols {
		if plan.Capacity[i] != capacity(s.size(symbol, inputs), plan.Exact[i]) {
			return false
		}
	}
	return len(plan.Outputs) == len(outputs)
}

// graphFor returns the graph that computes the outputs from inputs that checkInputs has passed.
func (s *Session) graphFor(inputs map[string]*tensor.Tensor, outputs []string) (g *ir.Graph, err error) {
	if g = s.graph; g == nil {
		if g, err = s.lower(inputs); err != nil {
			return nil, err
		}
	}
	if g, err = ir.Prune(g, outputs); err != nil {
		return nil, err
	}
	for _, n := range s.inputs {
		if inputs[n.Name] == nil && g.Find(n.Name) != nil {
			return nil, errMissing(n)
		}
	}
	return g, nil
}

// checkedGraphFor is graphFor for any inputs.
func (s *Session) checkedGraphFor(inputs map[string]*tensor.Tensor, outputs []string) (*ir.Graph, error) {
	if err := s.checkInputs(inputs); err != nil {
		return nil, err
	}
	return s.graphFor(inputs, outputs)
}

func errMissing(input *ir.Node) error {
	return fmt.Errorf("input %s (%v) is missing", input.Name, input.Type)
}

// lower has the template make its graph. An input may be left out if the others give its sizes.
func (s *Session) lower(inputs map[string]*tensor.Tensor) (*ir.Graph, error) {
	shapes, given := map[string][]int{}, []string(nil)
	for _, n := range s.inputs {
		shape := n.Type.Sizes()
		symbolic := slices.Contains(shape, 0)
		for axis, d := range n.Type.Shape {
			shape[axis] = cmp.Or(d.Size, s.size(d.Symbol, inputs))
		}
		switch empty, setting := slices.Contains(shape, 0), slices.Contains(s.template.Settings, n.Name); {
		case inputs[n.Name] == nil && (empty || setting):
			return nil, errMissing(n)
		case empty:
			return nil, fmt.Errorf("input %s must be %v with no empty axis, not %v", n.Name, n.Type, shape)
		case setting && ir.Count(shape) <= 2*ir.MaxRank:
			values, _ := inputs[n.Name].Float32()
			given = append(given, fmt.Sprint(n.Name, " = ", values))
		case symbolic && inputs[n.Name] != nil:
			given = append(given, fmt.Sprint(n.Name, " ", shape))
		}
		shapes[n.Name] = shape
	}
	t := s.template
	if len(t.Settings) > 0 {
		t = t.Settle(s.settings(inputs))
	}
	g, err := t.Lower(shapes)
	if err != nil && given != nil {
		err = fmt.Errorf("with input %s: %w", strings.Join(given, " and "), err)
	}
	return g, err
}

// settings copies the inputs whose contents decide shapes.
func (s *Session) settings(inputs map[string]*tensor.Tensor) map[string]*tensor.Tensor {
	copies := map[string]*tensor.Tensor{}
	for _, name := range s.template.Settings {
		t := inputs[name]
		copies[name] = &tensor.Tensor{Shape: slices.Clone(t.Shape), Format: t.Format, Data: slices.Clone(t.Data)}
	}
	return copies
}

// replace compiles g, once it has freed all but the keep most recently used programs.
func (s *Session) replace(ctx context.Context, keep int, g *ir.Graph, inputs map[string]*tensor.Tensor) (*program, error) {
	if err := errors.Join(s.dropPrograms(keep), s.sweep(g)); err != nil {
		return nil, err
	}
	return s.compile(ctx, g, inputs)
}

func (s *Session) compile(ctx context.Context, g *ir.Graph, inputs map[string]*tensor.Tensor) (*program, error) {
	if err := s.uploadAll(ctx, g); err != nil {
		return nil, err
	}
	symbols, exact := ir.Symbols(g)
	sizes := map[string]int{}
	for i, symbol := range symbols {
		sizes[symbol] = capacity(s.size(symbol, inputs), exact[i])
	}
	compiled, err := s.device.inner.Compile(g, ir.CompileOptions{Sizes: sizes, NoFuse: s.noFuse, Bind: s.bind})
	if err != nil {
		return nil, err
	}
	plan := compiled.Plan()
	p := &program{Program: compiled, graph: g, sizes: map[string]int{}, call: ir.Call{
		Sizes: make([]int, len(plan.Symbols)), Inputs: make([][]byte, len(plan.Inputs)), Outputs: make([][]byte, len(plan.Outputs)),
	}}
	if s.template != nil {
		p.settings = s.settings(inputs)
		symbols, _ = ir.Symbols(&ir.Graph{Nodes: s.inputs})
		for _, symbol := range symbols {
			p.sizes[symbol] = s.size(symbol, inputs)
		}
	}
	return p, nil
}

// dropPrograms closes all but the keep most recently used, and so abandons their started runs. A call that is not in
// step with those runs sets stale instead.
func (s *Session) dropPrograms(keep int) error {
	var errs []error
	for len(s.programs) > keep {
		last := len(s.programs) - 1
		errs = append(errs, s.programs[last].Close())
		s.programs = slices.Delete(s.programs, last, last+1)
	}
	return errors.Join(errs...)
}
