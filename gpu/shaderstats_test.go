//go:build !novulkan && linux && (amd64 || arm64)

package gpu

import (
	goflag "flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

var (
	statsCard   = goflag.String("stats.card", "", "the card that RADV compiles for; `make shader-stats` sets it")
	statsScheme = goflag.String("stats.scheme", "", "only schemes that match")
	statsWork   = goflag.String("stats.work", "", "only work that matches")
	statsKernel = goflag.String("stats.kernel", "", "only shaders that match")
	statsISA    = goflag.String("stats.isa", "", "a folder for the listings")
)

var statsSchemes = []llamaScheme{
	{name: "fp8", scheme: "fp8"},
	{name: "fp8+e4m3", scheme: "fp8,act=e4m3"},
	{name: "fp8+kv", scheme: "fp8,kv=e4m3"},
	{name: "int8", scheme: "int8,act=none"},
	{name: "int8+int8", scheme: "int8,act=int8"},
	{name: "int8+auto", scheme: "int8"},
	{name: "int4", scheme: "int4,act=none"},
	{name: "int4+int8", scheme: "int4,act=int8,act-group=32"},
	{name: "int4+auto", scheme: "int4"},
	{name: "int5", scheme: "int5"},
	{name: "int6", scheme: "int6"},
	{name: "Q4_0", file: 2},
	{name: "Q4_K", file: 12},
	{name: "Q6_K", file: 14},
}

var statsWorks = []struct {
	name                  string
	tokens, rows, context int
}{
	{"decode1", 1, 1, 256},
	{"decode1-long", 1, 1, llamaContext},
	{"decode8", 8, 8, 256},
	{"decode8-long", 8, 8, llamaContext},
	{"prefill", 512, 1, 512},
}

// hotKernel is a pipeline and what it serves.
type hotKernel struct {
	*driver.Pipeline
	schemes, works, steps []string
	// product says that it multiplies by weights, and integer that they meet int8 activations.
	product, integer bool
}

func addOnce(list *[]string, s string) {
	if !slices.Contains(*list, s) {
		*list = append(*list, s)
	}
}

// hotKernels compiles each scheme for each work, and then a network's steps. It returns the pipelines in order of first use.
func hotKernels(t *testing.T, d *device) (kernels []*hotKernel) {
	schemes, works, shaders := pattern(t, *statsScheme), pattern(t, *statsWork), pattern(t, *statsKernel)
	add := func(p *program, scheme, work string) {
		for i, step := range p.plan.Steps {
			weighted := slices.ContainsFunc(step.Inputs, func(v *ir.Value) bool {
				return strings.HasSuffix(v.Name, ".weight") && len(v.Shape) == 2
			})
			for _, c := range p.steps[i] {
				if c.Pipeline == nil || !shaders.MatchString(c.Pipeline.Shader()) {
					continue
				}
				at := slices.IndexFunc(kernels, func(k *hotKernel) bool { return k.Pipeline == c.Pipeline })
				if at < 0 {
					at, kernels = len(kernels), append(kernels, &hotKernel{Pipeline: c.Pipeline})
				}
				k := kernels[at]
				addOnce(&k.schemes, scheme)
				addOnce(&k.works, work)
				addOnce(&k.steps, step.Name)
				if weighted && c.Pipeline == costliest(p.steps[i]) {
					k.product = true
					k.integer = k.integer || slices.ContainsFunc(p.plan.Steps, func(s *ir.Step) bool { return s.Output.Format.Code == tensor.Int8 })
				}
			}
		}
	}
	for _, scheme := range statsSchemes {
		for _, work := range statsWorks {
			if schemes.MatchString(scheme.name) && works.MatchString(work.name) {
				t.Run(scheme.name+"/"+work.name, func(t *testing.T) {
					add(compileUnfilled(t, d, llamaLayer(t, d, scheme), work.tokens, work.rows, work.context), scheme.name, work.name)
				})
			}
		}
	}
	if schemes.MatchString("network") && works.MatchString("network") {
		add(compileUnfilled(t, d, networkSteps(t), 0, 0, 0), "network", "network")
	}
	return kernels
}

func pattern(t *testing.T, text string) *regexp.Regexp {
	t.Helper()
	r, err := regexp.Compile(text)
	check(t, err)
	return r
}

// instructionMix counts instructions in an AMD listing, wherever they are: a loop's body counts once.
type instructionMix struct{ wideLoads, narrowLoads, dots, matrices int }

func mixOf(assembly string) instructionMix {
	count := func(name string) int {
		return len(regexp.MustCompile(`(?m)^\s*`+name).FindAllStringIndex(assembly, -1))
	}
	const load = `(buffer|global)_load_`
	wide := count(load + `(dwordx4|b128)\b`)
	return instructionMix{wide, count(load) - wide, count(`v_dot[48]c?_[iu]32_`), count(`v_wmma_`)}
}

// faults returns what is wrong with a default kernel.
func (k *hotKernel) faults(figures map[string]float64, mix instructionMix) (faults []string) {
	if figures["Spilled VGPRs"]+figures["Spilled SGPRs"]+figures["Scratch size"] > 0 {
		faults = append(faults, "spills")
	}
	if k.product && mix.wideLoads == 0 {
		faults = append(faults, "has no 128-bit loads")
	}
	if k.integer && mix.dots+mix.matrices == 0 {
		faults = append(faults, "has no packed dot or matrix instruction")
	}
	return faults
}

// brief shortens a list to its first few names.
func brief(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s+%d", strings.Join(names[:most], ","), len(names)-most)
	}
	return strings.Join(names, ",")
}

