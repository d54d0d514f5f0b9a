package driver

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

func TestACacheTakesOnlyItsOwnDriversData(t *testing.T) {
	d := testDevice(t, Options{})
	ok(t, d.UseCache(nil))
	wantError(t, d.UseCache(nil), "already")
	if data := d.CacheData(); data != nil {
		t.Errorf("%d bytes are new before any compilation", len(data))
	}
	run := func(d *Device) {
		x, y := buffer(t, d, 256, Local), buffer(t, d, 256, Local)
		ok(t, d.Fill(x, 5))
		ok(t, record(t, d, 1, affine(t, d, whole(y), whole(x), 3, 1)).Run(t.Context()))
		wantAll(t, readWords(t, d, y), 16)
	}
	run(d)
	// A software driver caches nothing, so CacheData would find nothing new.
	var size uintptr
	d.vk.GetPipelineCacheData(d.handle, d.cache.handle, &size, nil)
	data := make([]byte, size)
	if r := d.vk.GetPipelineCacheData(d.handle, d.cache.handle, &size, unsafe.Pointer(&data[0])); r != vk.Success {
		t.Fatal(r)
	}
	data, d.cache.size = data[:size], 0
	if got := d.CacheData(); !slices.Equal(got, data) || d.CacheData() != nil {
		t.Errorf("got %d bytes, want the driver's %d, once", len(got), len(data))
	}

	next := testDevice(t, Options{})
	for _, at := range []int{0, 4, 8, 12, 31} {
		foreign := slices.Clone(data)
		foreign[at]++
		wantError(t, next.UseCache(foreign), "another device's")
	}
	wantError(t, next.UseCache(data[:31]), "another device's")
	ok(t, next.UseCache(data))
	next.BypassCache(true)
	if run(next); next.cache.used {
		t.Error("a bypassed cache was used")
	}
}
