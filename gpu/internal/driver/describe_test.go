package driver

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

func TestWhichMatricesAreKept(t *testing.T) {
	const e4m3, e5m2, f16, f32 = vk.ComponentTypeFloat8E4m3EXT, vk.ComponentTypeFloat8E5m2EXT, vk.ComponentTypeFloat16KHR, vk.ComponentTypeFloat32KHR
	// Each is told from the others by its K.
	var list []vk.CooperativeMatrixPropertiesKHR
	for k, types := range [][3]uint32{{f16, f16, f32}, {e4m3, e4m3, f32}, {e5m2, e5m2, f32}, {e4m3, e4m3, f16}, {e4m3, e5m2, f32}, {f16, f16, f16}} {
		list = append(list, vk.CooperativeMatrixPropertiesKHR{
			KSize: uint32(k), AType: types[0], BType: types[1], CType: types[2], ResultType: types[2], Scope: vk.ScopeSubgroupKHR,
		})
	}
	for float8, want := range map[bool][]MatrixShape{true: {{K: 0}, {K: 1}, {K: 2}}, false: {{K: 0}}} {
		a := Adapter{Features: Features{Float16: true, Float8: float8}}
		if a.sortMatrixShapes(list); !slices.Equal(slices.Concat(a.MatrixF16, a.MatrixE4M3, a.MatrixE5M2), want) {
			t.Errorf("with float8 %v: %v, %v and %v", float8, a.MatrixF16, a.MatrixE4M3, a.MatrixE5M2)
		}
	}
}

func TestWhoseMatricesAreDoubted(t *testing.T) {
	for name, c := range map[string]struct {
		vendor, driver uint32
		least          int
		mixedDot, want bool
	}{
		"RDNA2 on AMD's driver": {VendorAMD, DriverAMDProprietary, 32, false, true},
		"RDNA2 on AMDVLK":       {VendorAMD, DriverAMDOpenSource, 32, false, true},
		"RDNA3 on AMD's driver": {VendorAMD, DriverAMDProprietary, 32, true, false},
		"RADV":                  {VendorAMD, DriverRADV, 32, false, false},
		"Alchemist":             {VendorIntel, 0, 8, true, true},
		"Xe2":                   {VendorIntel, 0, 16, true, false},
		"NVIDIA":                {VendorNVIDIA, 0, 32, false, false},
	} {
		a := Adapter{VendorID: c.vendor, DriverID: c.driver, Subgroup: Subgroup{MinSize: c.least}}
		if got := a.doubtsMatrices(c.mixedDot); got != c.want {
			t.Errorf("%s: doubted is %v", name, got)
		}
	}
}
