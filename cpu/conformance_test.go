package cpu

import (
	"testing"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
)

func open(t testing.TB, opts Options) ir.Device {
	t.Helper()
	d, err := New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

func TestConformance(t *testing.T) {
	for i, set := range kernel.Sets() {
		t.Run(set.Name, func(t *testing.T) {
			d := open(t, Options{Tier: set.Name, Threads: 2 + i})
			ran := conformancetest.Run(t, d, conformance.Options{BatchInvariant: true, Large: testenv.Full()})
			unused := map[string]bool{"conv.bytes": !set.BytesFirst, "conv.winograd": set.FloatsFirst, "conv.words": set.FloatsFirst}
			for _, r := range table() {
				if ran[r.name] == 0 && !unused[r.name] {
					t.Errorf("no case ran %s", r.name)
				}
			}
		})
	}
}
