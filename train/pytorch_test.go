package train

import (
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func expectGradients(t *testing.T, trainer *Trainer, m model, kind string, least float64) {
	want, near := oracle.ReadTensors(t, resultsFile), agreement{least: least}
	r := oracle.Must(trainer.Gradients(t.Context(), m.inputs(0)))(t)
	near.check(t, "the loss", []float32{r.Loss}, oracle.Floats(want(t, m.name+"/"+kind+"/loss")))
	for _, name := range trainer.Weights() {
		wanted := want(t, m.name+"/"+kind+"/"+name)
		if near.check(t, name, oracle.Floats(r.Gradients[name]), oracle.Floats(wanted)); !slices.Equal(r.Gradients[name].Shape, wanted.Shape) {
			t.Errorf("%s has a gradient of shape %v, want %v", name, r.Gradients[name].Shape, wanted.Shape)
		}
	}
	t.Logf("at least %.1f dB", near.worst)
}

func TestGradientsArePyTorchs(t *testing.T) {
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		for _, m := range []model{mlp, conv, gpt, rest, ties} {
			t.Run(m.name, func(t *testing.T) {
				g := m.build(t)
				trainer := start(t, d, g, Options{})
				if expectGradients(t, trainer, m, "gradient", 100); !reflect.DeepEqual(current(t, trainer), constants(t, g)) {
					t.Error("reading the gradients changed a constant")
				}
			})
		}
	})
}

// It compares how far each constant has moved, which is stricter than where it is.
func TestStepsArePyTorchs(t *testing.T) {
	optimizers := map[string]Optimizer{"sgd": SGD{Momentum: 0.9, WeightDecay: 0.1}, "adamw": AdamW{Beta1: 0.8, Beta2: 0.99, WeightDecay: 0.1}}
	want := oracle.ReadTensors(t, resultsFile)
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		for _, m := range []model{mlp, conv, gpt} {
			for kind, optimizer := range optimizers {
				t.Run(m.name+"/"+kind, func(t *testing.T) {
					g := m.build(t)
					trainer, before, near := start(t, d, g, Options{Optimizer: optimizer}), constants(t, m.build(t)), agreement{least: 80}
					for step, rate := range []float64{0.02, 0.01, 0.03} {
						oracle.Must(0, trainer.SetRate(rate))(t)
						oracle.Must(trainer.Step(t.Context(), m.inputs(step)))(t)
					}
					for name, after := range current(t, trainer) {
						if after.Format.Code == tensor.F32 {
							near.check(t, name, minus(after, before[name]), minus(want(t, m.name+"/"+kind+"/"+name), before[name]))
						}
					}
					if t.Logf("at least %.1f dB", near.worst); !reflect.DeepEqual(constants(t, g), before) {
						t.Error("the given graph changed")
					}
				})
			}
		}
	})
}

func minus(a, b *tensor.Tensor) []float32 {
	values := slices.Clone(oracle.Floats(a))
	for i, x := range oracle.Floats(b) {
		values[i] -= x
	}
	return values
}

// Gradients in f32 agree with these to about 60 dB for f16 and 40 dB for bf16, so the roundings must be in the same places.
func TestMixedPrecisionIsAutocast(t *testing.T) {
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		expectGradients(t, start(t, d, mlp.build(t), Options{Mixed: &Mixed{}, LossScaling: &LossScaling{Initial: 1024}}), mlp, "f16", 80)
		expectGradients(t, start(t, d, mlp.build(t), Options{Mixed: &Mixed{Type: tensor.BF16}}), mlp, "bf16", 80)
	})
}
