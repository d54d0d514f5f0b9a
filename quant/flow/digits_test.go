package flow_test

import (
	"compress/gzip"
	"encoding/csv"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
)

type example struct {
	x     []float32
	label int32
}

// readDigits reads a gzipped CSV file whose rows are pixels from 0 to 255, then a label.
func readDigits(t *testing.T, path string) (examples []example) {
	file := oracle.Must(os.Open(path))(t)
	defer file.Close()
	for _, row := range oracle.Must(csv.NewReader(oracle.Must(gzip.NewReader(file))(t)).ReadAll())(t) {
		var numbers []float32
		for _, field := range row {
			numbers = append(numbers, float32(oracle.Must(strconv.ParseFloat(field, 32))(t)))
		}
		e := example{numbers[:len(row)-1], int32(numbers[len(row)-1])}
		for i := range e.x {
			e.x[i] /= 255
		}
		examples = append(examples, e)
	}
	return examples
}

// clusters returns points scattered about ten centres.
func clusters(random *rand.Rand) (examples []example) {
	const width = 32
	centres := oracle.Floats(oracle.Seeded(1, 0.5, 10, width))
	for i := range int32(2000) {
		e := example{slices.Clone(centres[i%10*width:][:width]), i % 10}
		for j := range e.x {
			e.x[j] += float32(random.NormFloat64()) / 2
		}
		examples = append(examples, e)
	}
	return examples
}

func batchOf(examples []example) tensors {
	var x []float32
	var labels []int32
	for _, e := range examples {
		x, labels = append(x, e.x...), append(labels, e.label)
	}
	return tensors{"x": tensor.FromFloat32(x, len(examples), len(examples[0].x)), "labels": tensor.FromInt32(labels)}
}

// It uses the digits in the file that VKQUANT_TEST_DIGITS names, or else points that it makes up.
func TestQATRecoversHalfOfWhatPTQLosesAtInt2(t *testing.T) {
	random, cpu := rand.New(rand.NewPCG(1, 2)), device(t, "cpu")
	examples := clusters(random)
	if path := os.Getenv("VKQUANT_TEST_DIGITS"); path != "" {
		examples = readDigits(t, path)
	}
	shuffle := func(list []example) {
		random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	}
	shuffle(examples)
	heldOut, known := batchOf(examples[:len(examples)/5]), examples[len(examples)/5:]
	fit := func(g *graph.Graph, epochs int) *graph.Graph {
		tr := trainer(t, cpu, g, train.Options{})
		for epoch := range epochs {
			shuffle(known)
			oracle.Must(0, tr.SetRate(0.003*float64(epochs-epoch)/float64(epochs)))(t)
			for batch := range slices.Chunk(known, 50) {
				oracle.Must(tr.Step(t.Context(), batchOf(batch)))(t)
			}
		}
		return oracle.Must(tr.Graph(t.Context()))(t)
	}
	accuracy := func(g *graph.Graph) (percent float64) {
		logits, labels := run(t, cpu, g, heldOut, "logits"), oracle.Must(heldOut["labels"].Int32())(t)
		for i, label := range labels {
			if row := logits[10*i:][:10]; slices.Index(row, slices.Max(row)) == int(label) {
				percent += 100 / float64(len(labels))
			}
		}
		return percent
	}

	var b graph.Builder
	logits := testnets.MLP(&b, nil, len(known[0].x), 32, 32, 10)
	float := fit(oracle.Must(b.Build(logits, b.CrossEntropy("loss", logits, b.Input("labels", tensor.Int32, graph.Symbol("batch")))))(t), 10)
	spec := flow.Spec{Scheme: "int2,row,sym,act=int8"}
	before := accuracy(float)
	ptq := accuracy(convert(t, calibrate(t, cpu, prepare(t, float, flow.Config{Global: spec}), batchOf(known))))
	qat := accuracy(convert(t, fit(prepare(t, float, flow.Config{Global: spec, Training: true}), 5)))
	t.Logf("held-out accuracy: float %.1f%%, PTQ %.1f%%, QAT %.1f%%", before, ptq, qat)
	if before < 85 || ptq > before-5 || qat-ptq < (before-ptq)/2 {
		t.Error("the float network must learn, PTQ must lose 5 points, and QAT must recover half of them")
	}
}
