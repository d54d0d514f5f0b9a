package conformance

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// bench builds one graph and runs it on the device under test.
type bench struct {
	ir.Builder
	t       *trial
	inputs  map[string][]byte
	sizes   map[string]int
	spare   int // capacity beyond each size
	states  map[string]*tensor.Tensor
	buffers map[string]ir.Buffer
	program ir.Program
	staged  bool
}

func (t *trial) bench() *bench {
	return &bench{
		t: t, inputs: map[string][]byte{}, sizes: map[string]int{},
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

// given declares an input of a fixed shape.
func (b *bench) given(name string, t *tensor.Tensor) *ir.Node {
	b.inputs[name] = t.Data
	return b.Add(name, ir.Input{Type: ir.Type{Format: t.Format, Shape: ir.Fixed(t.Shape...)}})
}

// array declares an input of seeded floats.
func (b *bench) array(name string, shape ...int) *ir.Node {
	return b.given(name, noise(name, shape...))
}

// variable declares one that starts with seeded floats.
func (b *bench) variable(name string, shape ...int) *ir.Node {
	b.states[name] = noise(name, shape...)
	return b.Add(name, ir.Variable{Initial: noise(name, shape...)})
}

func (b *bench) param(name string, src tensor.Source) *ir.Node {
	return b.Add(name, ir.Param{Source: src})
}

// packed declares values, quantized on the host.
func (b *bench) packed(name string, format tensor.Format, values []float32, cols int) *ir.Node {
	lazy := must(quant.Lazy(tensor.FromFloat32(values, len(values)/cols, cols), format, quant.MinMax))(b.t)
	return b.param(name, must(slab.All(b.t.ctx, lazy))(b.t))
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
		buffer, err := b.t.device.Upload(b.t.ctx, src, use)
		if err != nil {
			return nil, err
		}
		b.t.opened = append(b.t.opened, buffer)
		b.buffers[key] = buffer
	}
	return b.buffers[key], nil
}

func (b *bench) compile(outputs ...*ir.Node) { b.compileGraph(must(b.Finish(outputs...))(b.t)) }

func (b *bench) compileGraph(g *ir.Graph) {
	capacity := map[string]int{}
	for symbol, n := range b.sizes {
		capacity[symbol] = max(n+b.spare, 1)
	}
	b.t.Suspects = nil
	program := must(b.t.device.Compile(g, ir.CompileOptions{Sizes: capacity, Bind: b.bind, Guard: true}))(b.t)
	b.program, b.t.opened = program, append(b.t.opened, program)
	for _, s := range program.Plan().Steps {
		b.t.Kernels = append(b.t.Kernels, s.Kernel)
		if !slices.Contains(b.t.Suspects, s.Kernel) {
			b.t.Suspects = append(b.t.Suspects, s.Kernel)
		}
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
	call := b.call()
	must(0, b.program.Run(b.t.ctx, call))(b.t)
	return codec.View[float32](call.Outputs[0])
}

// check compiles the graph, verifies it, and returns its first output.
func (b *bench) check(outputs ...*ir.Node) []float32 {
	b.compile(outputs...)
	return b.verify()
}

// watch makes one run, and checks each step against the reference.
func (b *bench) watch() *ir.Call {
	call, w := b.call(), &watcher{bench: b}
	call.Watch, w.sizes = w.step, call.Sizes
	must(0, b.program.Run(b.t.ctx, call))(b.t)
	return call
}

// verify is watch, and then checks that an unwatched run gives the same bits.
func (b *bench) verify() []float32 {
	watched, plain := b.watch(), b.call()
	must(0, b.program.Run(b.t.ctx, plain))(b.t)
	for i, out := range plain.Outputs {
		if !bytes.Equal(out, watched.Outputs[i]) {
			b.t.failf("output %d differs between a watched run and a plain one", i)
		}
	}
	return codec.View[float32](plain.Outputs[0])
}
