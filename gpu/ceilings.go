package gpu

import (
	"context"
	"fmt"
	"time"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/stopwatch"
)

var _ ir.Measurer = (*device)(nil)

// resultBytes is the room for what a workload leaves to be checked.
const resultBytes = 16 << 20

// workload is work that comes in units, and whose results are known.
type workload struct {
	least, most int // units
	// each is the bytes, operations or dispatches in a unit.
	each float64
	// prepare, if set, is run first and not timed.
	prepare, commands func(units int) []driver.Command
	// results returns how many words the commands leave, and what each must be.
	results func(units int) (count int, want func(i int) uint32)
}

// meter measures a device's ceilings.
type meter struct {
	*device
	results *driver.Buffer
}

func (d *device) Ceilings(ctx context.Context) (ir.Ceilings, error) {
	d.mu.Lock() // which keeps programs from running meanwhile
	defer d.mu.Unlock()
	results, err := d.NewBuffer(resultBytes, driver.Local)
	if err != nil {
		return ir.Ceilings{}, translate(err)
	}
	defer results.Close()
	c, err := meter{d, results}.ceilings(ctx)
	return c, translate(err)
}

func (m meter) ceilings(ctx context.Context) (ir.Ceilings, error) {
	c := ir.Ceilings{Peaks: map[ir.Arithmetic]float64{}}
	var err error
	if c.Bandwidth, err = m.bandwidth(ctx); err != nil {
		return ir.Ceilings{}, fmt.Errorf("measuring the memory bandwidth: %w", err)
	}
	for _, p := range m.peaks() {
		if c.Peaks[p.arithmetic], err = m.rate(ctx, p.build); err != nil {
			return ir.Ceilings{}, fmt.Errorf("measuring the %s peak: %w", p.arithmetic, err)
		}
	}
	dispatches, err := m.rate(ctx, m.dispatching)
	if err != nil {
		return ir.Ceilings{}, fmt.Errorf("measuring the cost of a dispatch: %w", err)
	}
	c.Dispatch = time.Duration(float64(time.Second) / dispatches)
	return c, nil
}

// rate returns the best rate of a workload on the device's clock, once the results of its last run are found right.
func (m meter) rate(ctx context.Context, build func() (workload, error)) (float64, error) {
	w, err := build()
	if err != nil {
		return 0, err
	}
	var recording *driver.TimedRecording
	recorded := 0
	discard := func() {
		if recording != nil {
			recording.Close()
		}
	}
	defer discard()
	rate, err := stopwatch.BestRate(ctx, w.least, max(w.most, 1), func(units int) (_ time.Duration, err error) {
		if units != recorded {
			discard()
			if recording, err = m.stage(ctx, w, units); err != nil {
				return 0, err
			}
			recorded = units
		}
		intervals, err := recording.Time(ctx)
		if err != nil {
			return 0, err
		}
		return intervals[0].End - intervals[0].Start, nil
	})
	if err != nil {
		return 0, err
	}
	return rate * w.each, m.verify(w, recorded)
}

// stage clears the results, prepares a workload and records it.
func (m meter) stage(ctx context.Context, w workload, units int) (*driver.TimedRecording, error) {
	err := m.Fill(m.results, 0)
	if err == nil && w.prepare != nil {
		err = m.runOnce(ctx, w.prepare(units))
	}
	if err != nil {
		return nil, err
	}
	return m.RecordTimed([][]driver.Command{w.commands(units)}, m.submitCost())
}

func (m meter) verify(w workload, units int) error {
	count, want := w.results(units)
	got := make([]uint32, count)
	if err := m.Read(m.results, 0, codec.Bytes(got)); err != nil {
		return err
	}
	for i := range got {
		if got[i] != want(i) {
			return fmt.Errorf("%s gave %#x for result %d, not %#x", m.Name, got[i], i, want(i))
		}
	}
	return nil
}

// command returns a dispatch of one workgroup of a shader that binds the results and then others.
func (m meter) command(spec driver.PipelineSpec, others ...driver.Range) (c driver.Command, err error) {
	c = driver.Command{
		Label: spec.Name, Groups: [3]int{1, 1, 1},
		Bindings: append([]driver.Range{{Buffer: m.results, Size: resultBytes, Write: true}}, others...),
	}
	spec.Bindings = len(c.Bindings)
	if spec.SPIRV, err = m.shader(spec.Name); err == nil {
		c.Pipeline, err = m.Pipeline(spec)
	}
	return c, err
}
