package flow_test

import (
	"context"
	"fmt"
	"log"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/quant/flow"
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

func Example_postTraining() {
	ctx := context.Background()
	device := must(runtime.Open(runtime.Options{Device: "cpu"}))
	defer device.Close()

	var b graph.Builder // or graph.Open("model.onnx")
	x := b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(1), graph.Size(2), graph.Size(3))
	w := b.Param("edges", tensor.FromFloat32([]float32{-0.9, 0.7, -0.4, 1}, 1, 1, 2, 2))
	model := must(b.Build(b.ReLU("y", b.Conv("conv", x, w, graph.Value{}, graph.ConvOptions{}))))
	batch := map[string]*tensor.Tensor{"x": tensor.FromFloat32([]float32{0.1, 0.9, 0.8, 0.2, 0.6, 1}, 1, 1, 2, 3)}

	prepared := must(flow.Prepare(model, flow.Config{}))
	calibrated := must(flow.Calibrate(ctx, device, prepared, []map[string]*tensor.Tensor{batch}))
	converted := must(flow.Convert(calibrated))

	fmt.Println("codes", must(must(converted.Param(ctx, "edges")).Int32()))
	fmt.Printf("float %.2f\n", must(must(device.Run(ctx, model, batch))["y"].Float32()))
	fmt.Printf("int8  %.2f\n", must(must(device.Run(ctx, converted, batch))["y"].Float32()))
	// Output:
	// codes [-115 89 -51 127]
	// float [1.06 0.51]
	// int8  [1.06 0.50]
}

func Example_training() {
	ctx := context.Background()
	device := must(runtime.Open(runtime.Options{Device: "cpu"}))
	defer device.Close()

	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(2))
	y := b.Linear("y", x, b.Param("w", tensor.FromFloat32([]float32{0.1, 0.1}, 1, 2)), graph.Value{})
	model := must(b.Build(y, b.MeanSquaredError("loss", y, b.Input("target", tensor.F32, graph.Symbol("batch"), graph.Size(1)))))
	points := tensor.FromFloat32([]float32{1, 0, 0, 1, 1, 1}, 3, 2)

	prepared := must(flow.Prepare(model, flow.Config{Global: flow.Spec{Scheme: "int3,row,sym", WeightObserver: flow.AbsMax}, Training: true}))
	trainer := must(train.New(ctx, device, prepared, train.Options{Optimizer: train.SGD{}, Rate: 0.1}))
	defer trainer.Close()
	for range 200 {
		must(trainer.Step(ctx, map[string]*tensor.Tensor{"x": points, "target": tensor.FromFloat32([]float32{-3, 1, -2}, 3, 1)}))
	}
	converted := must(flow.Convert(must(must(trainer.Graph(ctx)).Only("y"))))

	fmt.Println(must(converted.Param(ctx, "w")).Format)
	fmt.Printf("%.1f\n", must(must(device.Run(ctx, converted, map[string]*tensor.Tensor{"x": points}))["y"].Float32()))
	// Output:
	// int3,row,sym,scale=f32
	// [-3.0 1.0 -2.0]
}
