package runtime

import (
	"fmt"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

var floatNames = []string{"f32", "bf16", "f16"}

func TestEmbeddingsAreTorchaos(t *testing.T) {
	digests := oracle.ReadDigests(t, "integers")
	sources := tensors{}
	for _, model := range floatNames {
		sources["awkward/"+model] = quantized(t, oracle.ReadTensors(t, "floats")(t, "awkward"), model)
		sources["large/"+model] = quantized(t, oracle.Seeded(4, 0x1p-6, 131, 4096), model)
	}
	axes := [][]string{{"awkward", "large"}, floatNames, integers, {"group=32", "group=128", "row"}, shifts, floatNames}
	onEachDevice(t, axes, func(t *testing.T, d *Device, c []string) {
		source, scheme := c[0]+"/"+c[1], fmt.Sprintf("%s,%s,%s,scale=%s", c[2], c[3], c[4], c[5])
		name, table := source+"/"+scheme, quantized(t, sources[source], scheme)
		zeros := make([]byte, 8*len(table.Scales)/table.Format.Scale.Bits()) // torchao stores them even when symmetric
		copy(zeros, table.Zeros)
		digests.Expect(t, name, 0, "codes", table.Data)
		digests.Expect(t, name, 1, "scales", table.Scales)
		digests.Expect(t, name, 2, "zero points", zeros)

		// Only a full run looks up more than every 13th row of the large table.
		stride, result := 1, 3
		if c[0] == "large" && !testenv.Full() {
			stride, result = 13, 4
		}
		var ids []int32
		for id := table.Shape[0] - 1; id >= 0; id -= stride {
			ids = append(ids, int32(id))
		}
		var b graph.Builder
		s := load(t, d, &b, b.Embedding("rows", b.Param("table", table), b.Input("ids", tensor.Int32, graph.Size(len(ids)))))
		out := oracle.Must(s.Run(t.Context(), tensors{"ids": tensor.FromInt32(ids)}))(t)
		digests.Expect(t, name, result, "rows", out["rows"].Data)
	})
}
