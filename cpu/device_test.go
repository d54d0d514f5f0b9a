package cpu

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

func TestOptions(t *testing.T) {
	info := open(t, Options{}).Info()
	if info.ID != "cpu" || info.Kind != "cpu" || info.Name == "" || info.ActivationGroup != 32 || info.Tiers[len(info.Tiers)-1] != "go" {
		t.Errorf("info is %+v", info)
	}
	if tiers := open(t, Options{Tier: "go"}).Info().Tiers; !slices.Equal(tiers, []string{"go"}) {
		t.Errorf("the go tier lists %v", tiers)
	}
	if _, err := New(Options{Tier: "mmx"}); err == nil || !strings.Contains(err.Error(), `"mmx": it has `+strings.Join(info.Tiers, ", ")) {
		t.Errorf("an unknown tier gave %v", err)
	}
	for _, threads := range []int{-1, 1 << 30} {
		if _, err := New(Options{Threads: threads}); err == nil {
			t.Errorf("%d threads were accepted", threads)
		}
	}
}

// described is a source too large to exist.
type described struct {
	format tensor.Format
	shape  []int
}

func (d described) Describe() (tensor.Format, []int) { return d.format, d.shape }

func (d described) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	return tensor.New(d.format, hi-lo, d.shape[1])
}

func TestWeightsStayPacked(t *testing.T) {
	d := open(t, Options{})
	for code := tensor.Int1; code <= tensor.F32; code++ {
		formats := []tensor.Format{{Code: code}}
		if !code.IsFloat() {
			formats = nil
			for _, block := range []tensor.Block{{}, {Rows: 1}, {Rows: 1, Cols: 32}, {Rows: 128, Cols: 128}} {
				f := tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: block}
				if formats = append(formats, f); code.IsInt() {
					f.Shift = tensor.ZeroPoint
					formats = append(formats, f)
					if f.Shift = tensor.Offset; block.Rows == 1 {
						formats = append(formats, f)
					}
				}
			}
		}
		for _, f := range formats {
			b := must(d.Upload(t.Context(), described{f, []int{576, 576}}, ir.Weights))(t)
			if want := must(f.Layout(576, 576))(t).Bytes(); b.Bytes() < want || b.Bytes() > want+want/20 {
				t.Errorf("%v takes %d bytes for %d", f, b.Bytes(), want)
			}
		}
	}
}

func TestPublishedFormatsTakeTheirOwnSize(t *testing.T) {
	d := open(t, Options{})
	for name, f := range published() {
		b := must(d.Upload(t.Context(), described{f, []int{576, 1536}}, ir.Weights))(t)
		if want := must(f.Layout(576, 1536))(t).Bytes(); b.Bytes() < want || b.Bytes() > want+kernel.Lanes {
			t.Errorf("%s takes %d bytes for %d", name, b.Bytes(), want)
		}
	}
}

func TestAZeroPointBelowTheCodesIsRefused(t *testing.T) {
	w := quantized(t, grouped(tensor.Int4, 32, tensor.ZeroPoint, tensor.F16), 3, 64)
	codec.View[int8](w.Zeros)[4] = -9
	_, err := open(t, Options{}).Upload(t.Context(), w, ir.Weights)
	oracle.Refused(t, err, "the zero point -9 is below every int4 code")
}

func TestOutOfMemory(t *testing.T) {
	d := open(t, Options{})
	if _, err := d.Upload(t.Context(), described{ir.Float, []int{1 << 24, 1 << 24}}, ir.Weights); !errors.Is(err, ir.ErrOutOfMemory) {
		t.Errorf("uploading a petabyte gave %v", err)
	}
	state := must(d.Upload(t.Context(), described{ir.Float, []int{16, 64}}, ir.Plain))(t)
	if err := state.Grow(1 << 42); !errors.Is(err, ir.ErrOutOfMemory) || state.Rows() != 16 {
		t.Errorf("growing to a petabyte gave %v and %d rows", err, state.Rows())
	}
	g := product(t, "int4", 64, 64, 1)
	p, call, buffers := load(t, d, g, 3)
	bind := func(*ir.Node, ir.Use) (ir.Buffer, error) { return buffers[0], nil }
	if _, err := d.Compile(g, ir.CompileOptions{Sizes: map[string]int{"m": 1 << 42}, Bind: bind}); !errors.Is(err, ir.ErrOutOfMemory) {
		t.Errorf("compiling for a petabyte gave %v", err)
	}
	if err := p.Run(t.Context(), call); err != nil {
		t.Errorf("the device did not survive: %v", err)
	}
}

