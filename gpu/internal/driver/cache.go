package driver

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// pipelineCache is the driver's store of compiled code. It changes under the device's compiling lock.
type pipelineCache struct {
	handle   vk.PipelineCache // 0 for none
	size     uintptr          // of its data, when last given or taken
	used     bool             // by a compilation since then
	bypassed bool
}

// take returns the cache for a compilation. One with flags is for inspection, and is kept out.
func (c *pipelineCache) take(flags uint32) vk.PipelineCache {
	if c.bypassed || flags != 0 {
		return 0
	}
	c.used = true
	return c.handle
}

// cacheHeader is the VkPipelineCacheHeaderVersionOne that begins all of an adapter's cache data.
func (a *Adapter) cacheHeader() []byte {
	const size, version = 32, 1
	var header []byte
	for _, field := range []uint32{size, version, a.VendorID, a.DeviceID} {
		header = binary.LittleEndian.AppendUint32(header, field)
	}
	return append(header, a.CacheUUID[:]...)
}

// UseCache makes later pipelines go through a cache that starts with data, which is empty or was given by CacheData.
// Drivers crash on damaged data, and only its header is checked here.
func (d *Device) UseCache(data []byte) error {
	d.compiling.Lock()
	defer d.compiling.Unlock()
	info := vk.PipelineCacheCreateInfo{}.New()
	switch {
	case d.closed:
		return d.usable()
	case d.cache.handle != 0:
		return errors.New("there is a pipeline cache already")
	case len(data) == 0:
	case !bytes.HasPrefix(data, d.cacheHeader()):
		return errors.New("the pipeline cache is another device's or driver's")
	default:
		info.InitialDataSize, info.PInitialData = uintptr(len(data)), unsafe.Pointer(&data[0])
	}
	var c pipelineCache
	if err := check("vkCreatePipelineCache", d.vk.CreatePipelineCache(d.handle, info, &c.handle)); err != nil {
		return err
	}
	d.vk.GetPipelineCacheData(d.handle, c.handle, &c.size, nil) // if it fails, the data will only look new
	d.cache = c
	return nil
}

// BypassCache keeps the pipelines that are compiled meanwhile out of the cache.
func (d *Device) BypassCache(bypass bool) {
	d.compiling.Lock()
	defer d.compiling.Unlock()
	d.cache.bypassed = bypass
}

// CacheData returns the whole cache if compilations have changed its size since the last call, and otherwise nil.
// A lost device's is not trusted.
func (d *Device) CacheData() []byte {
	d.compiling.Lock()
	defer d.compiling.Unlock()
	c := &d.cache
	if c.handle == 0 || !c.used || d.closed || d.lost.Load() {
		return nil
	}
	c.used = false
	var size uintptr
	if d.vk.GetPipelineCacheData(d.handle, c.handle, &size, nil) != vk.Success || size == 0 || size == c.size {
		return nil
	}
	data, written := make([]byte, size), size
	if d.vk.GetPipelineCacheData(d.handle, c.handle, &written, unsafe.Pointer(&data[0])) != vk.Success {
		return nil
	}
	c.size = size
	return data[:written]
}
