package gpu

import (
	"cmp"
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
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
)

// configuration is one way to set the device up: as a described card, or with a tier and a subgroup size of its own.
type configuration struct {
	card     string
	subgroup int
	Options
	// brief leaves the fixed cases to other configurations, and goes without the validation layer.
	brief bool
}

func (c configuration) String() string {
	if c.card != "" {
		return c.card
	}
	return fmt.Sprintf("%s-%d-minimum=%v-discrete=%v", c.Tier, c.subgroup, c.minimumLimits, c.forceDiscrete)
}

// configurations has each tier once, and then the cards. A full run crosses each tier with each subgroup size that
// lavapipe can run it at, so that the minimum limits and the discrete card's memory paths meet every tier and size.
func configurations() []configuration {
	var all []configuration
	for i, tier := range []string{tierMatrix, tierDot, tierSubgroup, tierPortable} {
		for j, subgroup := range []int{8, 4, 16} {
			if j == i%3 || testenv.Full() && tier != tierMatrix {
				opts := Options{Tier: tier, minimumLimits: (i+j)%3 != 1, forceDiscrete: (i+j)%3 != 2}
				all = append(all, configuration{subgroup: subgroup, Options: opts, brief: !testenv.Full() && tier != tierMatrix})
			}
		}
	}
	if testenv.Full() {
		all = append(all, configuration{subgroup: 8, Options: Options{Tier: tierMatrix}})
	}
	for _, card := range cards {
		// Three have subgroups of 32 and 64, and fragments 16 and 8 wide, between them.
		if testenv.Full() || card == "hopper" || card == "narrow" || card == "rdna3" {
			all = append(all, configuration{card: card, brief: !testenv.Full()})
		}
	}
	return all
}

var cards = []string{"hopper", "narrow", "rdna2", "rdna3", "xe2"}

// widthVariable sets the bits in lavapipe's vectors, and so its subgroup size. It is read once in a process.
const widthVariable = "LP_NATIVE_VECTOR_WIDTH"

// open returns nil if the test has run in another process.
func (c configuration) open(t *testing.T) *device {
	d := open(t, Options{unchecked: true})
	if c.card != "" && d.Kind != driver.Software {
		t.Skip("only a software driver passes for other cards")
	}
	if c.card == "" && !d.has(c.Tier) {
		testenv.Missing(t, "a driver with the "+c.Tier+" tier", "install micromamba, which brings a recent lavapipe")
	}
	if width := fmt.Sprint(32 * cmp.Or(c.subgroup, 8)); d.Kind == driver.Software && os.Getenv(widthVariable) != width {
		variables := []string{widthVariable + "=" + width}
		// Nearly all the time goes to compiling, and about half of that to these two.
		if c.brief {
			variables = append(variables, "GALLIVM_PERF=nopt", "VKQUANT_TEST_VALIDATE=")
		}
		t.Parallel()
		rerun(t, variables...)
		return nil
	}
	if c.card != "" {
		return openAs(t, described(c.card), Options{})
	}
	c.unchecked = true // a faulty tier must fail its cases here, not be dropped
	if d = open(t, c.Options); d.Kind == driver.Software && d.Subgroup.Size != c.subgroup {
		t.Fatalf("subgroups are %d wide, want %d", d.Subgroup.Size, c.subgroup)
	}
	return d
}

func TestConformance(t *testing.T) {
	all := configurations()
	for i, c := range all {
		t.Run(c.String(), func(t *testing.T) {
			d := c.open(t)
			if d == nil {
				return
			}
			d.picker = rotating(i)
			opts := conformance.Options{Variant: i, Variants: len(all), Brief: c.brief, Large: i == 0}
			if !testenv.Long() {
				// The tour still reaches every shader, on each tier.
				opts = conformance.Options{Variant: 6 * i, Variants: 6 * len(all), Brief: true}
			}
			if ran := conformancetest.Run(t, d, opts); testenv.Long() && (!c.brief || c.card == "") {
				expectKernels(t, d, ran)
			}
			if testenv.Full() {
				for _, one := range conformance.Suite(conformance.Options{Variant: i, Variants: len(all)}) {
					t.Run("every variant/"+one.Name, func(t *testing.T) { onEveryVariant(t, d, one) })
				}
			}
			if left := d.Allocated(); left != 0 {
				t.Errorf("%d bytes are still allocated", left)
			}
		})
	}
}

// rotating gives new work the variant whose name has had the least, and breaks ties from the offset on.
// Like a tuner, it then keeps to that choice.
func rotating(offset int) picker {
	uses, chosen := map[string]int{}, map[string]string{}
	return func(_ *ir.Step, work string, names []string) int {
		if !slices.Contains(names, chosen[work]) {
			turned := slices.Concat(names[offset%len(names):], names)
			chosen[work] = slices.MinFunc(turned, func(a, b string) int { return uses[a] - uses[b] })
			uses[chosen[work]]++
			offset++
		}
		return slices.Index(names, chosen[work])
	}
}

// onEveryVariant runs a case until each of its steps has had each of its variants.
func onEveryVariant(t *testing.T, d *device, c conformance.Case) {
	for i, most := 0, 1; i < most; i++ {
		var taken []string
		d.picker = func(_ *ir.Step, _ string, names []string) int {
			most, taken = max(most, len(names)), append(taken, names[i%len(names)])
			return i % len(names)
		}
		if r := c.Run(t.Context(), d); r.Err != nil {
			t.Errorf("as %q: %v (kernels %v)", taken, r.Err, r.Suspects)
		}
	}
}

// rerun runs the calling test in a new process, with more environment variables.
func rerun(t *testing.T, variables ...string) {
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.timeout=0", "-test.v",
		"-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	command.Env = append(os.Environ(), variables...)
	output, err := command.CombinedOutput()
	if err == nil && strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		return
	}
	lines := slices.DeleteFunc(strings.Split(string(output), "\n"), func(line string) bool {
		return strings.Contains(line, "--- PASS") || strings.HasPrefix(line, "=== RUN")
	})
	t.Fatalf("with %s: %v\n%s", variables, err, strings.Join(lines, "\n"))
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
