package runtime

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

func TestClose(t *testing.T) {
	m, d, s := loaded(t, "gpu")
	other, inner := oracle.Must(d.Load(t.Context(), scaler(t, 5)))(t), m.devices[0]
	oracle.Must(0, errors.Join(scales(t, s, 1, 3), scales(t, other, 1, 5), s.Close(), s.Close()))(t)
	oracle.Must(d.Run(t.Context(), scaler(t, 7), tensors{"x": ramp(1, 1)}))(t)
	if inner.buffers != 1 || inner.programs != 1 || s.Bytes() != 0 || other.Bytes() != 16 {
		t.Errorf("one session holds %d buffers and %d programs; sizes are %d and %d", inner.buffers, inner.programs, s.Bytes(), other.Bytes())
	}
	expectError(t, scales(t, s, 1, 3), ErrClosed)
	oracle.Must(0, errors.Join(scales(t, other, 1, 5), d.Close(), d.Close()))(t)
	expectError(t, scales(t, other, 1, 5), ErrClosed)
	expectError(t, other.GrowState(t.Context(), 32), ErrClosed)
	expectError(t, second(d.Load(t.Context(), scaler(t, 5))), ErrClosed)
	if oracle.Must(0, other.Close())(t); inner.closes != 1 || len(m.devices) != 1 || d.Info().ID != "gpu:0" {
		t.Errorf("%d devices were opened, and the first closed %d times", len(m.devices), inner.closes)
	}
}

func TestAFailedLoadNamesTheParameterAndFreesTheRest(t *testing.T) {
	m := &machine{}
	bad := tensor.FromFloat32([]float32{1, 2, 3, 1e9}, 2, 2)
	var b graph.Builder
	x := b.Linear("first", b.Input("x", tensor.F32, graph.Size(2)), b.Param("good", ramp(2, 1)), graph.Value{})
	w := b.Param("layers.1.w", oracle.Must(quant.Lazy(bad, tensor.Format{Code: tensor.F16}, quant.MinMax))(t))
	g := oracle.Must(b.Build(b.Linear("second", x, w, graph.Value{})))(t)
	oracle.Refused(t, second(oracle.Must(m.open("cpu"))(t).Load(t.Context(), g)), "layers.1.w: row 1, column 1")
	if m.devices[0].buffers != 0 {
		t.Errorf("%d buffers are open", m.devices[0].buffers)
	}
}

func TestFewProgramsServeAllSizes(t *testing.T) {
	m, _, s := loaded(t, "gpu")
	for rows := range 257 {
		oracle.Must(0, errors.Join(scales(t, s, rows, 3), scales(t, s, 1, 3)))(t)
	}
	if inner := m.devices[0]; inner.compiled != 9 || inner.programs != maxPrograms {
		t.Errorf("%d programs were compiled and %d are open, want 9 and %d", inner.compiled, inner.programs, maxPrograms)
	}
}

func TestRunIntoGivesOnlyWhatIsAskedAndAllocatesNothing(t *testing.T) {
	s := oracle.Must(device(t, "cpu").Load(t.Context(), scaler(t, 3)))(t)
	for name, factor := range map[string]float32{"y": 3, "twice": 2} {
		out, long, short := tensors{name: {}}, tensors{"x": ramp(8, 1)}, tensors{"x": ramp(3, 1)}
		allocations := testing.AllocsPerRun(20, func() {
			if err := errors.Join(s.RunInto(t.Context(), long, out), s.RunInto(t.Context(), short, out)); err != nil {
				t.Fatal(err)
			}
		})
		if allocations != 0 || !reflect.DeepEqual(out, tensors{name: ramp(3, factor)}) {
			t.Errorf("%v allocations gave %v, with %s = %+v", allocations, slices.Collect(maps.Keys(out)), name, out[name])
		}
	}
}

func TestAnOutputMayBeTheNextInput(t *testing.T) {
	for _, name := range deviceNames {
		t.Run(name, func(t *testing.T) {
			s, x := oracle.Must(device(t, name).Load(t.Context(), scaler(t, 3)))(t), ramp(3, 1)
			for range 2 {
				oracle.Must(0, s.RunInto(t.Context(), tensors{"x": x}, tensors{"y": x}))(t)
			}
			if !reflect.DeepEqual(x, ramp(3, 9)) {
				t.Errorf("got %v", oracle.Floats(x))
			}
		})
	}
}

