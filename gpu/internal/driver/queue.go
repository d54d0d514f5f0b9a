package driver

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// The caller of everything in this file has the device's turn.

// commandPool owns some command buffers.
type commandPool struct {
	handle  vk.CommandPool
	buffers []vk.CommandBuffer
}

func (p *commandPool) create(d *Device, count int) error {
	info := vk.CommandPoolCreateInfo{QueueFamilyIndex: d.queueFamily}.New()
	if err := check("vkCreateCommandPool", d.vk.CreateCommandPool(d.handle, info, &p.handle)); err != nil || count == 0 {
		return err
	}
	p.buffers = make([]vk.CommandBuffer, count)
	allocate := vk.CommandBufferAllocateInfo{CommandPool: p.handle, CommandBufferCount: uint32(count)}.New()
	return check("vkAllocateCommandBuffers", d.vk.AllocateCommandBuffers(d.handle, allocate, &p.buffers[0]))
}

// encode fills a command buffer with a batch. emit records the work of the step at an index of the planned list.
func (d *Device) encode(cb vk.CommandBuffer, usage uint32, b batch, emit func(step int)) error {
	d.scratch.begin.Flags = usage
	if err := check("vkBeginCommandBuffer", d.vk.BeginCommandBuffer(cb, d.scratch.begin)); err != nil {
		return err
	}
	for i, before := range b.before {
		d.encodeBarrier(cb, before)
		emit(b.first + i)
	}
	d.encodeBarrier(cb, b.after)
	return check("vkEndCommandBuffer", d.vk.EndCommandBuffer(cb))
}

func (d *Device) encodeBarrier(cb vk.CommandBuffer, b barrier) {
	if b == (barrier{}) {
		return
	}
	const writes = vk.AccessShaderWriteBit | vk.AccessTransferWriteBit | vk.AccessHostWriteBit
	m := d.scratch.barrier
	m.SrcAccessMask, m.DstAccessMask = accessMask(b.from)&writes, accessMask(b.to)
	d.vk.CmdPipelineBarrier(cb, uint32(b.from), uint32(b.to), 0, 1, m, 0, nil, 0, nil)
}

// accessMask returns every access that the stages can make.
func accessMask(s stages) (mask uint32) {
	if s&computeStage != 0 {
		mask |= vk.AccessShaderReadBit | vk.AccessShaderWriteBit
	}
	if s&transferStage != 0 {
		mask |= vk.AccessTransferReadBit | vk.AccessTransferWriteBit
	}
	if s&hostStage != 0 {
		mask |= vk.AccessHostReadBit | vk.AccessHostWriteBit
	}
	return mask
}

func (d *Device) encodeCopy(cb vk.CommandBuffer, dst *Buffer, dstOffset int, src *Buffer, srcOffset, size int) {
	d.scratch.region = vk.BufferCopy{SrcOffset: uint64(srcOffset), DstOffset: uint64(dstOffset), Size: uint64(size)}
	d.vk.CmdCopyBuffer(cb, src.handle, dst.handle, 1, &d.scratch.region)
}

// execute runs command buffers in order, and returns with the queue idle. Two are in flight at a time, so the
// device has the next in hand when one ends, and a cancellation waits for no more than those two.
func (d *Device) execute(ctx context.Context, buffers []vk.CommandBuffer) error {
	var err error
	submitted, finished := 0, 0
	for {
		switch {
		case err == nil && submitted < len(buffers) && submitted-finished < len(d.fences):
			if err = cmp.Or(d.usable(), ctx.Err()); err == nil {
				err = d.submit(&buffers[submitted], &d.fences[submitted%len(d.fences)])
			}
			if err == nil {
				submitted++
			}
		case finished < submitted:
			err = cmp.Or(d.wait(&d.fences[finished%len(d.fences)]), err)
			finished++
		default:
			return err
		}
	}
}

// submit signals the fence, unless that is nil.
func (d *Device) submit(cb *vk.CommandBuffer, fence *vk.Fence) error {
	// Not made in Open: RADV without its GPU has no fences, and is still of use for compiling pipelines.
	if fence != nil && *fence == 0 {
		if err := check("vkCreateFence", d.vk.CreateFence(d.handle, vk.FenceCreateInfo{}.New(), fence)); err != nil {
			return err
		}
	}
	var signal vk.Fence
	if fence != nil {
		signal = *fence
	}
	d.scratch.submit.PCommandBuffers = cb
	r := d.vk.QueueSubmit(d.queue, 1, d.scratch.submit, signal)
	if r == vk.ErrorDeviceLost {
		return d.lose("vkQueueSubmit", r)
	}
	return check("vkQueueSubmit", r)
}

// wait gives up the device on any failure, since nothing then says what the queue is doing.
func (d *Device) wait(fence *vk.Fence) error {
	if r := d.vk.WaitForFences(d.handle, 1, fence, 1, math.MaxUint64); r != vk.Success {
		return d.lose("vkWaitForFences", r)
	}
	if r := d.vk.ResetFences(d.handle, 1, fence); r != vk.Success {
		return d.lose("vkResetFences", r)
	}
	return nil
}

func (d *Device) lose(call string, r vk.Result) error {
	d.lost.Store(true)
	return fmt.Errorf("%s: %w (%s gave %v)", d.Name, ErrDeviceLost, call, r)
}
