package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// bench builds one graph and runs it on the device under test.
type bench struct {
	ir.Builder
	*suite
	t       *testing.T
	inputs  map[string][]byte
	sizes   map[string]int
	spare   int // capacity beyond each size
	states  map[string]*tensor.Tensor
	buffers map[string]ir.Buffer
	program ir.Program
	staged  bool
}

func (s *suite) bench(t *testing.T) *bench {
	return &bench{
		suite: s, t: t, inputs: map[string][]byte{}, sizes: map[string]int{},
		states: map[string]*tensor.Tensor{}, buffers: map[string]ir.Buffer{},
	}
}

// input declares values as a matrix whose row count is the symbol.
func (b *bench) input(name, symbol string, values []float32, cols int) *ir.Node {
	b.inputs[name], b.sizes[symbol] = codec.Bytes(values), len(values)/cols
	return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: symbol}, {Size: cols}}}})
}

func (b *bench) indices(name, symbol string, values []int32) *ir.Node {
	b.inputs[name], b.sizes[symbol] = codec.Bytes(values), len(values)
	return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: symbol}}}})
}

func (b *bench) param(name string, src tensor.Source) *ir.Node {
	return b.Add(name, ir.Param{Source: src})
}

// packed declares values, quantized on the host.
func (b *bench) packed(name string, format tensor.Format, values []float32, cols int) *ir.Node {
	lazy := must(quant.Lazy(tensor.FromFloat32(values, len(values)/cols, cols), format, quant.MinMax))(b.t)
	return b.param(name, must(slab.All(b.t.Context(), lazy))(b.t))
}

// state declares a pool whose unwritten rows hold NaN.
func (b *bench) state(name string, code tensor.DType, rows, cols int) *ir.Node {
	pool := must(tensor.New(tensor.Format{Code: code}, rows, cols))(b.t)
	pool.Data = bytes.Repeat([]byte{0xFF}, len(pool.Data))
	b.states[name] = pool
	return b.Add(name, ir.State{Code: code, Cols: cols})
}

func (b *bench) bind(n *ir.Node, use ir.Use) (ir.Buffer, error) {
	key := fmt.Sprint(n.Name, use)
	if b.buffers[key] == nil {
		var src tensor.Source = b.states[n.Name]
		if p, ok := n.Op.(ir.Param); ok {
			src = p.Source
		}
		buffer := must(b.device.Upload(b.t.Context(), src, use))(b.t)
		b.t.Cleanup(func() { must(0, buffer.Close())(b.t) })
		b.buffers[key] = buffer
	}
	return b.buffers[key], nil
}

func (b *bench) compile(outputs ...*ir.Node) {
	b.t.Helper()
	capacity := map[string]int{}
	for symbol, n := range b.sizes {
		capacity[symbol] = max(n+b.spare, 1)
	}
	g := must(b.Finish(outputs...))(b.t)
	program := must(b.device.Compile(g, ir.CompileOptions{Sizes: capacity, Bind: b.bind, Guard: true}))(b.t)
	b.t.Cleanup(func() { must(0, program.Close())(b.t) })
	b.program = program
	for _, s := range program.Plan().Steps {
		b.kernels[s.Kernel]++
		b.staged = b.staged || s.Staging.Type != 0
	}
}

func (b *bench) call() *ir.Call {
	plan, call := b.program.Plan(), &ir.Call{}
	for _, symbol := range plan.Symbols {
		call.Sizes = append(call.Sizes, b.sizes[symbol])
	}
	for _, v := range plan.Inputs {
		call.Inputs = append(call.Inputs, b.inputs[v.Name])
	}
	for _, v := range plan.Outputs {
		call.Outputs = append(call.Outputs, make([]byte, 4*v.Elements(call.Sizes)))
	}
	return call
}

// run runs the compiled program and returns its first output.
func (b *bench) run() []float32 {
	b.t.Helper()
	call := b.call()
	must(0, b.program.Run(b.t.Context(), call))(b.t)
	return codec.View[float32](call.Outputs[0])
}

// check compiles the graph, verifies it, and returns its first output.
func (b *bench) check(outputs ...*ir.Node) []float32 {
	b.t.Helper()
	b.compile(outputs...)
	return b.verify()
}

// verify checks each step against the reference, then that an unwatched run gives the same bits.
func (b *bench) verify() []float32 {
	b.t.Helper()
	watched, w := b.call(), &watcher{bench: b}
	watched.Watch, w.sizes = w.step, watched.Sizes
	must(0, b.program.Run(b.t.Context(), watched))(b.t)
	plain := b.call()
	must(0, b.program.Run(b.t.Context(), plain))(b.t)
	for i, out := range plain.Outputs {
		if !bytes.Equal(out, watched.Outputs[i]) {
			b.t.Fatalf("output %d differs between a watched run and a plain one", i)
		}
	}
	return codec.View[float32](plain.Outputs[0])
}

type watcher struct {
	*bench
	sizes []int
	arena []byte // as the last step left it
}

func (w *watcher) step(s *ir.Step, probe ir.Probe) error {
	got := must(probe.Read(s.Output))(w.t)
	in := make([]*tensor.Tensor, len(s.Inputs))
	for i, v := range s.Inputs {
		switch {
		case v.Source != nil:
			in[i] = v.Source.(*tensor.Tensor)
		case v.Buffer != nil:
			in[i] = w.states[v.Name] // kept current by the reference's own Store
		default:
			in[i] = must(probe.Read(v))(w.t)
		}
	}
	if err := bound.Check(s.Op, s.Staging, in, got); err != nil {
		return fmt.Errorf("%s on kernel %s: %w", s.Name, s.Kernel, err)
	}
	return w.guards(s, must(probe.Arena())(w.t))
}

// guards checks that a step wrote nothing in the arena but its live result and its scratch.
func (w *watcher) guards(s *ir.Step, arena []byte) error {
	if len(arena) == 0 {
		return nil
	}
	written := slices.Clone(s.Scratch)
	if w.arena == nil {
		w.arena = bytes.Repeat([]byte{0xFF}, len(arena))
		for _, v := range w.program.Plan().Inputs {
			written = append(written, v.Slot)
		}
	}
	if out := s.Output; out.Slot != nil && out.Format.Quantized() {
		written = append(written, out.Slot)
	} else if out.Slot != nil {
		written = append(written, &ir.Slot{Offset: out.Slot.Offset, Size: 4 * out.Elements(w.sizes)})
	}
	for _, slot := range written {
		copy(w.arena[slot.Offset:], arena[slot.Offset:][:slot.Size])
	}
	if bytes.Equal(arena, w.arena) {
		return nil
	}
	at := 0
	for arena[at] == w.arena[at] {
		at++
	}
	return fmt.Errorf("%s on kernel %s wrote byte %d of the arena, outside its result", s.Name, s.Kernel, at)
}
