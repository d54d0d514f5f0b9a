package adaround

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/runtime"
)

func expectClose[T float32 | float64](t *testing.T, what string, got []T, want []float32, tolerance float64) {
	t.Helper()
	for i, w := range want {
		if !(math.Abs(float64(got[i])-float64(w)) <= tolerance) {
			t.Fatalf("%s: element %d is %v, want %v", what, i, got[i], w)
		}
	}
}

func TestErrorsGradientsAndStepsArePyTorchs(t *testing.T) {
	read := oracle.ReadTensors(t, "adaround")
	floats := func(name string) []float32 { return oracle.Floats(read(t, name)) }
	s, window := sides{2, 2, 18}, ir.Window{Size: [2]int{3, 2}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{1, 2}, After: [2]int{1, 2}}
	images := reading{window, 3, 7, 5, 6}
	rows, random := images.rows(), rand.New(rand.NewPCG(1, 2))
	weights, nearest := newBlock(2, 2, 18), newBlock(2, 2, 18)
	g := grid{codes: floats("nearest"), scale: floats("scale"), origin: make([]float32, 72), least: -8, greatest: 7}
	for i, w := range floats("w") {
		weights.values()[i], nearest.values()[i] = w, g.value(i, g.codes[i])-w
	}

	// Blocks of 32 leave the last one part empty. Only with all the rows in one block do samples give whole gradients.
	check := func(t *testing.T, d *runtime.Device, o objective, size int) {
		in := oracle.Must(newIntake(t.Context(), d, o, weights, random, rows, rows, size))(t)
		oracle.Must(0, in.add(t.Context(), images, read(t, "x"), read(t, "exact")))(t)
		oracle.Must(0, o.finish(t.Context(), in.session))(t)
		c, _ := choose(g, weights, in.power, 0.05)
		descent := oracle.Must(newDescent(t.Context(), d, o, c))(t)

		errors, base := oracle.Must(descent.errors(t.Context(), nearest))(t), oracle.Must(descent.errors(t.Context(), newBlock(2, 2, 18)))(t)
		for i, want := range floats("errors.float") {
			errors[i] += float64(want) - base[i]
		}
		expectClose(t, "the errors", errors, floats("errors.nearest"), 1e-5)
		if len(o.parts()) > 1 {
			expectClose(t, "the errors of the float weights", base, floats("errors.float"), 1e-5)
			return
		}
		before := newBlock(2, 2, 18)
		for step := range 10 {
			oracle.Must(0, descent.step(t.Context(), step, 10, 0.3))(t)
			state := oracle.Must(descent.session.Variables(t.Context()))(t)
			gradient := before.values()
			for i, mean := range oracle.Floats(state["mean"]) {
				gradient[i] = (mean - 0.9*gradient[i]) / 0.1
			}
			expectClose(t, fmt.Sprint("gradient ", step), gradient, floats(fmt.Sprint("gradient.", step)), 1e-4)
			expectClose(t, fmt.Sprint("V after step ", step), oracle.Floats(state["V"]), floats(fmt.Sprint("V.", step)), 1e-4)
			before = block{state["mean"]}
		}
	}
	for _, name := range []string{"reference", "cpu"} {
		d := device(t, name)
		t.Run(name+"/moments", func(t *testing.T) { check(t, d, &moments{sides: s, rows: rows}, 32) })
		t.Run(name+"/samples", func(t *testing.T) { check(t, d, newSamples(s, rows, rows, random), rows) })
		t.Run(name+"/blocks", func(t *testing.T) { check(t, d, newSamples(s, rows, 32, random), 32) })
	}
	t.Run("gpu/moments", func(t *testing.T) { check(t, device(t, "gpu"), &moments{sides: s, rows: rows}, 32) })
}
