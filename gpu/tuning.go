package gpu

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/vkquant/vkquant/internal/ir"
)

const (
	tuningVersion  = 1
	maxTuningBytes = 16 << 20
	// tunedKey is the entry of Info.Limits that counts the works whose variant is remembered.
	tunedKey = "tuned_shapes"
)

// tuningFile keeps the winning variant of each work, for one device and its tiers.
type tuningFile struct {
	path      string
	hardware  hardware
	shaderDir string
}

// tuningRecord is the file's JSON.
type tuningRecord struct {
	Version int    `json:"version"`
	Device  string `json:"device"`
	// Checksum covers the hardware's fingerprint too, so an outdated file fails it as a damaged one does.
	Checksum string            `json:"checksum"`
	Winners  map[string]string `json:"winners"`
}

func (h *hardware) tuningFile(opts Options) tuningFile {
	name := h.cardKey() + "-" + strings.Join(h.tiers, "-")
	if opts.ShaderDir != "" {
		name += "-edited" // an experiment does not replace the tuning of the built-in shaders
	}
	return tuningFile{opts.cachePath("tuning", name+".json"), *h, opts.ShaderDir}
}

func (f tuningFile) checksum(winners map[string]string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(f.hardware.fingerprint(f.shaderDir), "%q", winners)))
}

// read returns no winners from a file that is missing, damaged or outdated.
func (f tuningFile) read() map[string]string {
	var r tuningRecord
	if json.Unmarshal(readCached(f.path, maxTuningBytes), &r) != nil || r.Version != tuningVersion || r.Winners == nil || r.Checksum != f.checksum(r.Winners) {
		return map[string]string{}
	}
	return r.Winners
}

// newer reports a file that a later release wrote, which is neither used nor replaced.
func (f tuningFile) newer() error {
	var r struct{ Version int }
	if json.Unmarshal(readCached(f.path, maxTuningBytes), &r) == nil && r.Version > tuningVersion {
		return fmt.Errorf("%s is a tuning of version %d, and this vkquant reads version %d: update it, or run tune --reset", f.path, r.Version, tuningVersion)
	}
	return nil
}

// merge adds choices to the file, and returns all its winners.
func (f tuningFile) merge(choices []ir.Choice) (map[string]string, error) {
	if f.path == "" {
		return nil, errors.New("there is no cache folder: set HOME or XDG_CACHE_HOME")
	}
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return nil, err
	}
	// Where locks fail, a race can lose another process's winners, but cannot damage the file.
	lock := flock.New(filepath.Join(filepath.Dir(f.path), "lock"))
	_ = lock.Lock()
	defer lock.Close()
	if err := f.newer(); err != nil {
		return nil, err
	}
	winners := f.read()
	for _, c := range choices {
		switch {
		case slices.Contains(c.Untried, winners[c.Work]):
		case c.Variant == "":
			delete(winners, c.Work)
		default:
			winners[c.Work] = c.Variant
		}
	}
	device := strings.Join([]string{f.hardware.Name, f.hardware.DriverName, f.hardware.DriverVersion}, ", ")
	text, err := json.MarshalIndent(tuningRecord{tuningVersion, device, f.checksum(winners), winners}, "", "\t")
	if err != nil {
		return nil, err
	}
	return winners, writeCached(f.path, text, []byte("\n"))
}

// winners returns what the device is to use.
func (h *hardware) winners(opts Options) map[string]string {
	if opts.untuned() {
		return nil
	}
	return h.tuningFile(opts).read()
}

var _ ir.Tunable = (*device)(nil)

func (d *device) Force(choose ir.Picker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.picker = picker(choose)
	d.BypassCache(choose != nil) // most variants lose, and would only fill it
}

func (d *device) Remember(choices []ir.Choice) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	winners, err := d.tuningFile(d.options).merge(choices)
	if err != nil {
		return fmt.Errorf("the tuning cannot be kept: %w", err)
	}
	if !d.options.untuned() {
		d.tuned.Store(&winners)
	}
	return nil
}

func (d *device) Forget() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tuned.Store(nil)
	paths := []string{d.pipelineFile(d.options).path}
	dir := d.options.cachePath("tuning", "")
	entries, _ := os.ReadDir(dir) // nothing is used from a folder that cannot be read
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), d.cardKey()) {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
