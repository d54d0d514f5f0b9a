package split

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

// failing is a device whose uploads or runs fail while it has an error for them.
type failing struct {
	ir.Device
	upload, run error
}

func (d *failing) Upload(ctx context.Context, src tensor.Source, use ir.Use) (ir.Buffer, error) {
	if d.upload != nil {
		return nil, d.upload
	}
	return d.Device.Upload(ctx, src, use)
}

func (d *failing) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	p, err := d.Device.Compile(g, opts)
	if err != nil || d.run == nil {
		return p, err
	}
	return failingProgram{p, d.run}, nil
}

type failingProgram struct {
	ir.Program
	err error
}

func (p failingProgram) Run(context.Context, *ir.Call) error { return p.err }

// asProcesses has goroutines stand for the processes of a job.
func asProcesses(t *testing.T, work func(rank int, own *failing, d ir.Device)) {
	var all sync.WaitGroup
	for rank, group := range collective.Local(2) {
		all.Go(func() {
			own := &failing{Device: reference.New()}
			d := oracle.Must(oracle.Must(Meet(t.Context(), group))(t).Join(t.Context(), own))(t)
			defer d.Close()
			work(rank, own, d)
		})
	}
	all.Wait()
}

func TestConcurrentRanksTakeTheFirstOnesInputsAndShareTheirFaults(t *testing.T) {
	g := feedForward(t)
	want := oracle.Must(evaluate(t.Context(), reference.New(), g, oracle.Seeded(0, 1, 3, 8)))(t)
	asProcesses(t, func(rank int, own *failing, d ir.Device) {
		x := oracle.Seeded(uint64(rank), 1, 3, 8)
		if rank == 1 {
			own.upload = ir.ErrOutOfMemory
		}
		_, err := evaluate(t.Context(), d, g, x)
		if oracle.Refused(t, err, "rank 1: ", "up.weight"); !errors.Is(err, ir.ErrOutOfMemory) {
			t.Errorf("rank %d got %v after rank 1 ran out of memory", rank, err)
		}
		if own.upload = nil; rank == 0 {
			own.run = ir.ErrDeviceLost
		}
		if _, err := evaluate(t.Context(), d, g, x); !errors.Is(err, ir.ErrDeviceLost) {
			t.Errorf("rank %d got %v after rank 0 lost its device", rank, err)
		}
		own.run = nil
		agree(t, "the run after the faults", oracle.Must(evaluate(t.Context(), d, g, x))(t), want)
	})
}

func TestRanksWithDifferentGraphsSaySo(t *testing.T) {
	asProcesses(t, func(rank int, _ *failing, d ir.Device) {
		var b ir.Builder
		g := oracle.Must(b.Finish(b.Add("y", ir.Linear{}, input(&b, "x", ir.Float, 1, 2), b.Add("w", ir.Param{Source: oracle.Seeded(1, 1, 4+rank, 2)}))))(t)
		_, err := evaluate(t.Context(), d, g, oracle.Seeded(1, 1, 1, 2))
		oracle.Refused(t, err, "not doing the same work")
	})
}

func TestARunAfterACancelledOneIsRight(t *testing.T) {
	d, g, x := New(ByTensor(2), references(2)), feedForward(t), oracle.Seeded(0, 1, 3, 8)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := evaluate(ctx, d, g, x); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	agree(t, "the next run", oracle.Must(evaluate(t.Context(), d, g, x))(t), oracle.Must(evaluate(t.Context(), reference.New(), g, x))(t))
}

func TestALostDeviceLeavesNoGoroutineWaiting(t *testing.T) {
	lost := &failing{Device: reference.New(), run: ir.ErrDeviceLost}
	d := New(ByTensor(3), []ir.Device{reference.New(), lost, reference.New()})
	if _, err := evaluate(t.Context(), d, feedForward(t), oracle.Seeded(0, 1, 3, 8)); !errors.Is(err, ir.ErrDeviceLost) {
		t.Errorf("got %v", err)
	}
}
