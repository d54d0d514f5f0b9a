// Package runtime chooses a device, runs graphs on it, and compares and profiles them.
//
// Everything here may be called from several goroutines. Runs on one device take turns.
package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
)

// Errors to test for with errors.Is.
var (
	// ErrDeviceLost means that the driver reset the GPU. The next run opens a device again and reloads its session.
	// Every session that held state or variables gives this error once, because they are gone.
	ErrDeviceLost = ir.ErrDeviceLost
	// ErrOutOfMemory means that the device cannot hold what was asked of it.
	ErrOutOfMemory = ir.ErrOutOfMemory
	// ErrClosed means that the device or session was closed.
	ErrClosed = ir.ErrClosed
)

// Options chooses and configures a device. The zero value picks the best one and logs nothing.
type Options struct {
	// Device is "auto" (the default), "gpu", "gpu:N", "cpu" or "reference". "auto" takes a discrete GPU, then an
	// integrated one, then the CPU, and never a software driver. "gpu" takes one if that is all there is, and never falls back.
	// A list, such as "gpu:0,gpu:1", makes one device of several, and each holds a part of every linear layer.
	Device string
	// TensorParallel does the same with the processes that mpirun started, each of which has one device. All must make the same
	// calls in the same order, with inputs of the same sizes. Rank 0's inputs are the ones used, and all get the results.
	TensorParallel bool
	// GPULayers, if not 0, puts the nodes named layers.0.…, up to that many layers, on the GPU, and all others on the CPU.
	GPULayers int
	// Threads is the number of threads of each CPU device. By default those on a machine divide GOMAXPROCS among them.
	Threads int
	// Tier forces a family of kernels, one of Info.Tiers.
	Tier string
	// NoFuse runs each node as a kernel of its own.
	NoFuse bool
	// Validate turns on Vulkan's validation layer, whose messages go to Logger.
	Validate bool
	// ShaderDir is a folder of .spv files that replace the embedded ones of the same names.
	ShaderDir string
	// Untuned makes a GPU ignore what [Session.Tune] found, as VKQUANT_UNTUNED=1 in the environment does.
	Untuned bool
	// GetInstanceProcAddr is the address of the caller's vkGetInstanceProcAddr, to use in place of the system's loader.
	GetInstanceProcAddr uintptr
	// Logger is told which device was chosen and why, and of any recovery.
	Logger *slog.Logger
}

// check fills in the defaults.
func (o *Options) check() error {
	o.Device = cmp.Or(strings.ToLower(strings.TrimSpace(o.Device)), "auto")
	o.Tier = strings.ToLower(strings.TrimSpace(o.Tier))
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Threads < 0 {
		return fmt.Errorf("the thread count must be positive, not %d", o.Threads)
	}
	return o.checkSplit()
}

// Info describes a device.
type Info struct {
	// ID is the value of Options.Device that selects it.
	ID   string
	Name string
	// Kind is "discrete", "integrated", "virtual", "software", "cpu" or "reference".
	Kind string
	// Tiers lists the families of kernels that it uses, fastest first.
	Tiers []string
	// Memory is the bytes that it can still give, or 0 if unknown.
	Memory int64
	// MaxBuffer is the most bytes that one state tensor may hold, or 0 for no limit.
	MaxBuffer int64
	// ActivationGroup is positive if integer weights run fastest on int8 activations in groups of that size.
	ActivationGroup int
	// Limits holds other figures of the hardware, by name. A GPU's "tuned_shapes" counts the choices that tuning made.
	Limits map[string]int64
	// Parts describes each device of one that is made of several. Its ID then lists theirs, and its Kind and Tiers are the first's.
	Parts []Info
	// Rank is this process's place in Parts, with Options.TensorParallel.
	Rank int
}

// infoOf returns a copy that shares no memory.
func infoOf(i ir.Info) Info {
	info := Info{
		ID: i.ID, Name: i.Name, Kind: i.Kind, Tiers: slices.Clone(i.Tiers), Memory: i.Memory, MaxBuffer: i.MaxBuffer,
		ActivationGroup: i.ActivationGroup, Limits: maps.Clone(i.Limits),
	}
	if i.Kind == "reference" && i.Parts == nil {
		info.Memory = hostmem.Available()
	}
	for _, part := range i.Parts {
		info.Parts = append(info.Parts, infoOf(part))
	}
	return info
}

