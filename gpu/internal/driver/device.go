package driver

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// Device is an open adapter with one queue. Its locks are taken in the order of their fields.
type Device struct {
	*physicalDevice
	vk     *vk.DeviceCommands
	handle vk.Device
	lost   atomic.Bool
	closed bool // changes under all three locks

	// Whenever nobody has the turn, the queue is idle but for recordings that were started.
	turn         turn
	queue        vk.Queue
	fences       [2]vk.Fence
	transfers    commandPool
	loneTransfer batch // the barriers round one
	recordings   map[*Recording]struct{}

	compiling sync.Mutex
	pipelines map[string]*Pipeline
	layouts   map[int]*layout
	cache     pipelineCache

	mu                    sync.Mutex
	blocks                []*block
	buffers               map[*Buffer]struct{}
	stagingIn, stagingOut *Buffer // change under the turn too

	// What the driver reads through a pointer must be on the heap, so calls that may not allocate reuse these.
	scratch struct {
		submit  *vk.SubmitInfo
		begin   *vk.CommandBufferBeginInfo
		barrier *vk.MemoryBarrier
		region  vk.BufferCopy
		mapped  *vk.MappedMemoryRange // under mu; the others under the turn
	}
}

// turn is a lock that is granted in order of arrival, and whose wait can be cancelled.
type turn chan struct{}

func (t turn) take() { t <- struct{}{} }
func (t turn) give() { <-t }

func (t turn) takeUnlessDone(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Open opens the adapter at an index of Adapters, with every feature that it lists.
func (in *Instance) Open(index int) (*Device, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.devices == nil {
		return nil, fmt.Errorf("the Vulkan instance is %w", ErrClosed)
	}
	if index < 0 || index >= len(in.physical) {
		return nil, fmt.Errorf("there is no Vulkan device %d: they run from 0 to %d", index, len(in.physical)-1)
	}
	d := &Device{
		physicalDevice: in.physical[index],
		turn:           make(turn, 1),
		loneTransfer:   plan([]step{{stage: transferStage}}, 0)[0],
		recordings:     map[*Recording]struct{}{},
		pipelines:      map[string]*Pipeline{},
		layouts:        map[int]*layout{},
		buffers:        map[*Buffer]struct{}{},
	}
	d.scratch.submit = vk.SubmitInfo{CommandBufferCount: 1}.New()
	d.scratch.begin = vk.CommandBufferBeginInfo{}.New()
	d.scratch.barrier = vk.MemoryBarrier{}.New()
	d.scratch.mapped = vk.MappedMemoryRange{}.New()
	if err := d.create(); err != nil {
		d.destroy()
		return nil, fmt.Errorf("opening %s: %w", d.Name, err)
	}
	in.devices[d] = struct{}{}
	return d, nil
}

func (d *Device) create() error {
	in, priority := d.instance, float32(1)
	info := vk.DeviceCreateInfo{
		QueueCreateInfoCount:    1,
		PQueueCreateInfos:       vk.DeviceQueueCreateInfo{QueueFamilyIndex: d.queueFamily, QueueCount: 1, PQueuePriorities: &priority}.New(),
		EnabledExtensionCount:   uint32(len(d.extensions)),
		PpEnabledExtensionNames: vk.CStrings(d.extensions),
	}.New()
	info.SetNext(&d.features.Header)
	var handle vk.Device
	if err := check("vkCreateDevice", in.vk.CreateDevice(d.physicalDevice.handle, info, &handle)); err != nil {
		return err
	}
	d.handle, d.vk = handle, in.loader.Device(in.handle, handle)
	d.vk.GetDeviceQueue(handle, d.queueFamily, 0, &d.queue)
	return d.transfers.create(d, 1)
}

// InjectLoss makes the device act as a lost one: runs and transfers fail with ErrDeviceLost from now on.
func (d *Device) InjectLoss() { d.lost.Store(true) }

// usable reports whether work can be given to the device. The caller has the turn.
func (d *Device) usable() error {
	switch {
	case d.closed:
		return fmt.Errorf("%s is %w", d.Name, ErrClosed)
	case d.lost.Load():
		return fmt.Errorf("%s: %w", d.Name, ErrDeviceLost)
	}
	return nil
}

// Close waits for work in progress, and frees the device's buffers, pipelines and recordings, even if it is lost.
func (d *Device) Close() {
	d.instance.mu.Lock()
	defer d.instance.mu.Unlock()
	d.destroy()
	delete(d.instance.devices, d)
}

func (d *Device) destroy() {
	d.turn.take()
	defer d.turn.give()
	d.compiling.Lock()
	defer d.compiling.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.handle == 0 {
		return
	}
	d.closed = true
	if d.lost.Load() {
		d.vk.DeviceWaitIdle(d.handle) // a failed wait may have left work in flight
	}
	for r := range d.recordings {
		r.destroy()
	}
	for b := range d.buffers {
		b.destroy()
	}
	for _, p := range d.pipelines {
		d.vk.DestroyPipeline(d.handle, p.handle)
	}
	d.vk.DestroyPipelineCache(d.handle, d.cache.handle)
	for _, l := range d.layouts {
		l.destroy(d)
	}
	d.vk.DestroyCommandPool(d.handle, d.transfers.handle)
	for _, f := range d.fences {
		d.vk.DestroyFence(d.handle, f)
	}
	d.vk.DestroyDevice(d.handle)
}
