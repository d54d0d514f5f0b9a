package gpu

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/shaders"
	"github.com/vkquant/vkquant/tensor"
)

// ones compiles x·wᵀ for m tokens, with an n×k fp8 matrix of ones, and returns a call on inputs of one.
func ones(t *testing.T, d *device, m, n, k int) (*program, *ir.Call, error) {
	t.Helper()
	w, err := quant.Quantize(tensor.FromFloat32(slices.Repeat([]float32{1}, n*k), n, k), "fp8", quant.MinMax)
	check(t, err)
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(m, k)}})
	g, err := b.Finish(b.Add("y", ir.Linear{}, x, b.Add("w", ir.Param{Source: w})))
	check(t, err)
	p, err := d.Compile(g, ir.CompileOptions{Bind: func(_ *ir.Node, use ir.Use) (ir.Buffer, error) { return d.Upload(t.Context(), w, use) }})
	if err != nil {
		return nil, nil, err
	}
	call := &ir.Call{Inputs: [][]byte{codec.Bytes(slices.Repeat([]float32{1}, m*k))}, Outputs: [][]byte{make([]byte, 4*m*n)}}
	return p.(*program), call, nil
}

func TestWeightsStayPacked(t *testing.T) {
	d, values := open(t, Options{}), tensor.FromFloat32(make([]float32, 64*4096), 64, 4096)
	for _, scheme := range []string{"int1", "int3,group=128", "int4", "int7,row", "int8", "fp8", "e5m2,block=32", "bf16"} {
		w, err := quant.Quantize(values, scheme, quant.MinMax)
		check(t, err)
		l, _ := w.Layout()
		before := d.Allocated()
		_, err = d.Upload(t.Context(), w, ir.Weights)
		check(t, err)
		if got := d.Allocated() - before; got > l.Bytes()+l.Bytes()/100 {
			t.Errorf("%s: %d bytes of tensor take %d on the device", scheme, l.Bytes(), got)
		}
	}
}

func TestLongPromptIsCutIntoBoundedSubmits(t *testing.T) {
	d := open(t, Options{})
	const m, n, k = 8192, 1024, 1024
	p, _, err := ones(t, d, m, n, k)
	check(t, err)
	var total float64
	for _, c := range p.steps[0] {
		if total += c.Cost; c.Cost > d.submitCost() {
			t.Errorf("one dispatch costs %g, over the bound of %g", c.Cost, d.submitCost())
		}
	}
	if total < 2*m*n*k || float64(p.recording.Submits()) < total/d.submitCost() {
		t.Errorf("%g operations are in %d submits of at most %g", total, p.recording.Submits(), d.submitCost())
	}
}

func TestLongContextIsCutIntoBoundedDispatches(t *testing.T) {
	d := open(t, Options{})
	const tokens, width, context = 128, 256, 32768
	var b ir.Builder
	indices := func(name string, n int) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: ir.Fixed(n)}})
	}
	pool := b.Add("pool", ir.State{Code: tensor.F32, Cols: width})
	q := b.Add("q", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(tokens, width)}})
	g, err := b.Finish(b.Add("y", ir.Attention{Heads: 2, KVHeads: 2, HeadDim: width / 2, Scale: 1}, q, pool, pool,
		indices("pages", context/ir.PageSize), indices("firsts", tokens), indices("lengths", tokens)))
	check(t, err)
	p, err := d.Compile(g, ir.CompileOptions{Bind: func(*ir.Node, ir.Use) (ir.Buffer, error) {
		return d.Upload(t.Context(), tensor.FromFloat32(make([]float32, ir.PageSize*width), ir.PageSize, width), ir.Plain)
	}})
	check(t, err)
	// A binding of one index a token cannot start just anywhere.
	least := d.alignedStep(1, word)
	for _, c := range p.(*program).steps[0] {
		if rows := int(c.Push[3]); c.Cost > d.submitCost() && rows > least {
			t.Errorf("a dispatch of %d tokens costs %g, over the bound of %g", rows, c.Cost, d.submitCost())
		}
	}
}

func TestLostAndClosedDevices(t *testing.T) {
	d := open(t, Options{})
	p, call, err := ones(t, d, 1, 4, 32)
	check(t, err)
	check(t, p.Run(t.Context(), call))
	d.InjectLoss()
	if err := p.Run(t.Context(), call); !errors.Is(err, ir.ErrDeviceLost) {
		t.Errorf("a run on a lost device gave %v", err)
	}
	check(t, d.Close())
	if err := p.Run(t.Context(), call); !errors.Is(err, ir.ErrClosed) {
		t.Errorf("a run on a closed device gave %v", err)
	}
	if _, _, err := ones(t, d, 1, 4, 32); !errors.Is(err, ir.ErrClosed) {
		t.Errorf("compiling on a closed device gave %v", err)
	}
	check(t, p.Close())

	p, call, err = ones(t, open(t, Options{}), 1, 4, 32)
	check(t, err)
	check(t, p.Run(t.Context(), call))
	if got := codec.View[float32](call.Outputs[0]); got[3] < 31.999 || got[3] > 32.001 {
		t.Errorf("the reopened device gave %v, want 32", got)
	}
}

// novel is an op that the verifier accepts and no kernel serves.
type novel struct{ ir.Add }

func TestMissingOpIsNamed(t *testing.T) {
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(4)}})
	g, err := b.Finish(b.Add("layers.3.mix", novel{}, x, x))
	check(t, err)
	d := open(t, Options{})
	_, err = d.Compile(g, ir.CompileOptions{})
	if err == nil || !strings.Contains(err.Error(), "layers.3.mix") || !strings.Contains(err.Error(), "op novel") || d.Allocated() != 0 {
		t.Errorf("got %v, with %d bytes left allocated", err, d.Allocated())
	}
}

func TestPoolBeyondTheBindingLimit(t *testing.T) {
	d := open(t, Options{minimumLimits: true})
	b, err := d.Upload(t.Context(), tensor.FromFloat32(make([]float32, 1024), 1, 1024), ir.Plain)
	check(t, err)
	if err := b.Grow(32769); !errors.Is(err, ir.ErrOutOfMemory) || b.Rows() != 1 {
		t.Errorf("got %v and %d rows", err, b.Rows())
	}
}

func TestShaderDirReplacesOnlyItsOwnFiles(t *testing.T) {
	dir := t.TempDir()
	if _, err := Open(0, Options{ShaderDir: dir}); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("an empty folder gave %v", err)
	}
	code, err := shaders.SPIRV("matvec")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "matvec.spv"), code[:24], 0o600))
	d := open(t, Options{ShaderDir: dir, Tier: tierPortable})
	if _, _, err := ones(t, d, 1, 4, 32); err == nil || !strings.Contains(err.Error(), "matvec") {
		t.Errorf("a damaged replacement gave %v", err)
	}
	_, _, err = ones(t, d, 16, 4, 32)
	check(t, err)
}
