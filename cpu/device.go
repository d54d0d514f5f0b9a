// Package cpu is the fast CPU device. Programs reach it through package runtime, as the device "cpu".
// docs/cpu.md describes its layouts, kernels and order of summation.
package cpu

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/cpu/internal/pool"
	"github.com/vkquant/vkquant/cpu/internal/processor"
	"github.com/vkquant/vkquant/cpu/internal/vmem"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
)

// Options configures the device.
type Options struct {
	// Threads is the number of threads, or 0 for GOMAXPROCS.
	Threads int
	// Tier forces a family of kernels, one of Info.Tiers.
	Tier string
	// Logger, if set, is told of a tier that fails its check.
	Logger *slog.Logger
}

// maxThreads is far above any processor's count, and keeps a slip of the keyboard from exhausting memory.
const maxThreads = 4096

type device struct {
	name    string
	tiers   []string
	kernels *kernel.Set
	threads int
	heap    vmem.Heap
	// noBias stays zero. Adding it costs less than a second set of kernels.
	noBias [maxRun * kernel.Lanes]float32

	mu       sync.Mutex // held by a run, and guards all below
	pool     *pool.Pool // nil once closed
	buffers  map[*buffer]bool
	programs map[*program]bool
	// arena serves every program, since runs take turns.
	arena     vmem.Block
	workspace vmem.Block
	scratch   []scratch
}

// scratch is one worker's memory, in the device's workspace.
type scratch struct {
	linear    linearScratch
	attention attentionScratch
	blocks    blockScratch
}

// New opens the device.
func New(opts Options) (ir.Device, error) {
	if opts.Threads < 0 || opts.Threads > maxThreads {
		return nil, fmt.Errorf("the thread count must be from 1 to %d, not %d", maxThreads, opts.Threads)
	}
	d := &device{
		name: processor.Name(), threads: cmp.Or(opts.Threads, runtime.GOMAXPROCS(0)),
		buffers: map[*buffer]bool{}, programs: map[*program]bool{},
	}
	sets := soundSets(kernel.Sets(), opts)
	for _, s := range sets {
		d.tiers = append(d.tiers, s.Name)
	}
	chosen := slices.Index(d.tiers, cmp.Or(opts.Tier, d.tiers[0]))
	if chosen < 0 {
		return nil, fmt.Errorf("this CPU has no tier %q: it has %s", opts.Tier, strings.Join(d.tiers, ", "))
	}
	d.tiers, d.kernels = d.tiers[chosen:], sets[chosen]
	var err error
	if d.workspace, err = d.heap.Sparse(d.threads * int(unsafe.Sizeof(scratch{}))); err != nil {
		return nil, err
	}
	d.scratch = unsafe.Slice((*scratch)(unsafe.Pointer(&d.workspace.Data[0])), d.threads)
	d.pool = pool.New(d.threads)
	return d, nil
}

// soundSets drops the tiers that disagree with their Go twins, unless one is forced. A tier falls with those that it builds on.
// Those above a forced tier are never run, which is the way round a processor that lacks what it advertises.
func soundSets(sets []*kernel.Set, opts Options) []*kernel.Set {
	forced := slices.IndexFunc(sets, func(s *kernel.Set) bool { return s.Name == opts.Tier })
	for i := len(sets) - 2; i >= max(forced, 0); i-- {
		routine := kernel.Faulty(sets[i])
		if routine == "" {
			continue
		}
		if opts.Logger != nil {
			opts.Logger.Warn(fmt.Sprintf("the CPU's %s tier gives wrong results in %s, and is used only if it is forced", sets[i].Name, routine))
		}
		if forced < 0 {
			return sets[i+1:]
		}
	}
	return sets
}

func (d *device) Info() ir.Info {
	return ir.Info{
		ID: "cpu", Name: d.name, Kind: "cpu", Tiers: slices.Clone(d.tiers), Memory: hostmem.Available(),
		ActivationGroup: kernel.Block, Limits: map[string]int64{"threads": int64(d.threads)},
	}
}

func (d *device) checkOpen() error {
	if d.pool == nil {
		return fmt.Errorf("the device is %w", ir.ErrClosed)
	}
	return nil
}

func (d *device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pool == nil {
		return nil
	}
	d.pool.Close()
	errs := []error{d.arena.Free(), d.workspace.Free()}
	for b := range d.buffers {
		errs = append(errs, b.free())
	}
	d.pool, d.programs, d.scratch = nil, nil, nil
	return errors.Join(errs...)
}
