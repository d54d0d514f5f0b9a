package driver

import (
	"math"
	"os"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

func TestShadersAreFresh(t *testing.T) { testenv.FreshShaders(t, "testdata") }

func TestPipelineCache(t *testing.T) {
	d := testDevice(t, Options{})
	get := func(constants ...uint32) *Pipeline {
		p, err := d.Pipeline(PipelineSpec{Name: "affine", SPIRV: spirv(t, "affine"), Bindings: 2, Constants: constants})
		ok(t, err)
		return p
	}
	if first := get(1, 23); get(1, 23) != first || get(12, 3) == first {
		t.Error("pipelines are not cached by their constants")
	}
	_, err := d.Pipeline(PipelineSpec{Name: "affine", SPIRV: spirv(t, "sum"), Bindings: 2, Constants: []uint32{1, 23}})
	wantError(t, err, "affine", "different shader")
}

func TestPipelineEnforcesLimits(t *testing.T) {
	d, code := testDevice(t, Options{MinimumLimits: true}), spirv(t, "affine")
	// Shared memory is 8 × (width + 2 × padding) bytes.
	_, err := d.Pipeline(PipelineSpec{Name: "at the limits", SPIRV: code, Bindings: 2, Constants: []uint32{128, 1, 960}})
	ok(t, err)
	for want, spec := range map[string]PipelineSpec{
		"16400 bytes of shared memory": {SPIRV: code, Bindings: 2, Constants: []uint32{128, 1, 961}},
		"workgroup of [129 1 1]":       {SPIRV: code, Bindings: 2, Constants: []uint32{129}},
		"workgroup of [256 1 1]":       {SPIRV: spirv(t, "sum_vulkan13"), Bindings: 1, Constants: []uint32{256}},
		"workgroup of [0 1 1]":         {SPIRV: code, Bindings: 2, Constants: []uint32{0}},
		"needs 2 bindings":             {SPIRV: code, Bindings: 1},
		"bindings are over the limit":  {SPIRV: code, Bindings: d.Limits.MaxStorageBuffers + 1},
		"subgroups of 256":             {SPIRV: code, Bindings: 2, SubgroupSize: 256},
		"not SPIR-V":                   {SPIRV: []byte("#version 450\nvoid main() {}\n"), Bindings: 1},
		"cut short":                    {SPIRV: code[:24], Bindings: 2},
	} {
		spec.Name = "gemm"
		_, err := d.Pipeline(spec)
		wantError(t, err, "gemm", want)
	}
	wantError(t, (&shader{groupSize: [3]int{16, 16, 1}}).fits(1, d.Limits), "128 invocations")
}

func TestRequiredSubgroupSizes(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		names, g, out := []string{"sum"}, d.Subgroup, buffer(t, d, 8, Readback)
		if d.version >= vulkan13 {
			names = append(names, "sum_vulkan13")
		}
		if !g.SizeControl {
			g.MinSize, g.MaxSize = g.Size, g.Size
		}
		if !g.Arithmetic || g.Size < g.MinSize || g.Size > g.MaxSize {
			t.Fatalf("subgroups are %+v", g)
		}
		for _, name := range names {
			for size := g.MinSize; size <= g.MaxSize; size *= 2 {
				p, err := d.Pipeline(PipelineSpec{name, spirv(t, name), 1, []uint32{uint32(size)}, size})
				ok(t, err)
				ok(t, d.Fill(out, 0))
				ok(t, record(t, d, 0, Command{Pipeline: p, Bindings: []Range{{out, 0, 8, true}}, Groups: [3]int{1, 1, 1}}).Run(t.Context()))
				if got := readWords(t, d, out); got[0] != 500500 || got[1] != uint32(size) {
					t.Errorf("%s with subgroups of %d: sum and size are %v", name, size, got)
				}
			}
		}
	})
}

func TestSubgroupRules(t *testing.T) {
	variable := Subgroup{Size: 32, MinSize: 8, MaxSize: 32, SizeControl: true, FullSubgroups: true}
	for _, c := range []struct {
		subgroup       Subgroup
		size, width    int
		required, full bool
		refusal        string
	}{
		{variable, 16, 64, true, true, ""},
		{variable, 0, 7, false, false, ""},
		{variable, 24, 48, false, false, "subgroups of 24"},
		{variable, 16, 40, false, false, "not a multiple"},
		{variable, 8, 256, false, false, "16 subgroups of 8"},
		{Subgroup{Size: 8, MinSize: 8, MaxSize: 8, SizeControl: true, FullSubgroups: true}, 8, 256, false, true, ""},
		{Subgroup{Size: 32, MinSize: 4, MaxSize: 32}, 32, 64, false, false, ""},
		{Subgroup{Size: 32, MinSize: 4, MaxSize: 32}, 16, 64, false, false, "subgroups of 16"},
	} {
		p, stage := physicalDevice{Adapter: Adapter{Subgroup: c.subgroup}, maxSubgroups: 16}, vk.PipelineShaderStageCreateInfo{}
		err := p.requireSubgroups(&stage, c.size, &shader{groupSize: [3]int{c.width, 1, 1}})
		if c.refusal != "" {
			wantError(t, err, c.refusal)
		} else if required, full := stage.Header != (vk.Header{}), stage.Flags != 0; err != nil || required != c.required || full != c.full {
			t.Errorf("%+v: got %v, required %v, full %v", c, err, required, full)
		}
	}
}

func TestListedMatrixShapesRun(t *testing.T) {
	inEveryMode(t, func(t *testing.T, d *Device) {
		if listed := len(d.MatrixF16)+len(d.MatrixInt8) > 0; listed != d.Features.CooperativeMatrix {
			t.Errorf("shapes %v and %v, with features %+v", d.MatrixF16, d.MatrixInt8, d.Features)
		}
		if width := os.Getenv("LP_NATIVE_VECTOR_WIDTH"); width != "" && width != "256" {
			return // lavapipe lists them at any width, but crashes
		}
		for name, shapes := range map[string][]MatrixShape{"matrix_f16": d.MatrixF16, "matrix_s8": d.MatrixInt8} {
			for _, s := range shapes {
				size, out := d.Subgroup.Size, buffer(t, d, s.M*s.N*4, Local)
				p, err := d.Pipeline(PipelineSpec{name, spirv(t, name), 1, []uint32{uint32(size), uint32(s.M), uint32(s.N), uint32(s.K)}, size})
				ok(t, err)
				ok(t, record(t, d, 0, Command{Pipeline: p, Bindings: []Range{{out, 0, out.Size(), true}}, Groups: [3]int{1, 1, 1}}).Run(t.Context()))
				want := uint32(6 * s.K)
				if name == "matrix_f16" {
					want = math.Float32bits(float32(want))
				}
				wantAll(t, readWords(t, d, out), want)
			}
		}
	})
}
