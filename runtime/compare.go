package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// CompareOptions configures a comparison.
type CompareOptions struct {
	// Against is where the whole run is made that drift is measured from: "reference" (the default) or "cpu", which is faster.
	Against string
	// Unquantized, if set, is the graph before it was quantized, with the same inputs and outputs. A node has a
	// quantization error only if it has one of the same name and shape. Its weights are read a piece at a time.
	Unquantized *graph.Graph
	// Progress is told how many dispatches of a run have been checked. It must not use the device.
	Progress func(done, total int)
}

// Compare runs a case on the device and checks each kernel.
func (d *Device) Compare(ctx context.Context, c *Case, opts CompareOptions) (*Comparison, error) {
	s, err := d.loadCase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	opts.Unquantized = cmp.Or(opts.Unquantized, c.Unquantized)
	return s.Compare(ctx, opts, c.runner(s))
}

// Compare calls work, and checks each kernel of every run that work makes on this session with the context it is given.
// Those runs give their usual results, slowly. A kernel that fails is no error: the Comparison says so.
// Drift and quantization errors suppose that work reads no state from earlier runs, other than variables.
func (s *Session) Compare(ctx context.Context, opts CompareOptions, work func(context.Context) error) (*Comparison, error) {
	if work == nil {
		return nil, errors.New("there is no work to compare")
	}
	variables, err := s.Variables(ctx)
	if err != nil {
		return nil, err
	}
	c := newComparer(s)
	c.progress, c.narrows = opts.Progress, true
	against := cmp.Or(strings.ToLower(strings.TrimSpace(opts.Against)), "reference")
	if c.shadows, err = s.newShadows(against, opts.Unquantized, variables, c.held); err != nil {
		return nil, err
	}
	defer c.shadows.close()
	if err := work(s.observed(ctx, c.run)); err != nil {
		return nil, err
	}
	info := s.device.Info()
	result := &Comparison{OK: c.first == "", FirstFailure: c.first, Device: info.ID, DeviceName: info.Name, Against: against, Case: c.smallest}
	for _, g := range c.graphs {
		for _, n := range g.Nodes {
			if t := c.tallies[n.Name]; t != nil && t.kernel != "" && !ir.IsLeaf(n.Op) {
				result.Nodes = append(result.Nodes, t.report(n))
				delete(c.tallies, n.Name)
			}
		}
	}
	if result.Nodes == nil {
		return nil, errors.New("the work ran no node of the session with the context that it was given")
	}
	return result, nil
}

// comparer watches a session's runs. Its methods are called in the device's turn.
type comparer struct {
	session  *Session
	progress func(done, total int)
	// shadows is nil, and narrows false, while an excerpt is tried.
	shadows *shadows
	narrows bool

	graphs   []*ir.Graph // the session's, or those that its template made
	tallies  map[string]*tally
	ledger   ledger
	held     map[string]tensor.Source // the step's weights, so that they are quantized once for all who read them
	suspects []suspect                // of this run
	spoilt   bool                     // some step has failed
	first    string
	smallest *Case
}

func newComparer(s *Session) *comparer {
	return &comparer{session: s, tallies: map[string]*tally{}, ledger: newLedger(), held: map[string]tensor.Source{}}
}

func (c *comparer) tally(name string) *tally {
	if c.tallies[name] == nil {
		c.tallies[name] = &tally{}
	}
	return c.tallies[name]
}

func (c *comparer) failed(name string) bool { return c.tally(name).failure != "" }

// blame records a node's first failure.
func (c *comparer) blame(name, kernel, failure string) {
	if t := c.tally(name); t.failure == "" {
		t.failure, t.kernel, c.first = failure, kernel, cmp.Or(c.first, name)
	}
}

