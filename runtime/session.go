package runtime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Session is a graph whose parameters and state are on a device. A nil or zero Session is closed.
type Session struct {
	device *Device
	// graph is nil if template makes one for each size of the inputs.
	graph    *ir.Graph
	template *ir.Template
	inputs   []*ir.Node
	outputs  []string
	noFuse   bool

	buffers   map[binding]ir.Buffer // nil while not loaded
	bytes     atomic.Int64          // theirs, when they were last measured
	stateRows map[string]int
	variables map[string]*ir.Node // those that have been uploaded
	stateLost bool                // the device was lost, and this session's caller has not been told
	programs  []*program          // the most recently used first
	started   *program            // the last to start a run; it may since have been closed
	stale     bool                // the programs predate a tuning, but one may have a started run that is still to be read
}

type binding struct {
	name string
	use  ir.Use
}

var (
	errNilContext = errors.New("the context is nil: pass context.Background()")
	errNotBuilt   = errors.New("the graph was not built")
)

func unseal(g *graph.Graph) *ir.Graph { return ir.Unseal((*ir.Sealed)(g)) }

func seal(g *ir.Graph) *graph.Graph { return (*graph.Graph)(ir.Seal(g)) }

// newSession returns a session that is not loaded, and that the device does not know of.
func (d *Device) newSession(g *graph.Graph) (*Session, error) {
	s := &Session{device: d, graph: unseal(g), template: ir.TemplateOf((*ir.Sealed)(g)), noFuse: d.opts.NoFuse, stateRows: map[string]int{}}
	switch {
	case s.template != nil:
		s.inputs, s.outputs = s.template.Inputs, s.template.Outputs
		return s, nil
	case s.graph == nil:
		return nil, errNotBuilt
	}
	for _, n := range s.graph.Outputs {
		s.outputs = append(s.outputs, n.Name)
	}
	for _, n := range s.graph.Nodes {
		switch n.Op.(type) {
		case ir.Input:
			s.inputs = append(s.inputs, n)
		case ir.State:
			s.stateRows[n.Name] = ir.PageSize
		}
	}
	return s, nil
}

// Load copies a graph's parameters to the device, one piece at a time. If their layout depends on the sizes of
// the inputs, as in a conv net of any image size, the first run copies them instead.
func (d *Device) Load(ctx context.Context, g *graph.Graph) (*Session, error) {
	d = d.lock()
	defer d.mu.Unlock()
	if ctx == nil {
		return nil, errNilContext
	}
	s, err := d.newSession(g)
	if err != nil {
		return nil, err
	}
	if err := s.load(ctx); err != nil {
		return nil, d.noteLoss(err)
	}
	d.sessions[s] = true
	return s, nil
}

// Run loads g, runs it once and frees it. To run a graph again and again, use [Device.Load].
func (d *Device) Run(ctx context.Context, g *graph.Graph, inputs map[string]*tensor.Tensor) (map[string]*tensor.Tensor, error) {
	s, err := d.Load(ctx, g)
	if err != nil {
		return nil, err
	}
	outputs, err := s.Run(ctx, inputs)
	return outputs, errors.Join(err, s.Close())
}

// lock waits for the device's turn, and returns the session to use and whose device to unlock.
func (s *Session) lock() *Session {
	if s == nil || s.device == nil {
		s = &Session{device: &Device{}}
	}
	s.device.mu.Lock()
	return s
}

// use calls work in the device's turn, after loading the session again if its device was lost.
func (s *Session) use(ctx context.Context, work func() error) error {
	s = s.lock()
	defer s.device.mu.Unlock()
	var err error
	switch {
	case ctx == nil:
		return errNilContext
	case !s.device.sessions[s]:
		return fmt.Errorf("the session is %w", ErrClosed)
	case s.stateLost:
		s.stateLost = false
		return fmt.Errorf("%w during another session's call, and this session's state with it", ErrDeviceLost)
	case s.buffers == nil:
		err = s.load(ctx)
	}
	if err == nil {
		err = work()
	}
	err = s.device.noteLoss(err)
	s.stateLost = false // err tells the caller
	return err
}

func (s *Session) load(ctx context.Context) error {
	if err := s.device.connect(); err != nil {
		return err
	}
	s.buffers, s.variables = map[binding]ir.Buffer{}, map[string]*ir.Node{}
	if s.graph == nil {
		return nil
	}
	err := s.uploadAll(ctx, s.graph)
	if err != nil {
		_ = s.unload() // the first error is the one to act on
	}
	return err
}

