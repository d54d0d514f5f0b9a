package gpu

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
)

// picker returns which of the named variants runs a piece of work, for the step that does it.
type picker func(s *ir.Step, work string, names []string) int

// pick chooses among ways to do a step's work that all give a right result on this device. The first is the default.
// Work names all that the best choice depends on, such as formats and shapes. A variant's name is what is remembered of it.
func pick[T fmt.Stringer](d *device, s *ir.Step, work string, variants []T) T {
	var names []string
	var distinct []T
	for _, v := range variants {
		if name := v.String(); !slices.Contains(names, name) {
			names, distinct = append(names, name), append(distinct, v)
		}
	}
	if d.picker != nil {
		return distinct[d.picker(s, work, names)]
	}
	return distinct[max(slices.Index(names, d.remembered()[work]), 0)]
}

// remembered returns the name of the variant that tuning chose for each work.
func (d *device) remembered() map[string]string {
	if winners := d.tuned.Load(); winners != nil {
		return *winners
	}
	return nil
}

// cores returns the card's count of multiprocessors or compute units, or else a usual one for its kind.
func (h *hardware) cores() int {
	switch {
	case h.Cores > 0:
		return h.Cores
	case h.Kind == driver.Integrated:
		return 12
	}
	return 64
}
