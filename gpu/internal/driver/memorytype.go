package driver

import (
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

const (
	deviceLocal  = vk.MemoryPropertyDeviceLocalBit
	hostVisible  = vk.MemoryPropertyHostVisibleBit
	hostCoherent = vk.MemoryPropertyHostCoherentBit
	hostCached   = vk.MemoryPropertyHostCachedBit
)

// memoryLayout is a device's table of memory types and heaps.
type memoryLayout struct {
	types    []memoryType
	heaps    []int // sizes
	discrete bool  // host memory is across a bus
}

type memoryType struct {
	flags uint32
	heap  int
}

// choose returns the indices of the types that suit a kind of buffer, best first. allowed has a bit for each type.
func (m memoryLayout) choose(kind BufferKind, allowed uint32) []int {
	vram := m.videoHeap()
	var list []int
	for i, t := range m.types {
		switch {
		case allowed&(1<<i) == 0:
		case t.flags&^(deviceLocal|hostVisible|hostCoherent|hostCached) != 0: // protected, lazy, or AMD's debugging types
		case kind != Local && t.flags&hostVisible == 0:
		case kind == Local && m.discrete && (t.flags&deviceLocal == 0 || t.heap != vram): // better to fail than to crawl
		default:
			list = append(list, i)
		}
	}
	slices.SortStableFunc(list, func(a, b int) int { return m.score(kind, m.types[b], vram) - m.score(kind, m.types[a], vram) })
	return list
}

// score ranks a type by a list of wishes, each of which outweighs all that follow it.
func (m memoryLayout) score(kind BufferKind, t memoryType, vram int) int {
	local, visible := t.flags&deviceLocal != 0, t.flags&hostVisible != 0
	coherent, cached := t.flags&hostCoherent != 0, t.flags&hostCached != 0
	var wishes []bool
	switch kind {
	case Local: // shared memory is mapped, which saves staging
		wishes = []bool{local, t.heap == vram, visible != m.discrete, coherent, cached}
	case Upload: // shaders read it, so the host's window on video memory is best
		wishes = []bool{local, coherent}
	case staging: // that window is small, and a copy would cross the bus just the same
		wishes = []bool{!local, coherent, !cached}
	case Readback: // the host reads uncached memory a word at a time
		wishes = []bool{cached, !local, coherent}
	}
	score := 0
	for _, granted := range wishes {
		score *= 2
		if granted {
			score++
		}
	}
	return score
}

// videoHeap returns the largest device-local heap. Another is the 256 MiB window of a card without resizable BAR.
func (m memoryLayout) videoHeap() int {
	best := -1
	for _, t := range m.types {
		if t.flags&deviceLocal != 0 && (best < 0 || m.heaps[t.heap] > m.heaps[best]) {
			best = t.heap
		}
	}
	return best
}

// localHeaps returns the heaps that Local buffers may use.
func (m memoryLayout) localHeaps() []int {
	var heaps []int
	for _, i := range m.choose(Local, ^uint32(0)) {
		if heap := m.types[i].heap; !slices.Contains(heaps, heap) {
			heaps = append(heaps, heap)
		}
	}
	return heaps
}