// uploadAll copies to the device what g reads and the session does not yet hold.
func (s *Session) uploadAll(ctx context.Context, g *ir.Graph) error {
	defer s.measure()
	for _, n := range g.Nodes {
		for i, in := range n.Inputs {
			if err := s.upload(ctx, in, n.Use(i)); err != nil {
				return fmt.Errorf("%s: %w", in.Name, err)
			}
		}
	}
	if placer, ok := s.device.inner.(ir.Placer); ok {
		return placer.Place(ctx, g, s.bind)
	}
	return nil
}

func (s *Session) upload(ctx context.Context, n *ir.Node, use ir.Use) (err error) {
	key := binding{n.Name, use}
	if s.buffers[key] != nil {
		return nil
	}
	var src tensor.Source
	switch op := n.Op.(type) {
	case ir.Param:
		src = op.Source
	case ir.Variable:
		src, s.variables[n.Name] = op.Initial, n
	case ir.State:
		if src = op.Initial; op.Initial != nil {
			break
		}
		if src, err = tensor.New(n.Type.Format, ir.PageSize, op.Cols); err != nil {
			return err
		}
	default:
		return nil
	}
	b, err := s.device.inner.Upload(ctx, src, use)
	if err != nil {
		return err
	}
	s.buffers[key] = b
	if rows := s.stateRows[n.Name]; rows > b.Rows() {
		return b.Grow(rows)
	}
	return nil
}

// sweep frees the constants that a template made and that neither g nor a kept program reads, such as the masks of other sizes.
func (s *Session) sweep(g *ir.Graph) error {
	if s.template == nil {
		return nil
	}
	graphs, read := []*ir.Graph{g}, map[binding]bool{}
	for _, p := range s.programs {
		graphs = append(graphs, p.graph)
	}
	for _, g := range graphs {
		for _, n := range g.Nodes {
			for i, in := range n.Inputs {
				read[binding{in.Name, n.Use(i)}] = true
			}
		}
	}
	var errs []error
	for key, b := range s.buffers {
		if !read[key] && s.variables[key.name] == nil {
			errs = append(errs, b.Close())
			delete(s.buffers, key)
		}
	}
	return errors.Join(errs...)
}

func (s *Session) bind(n *ir.Node, use ir.Use) (ir.Buffer, error) {
	return s.buffers[binding{n.Name, use}], nil
}

func (s *Session) unload() error {
	errs := []error{s.dropPrograms(0)}
	for _, b := range s.buffers {
		errs = append(errs, b.Close())
	}
	s.buffers = nil
	s.measure()
	return errors.Join(errs...)
}

// GrowState lengthens each state tensor, such as a pool of KV cache pages, to at least rows, keeping what it holds.
// State does not survive [ErrDeviceLost].
func (s *Session) GrowState(ctx context.Context, rows int) error {
	return s.use(ctx, func() error { return s.growState(rows) })
}

func (s *Session) growState(rows int) error {
	defer s.measure()
	for _, name := range slices.Sorted(maps.Keys(s.stateRows)) { // in the same order on every rank
		b := s.buffers[binding{name, ir.Plain}]
		if b == nil || s.stateRows[name] >= rows {
			continue
		}
		if err := errors.Join(s.dropPrograms(0), b.Grow(rows)); err != nil {
			return fmt.Errorf("growing %s to %d rows: %w", name, rows, err)
		}
		s.stateRows[name] = rows
	}
	return nil
}

// Bytes returns the device memory that the session's parameters and state take. It does not wait for a run in progress.
func (s *Session) Bytes() int64 {
	if s == nil || s.device == nil {
		return 0
	}
	if s.device.mu.TryLock() {
		defer s.device.mu.Unlock()
		s.measure()
	}
	return s.bytes.Load()
}

func (s *Session) measure() {
	var total int64
	for _, b := range s.buffers {
		total += int64(b.Bytes())
	}
	s.bytes.Store(total)
}

// Close frees what the session holds on its device.
func (s *Session) Close() error {
	s = s.lock()
	defer s.device.mu.Unlock()
	delete(s.device.sessions, s)
	return s.unload()
}
