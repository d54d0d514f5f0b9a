package driver

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// Recording is a list of commands, ready to run any number of times.
type Recording struct {
	device      *Device
	commands    commandPool
	descriptors vk.DescriptorPool
	uses        []use
	stamps      *stamps  // nil unless it is timed
	fence       vk.Fence // of a started run
	started     bool
	closed      bool
}

// use is a buffer that a recording needs, and the first command that does.
type use struct {
	buffer *Buffer
	label  string
}

// Record checks and records commands, which then act as if they ran one by one. So that no submit trips the system's
// watchdog, each holds commands that cost at most maxCostPerSubmit in all, or one that costs more. 0 is no bound.
func (d *Device) Record(commands []Command, maxCostPerSubmit float64) (*Recording, error) {
	return d.newRecording(commands, maxCostPerSubmit, nil)
}

func (d *Device) newRecording(commands []Command, maxCostPerSubmit float64, stamps *stamps) (*Recording, error) {
	d.turn.take()
	defer d.turn.give()
	if d.closed {
		return nil, d.usable()
	}
	r := &Recording{device: d, stamps: stamps}
	steps, seen := make([]step, len(commands)), map[*Buffer]bool{}
	for i, c := range commands {
		var err error
		if steps[i], err = d.checkCommand(c); err != nil {
			return nil, fmt.Errorf("%s (command %d): %w", c.Label, i, err)
		}
		for _, b := range c.Bindings {
			if !seen[b.Buffer] {
				seen[b.Buffer] = true
				r.uses = append(r.uses, use{b.Buffer, c.Label})
			}
		}
	}
	if err := r.record(commands, steps, maxCostPerSubmit); err != nil {
		r.destroy()
		return nil, fmt.Errorf("recording %d commands: %w", len(commands), err)
	}
	d.recordings[r] = struct{}{}
	return r, nil
}

