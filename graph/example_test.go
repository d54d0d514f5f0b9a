package graph_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A conv net that tells rising from falling edges, in images of any size.
func ExampleBuilder() {
	var b graph.Builder
	x := b.Input("image", tensor.F32, graph.Symbol("batch"), graph.Size(1), graph.Symbol("height"), graph.Symbol("width"))
	edges := b.Scope("edges")
	filters := edges.Param("weight", tensor.FromFloat32([]float32{-1, 1, 1, -1}, 2, 1, 1, 2))
	x = edges.ReLU("relu", edges.Conv("conv", x, filters, graph.Value{}, graph.ConvOptions{}))
	g := must(b.Build(b.Softmax("odds", b.Mean("pool", x, 2, 3))))
	fmt.Println(g.Inputs(), g.Outputs())

	device := must(runtime.Open(runtime.Options{Device: "cpu"}))
	defer device.Close()
	image := tensor.FromFloat32([]float32{0, 2, 4, 1, 3, 5}, 1, 1, 2, 3)
	out := must(device.Run(context.Background(), g, map[string]*tensor.Tensor{"image": image}))
	fmt.Printf("%.2f\n", must(out["odds"].Float32()))
	// Output:
	// [{image f32 [batch 1 height width]}] [{odds f32 [batch 2]}]
	// [0.88 0.12]
}

// An int4 layer, as a saved program and as QDQ ONNX. Open reads either.
func ExampleGraph_Save() {
	w := must(quant.Quantize(tensor.FromFloat32([]float32{-1, 0.5, 2.75, 1.5, 0, -6}, 2, 3), "int4,row,asym", quant.MinMax))
	var b graph.Builder
	g := must(b.Build(b.Linear("y", b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(3)), b.Param("w", w), graph.Value{})))

	ctx, dir := context.Background(), must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	must(0, g.Save(ctx, filepath.Join(dir, "layer.vkq")))
	must(0, g.SaveONNX(ctx, filepath.Join(dir, "layer.onnx")))

	device := must(runtime.Open(runtime.Options{Device: "cpu"}))
	defer device.Close()
	for _, name := range []string{"layer.vkq", "layer.onnx"} {
		opened := must(graph.Open(filepath.Join(dir, name)))
		out := must(device.Run(ctx, opened, map[string]*tensor.Tensor{"x": tensor.FromFloat32([]float32{2, 3, 1}, 1, 3)}))
		fmt.Println(name, opened.Params(), must(out["y"].Float32()))
	}
	// Output:
	// layer.vkq [w] [2.25 -3]
	// layer.onnx [w w/scale w/zero_point] [2.25 -3]
}
