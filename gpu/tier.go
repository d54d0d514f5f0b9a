package gpu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/gpu/internal/driver"
)

// The tiers, each a family of kernels that needs one more optional feature.
const (
	tierFloat8   = "float8"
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
	if _, ok := pickFragment(a, a.MatrixF16); ok && a.Features.Float16 && a.Features.NearestFloat16 {
		if _, ok := pickFragment(a, a.MatrixE4M3); ok && a.Features.Float8 {
			tiers = append(tiers, tierFloat8)
		}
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

// matrixSubgroups is the fewest subgroups in a workgroup that multiplies matrices.
const matrixSubgroups = 4

// usableFragments returns the listed cooperative matrices that shaders can use, the largest first.
func usableFragments(a *driver.Adapter, shapes []driver.MatrixShape) (usable []driver.MatrixShape) {
	// Lavapipe lists its matrices at every vector width, but crashes on them unless subgroups are 8 wide.
	crashes := a.Kind == driver.Software && a.Subgroup.Size != 8
	if !a.Features.CooperativeMatrix || !a.Features.MemoryModel || crashes || a.Subgroup.Size < 4 ||
		matrixSubgroups*a.Subgroup.Size > min(a.Limits.MaxInvocations, a.Limits.MaxGroupSize[0]) {
		return nil
	}
	for _, s := range shapes {
		if (s.M == 8 || s.M == 16) && (s.N == 8 || s.N == 16) && (s.K == 8 || s.K == 16 || s.K == 32) {
			usable = append(usable, s)
		}
	}
	slices.SortStableFunc(usable, func(s, t driver.MatrixShape) int { return t.M*t.N*t.K - s.M*s.N*s.K })
	return usable
}

// pickFragment returns the largest of usableFragments.
func pickFragment(a *driver.Adapter, shapes []driver.MatrixShape) (best driver.MatrixShape, ok bool) {
	if usable := usableFragments(a, shapes); len(usable) > 0 {
		return usable[0], true
	}
	return best, false
}

// matrixLanes lists the subgroup sizes to multiply matrices with, the best first. Intel's units have the narrowest.
func matrixLanes(a *driver.Adapter) []int {
	switch g := a.Subgroup; {
	case !g.SizeControl || g.MinSize == g.Size:
		return []int{g.Size}
	case a.VendorID == driver.VendorIntel:
		return []int{g.MinSize}
	default:
		return []int{g.Size, g.MinSize}
	}
}

// hardware is all that the choice of kernels and layouts depends on.
type hardware struct {
	driver.Adapter
	tiers []string
}

// prefersMatrices reports whether cooperative matrices are in use, and likely to be in hardware.
func (h *hardware) prefersMatrices() bool { return h.has(tierMatrix) && !h.DoubtfulMatrices }

func (h *hardware) has(tier string) bool { return slices.Contains(h.tiers, tier) }
