package train_test

import (
	"context"
	"fmt"
	"log"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// line returns a linear layer with its loss, and four points of y = 2a − b + 0.5.
func line() (*graph.Graph, map[string]*tensor.Tensor) {
	var b graph.Builder
	x, y := b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(2)), b.Input("y", tensor.F32, graph.Symbol("batch"), graph.Size(1))
	guess := b.Linear("guess", x, b.Param("w", tensor.FromFloat32([]float32{0, 0}, 1, 2)), b.Param("bias", tensor.FromFloat32([]float32{0})))
	return must(b.Build(b.MeanSquaredError("loss", guess, y))), map[string]*tensor.Tensor{
		"x": tensor.FromFloat32([]float32{1, 1, 1, -1, -1, 1, -1, -1}, 4, 2),
		"y": tensor.FromFloat32([]float32{1.5, 3.5, -2.5, -0.5}, 4, 1),
	}
}

// Fitting a line with AdamW, in mixed f16 precision.
func Example() {
	ctx, device := context.Background(), must(runtime.Open(runtime.Options{}))
	defer device.Close()
	g, batch := line()
	trainer := must(train.New(ctx, device, g, train.Options{Optimizer: train.AdamW{}, Rate: 0.1, Mixed: &train.Mixed{}}))
	defer trainer.Close()
	for range 200 {
		must(trainer.Step(ctx, batch))
	}
	trained := must(trainer.Graph(ctx))
	fmt.Printf("%.2f %.2f\n", must(must(trained.Param(ctx, "w")).Float32()), must(must(trained.Param(ctx, "bias")).Float32()))
	// Output: [2.00 -1.00] [0.50]
}

// The same with all products in float8: the rowwise recipe, but with e5m2 for the gradient that the weight's is made from.
func Example_float8() {
	ctx, device := context.Background(), must(runtime.Open(runtime.Options{}))
	defer device.Close()
	recipe := train.Rowwise()
	recipe.WeightGradient.Gradient.Format = tensor.E5M2
	g, batch := line()
	trainer := must(train.New(ctx, device, g, train.Options{Optimizer: train.SGD{}, Rate: 0.1, Float8: recipe}))
	defer trainer.Close()
	for step := range 51 {
		if r := must(trainer.Step(ctx, batch)); step%50 == 0 {
			fmt.Printf("step %d: loss %.2f\n", step, r.Loss)
		}
	}
	// Output:
	// step 0: loss 5.25
	// step 50: loss 0.00
}
