package gpu

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

const counterSize = 16

// counter is a program whose choice is one more than its id, until NaN in the last row of its table ends that.
// Its second id is never fed back, and must reach the second output.
func counter(t *testing.T, d *device) (*program, func(id, other int32) *ir.Call) {
	values := make([]float32, counterSize*counterSize)
	for i := range counterSize - 1 {
		values[i*counterSize+i+1] = 1
	}
	codec.View[int32](codec.Bytes(values))[len(values)-1] = -1
	var b ir.Builder
	table := tensor.FromFloat32(values, counterSize, counterSize)
	ids := b.Add("ids", ir.Input{Type: ir.Type{Format: ir.Index, Shape: ir.Fixed(2)}})
	g := oracle.Must(b.Finish(b.Add("next", ir.ArgMax{}, b.Add("row", ir.Embedding{}, b.Add("table", ir.Param{Source: table}), ids))))(t)
	buffer := oracle.Must(d.Upload(t.Context(), table, ir.Weights))(t)
	p := oracle.Must(d.Compile(g, ir.CompileOptions{Bind: func(*ir.Node, ir.Use) (ir.Buffer, error) { return buffer, nil }}))(t)
	return p.(*program), func(id, other int32) *ir.Call {
		return &ir.Call{Inputs: [][]byte{codec.Bytes([]int32{id, other})}, Outputs: [][]byte{make([]byte, 2*word)}}
	}
}

var firstID = []ir.Place{{Input: "ids"}}

func wantIDs(t *testing.T, call *ir.Call, want ...int32) {
	t.Helper()
	if got := codec.View[int32](call.Outputs[0])[:len(want)]; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestARunStartsBeforeTheLastIsRead(t *testing.T) {
	for _, discrete := range []bool{false, true} {
		d := open(t, Options{unchecked: true, forceDiscrete: discrete})
		p, call := counter(t, d)
		last := call(3, 3)
		check(t, p.Start(t.Context(), last, firstID, false))
		for id := int32(4); id < counterSize; id++ {
			next, between := call(0, id), call(1, 2)
			check(t, p.Start(t.Context(), next, firstID, true))
			wantIDs(t, last, 0, 0)
			if id%3 == 0 {
				check(t, p.Run(t.Context(), between))
				wantIDs(t, between, 2, 3)
			}
			check(t, p.Wait())
			wantIDs(t, last, id, id)
			last = next
		}
		// This one is given −1 for its id, and must leave the other row and the device whole.
		beyond := call(0, 8)
		check(t, errors.Join(p.Start(t.Context(), beyond, firstID, true), p.Wait(), p.Wait()))
		wantIDs(t, last, -1, -1)
		if got := codec.View[int32](beyond.Outputs[0])[1]; got != 9 {
			t.Errorf("beside an id of −1, 8 gave %d", got)
		}
	}
}

func TestStartedRunsAndTheirLifetimes(t *testing.T) {
	d, ctx := open(t, Options{unchecked: true}), t.Context()
	p, newCall := counter(t, d)
	call := newCall(1, 1)
	is := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("got the error %v, want %v", err, want)
		}
	}
	oracle.Refused(t, p.Wait(), "no run was started")
	oracle.Refused(t, p.Start(ctx, call, []ir.Place{{Input: "ids", Word: 2}}, false), "word 2 of ids")
	is(p.Start(ctx, call, firstID, true), ir.ErrCannotFollow)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	is(p.Start(cancelled, call, firstID, false), context.Canceled)

	check(t, errors.Join(p.Start(ctx, call, firstID, false), p.Start(ctx, call, firstID, true)))
	oracle.Refused(t, p.Start(ctx, call, firstID, true), "too many runs")
	if count := testing.AllocsPerRun(5, func() {
		check(t, errors.Join(p.Start(ctx, call, firstID, false), p.Start(ctx, call, firstID, true), p.Wait(), p.Wait()))
	}); count != 0 {
		t.Errorf("two runs allocate %v times", count)
	}
	wantIDs(t, call, 3, 2)

	// The validation layer reports anything that is freed while a run uses it.
	before := d.Allocated()
	closing, _ := counter(t, d)
	check(t, errors.Join(closing.Start(ctx, call, firstID, false), closing.plan.Steps[0].Inputs[0].Buffer.Close()))
	is(closing.Wait(), ir.ErrClosed)
	if check(t, closing.Close()); d.Allocated() != before {
		t.Errorf("%d bytes are still allocated", d.Allocated()-before)
	}
	check(t, errors.Join(p.Start(ctx, call, firstID, false), p.Start(ctx, call, firstID, true)))
	d.InjectLoss()
	is(p.Wait(), ir.ErrDeviceLost)
	is(p.Start(ctx, call, firstID, false), ir.ErrDeviceLost)
}
