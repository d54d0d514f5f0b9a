package gpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
)

// cardNamed is a described card with all its tiers.
func cardNamed(name string) *hardware {
	a := described(name)
	return &hardware{a, offeredTiers(&a)}
}

// card has every tier but float8.
func card() *hardware { return cardNamed("narrow") }

func TestTiers(t *testing.T) {
	a := card().Adapter
	if got, _ := allowedTiers(&a, tierDot); !slices.Equal(got, []string{tierDot, tierSubgroup, tierPortable}) {
		t.Errorf("forcing dot gave %v", got)
	}
	a.Features, a.Subgroup.Arithmetic = driver.Features{}, false
	if _, err := allowedTiers(&a, tierMatrix); err == nil || !strings.HasSuffix(err.Error(), "it has portable") {
		t.Errorf("forcing a missing tier gave %v", err)
	}
}

func TestWhichTiersACardHas(t *testing.T) {
	all := []string{tierFloat8, tierMatrix, tierDot, tierSubgroup, tierPortable}
	for i, c := range []struct {
		change func(*driver.Adapter)
		want   []string
	}{
		{func(*driver.Adapter) {}, all},
		{func(a *driver.Adapter) { a.MatrixE5M2 = nil }, all},
		{func(a *driver.Adapter) { a.Features.Float8 = false }, all[1:]},
		{func(a *driver.Adapter) { a.MatrixE4M3 = []driver.MatrixShape{{M: 16, N: 16, K: 64}} }, all[1:]},
		{func(a *driver.Adapter) { a.MatrixF16 = nil }, all[2:]},
		{func(a *driver.Adapter) { a.Features.NearestFloat16 = false }, all[2:]},
		{func(a *driver.Adapter) { a.Limits.MaxInvocations = 64 }, all[2:]},
	} {
		a := described("hopper")
		if c.change(&a); !slices.Equal(offeredTiers(&a), c.want) {
			t.Errorf("change %d gave %v, want %v", i, offeredTiers(&a), c.want)
		}
	}
	h := cardNamed("hopper")
	if h.MatrixE5M2 = nil; !slices.Equal(h.ownShaders(), []string{"matrix_e4m3"}) {
		t.Errorf("with no e5m2 matrices, the float8 tier has %v", h.ownShaders())
	}
}

func TestFloat8NeedsF32Sums(t *testing.T) {
	for name, passes := range map[string]bool{emulated: true, emulatedCoarsely: false} {
		a, opts := described("hopper"), Options{cacheDir: t.TempDir()}
		a.DriverName = name
		d := openAs(t, a, opts)
		for _, one := range quickCases(tierFloat8) {
			r := one.Run(t.Context(), d)
			// Coarse sums of random terms can stay within the bound, and those of the small terms cannot.
			judged := passes || strings.Contains(r.Case, "small terms")
			if !strings.HasPrefix(r.Kernels[0], "scaled_matmul/matrix_e") || judged && (r.Err == nil) != passes {
				t.Errorf("%s: %s on %v gave %v", name, r.Case, r.Kernels, r.Err)
			}
		}
		if fault, err := d.quickCheck(opts); err != nil || (fault == "") != passes {
			t.Errorf("%s: the check gave %q and %v", name, fault, err)
		}
	}
}

func TestFloat8GoesWithTheMatrices(t *testing.T) {
	h := cardNamed("hopper")
	if h.sift(func(tier string) bool { return tier != tierMatrix }); h.has(tierFloat8) {
		t.Errorf("the tiers are %v", h.tiers)
	}
}
