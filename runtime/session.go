package runtime

import (
	"context"
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Session is a graph whose parameters and state are on a device.
type Session struct {
	device *Device
	graph  *ir.Graph
	inputs []*ir.Node

	buffers   map[binding]ir.Buffer // nil while not loaded
	stateRows map[string]int
	programs  []*program // the most recently used first
}

type binding struct {
	name string
	use  ir.Use
}

// Load copies a graph's parameters to the device, one piece at a time.
func (d *Device) Load(ctx context.Context, g *graph.Graph) (*Session, error) {
	s := &Session{device: d, graph: ir.Unseal((*ir.Sealed)(g)), stateRows: map[string]int{}}
	if s.graph == nil {
		return nil, errors.New("the graph was not built")
	}
	for _, n := range s.graph.Nodes {
		switch n.Op.(type) {
		case ir.Input:
			s.inputs = append(s.inputs, n)
		case ir.State:
			s.stateRows[n.Name] = ir.PageSize
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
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

// ready loads the session again if its device was lost.
func (s *Session) ready(ctx context.Context) error {
	if !s.device.sessions[s] {
		return fmt.Errorf("the session is %w", ErrClosed)
	}
	if s.buffers != nil {
		return nil
	}
	return s.load(ctx)
}

func (s *Session) load(ctx context.Context) error {
	if err := s.device.connect(); err != nil {
		return err
	}
	s.buffers = map[binding]ir.Buffer{}
	for _, n := range s.graph.Nodes {
		for i, in := range n.Inputs {
			if err := s.upload(ctx, in, ir.UseOf(n.Op, i)); err != nil {
				_ = s.unload() // the first error is the one to act on
				return fmt.Errorf("%s: %w", in.Name, err)
			}
		}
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
	case ir.State:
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

func (s *Session) unload() error {
	errs := []error{s.dropPrograms(0)}
	for _, b := range s.buffers {
		errs = append(errs, b.Close())
	}
	s.buffers = nil
	return errors.Join(errs...)
}

// GrowState lengthens each state tensor, such as a pool of KV cache pages, to at least rows, keeping what it holds.
// State does not survive [ErrDeviceLost].
func (s *Session) GrowState(ctx context.Context, rows int) error {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	return s.device.noteLoss(s.growState(ctx, rows))
}

func (s *Session) growState(ctx context.Context, rows int) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	for name, have := range s.stateRows {
		b := s.buffers[binding{name, ir.Plain}]
		if b == nil || have >= rows {
			continue
		}
		if err := errors.Join(s.dropPrograms(0), b.Grow(rows)); err != nil {
			return fmt.Errorf("growing %s to %d rows: %w", name, rows, err)
		}
		s.stateRows[name] = rows
	}
	return nil
}

// Bytes returns the device memory that the session's parameters and state take.
func (s *Session) Bytes() int64 {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	var total int64
	for _, b := range s.buffers {
		total += int64(b.Bytes())
	}
	return total
}

// Close frees what the session holds on its device.
func (s *Session) Close() error {
	s.device.mu.Lock()
	defer s.device.mu.Unlock()
	delete(s.device.sessions, s)
	return s.unload()
}