func TestUseAfterClose(t *testing.T) {
	g := product(t, "int4", 64, 64, 1)
	for _, closed := range []string{"buffer", "program", "device"} {
		d := open(t, Options{})
		p, call, buffers := load(t, d, g, 3)
		closer := map[string]func() error{"buffer": buffers[0].Close, "program": p.Close, "device": d.Close}[closed]
		if err := errors.Join(closer(), closer()); err != nil {
			t.Fatal(err)
		}
		errs := []error{p.Run(t.Context(), call)}
		if closed != "program" {
			_, err := d.Compile(g, ir.CompileOptions{
				Sizes: map[string]int{"m": 1}, Bind: func(*ir.Node, ir.Use) (ir.Buffer, error) { return buffers[0], nil },
			})
			errs = append(errs, err, buffers[0].Grow(100))
		}
		if closed == "device" {
			_, err := d.Upload(t.Context(), tensor.FromFloat32([]float32{1}), ir.Plain)
			errs = append(errs, err)
		}
		for i, err := range errs {
			if !errors.Is(err, ir.ErrClosed) {
				t.Errorf("call %d after closing the %s gave %v", i, closed, err)
			}
		}
		if err := errors.Join(p.Close(), buffers[0].Close()); err != nil || d.(*device).arena.Data != nil {
			t.Errorf("closing the rest gave %v, or kept the arena", err)
		}
	}
}

func TestWrongBuffersAreRefused(t *testing.T) {
	d, g := open(t, Options{}), product(t, "f32", 64, 64, 1)
	for name, b := range map[string]ir.Buffer{
		"none":           nil,
		"another device": must(open(t, Options{}).Upload(t.Context(), described{ir.Float, []int{64, 64}}, ir.Weights))(t),
		"another shape":  must(d.Upload(t.Context(), described{ir.Float, []int{16, 64}}, ir.Weights))(t),
		"another use":    must(d.Upload(t.Context(), described{ir.Float, []int{64, 64}}, ir.Plain))(t),
	} {
		_, err := d.Compile(g, ir.CompileOptions{Sizes: map[string]int{"m": 1}, Bind: func(*ir.Node, ir.Use) (ir.Buffer, error) { return b, nil }})
		if err == nil || !strings.Contains(err.Error(), "w0") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestProgramsShareAnArena(t *testing.T) {
	d, g := open(t, Options{}), product(t, "int4", 64, 64, 2)
	small, call, _ := load(t, d, g, 3)
	must(0, small.Run(t.Context(), call))(t)
	want := slices.Clone(call.Outputs[0])
	large, largeCall, _ := load(t, d, g, 300)
	must(0, errors.Join(large.Run(t.Context(), largeCall), small.Run(t.Context(), call)))(t)
	if !slices.Equal(call.Outputs[0], want) || len(d.(*device).arena.Data) != large.(*program).arenaBytes {
		t.Error("the small program changed, or the arena is not the large one's")
	}
}

func TestCancellingStopsARun(t *testing.T) {
	p, call, _ := load(t, open(t, Options{}), product(t, "int4", 64, 64, 5), 3)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	steps := 0
	call.Watch = func(*ir.Step, ir.Probe) error {
		steps++
		cancel()
		return nil
	}
	if err := p.Run(ctx, call); !errors.Is(err, context.Canceled) || steps != 1 {
		t.Errorf("got %v after %d steps", err, steps)
	}
}

func TestAWrongTierIsDropped(t *testing.T) {
	twins := kernel.Sets()[len(kernel.Sets())-1]
	fast, broken := *twins, *twins
	fast.Name, broken.Name, broken.SiLU = "fast", "broken", twins.GELU
	for forced, want := range map[string]int{"": 1, "broken": 3, "fast": 3} {
		var log strings.Builder
		sets := soundSets([]*kernel.Set{&fast, &broken, twins}, Options{Tier: forced, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if len(sets) != want || !strings.Contains(log.String(), "broken tier gives wrong results in SiLU") {
			t.Errorf("forcing %q left %d tiers, and logged %q", forced, len(sets), log.String())
		}
	}
	// A routine that cannot run at all.
	broken.SiLU = nil
	if sets := soundSets([]*kernel.Set{&broken, twins}, Options{Tier: "go"}); sets[len(sets)-1] != twins {
		t.Error("the forced tier is gone")
	}
}
