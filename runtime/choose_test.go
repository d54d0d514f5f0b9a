package runtime

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
)

func TestTheDiscreteGPUWinsInAnyOrder(t *testing.T) {
	gpus := []ir.Info{software, integrated, discrete}
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		for _, name := range []string{"auto", "gpu"} {
			m := &machine{gpus: []ir.Info{gpus[order[0]], gpus[order[1]], gpus[order[2]]}}
			if got := oracle.Must(m.open(name))(t).Info().Name; got != discrete.Name || len(m.devices) != 1 {
				t.Errorf("%s took %s from order %v, and opened %d devices", name, got, order, len(m.devices))
			}
		}
	}
}

func TestTheChoiceAndItsReason(t *testing.T) {
	all, larger := []ir.Info{software, integrated, discrete}, ir.Info{Kind: "discrete", Memory: 24 << 30}
	for _, c := range []struct {
		machine          machine
		name, id, reason string
	}{
		{machine{gpus: []ir.Info{discrete, larger}}, "auto", "gpu:1", "the best discrete GPU"},
		{machine{gpus: all, broken: []string{discrete.Name}}, "auto", "gpu:1", "the best integrated GPU"},
		{machine{gpus: all, broken: []string{discrete.Name, integrated.Name}}, "auto", "cpu", discrete.Name + " does not open"},
		{machine{gpus: all[:1]}, "auto", "cpu", "llvmpipe is a software driver"},
		{machine{noList: errors.New("no loader")}, "auto", "cpu", "no usable GPU: no loader"},
		{machine{}, "auto", "cpu", "no Vulkan device"},
		{machine{gpus: all[:1]}, "gpu", "gpu:0", "asked for"},
		{machine{gpus: all}, "gpu:0", "gpu:0", "asked for"},
		{machine{gpus: all}, "cpu", "cpu", "asked for"},
		{machine{gpus: all}, "reference", "reference", "asked for"},
	} {
		d := oracle.Must(c.machine.open(c.name))(t)
		if d.Info().ID != c.id || !strings.Contains(d.Reason(), c.reason) {
			t.Errorf("%s took %s (%s), want %s (%s)", c.name, d.Info().ID, d.Reason(), c.id, c.reason)
		}
		if log := c.machine.log.String(); !strings.Contains(log, "using "+c.id) || c.name == "auto" && !strings.Contains(log, c.reason) {
			t.Errorf("taking %s (%s) logged %q", c.id, c.reason, log)
		}
	}
}

func TestANamedGPUNeverFallsBack(t *testing.T) {
	two := []ir.Info{integrated, discrete}
	for _, c := range []struct {
		machine    machine
		name, want string
	}{
		{machine{noList: errors.New("no loader")}, "gpu", "no loader"},
		{machine{}, "gpu", "no Vulkan device"},
		{machine{}, "gpu:0", "no Vulkan device"},
		{machine{gpus: two, broken: []string{discrete.Name}}, "gpu", "does not open"},
		{machine{gpus: two}, "gpu:2", "there is no gpu:2: the last Vulkan device is gpu:1"},
		{machine{gpus: two}, "gpu:-1", "unknown device"},
		{machine{gpus: two}, "gpu:", "unknown device"},
		{machine{gpus: two}, "0", "unknown device"},
		{machine{gpus: two}, "cuda", `unknown device "cuda": use auto, gpu, gpu:N, cpu or reference`},
	} {
		if oracle.Refused(t, second(c.machine.open(c.name)), c.want); len(c.machine.devices) != 0 {
			t.Errorf("%s opened %s", c.name, c.machine.devices[0].info.ID)
		}
	}
}

func TestOptions(t *testing.T) {
	if got := device(t, " CPU\n").Info().ID; got != "cpu" {
		t.Errorf("got %s", got)
	}
	oracle.Refused(t, second(Open(Options{Threads: -1})), "thread count", "-1")
	oracle.Refused(t, second(Open(Options{Device: "cpu", Tier: "turbo"})), "turbo")
}

func TestListedDevicesOpenByTheirIDs(t *testing.T) {
	var ids []string
	for _, info := range oracle.Must(Devices(Options{}))(t) {
		if got := device(t, info.ID).Info(); got.Name != info.Name || got.Kind != info.Kind || len(got.Tiers) == 0 {
			t.Errorf("%+v opened as %+v", info, got)
		}
		ids = append(ids, info.ID)
	}
	if !slices.Equal(ids[len(ids)-2:], []string{"cpu", "reference"}) {
		t.Errorf("got %v", ids)
	}
}
