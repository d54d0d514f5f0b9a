package adaround_test

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/adaround"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	ctx, random := context.Background(), rand.New(rand.NewPCG(1, 2))
	matrix := func(least float32, rows, cols int) *tensor.Tensor {
		values := make([]float32, rows*cols)
		for i := range values {
			values[i] = least + random.Float32()
		}
		return tensor.FromFloat32(values, rows, cols)
	}
	device := must(runtime.Open(runtime.Options{Device: "cpu"}))
	defer device.Close()

	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(32))
	x = b.ReLU("relu", b.Linear("hidden", x, b.Param("hidden.weight", matrix(-0.5, 32, 32)), graph.Value{}))
	float := must(b.Build(b.Linear("y", x, b.Param("y.weight", matrix(-0.5, 8, 32)), graph.Value{})))

	config := flow.Config{Global: flow.Spec{Scheme: "int4,row", Method: quant.Search}}
	batches := []map[string]*tensor.Tensor{{"x": matrix(0, 256, 32)}}
	rounded := must(adaround.Quantize(ctx, device, float, config, batches, adaround.Options{}))
	nearest := must(flow.Convert(must(flow.Prepare(float, config))))

	fresh := map[string]*tensor.Tensor{"x": matrix(0, 256, 32)}
	run := func(g *graph.Graph) []float32 { return must(must(device.Run(ctx, g, fresh))["y"].Float32()) }
	squaredError := func(g *graph.Graph) (sum float32) {
		want := run(float)
		for i, y := range run(g) {
			sum += (y - want[i]) * (y - want[i])
		}
		return sum
	}
	fmt.Println("under half the error of nearest rounding:", squaredError(rounded) < squaredError(nearest)/2)
	// Output: under half the error of nearest rounding: true
}
