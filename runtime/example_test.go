package runtime_test

import (
	"context"
	"fmt"
	"log"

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

// A float8 scaled matmul on the best device: e5m2 inputs with one scale, times e4m3 weights with a scale for each row.
func Example_scaledMatMul() {
	w := must(quant.Quantize(tensor.FromFloat32([]float32{1, 2, 4, -8, 4, 2}, 2, 3), "e4m3,row", quant.MinMax))
	var b graph.Builder
	x := b.Quantize("x8", b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(3)), tensor.E5M2, tensor.Block{})
	g := must(b.Build(b.ScaledMatMul("y", x, b.Param("w", w), graph.Value{})))

	device := must(runtime.Open(runtime.Options{}))
	defer device.Close()
	out := must(device.Run(context.Background(), g, map[string]*tensor.Tensor{"x": tensor.FromFloat32([]float32{1, 2, 4}, 1, 3)}))
	fmt.Printf("%.1f\n", must(out["y"].Float32()))
	// Output: [21.0 8.0]
}

// A quantized linear layer on the best device: int8 activations times int4 weights, plus a bias.
func Example_quantizedLinear() {
	w := must(quant.Quantize(tensor.FromFloat32([]float32{-1, 0.5, 2.75, 1.5, 0, -6}, 2, 3), "int4,row,asym", quant.MinMax))
	var b graph.Builder
	x := b.Quantize("x8", b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(3)), tensor.Int8, tensor.Block{Rows: 1})
	g := must(b.Build(b.Linear("y", x, b.Param("w", w), b.Param("bias", tensor.FromFloat32([]float32{0.25, 10})))))

	device := must(runtime.Open(runtime.Options{}))
	defer device.Close()
	out := must(device.Run(context.Background(), g, map[string]*tensor.Tensor{"x": tensor.FromFloat32([]float32{2, 3, 1}, 1, 3)}))
	fmt.Printf("%.1f\n", must(out["y"].Float32()))
	// Output: [2.5 7.0]
}

// An embedding lookup on the best device. The table stays packed, and two bits leave each row four values.
func Example_embedding() {
	table := must(quant.Quantize(tensor.FromFloat32([]float32{0, 1.2, 3, 5, 5, 5, -4, 0.3, 2}, 3, 3), "int2,row,asym", quant.MinMax))
	var b graph.Builder
	g := must(b.Build(b.Embedding("rows", b.Param("table", table), b.Input("ids", tensor.Int32, graph.Symbol("tokens")))))

	device := must(runtime.Open(runtime.Options{}))
	defer device.Close()
	out := must(device.Run(context.Background(), g, map[string]*tensor.Tensor{"ids": tensor.FromInt32([]int32{2, 0})}))
	fmt.Println(out["rows"].Shape, must(out["rows"].Float32()))
	// Output: [2 3] [-4 0 2 0 1 3]
}
