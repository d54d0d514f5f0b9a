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
	d.turn.take()
	defer d.turn.give()
	if d.closed {
		return nil, d.usable()
	}
	r := &Recording{device: d}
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
	if err := r.record(commands, steps, plan(steps, maxCostPerSubmit)); err != nil {
		r.destroy()
		return nil, fmt.Errorf("recording %d commands: %w", len(commands), err)
	}
	d.recordings[r] = struct{}{}
	return r, nil
}

func (r *Recording) record(commands []Command, steps []step, batches []batch) error {
	d := r.device
	sets, err := r.bind(commands, steps)
	if err != nil {
		return err
	}
	if err := r.commands.create(d, len(batches)); err != nil {
		return err
	}
	push := new([pushBytes / wordBytes]uint32)
	for n, b := range batches {
		cb := r.commands.buffers[n]
		var bound *Pipeline
		err := d.encode(cb, 0, b, func(i int) {
			c := &commands[i]
			if c.Pipeline == nil {
				src, dst := c.Bindings[0], c.Bindings[1]
				d.encodeCopy(cb, dst.Buffer, dst.Offset, src.Buffer, src.Offset, src.Size)
				return
			}
			if c.Pipeline != bound {
				bound = c.Pipeline
				d.vk.CmdBindPipeline(cb, vk.PipelineBindPointCompute, bound.handle)
			}
			d.vk.CmdBindDescriptorSets(cb, vk.PipelineBindPointCompute, bound.layout.pipeline, 0, 1, &sets[i], 0, nil)
			clear(push[copy(push[:], c.Push):])
			d.vk.CmdPushConstants(cb, bound.layout.pipeline, vk.ShaderStageComputeBit, 0, pushBytes, unsafe.Pointer(push))
			d.vk.CmdDispatch(cb, uint32(c.Groups[0]), uint32(c.Groups[1]), uint32(c.Groups[2]))
		})
		if err != nil {
			return err
		}
	}
	return nil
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
	if pool.MaxSets == 0 {
		return nil, nil
	}
	if err := check("vkCreateDescriptorPool", d.vk.CreateDescriptorPool(d.handle, pool, &r.descriptors)); err != nil {
		return nil, err
	}
	sets := make([]vk.DescriptorSet, len(commands))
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
	if r.closed {
		return fmt.Errorf("the recording is %w", ErrClosed)
	}
	for _, u := range r.uses {
		if u.buffer.handle == 0 {
			return fmt.Errorf("%s: %w", u.label, errBufferClosed)
		}
	}
	return d.execute(ctx, r.commands.buffers)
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
	d.vk.DestroyCommandPool(d.handle, r.commands.handle)
	d.vk.DestroyDescriptorPool(d.handle, r.descriptors)
	delete(d.recordings, r)
	r.closed, r.uses = true, nil
}
