package lower_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/onnx"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/rewrite"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

func TestExportedNetworksRunAtEachSize(t *testing.T) {
	a := cases(t, "networks")
	for _, name := range []string{"reference", "cpu", "gpu"} {
		t.Run(name, func(t *testing.T) {
			d := device(t, name)
			for _, model := range a.names() {
				runs := a.runs[model]
				if name == "gpu" && !testenv.Full() {
					if runs = runs[:1]; model != "conv_qdq" {
						continue
					}
				}
				t.Run(model, func(t *testing.T) { check(t, d, a.read(t, model), runs, rounding) })
			}
		})
	}
}

func TestWrittenNetworksGiveTheSameResults(t *testing.T) {
	a, d := cases(t, "networks"), device(t, "reference")
	for _, model := range a.names() {
		path := filepath.Join(t.TempDir(), "copy.onnx")
		oracle.Must(0, onnx.Write(t.Context(), path, a.read(t, model)))(t)
		check(t, d, oracle.Must(onnx.Read(path))(t), a.runs[model], rounding)
	}
}

func TestFoldedBatchNormsGiveTheSameResults(t *testing.T) {
	a := cases(t, "networks")
	n := a.read(t, "conv_unfolded")
	folded := oracle.Must(rewrite.FoldBatchNorm(n))(t)
	isNorm := func(node *network.Node) bool { return node.Op == "BatchNormalization" }
	if !slices.ContainsFunc(n.Nodes, isNorm) || slices.ContainsFunc(folded.Nodes, isNorm) {
		t.Error("the original must have batch norms, and the result none")
	}
	check(t, device(t, "reference"), folded, a.runs["conv"], rounding)
}

func (a archive) lowered(t *testing.T, name string) *ir.Graph {
	return oracle.Must(lower.Lower(a.read(t, name), shapesOf(a.runs[name][0].Inputs)))(t)
}

func TestQuantizedLayersGetIntegerOperands(t *testing.T) {
	networks, operators := cases(t, "networks"), cases(t, "operators")
	for _, c := range []struct {
		g       *ir.Graph
		layers  int
		encoded bool
	}{
		{networks.lowered(t, "conv_qdq"), 5, true},
		{networks.lowered(t, "bert_qdq"), 7, true},
		{operators.lowered(t, "QLinearConv_1"), 1, true},
		{operators.lowered(t, "QLinearMatMul_0"), 1, true},
		{networks.lowered(t, "bert_dynamic"), 7, false},
	} {
		var layers []string
		for _, n := range c.g.Nodes {
			if kind := ir.Kind(n.Op); kind == "Conv" || kind == "Linear" {
				layers = append(layers, n.Name)
				if x, w := n.Inputs[0], n.Inputs[1]; (ir.Kind(x.Op) == "Encode") != c.encoded || w.Type.Format.Code != tensor.Int8 {
					t.Errorf("%s multiplies %s %v by %v", n.Name, ir.Kind(x.Op), x.Type, w.Type)
				}
			}
		}
		if len(layers) != c.layers {
			t.Errorf("got the layers %v, want %d", layers, c.layers)
		}
	}
}

func TestIdiomsBecomeOneOp(t *testing.T) {
	text := cases(t, "networks").lowered(t, "bert").String()
	if strings.Count(text, "= LayerNorm{") != 3 || strings.Count(text, "gelu_exact") != 1 || strings.Contains(text, "sqrt") || strings.Contains(text, "erf") {
		t.Errorf("want three LayerNorms and a GELU, without their parts:\n%s", text)
	}
}

func TestImagesStayChannelsLast(t *testing.T) {
	if text := cases(t, "networks").lowered(t, "conv_qdq").String(); strings.Count(text, "= Rearrange") != 1 {
		t.Errorf("only the input should be rearranged:\n%s", text)
	}
}

func TestAWrongImageNamesTheNodeThatItDoesNotFit(t *testing.T) {
	_, err := lower.Lower(cases(t, "networks").read(t, "conv"), map[string][]int{"image": {1, 4, 8, 8}})
	oracle.Refused(t, err, "node /stem/stem.0/Conv (Conv)", "[1 4 8 8]")
}
