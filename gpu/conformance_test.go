package gpu

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
	"github.com/vkquant/vkquant/internal/testenv"
)

// variant is one configuration of the device.
type variant struct {
	subgroup int
	Options
	// brief leaves the fixed cases to another variant of the same tier.
	brief bool
}

// variants crosses each tier with each subgroup size that lavapipe can run it at.
// The minimum limits and the discrete card's memory paths each meet every tier and every size.
func variants() []variant {
	var all []variant
	for i, tier := range []string{tierMatrix, tierDot, tierSubgroup, tierPortable} {
		for j, subgroup := range []int{8, 4, 16} {
			if tier != tierMatrix || subgroup == 8 {
				opts := Options{Tier: tier, minimumLimits: (i+j)%3 != 1, forceDiscrete: (i+j)%3 != 2}
				all = append(all, variant{subgroup, opts, j != i%3 && !testenv.Full()})
			}
		}
	}
	return append(all, variant{8, Options{Tier: tierMatrix}, !testenv.Full()})
}

// widthVariable sets the bits in lavapipe's vectors, and so its subgroup size. It is read once in a process.
const widthVariable = "LP_NATIVE_VECTOR_WIDTH"

func TestConformance(t *testing.T) {
	all := variants()
	for i, v := range all {
		name := fmt.Sprintf("%s-%d-minimum=%v-discrete=%v", v.Tier, v.subgroup, v.minimumLimits, v.forceDiscrete)
		t.Run(name, func(t *testing.T) {
			d := open(t, Options{unchecked: true})
			if !d.has(v.Tier) {
				testenv.Missing(t, "a driver with the "+v.Tier+" tier", "install micromamba, which brings a recent lavapipe")
			}
			if width := fmt.Sprint(32 * v.subgroup); d.Kind == driver.Software && os.Getenv(widthVariable) != width {
				t.Parallel()
				rerun(t, widthVariable+"="+width)
				return
			}
			v.unchecked = true // a faulty tier must fail its cases here, not be dropped
			if d = open(t, v.Options); d.Kind == driver.Software && d.Subgroup.Size != v.subgroup {
				t.Fatalf("subgroups are %d wide, want %d", d.Subgroup.Size, v.subgroup)
			}
			ran := conformancetest.Run(t, d, conformance.Options{Variant: i, Variants: len(all), Brief: v.brief, Large: i == 0})
			if !v.brief {
				expectKernels(t, d, ran)
			}
			if left := d.Allocated(); left != 0 {
				t.Errorf("%d bytes are still allocated", left)
			}
		})
	}
}

// rerun runs the calling test in a new process, with one more environment variable.
func rerun(t *testing.T, variable string) {
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.timeout=0", "-test.v",
		"-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	command.Env = append(os.Environ(), variable)
	output, err := command.CombinedOutput()
	if err == nil && strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		return
	}
	lines := slices.DeleteFunc(strings.Split(string(output), "\n"), func(line string) bool {
		return strings.Contains(line, "--- PASS") || strings.HasPrefix(line, "=== RUN")
	})
	t.Fatalf("with %s: %v\n%s", variable, err, strings.Join(lines, "\n"))
}

// expectKernels checks that the suite reached every product kernel that this tier is the first to allow.
func expectKernels(t *testing.T, d *device, ran map[string]int) {
	for _, k := range productKernels {
		tier := append(slices.Clone(k.tiers), tierPortable)[0]
		reached := slices.ContainsFunc(slices.Collect(maps.Keys(ran)), func(name string) bool { return strings.HasSuffix(name, "/"+k.shader) })
		if tier == d.tiers[0] && !reached {
			t.Errorf("no case ran on %s", k.shader)
		}
	}
}
