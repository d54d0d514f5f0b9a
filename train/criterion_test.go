package train

import (
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func crossEntropy(t *testing.T, logits string, classes int, labels string) *graph.Graph {
	var b net
	return oracle.Must(b.Build(b.CrossEntropy("loss", b.batch(logits, tensor.F32, classes), b.batch(labels, tensor.Int32))))(t)
}

// imported has the inputs of an ONNX file that PyTorch wrote, and of its criterion.
var imported = model{name: "imported", inputs: func(int) tensors {
	return tensors{"x": named("x0", 1, 3, 2, 4, 4), "labels": labels(5, 0, 3)}
}}

func openImported(t *testing.T) *graph.Graph {
	return oracle.Must(graph.Open(testenv.Data(t, "training/imported.onnx")))(t)
}

func TestAnONNXFileHasPyTorchsGradients(t *testing.T) {
	g := openImported(t)
	onDevices(t, func(t *testing.T, d *runtime.Device) {
		trainer := start(t, d, g, Options{Criterion: crossEntropy(t, "logits", 5, "labels")})
		if expectGradients(t, trainer, imported, "gradient", 100); !slices.Equal(trainer.Weights(), slices.Sorted(slices.Values(g.Params()))) {
			t.Errorf("%v train, of %v", trainer.Weights(), g.Params())
		}
	})
}

func TestAnONNXFileTrainsInMixedPrecisionAndFloat8(t *testing.T) {
	d, inputs := open(t, "cpu"), imported.inputs(0)
	trainer := start(t, d, openImported(t), Options{Criterion: crossEntropy(t, "logits", 5, "labels"), Rate: 0.02, Mixed: &Mixed{}, Float8: Tensorwise()})
	expectLearning(t, trainer, inputs)
	// The trained graph has neither the loss nor the labels.
	logits := oracle.Floats(oracle.Must(d.Run(t.Context(), oracle.Must(trainer.Graph(t.Context()))(t), tensors{"x": inputs["x"]}))(t)["logits"])
	for i, label := range oracle.Must(inputs["labels"].Float32())(t) {
		if row := logits[5*i:][:5]; slices.Index(row, slices.Max(row)) != int(label) {
			t.Errorf("image %d has the logits %v and the label %v", i, row, label)
		}
	}
}

// The criterion reads an output and an input of the model, and names a node as the model does.
func TestACriterionGivesTheGradientsOfALossInTheGraph(t *testing.T) {
	var b net
	d, g := open(t, "cpu"), mlp.build(t)
	criterion := oracle.Must(b.Build(b.MeanSquaredError("loss", b.batch("last", tensor.F32, 3), b.batch("y", tensor.F32, 3))))(t)
	result := func(opts Options) Result {
		opts.Outputs = []string{"loss", "last"}
		return oracle.Must(start(t, d, g, opts).Gradients(t.Context(), mlp.inputs(0)))(t)
	}
	if got, want := result(Options{Criterion: criterion}), result(Options{}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBadCriteriaAreRefused(t *testing.T) {
	d, g, good := open(t, "cpu"), openImported(t), imported.inputs(0)
	for want, opts := range map[string]Options{
		"the criterion must come from":                  {Criterion: &graph.Graph{}},
		`the criterion has no output "logits"`:          {Criterion: crossEntropy(t, "logits", 5, "labels"), Loss: "logits"},
		"the outputs [logits], but has [scores labels]": {Criterion: crossEntropy(t, "scores", 5, "labels")},
	} {
		oracle.Refused(t, second(New(t.Context(), d, g, opts)), want)
	}
	for want, c := range map[string]struct {
		classes, rows int
		name          string
	}{
		"input logits must be f32 [3 1], not f32 [3 5]": {1, 3, "labels"},
		"input labels must be int32 [3], not int32 [1]": {5, 1, "labels"},
		"input x must be":                          {5, 3, "x"},
		"input head.weight has the name of a node": {5, 3, "head.weight"},
	} {
		trainer := start(t, d, g, Options{Criterion: crossEntropy(t, "logits", c.classes, c.name)})
		oracle.Refused(t, second(trainer.Step(t.Context(), tensors{"x": good["x"], c.name: labels(1, 0, c.rows)})), want)
	}
}
