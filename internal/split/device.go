package split

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/ir"
)

// rank is one of this process's devices, and its end of the group.
type rank struct {
	index  int
	device ir.Device
	group  collective.Group
}

type device struct {
	strategy Strategy
	ranks    []*rank
	// world is set if the other ranks are processes, which then make the same calls.
	world *World

	mu sync.Mutex // guards the buffers' parts, and gives runs their turns
}

// New joins devices of this process, one for each rank of the strategy. Closing the result closes them.
func New(s Strategy, devices []ir.Device) ir.Device {
	d := &device{strategy: s}
	for i, group := range collective.Local(len(devices)) {
		d.ranks = append(d.ranks, &rank{i, devices[i], group})
	}
	return d
}

// Info gives the figures of the first rank, but for those that all must meet.
func (d *device) Info() ir.Info {
	var parts []ir.Info
	var hosts []string
	if d.world != nil {
		parts, hosts = slices.Clone(d.world.devices), d.world.hosts
	} else {
		for _, r := range d.ranks {
			parts, hosts = append(parts, r.device.Info()), append(hosts, "")
		}
	}
	info := ir.Info{Kind: parts[0].Kind, Tiers: parts[0].Tiers, Parts: parts}
	var ids, names []string
	for i, part := range parts {
		sharers := int64(0)
		for j, other := range parts {
			if hosts[i] == hosts[j] && part.ID == other.ID {
				sharers++
			}
		}
		parts[i].Memory /= sharers
		info.Memory, info.ActivationGroup = info.Memory+parts[i].Memory, max(info.ActivationGroup, part.ActivationGroup)
		if ids = append(ids, part.ID); !slices.Contains(names, part.Name) {
			names = append(names, part.Name)
		}
	}
	info.ID, info.Name = strings.Join(ids, ","), strings.Join(names, " and ")
	return info
}

// each has all ranks work at once, and gives all the same error. The argument counts this process's ranks.
func (d *device) each(ctx context.Context, work func(local int, r *rank) error) error {
	errs := make([]error, len(d.ranks))
	var others sync.WaitGroup
	for i, r := range d.ranks[1:] {
		others.Go(func() { errs[i+1] = work(i+1, r) })
	}
	errs[0] = work(0, d.ranks[0])
	if others.Wait(); d.world != nil {
		return d.world.Agree(ctx, errs[0])
	}
	return gravest(errs)
}

// gravest returns a lost device, which the caller must act on, before any other error.
func gravest(errs []error) (first error) {
	for _, err := range errs {
		if errors.Is(err, ir.ErrDeviceLost) {
			return err
		} else if first == nil {
			first = err
		}
	}
	return first
}

func (d *device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, r := range d.ranks {
		errs = append(errs, r.device.Close())
	}
	return errors.Join(errs...)
}