func (c *comparer) run(ctx context.Context, p *program, inputs map[string]*tensor.Tensor) error {
	if err := c.shadows.start(p.graph, inputs); err != nil {
		return err
	}
	if g := cmp.Or(c.session.graph, p.graph); !slices.Contains(c.graphs, g) {
		c.graphs = append(c.graphs, g)
	}
	c.ledger.start(inputs)
	// This comes first because a stepwise run leaves right values behind, which a dispatch that starts too soon would find.
	before, err := c.runWhole(ctx, p)
	if err != nil {
		return err
	}
	// A quantized operand is kept with what it was made from, so that an excerpt can make it again.
	origins, done := map[string]tensor.Source{}, 0
	watched := p.call
	watched.Watch = func(s *ir.Step, probe ir.Probe) error {
		defer clear(c.held)
		if err := c.step(ctx, p, s, probe, origins); err != nil {
			return fmt.Errorf("comparing %s: %w", s.Name, err)
		}
		if done++; c.progress != nil {
			c.progress(done, len(p.Plan().Steps))
		}
		return nil
	}
	if err := p.Run(ctx, &watched); err != nil {
		return err
	}
	if err := c.shadows.finish(ctx); err != nil {
		return err
	}
	if c.spoilt {
		return c.judge(ctx)
	}
	stepwise := outputSums(p)
	after, err := c.runWhole(ctx, p)
	if err != nil {
		return err
	}
	for i, v := range p.Plan().Outputs {
		failure := ""
		switch {
		case stepwise[i] != c.ledger.values[v.Name]:
			failure = "it changed after it was written: a transfer or a later kernel wrote outside its own result"
		case before != nil && (before[i] != stepwise[i] || after[i] != stepwise[i]):
			failure = "it is right when dispatches run one at a time, but differs when they run together: some kernel before it has a race"
		default:
			continue
		}
		c.spoilt = true
		c.blame(v.Name, c.tally(v.Name).kernel, failure)
	}
	return nil
}

// runWhole makes the run with no stops, which is the only way to see a race between dispatches, and returns its outputSums.
// It does nothing after a failure, or if a second run would have other results.
func (c *comparer) runWhole(ctx context.Context, p *program) ([]uint32, error) {
	if c.spoilt || !repeatable(p.Plan()) {
		return nil, nil
	}
	err := p.Run(ctx, &p.call)
	return outputSums(p), err
}

func outputSums(p *program) (sums []uint32) {
	for _, out := range p.call.Outputs {
		sums = append(sums, checksum(&tensor.Tensor{Data: out}))
	}
	return sums
}

// repeatable reports whether no state or variable is written after it is read.
func repeatable(plan *ir.Plan) bool {
	read := map[*ir.Value]bool{}
	for _, s := range plan.Steps {
		if read[s.Output] {
			return false
		}
		for _, v := range s.Inputs {
			read[v] = v != s.Output
		}
	}
	return true
}

func (c *comparer) step(ctx context.Context, p *program, s *ir.Step, probe ir.Probe, origins map[string]tensor.Source) error {
	if err := ir.Tamper(ctx, s, probe); err != nil {
		return err
	}
	in, err := c.read(ctx, s, probe)
	if err != nil {
		return err
	}
	got, err := probe.Read(s.Output)
	if err != nil {
		return err
	}
	if _, ok := s.Op.(ir.Quantize); ok {
		origins[s.Name] = in[0]
	}
	damage := c.ledger.step(s, in, got)
	expected, err := bound.Expect(ctx, s.Op, s.Staging, in)
	if err != nil {
		return err
	}
	verdict := cmp.Or(damage, expected.Check(got))
	share := expected.Share(got)
	// What a kernel makes of a NaN or a vast value from an earlier failure is not its fault.
	if verdict != nil && c.spoilt && !allTame(s, in) {
		verdict, share = nil, 0
	}
	values, wanted := written(s.Op, got, in), written(s.Op, expected.Want, in)
	for _, name := range s.Origins {
		t := c.tally(name)
		t.ran(s, share)
		t.own.Add(values, wanted)
		t.values.Add(values)
		t.inexact = t.inexact || !bound.SameBits(got, expected.Want)
	}
	if verdict != nil {
		if err := c.suspect(p, s, probe, in, origins, verdict); err != nil {
			return err
		}
	}
	for _, v := range s.Inputs {
		if v.EndsAt(s) {
			delete(origins, v.Name)
		}
	}
	return c.shadows.step(ctx, s, values, c.tally)
}

// heldBytes bounds the weights that are kept for the length of a step. Larger ones are read in pieces, each time.
const heldBytes = 64 << 20

// read returns a step's inputs as the device has them, and its constants from their sources.
func (c *comparer) read(ctx context.Context, s *ir.Step, probe ir.Probe) (in []tensor.Source, err error) {
	_, lookup := s.Op.(ir.Embedding)
	for _, v := range s.Inputs {
		src := v.Source
		switch {
		case src == nil:
			src, err = probe.Read(v)
		case !lookup && v.Layout.Bytes() <= heldBytes:
			src, err = slab.Whole(ctx, src)
			c.held[v.Name] = src
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.Name, err)
		}
		in = append(in, src)
	}
	return in, nil
}