func TestBadCallsAreExplainedAndHarmless(t *testing.T) {
	var b graph.Builder
	rows := b.Embedding("rows", b.Param("table", ramp(3, 1)), b.Input("ids", tensor.Int32, graph.Symbol("m")))
	s := load(t, device(t, "cpu"), &b, b.Add("y", rows, b.Input("x", tensor.F32, graph.Symbol("m"), graph.Size(2))))
	x, ids, four := ramp(2, 1), tensor.FromInt32([]int32{0, 1}), make([]float32, 4)
	for want, in := range map[string]tensors{
		"input ids (int32 [m]) is missing":                      nil,
		"input x (f32 [m 2]) is missing":                        {"ids": ids, "x": nil},
		`the graph has no input "z"`:                            {"ids": ids, "x": x, "z": x},
		"input ids must be int32 [m], not f32 [4]":              {"ids": tensor.FromFloat32(four), "x": x},
		"input x must be f32 [m 2], not f32 [4]":                {"ids": ids, "x": tensor.FromFloat32(four)},
		"input x must be f32 [m 2] with 2 on axis 0, not [3 2]": {"ids": ids, "x": ramp(3, 1)},
		"input x must be f32 [m 2] with 2 on axis 1, not [2 1]": {"ids": ids, "x": tensor.FromFloat32(four[:2], 2, 1)},
		"input x: a f32 tensor of shape [2 2] needs 16 bytes":   {"ids": ids, "x": tensor.FromFloat32(four[:3], 2, 2)},
		"input ids: format has no known code type":              {"ids": {}, "x": x},
		"ids[1] is 3, but table has 3 rows":                     {"ids": tensor.FromInt32([]int32{0, 3}), "x": x},
	} {
		oracle.Refused(t, second(s.Run(t.Context(), in)), want)
	}
	good := tensors{"ids": ids, "x": x}
	oracle.Refused(t, s.RunInto(t.Context(), good, tensors{"rows": {}}), `no output "rows": it gives y`)
	oracle.Refused(t, s.RunInto(t.Context(), good, tensors{"y": nil}), "output y is nil")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expectError(t, second(s.Run(ctx, good)), context.Canceled)
	expectError(t, second(s.device.Load(ctx, scaler(t, 3))), context.Canceled)
	if got := oracle.Must(s.Run(t.Context(), good))(t)["y"]; !reflect.DeepEqual(got, ramp(2, 2)) {
		t.Errorf("the next run gave %v", oracle.Floats(got))
	}
}

// Goroutines share one session and load their own, until one of them closes the device under the rest.
func TestConcurrentUse(t *testing.T) {
	for _, name := range deviceNames {
		t.Run(name, func(t *testing.T) {
			d := device(t, name)
			shared := oracle.Must(d.Load(t.Context(), scaler(t, 3)))(t)
			var wg sync.WaitGroup
			for i := range 6 {
				g := scaler(t, float32(i+1))
				wg.Go(func() {
					for round := range 12 {
						own, err := d.Load(t.Context(), g)
						for _, err := range []error{err, scales(t, shared, i+round, 3), scales(t, own, 2, float32(i+1)), own.Close()} {
							if err != nil && (i == 0 || !errors.Is(err, ErrClosed)) {
								t.Error(err)
							}
						}
						_, _, _ = d.Info(), d.Reason(), shared.Bytes()
					}
					if i == 0 {
						if err := d.Close(); err != nil {
							t.Error(err)
						}
					}
				})
			}
			wg.Wait()
			expectError(t, scales(t, shared, 1, 3), ErrClosed)
		})
	}
}

// Each method gets zero values for all its arguments, and then for all but the context.
func TestNilAndZeroValuesGiveErrors(t *testing.T) {
	for _, ctx := range []context.Context{nil, t.Context()} {
		_, d, s := loaded(t, "cpu")
		for _, receiver := range []any{(*Device)(nil), &Device{}, (*Session)(nil), &Session{}, s, d} {
			v := reflect.ValueOf(receiver)
			for i := v.NumMethod() - 1; i >= 0; i-- { // so that Close comes late
				method, name := v.Method(i), v.Type().Method(i).Name
				var args []reflect.Value
				for in := range method.Type().Ins() {
					if args = append(args, reflect.Zero(in)); in == reflect.TypeFor[context.Context]() && ctx != nil {
						args[len(args)-1] = reflect.ValueOf(ctx)
					}
				}
				results := method.Call(args)
				mustFail := len(args) > 0 && (name != "GrowState" && name != "Variables" || receiver != s || ctx == nil) || name == "ResetTuning" && receiver != d
				if err, _ := results[len(results)-1].Interface().(error); (err != nil) != mustFail {
					t.Errorf("%T.%s gave the error %v", receiver, name, err)
				}
			}
		}
		oracle.Refused(t, second(d.Load(t.Context(), &graph.Graph{})), "not built")
	}
}
