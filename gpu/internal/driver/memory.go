package driver

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

const (
	smallestBlock = 4 << 20
	largestBlock  = 256 << 20
)

// block is one allocation of device memory, shared by buffers of one kind.
type block struct {
	handle     vk.DeviceMemory
	kind       BufferKind
	memoryType int
	size       int
	free       freeList
	mapped     []byte // nil unless the host may touch it
	coherent   bool
	cached     bool
}

// blockSize sizes the next block of a kind that holds held bytes. Blocks grow with what is held, which bounds both
// their number and the unused share. They are a multiple of the request, since a model repeats its sizes.
func blockSize(request, held int) int {
	return max(min(max(held/16, smallestBlock), largestBlock)/request, 1) * request
}

// allocate finds room for a buffer. The caller holds d.mu.
func (d *Device) allocate(kind BufferKind, needs vk.MemoryRequirements) (*block, span, error) {
	// Whole atoms, so that flushing one buffer never touches its neighbour.
	alignment := max(int(needs.Alignment), d.atom)
	size := roundUp(int(needs.Size), alignment)
	held := 0
	for _, b := range d.blocks {
		if b.kind == kind && needs.MemoryTypeBits&(1<<b.memoryType) != 0 {
			if s, ok := b.free.take(size, alignment); ok {
				return b, s, nil
			}
			held += b.size
		}
	}
	if len(d.blocks) >= d.Limits.MaxAllocations {
		return nil, span{}, fmt.Errorf("%w: all %d of its allocations are in use", ErrOutOfMemory, len(d.blocks))
	}
	err := errors.New("no memory type suits it")
	for _, memoryType := range d.memory.choose(kind, needs.MemoryTypeBits) {
		for _, n := range slices.Compact([]int{blockSize(size, held), size}) {
			var b *block
			if b, err = d.newBlock(kind, memoryType, n); err == nil {
				s, _ := b.free.take(size, alignment)
				return b, s, nil
			}
			if !errors.Is(err, ErrOutOfMemory) {
				return nil, span{}, err
			}
		}
	}
	return nil, span{}, err
}

// room returns how much more may come from a heap. Drivers do not refuse to overfill a discrete card: they move
// the excess to host memory, where weights are read at the speed of the bus. So the budget binds there.
func (d *Device) room(heap int) int {
	room := d.memory.heaps[heap]
	for _, b := range d.blocks {
		if d.memory.types[b.memoryType].heap == heap {
			room -= b.size
		}
	}
	if d.Kind == Discrete && d.HasBudget {
		_, free := d.queryMemory()
		room = min(room, free[heap])
	}
	return room
}

func (d *Device) newBlock(kind BufferKind, memoryType, size int) (*block, error) {
	t := d.memory.types[memoryType]
	if room := d.room(t.heap); size > room {
		return nil, fmt.Errorf("%w: %d MiB of %d MiB are free", ErrOutOfMemory, room>>20, d.memory.heaps[t.heap]>>20)
	}
	b := &block{
		kind: kind, memoryType: memoryType, size: size, free: freeList{{0, size}},
		coherent: t.flags&hostCoherent != 0 && !d.instance.options.ForceDiscrete,
		cached:   t.flags&hostCached != 0,
	}
	info := vk.MemoryAllocateInfo{AllocationSize: uint64(size), MemoryTypeIndex: uint32(memoryType)}.New()
	if err := check("vkAllocateMemory", d.vk.AllocateMemory(d.handle, info, &b.handle)); err != nil {
		return nil, err
	}
	if t.flags&hostVisible != 0 && (kind != Local || !d.memory.discrete) {
		var address unsafe.Pointer
		if err := check("vkMapMemory", d.vk.MapMemory(d.handle, b.handle, 0, vk.WholeSize, 0, &address)); err != nil {
			d.vk.FreeMemory(d.handle, b.handle)
			return nil, err
		}
		b.mapped = unsafe.Slice((*byte)(address), size)
	}
	d.blocks = append(d.blocks, b)
	return b, nil
}

// release gives a span back, and its block too if that is now empty. The caller holds d.mu.
func (d *Device) release(b *block, s span) {
	b.free.give(s)
	if b.free[0].size() == b.size {
		d.vk.FreeMemory(d.handle, b.handle)
		d.blocks = slices.DeleteFunc(d.blocks, func(o *block) bool { return o == b })
	}
}