// TestShaderStats is `make shader-stats`.
func TestShaderStats(t *testing.T) {
	if *statsCard == "" {
		t.Skip("run make shader-stats")
	}
	d := openCompiler(t)
	fmt.Printf("\n%s: %s, tiers %s\n", *statsCard, d.Name, strings.Join(d.tiers, ", "))
	kernels := hotKernels(t, d)
	if len(kernels) == 0 {
		t.Fatal("no kernel matches")
	}
	slices.SortStableFunc(kernels, func(a, b *hotKernel) int { return strings.Compare(a.Shader(), b.Shader()) })

	columns := []string{"VGPRs", "SGPRs", "Spilled VGPRs", "Spilled SGPRs", "Scratch size", "LDS size", "Subgroups per SIMD", "Instructions"}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "kernel\tschemes\twork\tsteps\tthreads\twave\tVGPR\tSGPR\tspillV\tspillS\tscratch\tLDS\twaves/SIMD\tinstr\tload128\tnarrower\tdot4\twmma")
	seen := map[string]int{}
	var faults []string
	for _, k := range kernels {
		l, err := k.Listing()
		check(t, err)
		seen[l.Shader]++
		name, mix := fmt.Sprintf("%s.%d", l.Shader, seen[l.Shader]), mixOf(l.Texts["Assembly"])
		if !strings.Contains(l.Texts["Assembly"], "s_endpgm") {
			t.Fatalf("%s gave no AMD assembly, only %q", d.Name, slices.Sorted(maps.Keys(l.Texts)))
		}
		row := fmt.Sprintf("%s\t%s\t%s\t%s\t%d\t%d", name, brief(k.schemes, 2), brief(k.works, 1), brief(k.steps, 2), l.Constants[0], l.Subgroup)
		for _, column := range columns {
			figure, ok := l.Statistics[column]
			if !ok {
				t.Fatalf("%s does not report %q, only %v", d.Name, column, l.Statistics)
			}
			row += fmt.Sprintf("\t%.0f", figure)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", row, mix.wideLoads, mix.narrowLoads, mix.dots, mix.matrices)
		serves := fmt.Sprintf("%v %v %v", k.schemes, k.works, k.steps)
		for _, fault := range k.faults(l.Statistics, mix) {
			faults = append(faults, fmt.Sprintf("%s on %s %s: %s", name, *statsCard, fault, serves))
		}
		if *statsISA != "" {
			dir := filepath.Join(*statsISA, *statsCard)
			text := fmt.Sprintf("; serves %s\n; constants %v\n; %v\n%s", serves, l.Constants, l.Statistics, l.Texts["Assembly"])
			check(t, os.MkdirAll(dir, 0o777))
			check(t, os.WriteFile(filepath.Join(dir, name+".s"), []byte(text), 0o666))
		}
	}
	check(t, table.Flush())
	for _, fault := range faults {
		t.Error(fault)
	}
}

func TestShaderStatsFindFaults(t *testing.T) {
	const narrow = "BB1:\n\tbuffer_load_dword v1, v0, s[0:3], 0 offen\n\ts_buffer_load_dwordx4 s[4:7], s[0:3], 0\n\tv_dot2_f32_f16 v0, v1, v2, v0\n"
	const rdna2 = "\tbuffer_load_dwordx4 v[4:7], v0, s[0:3], 0 offen\n\tv_dot4c_i32_i8_e32 v0, v1, v2\n"
	const rdna3 = "\tbuffer_load_b128 v[4:7], v0, s[0:3], 0 offen\n\tv_dot4_i32_iu8 v0, v1, v2, v0\n\tv_wmma_i32_16x16x16_iu8 v[0:7], v[8:11], v[12:15], v[0:7]\n"
	if got, want := mixOf(narrow+rdna2+rdna3), (instructionMix{wideLoads: 2, narrowLoads: 1, dots: 2, matrices: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	k := hotKernel{product: true, integer: true}
	if faults := k.faults(map[string]float64{"Spilled SGPRs": 1}, mixOf(narrow)); len(faults) != 3 {
		t.Errorf("a bad kernel gave %q", faults)
	}
	if faults := k.faults(nil, mixOf(rdna2)); faults != nil {
		t.Errorf("a good kernel gave %q", faults)
	}
}
