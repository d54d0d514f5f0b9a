package driver

import (
	"cmp"
	"context"
)

// A started recording stays on the queue while nobody has the turn. Later commands follow it, because each batch opens
// with a barrier against all earlier work. The host calls settle before it frees or touches memory.

// Start submits the commands and returns without waiting for them, unless their last run is still on the queue.
// It allocates nothing.
func (r *Recording) Start(ctx context.Context) error {
	d := r.device
	if err := d.turn.takeUnlessDone(ctx); err != nil {
		return err
	}
	defer d.turn.give()
	if err := cmp.Or(r.ready(), d.usable(), ctx.Err()); err != nil {
		return err
	}
	buffers := r.commands.buffers
	for i := range buffers {
		fence := &r.fence
		if i < len(buffers)-1 {
			fence = nil // the last one's signal covers all before it
		}
		if err := d.submit(&buffers[i], fence); err != nil {
			d.vk.DeviceWaitIdle(d.handle) // those already submitted have no fence
			return err
		}
	}
	r.started = len(buffers) > 0
	return nil
}

// Wait returns when the run that Start began has ended. Runs that were started after it may go on.
func (r *Recording) Wait() error {
	d := r.device
	d.turn.take()
	defer d.turn.give()
	return cmp.Or(r.ready(), d.usable())
}

// finish waits for a started run. A failure loses the device, so a caller with no error to return may drop it.
func (r *Recording) finish() error {
	if !r.started {
		return nil
	}
	r.started = false
	return r.device.wait(&r.fence)
}

// settle waits for every started run.
func (d *Device) settle() {
	for r := range d.recordings {
		_ = r.finish()
	}
}
