// Package vmem gives zeroed memory outside Go's heap, where it neither raises the collector's target nor outlives
// its owner.
package vmem

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
)

const (
	// Align is the alignment of every block: a cache line.
	Align    = 64
	hugePage = 2 << 20
	// Blocks of up to maxShared bytes share regions, since alone they would waste or miss huge pages.
	maxShared   = 4 << 20
	regionBytes = 64 << 20
	// minDiscard is the least block whose pages are worth breaking up a huge page for.
	minDiscard = 256 << 10
)

// Heap hands out blocks. Its zero value is ready, and it holds nothing once they are all freed.
type Heap struct {
	mu      sync.Mutex
	current *region
}

type region struct {
	mapping, free []byte
	blocks        int
}

// Block is an allocation.
type Block struct {
	Data   []byte
	heap   *Heap
	region *region
}

// Dense returns memory that will all be used, on huge pages where the system has them.
func (h *Heap) Dense(size int) (Block, error) {
	if size > maxShared {
		return h.Arena(size)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == nil || len(h.current.free) < size {
		r, err := newRegion(regionBytes, true)
		if err != nil {
			return Block{}, err
		}
		h.current = r
	}
	return h.take(h.current, size), nil
}

// Arena is Dense for memory that comes and goes: it shares no region, so Free returns it to the system.
func (h *Heap) Arena(size int) (Block, error) {
	// The system would promise more than it has, and kill the process later.
	if room := hostmem.Available(); room > 0 && int64(size) > room {
		return Block{}, fmt.Errorf("%w: %d bytes are needed and %d are free", ir.ErrOutOfMemory, size, room)
	}
	return h.alone(size, true)
}

// Sparse returns memory that costs only the small pages that are written.
func (h *Heap) Sparse(size int) (Block, error) { return h.alone(size, false) }

func (h *Heap) alone(size int, huge bool) (Block, error) {
	r, err := newRegion(size, huge)
	if err != nil {
		return Block{}, err
	}
	return h.take(r, size), nil
}

func newRegion(size int, huge bool) (*region, error) {
	size = codec.RoundUp(max(size, 1), Align)
	slack := 0
	if huge {
		slack = hugePage
	}
	mapping, err := reserve(size + slack)
	if err != nil {
		return nil, fmt.Errorf("%w: the system refused %d bytes: %w", ir.ErrOutOfMemory, size, err)
	}
	skip := 0
	if huge {
		skip = padding(mapping, hugePage)
	}
	r := &region{mapping: mapping, free: mapping[skip:][:size]}
	advise(r.free, huge)
	return r, nil
}

// padding returns the distance from the start of memory to a multiple of align, a power of two.
func padding(memory []byte, align int) int {
	return int(-uintptr(unsafe.Pointer(&memory[0])) % uintptr(align))
}

func (h *Heap) take(r *region, size int) Block {
	b := Block{Data: r.free[:size:size], heap: h, region: r}
	r.free = r.free[codec.RoundUp(size, Align):]
	r.blocks++
	return b
}

// Free gives the block back and empties it. Freeing an empty block does nothing.
func (b *Block) Free() error {
	h, r, data := b.heap, b.region, b.Data
	if *b = (Block{}); r == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.blocks--; r.blocks > 0 {
		if page := os.Getpagesize(); len(data) >= minDiscard {
			data = data[padding(data, page):]
			discard(data[:len(data)/page*page])
		}
		return nil
	}
	if h.current == r {
		h.current = nil
	}
	return release(r.mapping)
}
