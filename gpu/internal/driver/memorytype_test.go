package driver

import (
	"slices"
	"testing"
)

func TestMemoryTypeChoice(t *testing.T) {
	const (
		gib       = 1 << 30
		mapped    = hostVisible | hostCoherent
		lazy      = 0x10
		protected = 0x20
		amdDebug  = 0x40 | 0x80 // device-coherent and uncached
	)
	nvidia := func(bar int) []memoryType {
		return []memoryType{{0, 1}, {deviceLocal, 0}, {mapped, 1}, {mapped | hostCached, 1}, {deviceLocal | mapped, bar}}
	}
	amd := []memoryType{
		{deviceLocal, 0}, {mapped, 1}, {deviceLocal | mapped, 2}, {mapped | hostCached, 1},
		{deviceLocal | amdDebug, 0}, {mapped | amdDebug, 1}, {deviceLocal | mapped | amdDebug, 2}, {mapped | hostCached | amdDebug, 1},
	}
	// The tables follow the shape of each vendor's. They were not read from hardware.
	for _, c := range []struct {
		name                      string
		layout                    memoryLayout
		local, upload             []int
		staging, readback, memory int
	}{
		{"NVIDIA", memoryLayout{nvidia(2), []int{12 * gib, 48 * gib, 246 << 20}, true}, []int{1}, []int{4, 2, 3}, 2, 3, 12 * gib},
		{"NVIDIA, resizable BAR", memoryLayout{nvidia(0), []int{12 * gib, 48 * gib}, true}, []int{1, 4}, []int{4, 2, 3}, 2, 3, 12 * gib},
		{"AMD", memoryLayout{amd, []int{16 * gib, 32 * gib, 256 << 20}, true}, []int{0}, []int{2, 1, 3}, 1, 3, 16 * gib},
		{"AMD integrated", memoryLayout{amd, []int{gib, 8 * gib, gib / 4}, false}, []int{0, 2, 3, 1}, []int{2, 1, 3}, 1, 3, 9*gib + gib/4},
		{
			"Intel integrated",
			memoryLayout{[]memoryType{{deviceLocal, 0}, {deviceLocal | mapped, 0}, {deviceLocal | hostVisible | hostCached, 0}, {deviceLocal | protected, 0}}, []int{24 * gib}, false},
			[]int{1, 2, 0}, []int{1, 2}, 1, 2, 24 * gib,
		},
		{
			"Apple",
			memoryLayout{[]memoryType{{deviceLocal, 0}, {deviceLocal | mapped | hostCached, 0}, {deviceLocal | lazy, 0}}, []int{16 * gib}, false},
			[]int{1, 0}, []int{1}, 1, 1, 16 * gib,
		},
	} {
		choose := func(kind BufferKind) []int { return c.layout.choose(kind, ^uint32(0)) }
		if !slices.Equal(choose(Local), c.local) || !slices.Equal(choose(Upload), c.upload) || choose(staging)[0] != c.staging || choose(Readback)[0] != c.readback {
			t.Errorf("%s: local %v, upload %v, staging %v, readback %v; want %v, %v, %d first, %d first",
				c.name, choose(Local), choose(Upload), choose(staging), choose(Readback), c.local, c.upload, c.staging, c.readback)
		}
		memory := 0
		for _, heap := range c.layout.localHeaps() {
			memory += c.layout.heaps[heap]
		}
		if memory != c.memory {
			t.Errorf("%s: %d bytes of local memory, want %d", c.name, memory, c.memory)
		}
		if got := c.layout.choose(Local, ^uint32(1<<c.local[0])); !slices.Equal(got, c.local[1:]) {
			t.Errorf("%s: with type %d forbidden, local is %v, want %v", c.name, c.local[0], got, c.local[1:])
		}
	}
}
