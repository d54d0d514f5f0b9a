package runtime

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// rotation has the output "next", which takes ids 0, 1 and 2 to 1, 2 and 0, and another that gathers from an input.
func rotation(t *testing.T) *graph.Graph {
	var b ir.Builder
	ids := b.Add("ids", ir.Input{Type: ir.Type{Format: ir.Index, Shape: []ir.Dim{{Symbol: "n"}}}})
	table := b.Add("table", ir.Param{Source: tensor.FromFloat32([]float32{0, 1, 0, 0, 0, 1, 1, 0, 0}, 3, 3)})
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(3, 2)}})
	return seal(oracle.Must(b.Finish(b.Add("next", ir.ArgMax{}, b.Add("row", ir.Embedding{}, table, ids)), b.Add("gathered", ir.Gather{}, x, ids)))(t))
}

func TestAnInputThatIsNotNeededMayBeLeftOut(t *testing.T) {
	s := oracle.Must(device(t, "cpu").Load(t.Context(), rotation(t)))(t)
	in, out := tensors{"ids": tensor.FromInt32([]int32{2})}, tensors{"gathered": {}}
	oracle.Must(0, s.RunInto(t.Context(), in, tensors{"next": {}}))(t)
	oracle.Must(0, s.RunInto(t.Context(), tensors{"ids": in["ids"], "x": ramp(3, 1)}, out))(t)
	oracle.Refused(t, s.RunInto(t.Context(), in, out), "input x", "is missing")
}

func TestStartedRuns(t *testing.T) {
	d := device(t, "gpu")
	s := oracle.Must(d.Load(t.Context(), rotation(t)))(t)
	q, out := &ir.Queue{Feedback: []ir.Place{{Input: "ids"}}}, tensors{"next": {}}
	ctx := ir.WithQueue(t.Context(), q)
	start := func(follows bool, ids ...int32) error {
		q.Follows = follows
		return s.RunInto(ctx, tensors{"ids": tensor.FromInt32(ids)}, out)
	}
	wait := func(want int32) {
		t.Helper()
		if oracle.Must(0, q.Waiter.Wait())(t); !slices.Equal(codec.View[int32](out["next"].Data), []int32{want}) {
			t.Fatalf("got %v, want %d", out["next"].Data, want)
		}
	}
	oracle.Refused(t, s.RunInto(ctx, tensors{"ids": tensor.FromInt32([]int32{0}), "x": ramp(3, 1)}, tensors{"gathered": {}}), "cannot be fed back")
	expectError(t, start(true, 0), ir.ErrCannotFollow)
	oracle.Must(0, start(false, 1))(t)
	expectError(t, start(true, 0, 0), ir.ErrCannotFollow) // another bucket
	oracle.Must(0, start(true, 0))(t)
	// Another session comes and goes meanwhile.
	oracle.Must(d.Run(t.Context(), rotation(t), tensors{"ids": tensor.FromInt32([]int32{0}), "x": ramp(3, 1)}))(t)
	wait(2)
	wait(0)

	oracle.Must(0, start(false, 1))(t)
	d.opts.Logger = slog.New(slog.DiscardHandler) // the reload is a warning
	d.inner.(interface{ InjectLoss() }).InjectLoss()
	expectError(t, q.Waiter.Wait(), ErrDeviceLost)
	expectError(t, start(true, 0), ir.ErrCannotFollow)
	oracle.Must(0, start(false, 0))(t)
	wait(1)
}
