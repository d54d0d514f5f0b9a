package runtime

import (
	"context"
	"errors"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

// averager returns a session whose one token attends evenly to 256 rows of 0.5, and a run that checks the result.
func averager(t *testing.T, d *Device) (*Session, func(context.Context) error) {
	const rows, width = 256, 16
	halves, pages := make([]float32, rows*width), make([]int32, rows/ir.PageSize)
	for i := range halves {
		halves[i], pages[i%len(pages)] = 0.5, int32(i%len(pages))
	}
	inputs := tensors{
		"q": tensor.FromFloat32(halves[:width], 1, width), "pages": tensor.FromInt32(pages),
		"firsts": tensor.FromInt32([]int32{0}), "lengths": tensor.FromInt32([]int32{rows}),
	}
	var b ir.Builder
	input := func(name string) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: inputs[name].Format, Shape: ir.Fixed(inputs[name].Shape...)}})
	}
	pool := b.Add("pool", ir.State{Code: tensor.F32, Cols: width, Initial: tensor.FromFloat32(halves, rows, width)})
	y := b.Add("y", ir.Attention{Heads: 1, KVHeads: 1, HeadDim: width, Scale: 1}, input("q"), pool, pool, input("pages"), input("firsts"), input("lengths"))
	s := oracle.Must(d.Load(t.Context(), seal(oracle.Must(b.Finish(y))(t))))(t)
	return s, func(ctx context.Context) error {
		out, err := s.Run(ctx, inputs)
		if err != nil {
			return err
		}
		return bound.Compare(oracle.Floats(out["y"]), halves[:width], func(int) float64 { return 1e-5 })
	}
}

func TestTuneIsRememberedUntilReset(t *testing.T) {
	device(t, "gpu")
	testenv.OwnCache(t)
	portable := func() *Device {
		d := oracle.Must(Open(Options{Device: "gpu", Tier: "portable"}))(t)
		t.Cleanup(func() { d.Close() })
		return d
	}
	s, run := averager(t, portable())
	// The context ends after the first phase.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got := oracle.Must(s.Tune(ctx, []TunePhase{{Prepare: run, Run: run}, {Prepare: func(context.Context) error { cancel(); return nil }, Run: run}}))(t)
	if !got.OK || got.Complete || len(got.Shapes) != 1 || got.Shapes[0].Node != "y" || got.Shapes[0].Winner == "" || len(got.Shapes[0].Variants) < 2 {
		t.Fatalf("got %+v", got)
	}
	for _, v := range got.Shapes[0].Variants {
		if v.Seconds <= 0 {
			t.Errorf("got %+v", v)
		}
	}
	oracle.Must(0, run(t.Context()))(t)
	later := portable()
	if count := later.Info().Limits["tuned_shapes"]; count != 1 {
		t.Errorf("a later run has %d tuned shapes", count)
	}
	oracle.Must(0, later.ResetTuning())(t)
	if count := portable().Info().Limits["tuned_shapes"]; count != 0 {
		t.Errorf("%d tuned shapes outlived a reset", count)
	}
	failure := errors.New("the phase's own")
	if _, err := s.Tune(t.Context(), []TunePhase{{Run: func(context.Context) error { return failure }}}); !errors.Is(err, failure) {
		t.Errorf("a failing phase gave %v", err)
	}
}

func TestTuneSparesStartedRuns(t *testing.T) {
	s := oracle.Must(device(t, "gpu").Load(t.Context(), rotation(t)))(t)
	q, out := &ir.Queue{Feedback: []ir.Place{{Input: "ids"}}}, tensors{"next": {}}
	start := func(follows bool) {
		q.Follows = follows
		oracle.Must(0, s.RunInto(ir.WithQueue(t.Context(), q), tensors{"ids": tensor.FromInt32([]int32{1})}, out))(t)
	}
	start(false)
	old := s.started
	oracle.Must(s.Tune(t.Context(), []TunePhase{{Run: func(context.Context) error { return nil }}}))(t)
	start(true)
	for _, want := range []int32{2, 0} {
		if oracle.Must(0, q.Waiter.Wait())(t); codec.View[int32](out["next"].Data)[0] != want {
			t.Errorf("got %v, want %d", out["next"].Data, want)
		}
	}
	if start(false); s.started == old {
		t.Error("a program from before the tuning is still in use")
	}
}

func TestTheCPUHasNothingToTune(t *testing.T) {
	d := device(t, "cpu")
	s, _ := averager(t, d)
	phases := []TunePhase{{Run: func(context.Context) error { return errors.New("it ran") }}}
	if got := oracle.Must(s.Tune(t.Context(), phases))(t); !got.OK || !got.Complete || len(got.Shapes) > 0 {
		t.Errorf("got %+v", got)
	}
	oracle.Refused(t, second(s.Tune(t.Context(), []TunePhase{{}})), "something to run")
	oracle.Must(0, errors.Join(d.ResetTuning(), d.Close()))(t)
	if _, err := s.Tune(t.Context(), phases); !errors.Is(err, ErrClosed) || !errors.Is(d.ResetTuning(), ErrClosed) {
		t.Errorf("a closed session gave %v", err)
	}
}