func (r *Recording) record(commands []Command, steps []step, maxCost float64) error {
	d := r.device
	sets, err := r.bind(commands, steps)
	if err != nil {
		return err
	}
	if r.stamps != nil {
		r.stamps.separate(steps, maxCost)
		if err := r.stamps.create(d); err != nil {
			return err
		}
	}
	batches := plan(steps, maxCost)
	if err := r.commands.create(d, len(batches)); err != nil {
		return err
	}
	for n, b := range batches {
		e := encoder{Device: d, cb: r.commands.buffers[n]}
		err := d.encode(e.cb, 0, b, func(i int) {
			// A label ends with its command buffer, since a run may stop there.
			if i == b.first || commands[i-1].Label != commands[i].Label {
				e.beginLabel(commands[i].Label)
			}
			r.stamps.before(&e, i)
			e.command(&commands[i], &sets[i])
			r.stamps.after(&e, i)
			if i+1 == b.first+len(b.before) || commands[i+1].Label != commands[i].Label {
				e.endLabel()
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// encoder writes commands to one command buffer.
type encoder struct {
	*Device
	cb    vk.CommandBuffer
	bound *Pipeline
	push  [pushBytes / wordBytes]uint32
}

func (e *encoder) command(c *Command, set *vk.DescriptorSet) {
	if c.Pipeline == nil {
		src, dst := c.Bindings[0], c.Bindings[1]
		e.encodeCopy(e.cb, dst.Buffer, dst.Offset, src.Buffer, src.Offset, src.Size)
		return
	}
	if c.Pipeline != e.bound {
		e.bound = c.Pipeline
		e.vk.CmdBindPipeline(e.cb, vk.PipelineBindPointCompute, e.bound.handle)
	}
	e.vk.CmdBindDescriptorSets(e.cb, vk.PipelineBindPointCompute, e.bound.layout.pipeline, 0, 1, set, 0, nil)
	clear(e.push[copy(e.push[:], c.Push):])
	e.vk.CmdPushConstants(e.cb, e.bound.layout.pipeline, vk.ShaderStageComputeBit, 0, pushBytes, unsafe.Pointer(&e.push))
	e.vk.CmdDispatch(e.cb, uint32(c.Groups[0]), uint32(c.Groups[1]), uint32(c.Groups[2]))
}

// bind returns a descriptor set for each dispatch. It binds the planner's own ranges, so the two cannot disagree.
func (r *Recording) bind(commands []Command, steps []step) ([]vk.DescriptorSet, error) {
	d := r.device
	size := vk.DescriptorPoolSize{Type: vk.DescriptorTypeStorageBuffer}
	pool := vk.DescriptorPoolCreateInfo{PoolSizeCount: 1, PPoolSizes: &size}.New()
	for _, c := range commands {
		if c.Pipeline != nil {
			pool.MaxSets++
			size.DescriptorCount += uint32(len(c.Bindings))
		}
	}
	sets := make([]vk.DescriptorSet, len(commands))
	if pool.MaxSets == 0 {
		return sets, nil
	}
	if err := check("vkCreateDescriptorPool", d.vk.CreateDescriptorPool(d.handle, pool, &r.descriptors)); err != nil {
		return nil, err
	}
	allocate := vk.DescriptorSetAllocateInfo{DescriptorPool: r.descriptors, DescriptorSetCount: 1}.New()
	writes := make([]vk.WriteDescriptorSet, 0, size.DescriptorCount)
	for i, c := range commands {
		if c.Pipeline == nil {
			continue
		}
		allocate.PSetLayouts = &c.Pipeline.layout.set
		if err := check("vkAllocateDescriptorSets", d.vk.AllocateDescriptorSets(d.handle, allocate, &sets[i])); err != nil {
			return nil, err
		}
		for binding, a := range steps[i].accesses {
			writes = append(writes, *vk.WriteDescriptorSet{
				DstSet: sets[i], DstBinding: uint32(binding), DescriptorCount: 1, DescriptorType: vk.DescriptorTypeStorageBuffer,
				PBufferInfo: &vk.DescriptorBufferInfo{Buffer: a.buffer.handle, Offset: uint64(a.start), Range: uint64(a.size())},
			}.New())
		}
	}
	d.vk.UpdateDescriptorSets(d.handle, uint32(len(writes)), &writes[0], 0, nil)
	return sets, nil
}

// Run runs the commands and waits for them, allocating nothing. If ctx ends first, it stops between two submits,
// and returns the context's error with the device idle and usable.
func (r *Recording) Run(ctx context.Context) error {
	d := r.device
	if err := d.turn.takeUnlessDone(ctx); err != nil {
		return err
	}
	defer d.turn.give()
	return r.run(ctx)
}

// run is Run for a caller that has the turn.
func (r *Recording) run(ctx context.Context) error {
	if err := r.ready(); err != nil {
		return err
	}
	return r.device.execute(ctx, r.commands.buffers)
}

// ready waits for a started run, and reports why the commands cannot be submitted, if so.
func (r *Recording) ready() error {
	if r.closed {
		return fmt.Errorf("the recording is %w", ErrClosed)
	}
	for _, u := range r.uses {
		if u.buffer.handle == 0 {
			return fmt.Errorf("%s: %w", u.label, errBufferClosed)
		}
	}
	return r.finish()
}

// Submits returns how many command buffers a run submits.
func (r *Recording) Submits() int { return len(r.commands.buffers) }

// Close frees the recording, once any work in progress has ended. Its buffers and pipelines remain.
func (r *Recording) Close() {
	if r == nil {
		return
	}
	r.device.turn.take()
	defer r.device.turn.give()
	r.destroy()
}

func (r *Recording) destroy() {
	if r.closed {
		return
	}
	d := r.device
	_ = r.finish()
	d.vk.DestroyFence(d.handle, r.fence)
	d.vk.DestroyCommandPool(d.handle, r.commands.handle)
	d.vk.DestroyDescriptorPool(d.handle, r.descriptors)
	if r.stamps != nil {
		d.vk.DestroyQueryPool(d.handle, r.stamps.pool)
	}
	delete(d.recordings, r)
	r.closed, r.uses = true, nil
}
