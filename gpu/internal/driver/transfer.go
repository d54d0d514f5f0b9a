package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// stagingBytes bounds the host memory that transfers hold in each direction.
const stagingBytes = 8 << 20

// Write copies data into a buffer of any kind.
func (d *Device) Write(b *Buffer, offset int, data []byte) error {
	d.turn.take()
	defer d.turn.give()
	d.settle()
	if err := cmp.Or(d.usable(), d.checkRange(b, offset, len(data))); err != nil {
		return fmt.Errorf("writing a buffer: %w", err)
	}
	if b.host != nil {
		// A flush covers whole atoms, so the bytes round the edges must be current first.
		if err := b.sync(span{offset, offset + len(data)}, toHost); err != nil {
			return err
		}
		return b.store(offset, data)
	}
	return d.staged(&d.stagingIn, staging, data, func(stage *Buffer, done int, piece []byte) error {
		if err := stage.store(0, piece); err != nil {
			return err
		}
		return d.copyNow(b, offset+done, stage, 0, len(piece))
	})
}

// Read fills data from a buffer of any kind.
func (d *Device) Read(b *Buffer, offset int, data []byte) error {
	d.turn.take()
	defer d.turn.give()
	d.settle()
	if err := cmp.Or(d.usable(), d.checkRange(b, offset, len(data))); err != nil {
		return fmt.Errorf("reading a buffer: %w", err)
	}
	if b.host != nil && b.block.cached {
		return b.load(offset, data)
	}
	return d.staged(&d.stagingOut, Readback, data, func(stage *Buffer, done int, piece []byte) error {
		if err := d.copyNow(stage, 0, b, offset+done, len(piece)); err != nil {
			return err
		}
		return stage.load(0, piece)
	})
}

// Copy copies the first size bytes of src to the start of another buffer.
func (d *Device) Copy(dst, src *Buffer, size int) error {
	d.turn.take()
	defer d.turn.give()
	err := cmp.Or(d.usable(), d.checkRange(dst, 0, size), d.checkRange(src, 0, size))
	if err == nil && dst == src {
		err = errors.New("it is its own destination")
	}
	if err != nil {
		return fmt.Errorf("copying a buffer: %w", err)
	}
	if size == 0 {
		return nil
	}
	return d.copyNow(dst, 0, src, 0, size)
}

// Fill sets every word of a buffer, its padding included.
func (d *Device) Fill(b *Buffer, word uint32) error {
	d.turn.take()
	defer d.turn.give()
	if err := cmp.Or(d.usable(), d.checkRange(b, 0, 0)); err != nil {
		return fmt.Errorf("filling a buffer: %w", err)
	}
	return d.transfer(func(cb vk.CommandBuffer) { d.vk.CmdFillBuffer(cb, b.handle, 0, vk.WholeSize, word) })
}

func (b *Buffer) store(offset int, data []byte) error {
	copy(b.host[offset:], data)
	return b.sync(span{offset, offset + len(data)}, toDevice)
}

func (b *Buffer) load(offset int, data []byte) error {
	err := b.sync(span{offset, offset + len(data)}, toHost)
	copy(data, b.host[offset:])
	return err
}

// staged passes data to move in pieces that fit a staging buffer, which it creates on first use.
func (d *Device) staged(stage **Buffer, kind BufferKind, data []byte, move func(stage *Buffer, done int, piece []byte) error) error {
	if *stage == nil {
		b, err := d.newBuffer(stagingBytes, kind)
		if err != nil {
			return err
		}
		d.mu.Lock()
		*stage = b
		d.mu.Unlock()
	}
	for done := 0; done < len(data); done += stagingBytes {
		if err := move(*stage, done, data[done:min(done+stagingBytes, len(data))]); err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) copyNow(dst *Buffer, dstOffset int, src *Buffer, srcOffset, size int) error {
	return d.transfer(func(cb vk.CommandBuffer) { d.encodeCopy(cb, dst, dstOffset, src, srcOffset, size) })
}

// transfer runs one transfer command, after all earlier work and before any later.
func (d *Device) transfer(emit func(vk.CommandBuffer)) error {
	if err := check("vkResetCommandPool", d.vk.ResetCommandPool(d.handle, d.transfers.handle, 0)); err != nil {
		return err
	}
	cb := d.transfers.buffers[0]
	if err := d.encode(cb, vk.CommandBufferUsageOneTimeSubmitBit, d.loneTransfer, func(int) { emit(cb) }); err != nil {
		return err
	}
	return d.execute(context.Background(), d.transfers.buffers)
}
