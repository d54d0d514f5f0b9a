package gpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/gpu/internal/driver"
)

// The tiers, each a family of kernels that needs one more optional feature.
const (
	tierMatrix   = "coopmat"
	tierDot      = "dot"
	tierSubgroup = "subgroup"
	tierPortable = "portable"
)

// bindingsNeeded is the most storage buffers that a kernel binds.
const bindingsNeeded = 8

// offeredTiers lists the tiers that an adapter can run, fastest first.
func offeredTiers(a *driver.Adapter) []string {
	var tiers []string
	if _, ok := pickFragment(a, a.MatrixF16); ok && a.Features.Float16 {
		tiers = append(tiers, tierMatrix)
	}
	if a.Features.IntegerDot {
		tiers = append(tiers, tierDot)
	}
	if a.Subgroup.Arithmetic {
		tiers = append(tiers, tierSubgroup)
	}
	return append(tiers, tierPortable)
}

// allowedTiers is offeredTiers without those above the forced one.
func allowedTiers(a *driver.Adapter, forced string) ([]string, error) {
	tiers := offeredTiers(a)
	if forced == "" {
		return tiers, nil
	}
	i := slices.Index(tiers, forced)
	if i < 0 {
		return nil, fmt.Errorf("%s has no tier %q: it has %s", a.Name, forced, strings.Join(tiers, ", "))
	}
	return tiers[i:], nil
}

// pickFragment returns the largest of the listed cooperative matrices that matrix.comp can use.
func pickFragment(a *driver.Adapter, shapes []driver.MatrixShape) (best driver.MatrixShape, ok bool) {
	// Lavapipe lists its matrices at every vector width, but crashes on them unless subgroups are 8 wide.
	crashes := a.Kind == driver.Software && a.Subgroup.Size != 8
	if !a.Features.CooperativeMatrix || !a.Features.MemoryModel || crashes || matrixSubgroups*a.Subgroup.Size > a.Limits.MaxInvocations {
		return best, false
	}
	for _, s := range shapes {
		usable := s.K%4 == 0 && chunk%s.K == 0 && matrixSharedBytes(s, 2) <= a.Limits.SharedBytes
		if usable && s.M*s.N*s.K > best.M*best.N*best.K {
			best, ok = s, true
		}
	}
	return best, ok
}

// hardware is all that the choice of kernels and layouts depends on.
type hardware struct {
	driver.Adapter
	tiers []string
}

func (h *hardware) has(tier string) bool { return slices.Contains(h.tiers, tier) }
