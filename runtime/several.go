package runtime

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/split"
)

// names returns the devices that Options.Device lists.
func names(list string) []string {
	all := strings.Split(list, ",")
	for i := range all {
		all[i] = strings.TrimSpace(all[i])
	}
	return all
}

func isGPU(name string) bool { return strings.HasPrefix(name, "gpu") }

// checkSplit refuses the ways to split that do not go together.
func (o Options) checkSplit() error {
	list := names(o.Device)
	switch {
	case o.GPULayers < 0:
		return fmt.Errorf("the number of layers on the GPU must be positive, not %d", o.GPULayers)
	case o.GPULayers > 0 && (o.TensorParallel || len(list) > 1):
		return errors.New("a model is split either by layers, between one GPU and the CPU, or by tensors: not both")
	case o.GPULayers > 0 && o.Device != "auto" && !isGPU(o.Device):
		return fmt.Errorf("layers on the GPU need the device auto, gpu or gpu:N, not %s", o.Device)
	case len(list) > 1 && (slices.Contains(list, "auto") || slices.Contains(list, "gpu")):
		return fmt.Errorf("each device of %q must be gpu:N, cpu or reference", o.Device)
	}
	return nil
}

// meet finds the job's other processes. It returns nil if there are none.
func (o Options) meet() (*split.World, error) {
	if !o.TensorParallel {
		return nil, nil
	}
	group, err := collective.World()
	if err != nil {
		return nil, err
	}
	if group.Size() == 1 {
		o.Logger.Warn("there is only one rank, so nothing is split: start the job with mpirun -n 2 or more")
		return nil, nil
	}
	return split.Meet(context.Background(), group)
}

// forCPU returns the options of a CPU that is one device of several. Those on a machine divide its threads,
// and a tier is for the GPUs if there are any.
func (o Options) forCPU(world *split.World) Options {
	list := names(o.Device)
	cpus := len(slices.DeleteFunc(slices.Clone(list), func(name string) bool { return name != "cpu" }))
	if world != nil {
		_, cpus = world.Neighbours()
	}
	if o.Threads == 0 && cpus > 1 {
		o.Threads = max(goruntime.GOMAXPROCS(0)/cpus, 1)
	}
	if o.GPULayers > 0 || slices.ContainsFunc(list, isGPU) {
		o.Tier = ""
	}
	return o
}

// connect opens the devices that the options name, as one.
func (b backends) connect(o Options) (ir.Device, string, error) {
	list := names(o.Device)
	if b.world != nil {
		return b.join(list)
	}
	first, reason, err := b.open(list[0])
	if err != nil {
		return nil, "", err
	}
	devices, strategy := []ir.Device{first}, split.ByTensor(len(list))
	if o.GPULayers > 0 && isGPU(first.Info().ID) {
		list, strategy = append(list, "cpu"), split.ByLayer(o.GPULayers)
	}
	if len(list) == 1 {
		return first, reason, nil
	}
	for _, name := range list[1:] {
		d, _, err := b.open(name)
		if err != nil {
			for _, open := range devices {
				_ = open.Close() // nothing is on it
			}
			return nil, "", err
		}
		devices = append(devices, d)
	}
	return split.New(strategy, devices), reason, nil
}

// join opens this rank's device. The ranks of a machine take those of the list in turn, or else its best GPUs.
func (b backends) join(list []string) (ir.Device, string, error) {
	place, _ := b.world.Neighbours()
	name := list[place%len(list)]
	if name == "auto" || name == "gpu" {
		gpus, _ := b.gpus() // open says what is wrong
		order := rank(gpus)
		best := slices.DeleteFunc(slices.Clone(order), func(i int) bool { return gpus[i].Kind != gpus[order[0]].Kind || gpus[i].Kind == "software" })
		if len(best) > 1 {
			name = fmt.Sprint("gpu:", best[place%len(best)])
		}
	}
	own, reason, err := b.open(name)
	joined := own
	if err = b.world.Agree(context.Background(), err); err == nil {
		joined, err = b.world.Join(context.Background(), own)
	}
	if err != nil && own != nil {
		_ = own.Close() // nothing is on it
	}
	return joined, reason, err
}
