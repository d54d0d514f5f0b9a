package driver

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// wordBytes is the size to which buffers and bindings are padded, since shaders address whole words.
const wordBytes = 4

// BufferKind says who uses a buffer. Shaders can bind every kind.
type BufferKind int

// The kinds of buffer.
const (
	Local    BufferKind = iota // the device's own memory, reached by Write and Read
	Upload                     // mapped, for the host to write; reading it from the host is slow
	Readback                   // mapped, for the host to read
	staging                    // mapped, on the way to a Local buffer
)

// Buffer is a piece of device memory. It starts with arbitrary contents.
type Buffer struct {
	device *Device
	kind   BufferKind
	size   int
	handle vk.Buffer // 0 once closed; changes under both of the device's locks
	block  *block
	place  span   // in the block
	host   []byte // the mapping or, under ForceDiscrete, a copy that stands for the host's cache
}

// NewBuffer allocates a buffer. It fails with ErrOutOfMemory sooner than put a discrete card's Local buffer in
// host memory.
func (d *Device) NewBuffer(size int, kind BufferKind) (*Buffer, error) {
	if size < 0 || kind < Local || kind > Readback {
		return nil, fmt.Errorf("no buffer has %d bytes and kind %d", size, kind)
	}
	return d.newBuffer(size, kind)
}

func (d *Device) newBuffer(size int, kind BufferKind) (*Buffer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := &Buffer{device: d, kind: kind, size: size}
	if err := b.create(); err != nil {
		return nil, fmt.Errorf("allocating %d bytes on %s: %w", size, d.Name, err)
	}
	d.buffers[b] = struct{}{}
	return b, nil
}

func (b *Buffer) create() error {
	d := b.device
	if d.closed {
		return ErrClosed
	}
	if b.size > d.Limits.MaxAllocation {
		return fmt.Errorf("%w: one buffer holds at most %d bytes", ErrOutOfMemory, d.Limits.MaxAllocation)
	}
	info := vk.BufferCreateInfo{
		Size:  uint64(roundUp(max(b.size, 1), wordBytes)),
		Usage: vk.BufferUsageStorageBufferBit | vk.BufferUsageTransferSrcBit | vk.BufferUsageTransferDstBit,
	}.New()
	err := check("vkCreateBuffer", d.vk.CreateBuffer(d.handle, info, &b.handle))
	if err != nil {
		return err
	}
	var needs vk.MemoryRequirements
	d.vk.GetBufferMemoryRequirements(d.handle, b.handle, &needs)
	if b.block, b.place, err = d.allocate(b.kind, needs); err == nil {
		err = check("vkBindBufferMemory", d.vk.BindBufferMemory(d.handle, b.handle, b.block.handle, uint64(b.place.start)))
	}
	switch {
	case err != nil:
		b.destroy()
	case b.block.mapped == nil:
	case d.instance.options.ForceDiscrete:
		b.host = unsafe.Slice((*byte)(unsafe.Pointer(&make([]uint64, b.size/8+1)[0])), b.size)
	default:
		b.host = b.mapping()
	}
	return err
}

func (b *Buffer) mapping() []byte { return b.block.mapped[b.place.start:][:b.size:b.size] }

// Size returns the size that NewBuffer was given.
func (b *Buffer) Size() int { return b.size }

// Bytes returns the memory of an Upload or Readback buffer, valid until it closes, and nil for a Local one.
// Call Flush after writing to it, and Invalidate before reading what the device wrote.
func (b *Buffer) Bytes() []byte {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if b.kind == Local {
		return nil
	}
	return b.host
}

// Flush lets the device see what the host wrote to Bytes. It allocates nothing.
func (b *Buffer) Flush() error { return b.sync(span{0, b.size}, toDevice) }

// Invalidate lets Bytes show what the device wrote, and discards writes that were not flushed. It allocates nothing.
func (b *Buffer) Invalidate() error { return b.sync(span{0, b.size}, toHost) }

type direction bool

const (
	toDevice direction = true
	toHost   direction = false
)

func (b *Buffer) sync(s span, way direction) error {
	d := b.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if b.handle == 0 {
		return errBufferClosed
	}
	if b.host == nil || b.block.coherent || s.size() == 0 {
		return nil
	}
	start, end := s.start/d.atom*d.atom, roundUp(s.end, d.atom)
	r := d.scratch.mapped
	r.Memory, r.Offset, r.Size = b.block.handle, uint64(b.place.start+start), uint64(end-start)
	cache, memory := b.host[start:min(end, b.size)], b.mapping()[start:min(end, b.size)]
	if way == toDevice {
		if d.instance.options.ForceDiscrete {
			copy(memory, cache)
		}
		return check("vkFlushMappedMemoryRanges", d.vk.FlushMappedMemoryRanges(d.handle, 1, r))
	}
	err := check("vkInvalidateMappedMemoryRanges", d.vk.InvalidateMappedMemoryRanges(d.handle, 1, r))
	if d.instance.options.ForceDiscrete {
		copy(cache, memory)
	}
	return err
}

// Close frees the buffer, once any work in progress has ended. Recordings that use it then refuse to run.
func (b *Buffer) Close() {
	if b == nil {
		return
	}
	d := b.device
	d.turn.take()
	defer d.turn.give()
	d.settle()
	d.mu.Lock()
	defer d.mu.Unlock()
	b.destroy()
}

func (b *Buffer) destroy() {
	if b.handle == 0 {
		return
	}
	d := b.device
	d.vk.DestroyBuffer(d.handle, b.handle)
	if b.block != nil {
		d.release(b.block, b.place)
	}
	delete(d.buffers, b)
	b.handle, b.block, b.host = 0, nil, nil
}

var errBufferClosed = fmt.Errorf("the buffer is %w", ErrClosed)

// checkRange reports whether size bytes at offset lie in a live buffer of this device. The caller has the turn.
func (d *Device) checkRange(b *Buffer, offset, size int) error {
	switch {
	case b == nil:
		return errors.New("the buffer is nil")
	case b.device != d:
		return errors.New("the buffer belongs to another device")
	case b.handle == 0:
		return errBufferClosed
	case offset < 0 || size < 0 || size > b.size-offset:
		return fmt.Errorf("%d bytes at offset %d do not fit a buffer of %d", size, offset, b.size)
	}
	return nil
}

// Allocated returns the total size of the buffers from NewBuffer that are still open.
func (d *Device) Allocated() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	total := 0
	for b := range d.buffers {
		if b != d.stagingIn && b != d.stagingOut {
			total += b.size
		}
	}
	return total
}