// Devices lists the Vulkan devices, then the CPU and the reference. Without Vulkan it lists the last two,
// and the Reason of an "auto" device says why.
func Devices(opts Options) ([]Info, error) {
	b := newBackends(opts, nil)
	gpus, _ := b.listGPUs()
	var list []Info
	for _, info := range gpus {
		list = append(list, infoOf(info))
	}
	for _, name := range []string{"cpu", "reference"} {
		d, err := Open(Options{Device: name, Threads: opts.Threads})
		if err != nil {
			return nil, err
		}
		list = append(list, d.Info())
		if err := d.Close(); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// Device is an open GPU, CPU or reference device. A nil or zero Device is closed.
type Device struct {
	opts     Options
	backends backends

	mu       sync.Mutex // guards the fields below and those of the sessions
	inner    ir.Device  // nil once lost or closed
	info     ir.Info
	reason   string
	ceilings *Ceilings         // nil until measured
	sessions map[*Session]bool // nil once closed
}

// Open opens the device that opts chooses.
func Open(opts Options) (*Device, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	world, err := opts.meet()
	if err != nil {
		return nil, err
	}
	return open(opts, newBackends(opts, world))
}

func open(opts Options, b backends) (*Device, error) {
	d := &Device{opts: opts, backends: b, sessions: map[*Session]bool{}}
	if err := d.connect(); err != nil {
		return nil, err
	}
	return d, nil
}

// lock waits for the device's turn, and returns the device to use and unlock.
func (d *Device) lock() *Device {
	if d == nil {
		d = &Device{}
	}
	d.mu.Lock()
	return d
}

// connect opens the device, if it is not open.
func (d *Device) connect() error {
	if d.sessions == nil {
		return fmt.Errorf("the device is %w", ErrClosed)
	}
	if d.inner != nil {
		return nil
	}
	inner, reason, err := d.backends.connect(d.opts)
	if err != nil {
		return err
	}
	if d.info.ID != "" {
		d.opts.Logger.Warn(fmt.Sprintf("%s was lost: reloading on %s", d.info.ID, inner.Info().ID))
	}
	d.inner, d.info, d.reason, d.ceilings = inner, inner.Info(), reason, nil
	message := fmt.Sprintf("using %s (%s)", d.info.ID, d.info.Name)
	if d.opts.Device == "auto" {
		message += ": " + reason
	}
	d.opts.Logger.Info(message)
	return nil
}

// noteLoss drops a lost device and all that was on it, so that the next call starts afresh.
func (d *Device) noteLoss(err error) error {
	if errors.Is(err, ErrDeviceLost) {
		_ = d.disconnect() // it can only repeat that the device is lost
	}
	return err
}

func (d *Device) disconnect() error {
	if d.inner == nil {
		return nil
	}
	for s := range d.sessions {
		s.stateLost = s.stateLost || s.buffers != nil && len(s.stateRows)+len(s.variables) > 0
		s.programs, s.buffers = nil, nil
		s.measure()
	}
	inner := d.inner
	d.inner = nil
	return inner.Close()
}

// Info describes the device. It can change after a loss, if the choice was "auto".
func (d *Device) Info() Info {
	d = d.lock()
	defer d.mu.Unlock()
	if d.inner != nil {
		d.info = d.inner.Info()
	}
	info := infoOf(d.info)
	if world := d.backends.world; world != nil {
		info.Rank = world.Rank()
	}
	return info
}

// Reason says why this device was chosen.
func (d *Device) Reason() string {
	d = d.lock()
	defer d.mu.Unlock()
	return d.reason
}

// Close frees the device and its sessions, after any run in progress.
func (d *Device) Close() error {
	d = d.lock()
	defer d.mu.Unlock()
	err := d.disconnect()
	d.sessions = nil
	return err
}
