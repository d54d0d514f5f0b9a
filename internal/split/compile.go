package split

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

var _ ir.Placer = (*device)(nil)

type binder = func(*ir.Node, ir.Use) (ir.Buffer, error)

// assign divides a graph so as to agree with the earlier ones that read the same buffers. It also sums their fingerprints.
func (d *device) assign(g *ir.Graph, bind binder) (_ assignment, fingerprints uint32, _ error) {
	buffers := map[*ir.Node][]*buffer{}
	for _, n := range g.Nodes {
		for i, in := range n.Inputs {
			if !resident(in) {
				continue
			}
			bound, err := bind(in, n.Use(i))
			if err != nil {
				return nil, 0, err
			}
			b, ok := bound.(*buffer)
			if !ok || b.device != d {
				return nil, 0, fmt.Errorf("node %s: %s is on another device", n.Name, in.Name)
			}
			buffers[in], fingerprints = append(buffers[in], b), fingerprints+b.fingerprint
		}
	}
	a := d.strategy.assign(g, func(n *ir.Node) (cut, bool) {
		if i := slices.IndexFunc(buffers[n], func(b *buffer) bool { return b.placed }); i >= 0 {
			return buffers[n][i].home, true
		}
		return savedCut(n)
	})
	for n, list := range buffers {
		for _, b := range list {
			b.home, b.placed = a[n].out, true
		}
	}
	return a, fingerprints, nil
}

// eachPiece rewrites a graph for a rank, and visits the pieces that have work, with their leaves uploaded.
func (d *device) eachPiece(ctx context.Context, g *ir.Graph, a assignment, local int, bind binder, visit func(*piece, *ir.Graph, binder) error) (*builder, error) {
	b, err := build(g, a, d.ranks[local].index, d.strategy.ranks)
	for i := 0; err == nil && i < len(b.steps); i++ {
		p := b.steps[i].piece
		if p == nil {
			continue
		}
		var part *ir.Graph
		if part, err = p.graph(); part == nil {
			continue
		}
		err = visit(p, part, func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
			whole, err := bind(p.leaves[n.Name].node, use)
			if err != nil {
				return nil, err
			}
			return whole.(*buffer).part(ctx, local, p.leaves[n.Name])
		})
	}
	return b, err
}

// Place uploads each rank's parts.
func (d *device) Place(ctx context.Context, g *ir.Graph, bind binder) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	a, _, err := d.assign(g, bind)
	if err != nil {
		return err
	}
	return d.each(ctx, func(local int, _ *rank) error {
		_, err := d.eachPiece(ctx, g, a, local, bind, func(_ *piece, part *ir.Graph, bind binder) error {
			for _, n := range part.Nodes {
				for i, in := range n.Inputs {
					if !resident(in) {
						continue
					}
					if _, err := bind(in, n.Use(i)); err != nil {
						return err
					}
				}
			}
			return nil
		})
		return err
	})
}

func (d *device) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	plan, err := ir.NewPlan(g, opts)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	a, fingerprints, err := d.assign(g, opts.Bind)
	if err != nil {
		return nil, err
	}
	p := &program{device: d, plan: plan, scripts: make([]script, len(d.ranks)), mark: fingerprints + crc32.ChecksumIEEE([]byte(g.String()))}
	err = d.each(context.Background(), func(local int, r *rank) error {
		s, opts := &p.scripts[local], opts
		s.compiled = map[*piece]*compiled{}
		b, err := d.eachPiece(context.Background(), g, a, local, opts.Bind, func(one *piece, part *ir.Graph, bind binder) error {
			opts.Bind = bind
			program, err := r.device.Compile(part, opts)
			if err == nil {
				s.compiled[one], opts.Sibling = newCompiled(program, one, plan.Symbols), program
			}
			return err
		})
		if err == nil {
			s.steps, s.outputs = b.steps, b.outputs
			s.allocate(plan.Capacity)
		}
		return err
	})
	if err != nil {
		_ = p.free() // the first error is the one to act on
		return nil, err
	}
	return p, nil
}
