package quant_test

import (
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// The integer schemes meet torchao in package runtime's tests, which go on to look their rows up on each device.
func TestFloat8CodesAndScalesAreTorchaos(t *testing.T) {
	tables := map[string]*tensor.Tensor{"awkward": oracle.ReadTensors(t, "floats")(t, "awkward"), "large": oracle.Seeded(2, 1, 300, 577)}
	digests := oracle.ReadDigests(t, "floats")
	for name, table := range tables {
		for _, model := range floatTypes {
			src := oracle.Must(table.Cast(model))(t)
			for _, code := range []string{"e4m3", "e5m2"} {
				for _, block := range []string{"tensor", "row", "group=128", "block=128", "block=5"} {
					if name == "large" && block == "block=5" {
						continue
					}
					scheme := code + "," + block
					q := oracle.Must(quant.Quantize(src, scheme, quant.MinMax))(t)
					key := strings.Join([]string{"scaled", name, model.String(), scheme}, "/")
					digests.Expect(t, key, 0, "codes", q.Data)
					digests.Expect(t, key, 1, "scales", q.Scales)
				}
			}
		}
	}
}
