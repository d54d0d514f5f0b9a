package gpu

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
)

// maxPipelineBytes bounds the file. Vulkan cannot evict from a cache, so one that outgrows this starts again.
const maxPipelineBytes = 32 << 20

// pipelineFile keeps a driver's compiled pipelines between runs. The zero value keeps nothing, and any trouble with
// the file only means compiling again.
//
//	[SHA-256 of the identity and the data][the driver's data]
type pipelineFile struct {
	path     string
	identity string
}

// pipelineCache is the part of a driver.Device that a pipelineFile serves.
type pipelineCache interface {
	UseCache(data []byte) error
	CacheData() []byte
}

func (h *hardware) pipelineFile(opts Options) pipelineFile {
	const version = 1
	// Some drivers keep their UUID across versions and word sizes whose data differs.
	identity := fmt.Sprintln(version, h.cardKey(), h.DriverVersion, h.APIVersion, h.CacheUUID, strconv.IntSize)
	return pipelineFile{opts.cachePath("pipelines", h.cardKey()+".bin"), identity}
}

func (f pipelineFile) checksum(data []byte) []byte {
	sum := sha256.New()
	sum.Write([]byte(f.identity))
	sum.Write(data)
	return sum.Sum(nil)
}

// load gives the driver a cache, which is empty unless the file is whole and this very driver's.
func (f pipelineFile) load(c pipelineCache) {
	if f.path == "" {
		return
	}
	file := readCached(f.path, sha256.Size+maxPipelineBytes)
	whole := len(file) > sha256.Size && bytes.Equal(file[:sha256.Size], f.checksum(file[sha256.Size:]))
	if !whole || c.UseCache(file[sha256.Size:]) != nil {
		_ = c.UseCache(nil) // pipelines compile without one too
	}
}

// save writes the driver's cache, if that has changed.
func (f pipelineFile) save(c pipelineCache) {
	switch data := c.CacheData(); {
	case data == nil:
	case len(data) > maxPipelineBytes:
		os.Remove(f.path)
	default:
		_ = writeCached(f.path, f.checksum(data), data)
	}
}
