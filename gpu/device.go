package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
)

// List describes each Vulkan device, in the order of their indices. Without an error there is at least one.
// It leaves out the tiers that are remembered to fail, and checks none.
func List(opts Options) ([]ir.Info, error) {
	opts.Validate = false
	instance, err := opts.instance()
	if err != nil {
		return nil, err
	}
	defer instance.Close()
	var list []ir.Info
	for i, a := range instance.Adapters() {
		h := hardware{a, rememberedTiers(a, opts)}
		list = append(list, withTuning(describe(i, &a, h.tiers, 0), h.winners(opts)))
	}
	return list, nil
}

func describe(index int, a *driver.Adapter, tiers []string, allocated int) ir.Info {
	memory := int64(a.MemoryBytes - allocated)
	if a.HasBudget {
		memory = int64(a.BudgetBytes - allocated)
	}
	// Any other GPU's memory is the host's.
	if host := hostmem.Available(); a.Kind != driver.Discrete && host > 0 {
		memory = min(memory, host)
	}
	h := hardware{*a, tiers}
	return ir.Info{
		ActivationGroup: h.activationGroup(),
		ID:              fmt.Sprint("gpu:", index), Name: a.Name, Kind: a.Kind.String(), Tiers: tiers,
		Memory: max(memory, 1), MaxBuffer: int64(largestBinding(a)),
		Limits: map[string]int64{
			"max_binding_bytes": int64(a.Limits.MaxBinding),
			"max_invocations":   int64(a.Limits.MaxInvocations),
			"max_workgroups":    int64(a.Limits.MaxGroups[0]),
			"shared_bytes":      int64(a.Limits.SharedBytes),
			"subgroup_size":     int64(a.Subgroup.Size),
		},
	}
}

func withTuning(info ir.Info, winners map[string]string) ir.Info {
	info.Limits[tunedKey] = int64(len(winners))
	return info
}

// largestBinding also keeps every index that a shader forms within 31 bits.
func largestBinding(a *driver.Adapter) int {
	return min(a.Limits.MaxBinding, a.Limits.MaxAllocation, 1<<31-1)
}

type device struct {
	*driver.Device
	hardware
	instance  *driver.Instance
	index     int
	shaderDir string
	options   Options
	pipelines pipelineFile
	tuned     atomic.Pointer[map[string]string]

	mu     sync.Mutex // held while mapped memory is in use, so that Close cannot unmap it
	closed bool
	spirv  map[string][]byte
	picker picker // overrides the tuning and the defaults
}

// Open opens the device at an index of List, without the tiers that fail their first-use check.
func Open(index int, opts Options) (ir.Device, error) {
	d, err := openUnchecked(index, opts)
	if err != nil {
		return nil, err
	}
	if opts.unchecked {
		return d, nil
	}
	if err := d.dropFaultyTiers(opts); err != nil {
		d.instance.Close()
		return nil, err
	}
	// Only now, so that checks test the defaults and the driver's compiler. Edited shaders would only fill the cache.
	d.tuned.Store(new(d.winners(opts)))
	if err := d.tuningFile(opts).newer(); err != nil && !opts.untuned() {
		opts.warn(err.Error())
	}
	if opts.ShaderDir == "" {
		d.pipelines = d.pipelineFile(opts)
		d.pipelines.load(d.Device)
	}
	return d, nil
}

func openUnchecked(index int, opts Options) (*device, error) {
	if opts.ShaderDir != "" {
		if found, _ := fs.Glob(os.DirFS(opts.ShaderDir), "*.spv"); len(found) == 0 {
			return nil, fmt.Errorf("the shader folder %s has no .spv files", opts.ShaderDir)
		}
	}
	instance, err := opts.instance()
	if err != nil {
		return nil, err
	}
	d := &device{instance: instance, index: index, shaderDir: opts.ShaderDir, options: opts, spirv: map[string][]byte{}}
	if d.Device, err = instance.Open(index); err == nil {
		d.Adapter = d.Device.Adapter
		d.tiers, err = allowedTiers(&d.Adapter, opts.Tier)
	}
	if err == nil && d.Limits.MaxStorageBuffers < bindingsNeeded {
		err = fmt.Errorf("%s binds %d storage buffers at once, and the kernels need %d", d.Name, d.Limits.MaxStorageBuffers, bindingsNeeded)
	}
	if err != nil {
		instance.Close()
		return nil, translate(err)
	}
	return d, nil
}

func (d *device) Info() ir.Info {
	return withTuning(describe(d.index, &d.Adapter, d.tiers, d.Allocated()), d.remembered())
}

func (d *device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.pipelines.save(d.Device)
	d.instance.Close()
	return nil
}

// reopen replaces a lost device with a new one. Nothing else may be using it.
func (d *device) reopen() error {
	d.Device.Close()
	fresh, err := d.instance.Open(d.index)
	if err != nil {
		return fmt.Errorf("after the GPU was lost: %w", translate(err))
	}
	d.Device = fresh
	return nil
}

// shader returns a shader's SPIR-V, read once. The caller holds d.mu.
func (d *device) shader(name string) (code []byte, err error) {
	if code = d.spirv[name]; code == nil {
		code, err = readShader(d.shaderDir, name)
		d.spirv[name] = code
	}
	return code, err
}

// submitCost bounds the work in one submit, in operations, to a small fraction of a second on the slowest
// device of its kind. Systems reset a GPU that is busy with one for about two seconds.
func (d *device) submitCost() float64 {
	return cmp.Or(map[driver.Kind]float64{driver.Discrete: 2e11, driver.Software: 2e9}[d.Kind], 2e10)
}

// classified is a driver error that also matches one of the errors that all devices share.
type classified struct {
	error
	class error
}

func (c classified) Unwrap() []error { return []error{c.error, c.class} }

func translate(err error) error {
	switch {
	case errors.Is(err, driver.ErrDeviceLost):
		return classified{err, ir.ErrDeviceLost}
	case errors.Is(err, driver.ErrOutOfMemory):
		return classified{err, ir.ErrOutOfMemory}
	case errors.Is(err, driver.ErrClosed):
		return classified{err, ir.ErrClosed}
	}
	return err
}
