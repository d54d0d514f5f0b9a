package gpu

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vkquant/vkquant/internal/atomicfile"
)

// cachePath names a file in a folder of the user's cache, or is "" if there is no cache.
func (o Options) cachePath(folder, name string) string {
	dir := o.cacheDir
	if dir == "" {
		var err error
		if dir, err = os.UserCacheDir(); err != nil {
			return ""
		}
	}
	return filepath.Join(dir, "vkquant", folder, name)
}

// cardKey names a model of card and the make of its driver. It leaves out the version, so that an update's files
// replace the outdated ones.
func (h *hardware) cardKey() string {
	sum := sha256.Sum256(fmt.Appendln(nil, h.VendorID, h.DeviceID, h.Name, h.DriverID))
	return fmt.Sprintf("%x", sum[:8])
}

// fingerprint digests what decides the code that runs: the device, its driver, the tiers and the SPIR-V.
func (h *hardware) fingerprint(shaderDir string) []byte {
	key := sha256.New()
	fmt.Fprintln(key, h.VendorID, h.DeviceID, h.Name, h.DriverID, h.DriverVersion, h.APIVersion, h.Subgroup, h.Limits, h.tiers)
	for _, name := range slices.Sorted(maps.Keys(shaderTiers())) {
		code, _ := readShader(shaderDir, name) // a kernel that needs it will say why it is unreadable
		fmt.Fprintln(key, name, len(code))
		key.Write(code)
	}
	return key.Sum(nil)
}

// readCached returns a regular file of at most limit bytes, or else nil.
func readCached(path string, limit int64) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, limit)) // a part fails its checksum
	return data
}

// writeCached renames a whole file into place, so that processes that race leave one or the other's.
func writeCached(path string, parts ...[]byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// A process that is killed as it writes leaves a temporary file.
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if info, err := e.Info(); err == nil && strings.HasSuffix(e.Name(), ".tmp") && time.Since(info.ModTime()) > time.Hour {
			os.Remove(filepath.Join(dir, e.Name()))
		}
	}
	return atomicfile.Write(path, func(w *bufio.Writer) error {
		_, err := w.Write(slices.Concat(parts...))
		return err
	})
}
