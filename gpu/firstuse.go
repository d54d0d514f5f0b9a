package gpu

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/conformance"
)

// quickCases reach each of a tier's own shaders.
func quickCases(tier string) []conformance.Case {
	if tier == tierFloat8 {
		return conformance.Float8Cases()
	}
	return conformance.Quick(map[string][]conformance.Probe{
		tierSubgroup: {conformance.FewFloats, conformance.FusedFloats, conformance.Norm},
		tierDot:      {conformance.FewIntegers, conformance.FusedIntegers, conformance.ManyIntegers, conformance.IntegerImages},
		tierMatrix:   {conformance.ManyFloats, conformance.ManyWholeIntegers, conformance.ManyQueries, conformance.IntegerImages},
	}[tier]...)
}

// sift adds the optional tiers from the lowest up, and takes each off again unless keep approves of it.
// The float8 tier's shaders need the matrices, so it goes with them.
func (h *hardware) sift(keep func(tier string) bool) {
	optional := h.tiers[:len(h.tiers)-1]
	h.tiers = []string{tierPortable}
	for _, tier := range slices.Backward(optional) {
		if tier == tierFloat8 && !h.has(tierMatrix) {
			break
		}
		if h.tiers = append([]string{tier}, h.tiers...); !keep(tier) {
			h.tiers = h.tiers[1:]
		}
	}
}

// rememberedTiers is offeredTiers without those that are known to fail.
func rememberedTiers(a driver.Adapter, opts Options) []string {
	h := hardware{a, offeredTiers(&a)}
	h.sift(func(string) bool {
		fault, _ := h.verdictFile(opts).recall()
		return fault == ""
	})
	return h.tiers
}

// dropFaultyTiers checks the tiers that nothing is remembered of, and drops those that fail, unless they are forced.
func (d *device) dropFaultyTiers(opts Options) (err error) {
	d.DoubtfulMatrices = d.DoubtfulMatrices && opts.Tier != tierMatrix
	d.sift(func(tier string) bool {
		fault, known := d.verdictFile(opts).recall()
		if !known && err == nil {
			fault, err = d.quickCheck(opts)
		}
		if fault == "" || err != nil {
			return true
		}
		fate := "is not used"
		if tier == opts.Tier {
			fate = "is used only because it was forced"
		}
		opts.warn(fmt.Sprintf("the %s tier of %s did not pass its check, and %s (%s): `vkquant selftest -d gpu:%d` tests it again and shows more",
			tier, d.Name, fate, fault, d.index))
		return tier == opts.Tier
	})
	return err
}

func (d *device) quickCheck(opts Options) (fault string, err error) {
	c := d.beginCheck(opts)
	for _, one := range quickCases(d.tiers[0]) {
		if _, err = c.run(context.Background(), one); c.wrong != "" || c.lost != "" {
			break
		}
	}
	return c.finish(thisProgram()), err
}
