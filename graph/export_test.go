package graph_test

import (
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/onnx"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/tensor"
)

var exportTo = flag.String("export-to", "", "write the exported cases to this folder, for tools/oracles/graph_exports.py")

// export is a model, the opset that its file must have, and how far the file's outputs may lie from ours
// when each node is run as it stands, as a share of the greatest.
type export struct {
	model
	opset int
	share float64
}

// tied reads one table as an embedding and as a head. Its 40 columns leave a partial group.
func tied(t *testing.T, table tensor.Source) model {
	var b graph.Builder
	w := b.Param("table", table)
	rows := b.Embedding("rows", w, b.Input("ids", tensor.Int32, graph.Symbol("n")))
	return model{oracle.Must(b.Build(rows, b.Linear("y", rows, w, none)))(t), tensors{"ids": tensor.FromInt32([]int32{8, 1})}}
}

// gguf returns a table in a format that only checkpoints have.
func gguf(t *testing.T, format tensor.Format) *tensor.Tensor {
	table := oracle.Must(tensor.New(format, 9, 40))(t)
	for _, plane := range [][]byte{table.Data, table.Scales, table.Zeros} {
		for i := range plane {
			plane[i] = byte(i*i/3 + 37*i)
		}
	}
	for _, plane := range [][]byte{table.Scales, table.Zeros} {
		for i := 1; i < len(plane); i += 2 + format.Super {
			plane[i] = 0x20 // an f16 near 0.01
		}
	}
	return table
}

func dynamic(t *testing.T, code tensor.DType, block tensor.Block, scheme string) model {
	var b graph.Builder
	x := b.Quantize("x8", b.Input("x", tensor.F32, graph.Size(1), graph.Symbol("n"), graph.Size(72)), code, block)
	y := b.Linear("y", x, b.Param("w", quantized(t, oracle.Seeded(1, 1, 6, 72), scheme)), b.Param("bias", oracle.Seeded(2, 1, 6)))
	in := oracle.Seeded(3, 1, 1, 5, 72)
	clear(oracle.Floats(in)[:72])
	return model{oracle.Must(b.Build(y))(t), tensors{"x": in}}
}

// old is a network in the forms of an early opset. Its weights, in a scheme, may call for a later one.
func old(t *testing.T, opset int, scheme string) model {
	type attrs = network.Attrs
	n := &network.Network{
		Opset:  opset,
		Inputs: []network.Port{{Name: "x", Elem: network.F32, Shape: []network.Dim{{Symbol: "n"}, {Size: 4}, {Size: 3}, {Size: 4}}}},
		Constants: map[string]*network.Constant{
			"w":     {Elem: network.F32, Shape: []int{4, 4}, Source: quantized(t, oracle.Seeded(1, 1, 4, 4), scheme)},
			"twice": network.Floats([]float32{1, 1, 2, 1.5}, 4), "half": network.Floats([]float32{1, 1, 1, 0.75}, 4), "pair": network.Floats([]float32{2, -3}, 2),
		},
	}
	add := func(op string, rank int, a attrs, outputs string, inputs ...string) {
		n.Nodes = append(n.Nodes, &network.Node{Name: outputs, Op: op, Inputs: inputs, Outputs: strings.Fields(outputs), Attrs: a})
		for name := range strings.FieldsSeq(outputs) {
			n.Outputs = append(n.Outputs, network.Port{Name: name, Elem: network.F32, Shape: make([]network.Dim, rank)})
		}
	}
	add("MatMul", 4, nil, "y", "x", "w")
	add("ReduceMean", 3, attrs{"axes": []int{2}, "keepdims": 0}, "mean", "y")
	add("ReduceMax", 4, attrs{"axes": []int{1, 3}}, "max", "y")
	add("Split", 4, attrs{"axis": 1}, "left right", "y")
	add("Softmax", 4, nil, "softmax", "y")
	add("LogSoftmax", 4, attrs{"axis": 2}, "log", "y")
	if opset == 10 {
		add("Clip", 4, attrs{"max": float32(0.5)}, "clip", "y")
		add("Pad", 4, attrs{"pads": []int{0, 0, 1, 0, 0, 0, 0, 1}, "value": float32(7)}, "pad", "y")
		add("Dropout", 4, attrs{"ratio": float32(0.25)}, "dropout", "y")
		add("ReduceSum", 4, attrs{"axes": []int{1}}, "sum", "y")
		add("Squeeze", 3, attrs{"axes": []int{1}}, "squeeze", "sum")
		add("Unsqueeze", 5, attrs{"axes": []int{0, 2}}, "unsqueeze", "mean")
		add("Split", 4, attrs{"axis": 2, "split": []int{1, 2}}, "top bottom", "y")
		add("Resize", 4, nil, "larger", "max", "twice")
		add("Resize", 4, nil, "smaller", "sum", "half")
		add("Resize", 4, attrs{"mode": "linear"}, "smooth", "sum", "twice")
	}
	return model{(*graph.Graph)(oracle.Must(lower.Seal(n))(t)), tensors{"x": oracle.Seeded(2, 1, 1, 4, 3, 4)}}
}

func exports(t *testing.T) map[string]export {
	cases := map[string]export{
		"mlp": {mlp(t), 13, rounding}, "convnet": {convNet(t), 13, rounding}, "gpt": {gpt(t, nil), 17, rounding},
		"sampler": {sampler(t), 17, rounding}, "gpt,int4": {gpt(t, matrices(t, "int4,group=16,asym")), 21, rounding},
		"bf16": {feedForward(t, tensor.BF16), 13, rounding}, "f16": {feedForward(t, tensor.F16), 13, 0x1p-10},

		"opset10,f32": {old(t, 10, "f32"), 10, rounding}, "opset10,tensor": {old(t, 10, "int8,tensor"), 10, rounding},
		"opset10,row": {old(t, 10, "int8,row"), 13, rounding}, "opset10,fp8": {old(t, 10, "e4m3,tensor"), 19, rounding},
		"opset10,int4": {old(t, 10, "int4,row"), 21, rounding}, "opset13,int4": {old(t, 13, "int4,tensor"), 21, rounding},

		"act,int8,row":   {dynamic(t, tensor.Int8, tensor.Block{Rows: 1}, "int8,row"), 13, rounding},
		"act,int8,group": {dynamic(t, tensor.Int8, tensor.Block{Rows: 1, Cols: 32}, "int4,group=32"), 21, rounding},
		"act,e4m3,row":   {dynamic(t, tensor.E4M3, tensor.Block{Rows: 1}, "e4m3,row"), 19, rounding},
		"act,e5m2,whole": {dynamic(t, tensor.E5M2, tensor.Block{}, "e4m3,tensor"), 19, rounding},
		"act,e4m3,block": {dynamic(t, tensor.E4M3, tensor.Block{Rows: 2, Cols: 32}, "e5m2,row"), 21, rounding},
		"act,e4m3,band":  {dynamic(t, tensor.E4M3, tensor.Block{Cols: 64}, "e4m3,row"), 21, rounding},
	}
	table := oracle.Seeded(1, 1, 9, 40)
	tables := map[string]int{
		"bf16": 13, "e4m3,tensor": 19, "e5m2,row": 19, "e4m3,group=32": 21, "e4m3,block=4": 21,
		"int4,group=32,offset": 21, "int8,row,offset": 13, "int8,tensor,offset": 13, "int4,group=32,asym,scale=f16": 21,
	}
	for bits := 1; bits <= 8; bits++ {
		for i, block := range []string{"tensor", "row", "group=32"} {
			opset := 13
			if bits <= 4 || i == 2 {
				opset = 21
			}
			shift := []string{"asym", "sym"}[(bits+i)%2]
			if bits == 1 {
				shift = []string{"offset", "asym", "asym"}[i]
			}
			tables[fmt.Sprintf("int%d,%s,%s", bits, block, shift)] = opset
		}
	}
	for scheme, opset := range tables {
		cases["table,"+scheme] = export{tied(t, quantized(t, table, scheme)), opset, rounding}
	}
	for _, c := range [][2]string{{"bf16", "int4,group=32,asym"}, {"f16", "int3,row,sym"}, {"bf16", "int4,group=32,offset"}} {
		cases["model,"+c[0]+","+c[1]] = export{tied(t, quantized(t, quantized(t, table, c[0]), c[1])), 21, rounding}
	}
	groups := tensor.Format{Code: tensor.NL4, Scale: tensor.F16, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: 32}}
	cases["table,nl4"] = export{tied(t, gguf(t, groups)), 21, rounding}
	groups.Code, groups.Super, groups.Shift = tensor.Int5, 8, tensor.Offset
	cases["table,super"] = export{tied(t, gguf(t, groups)), 21, rounding}
	for name, w := range workflows(t) {
		cases[name] = export{model{oracle.Must(graph.Open(resultOf(t, name)))(t), w.inputs}, w.opset, rounding}
	}
	return cases
}

// structure spells all of a network but its names and the values of its floats and codes.
func structure(n *network.Network) []byte {
	text, places := fmt.Appendln(nil, n.Opset), map[string]string{}
	for name, c := range n.Constants {
		if places[name] = fmt.Sprint(c.Elem, c.Shape); c.Elem == network.Int64 {
			places[name] += fmt.Sprint(c.Ints())
		}
	}
	for i, node := range n.Nodes {
		text = fmt.Append(text, node.Op)
		for _, name := range node.Inputs {
			text = fmt.Append(text, " ", places[name])
		}
		for _, name := range slices.Sorted(maps.Keys(node.Attrs)) {
			if _, tensor := node.Attrs[name].(*network.Constant); !tensor {
				text = fmt.Append(text, " ", name, node.Attrs[name])
			}
		}
		for j, name := range node.Outputs {
			places[name] = fmt.Sprint(i, j)
		}
	}
	return text
}

// writeForTheOracle runs the workflows, and writes each export with its inputs and the checksum of its structure.
func writeForTheOracle(t *testing.T) {
	for name, w := range workflows(t) {
		oracle.Must(0, w.result(t, device(t, "cpu"), 30).Save(t.Context(), resultOf(t, name)))(t)
	}
	for name, c := range exports(t) {
		path := filepath.Join(*exportTo, name)
		oracle.Must(0, c.SaveONNX(t.Context(), path+".onnx"))(t)
		var inputs []safetensors.Tensor
		for name, in := range c.inputs {
			inputs = append(inputs, safetensors.Tensor{Name: name, DType: strings.ToUpper(in.Format.String()[:1]) + "32", Shape: in.Shape, Data: in.Data})
		}
		digest := fmt.Sprintf("%08x", crc32.ChecksumIEEE(structure(oracle.Must(onnx.Read(path+".onnx"))(t))))
		oracle.Must(0, safetensors.Write(path+".safetensors", inputs, map[string]string{"structure": digest}))(t)
	}
}

// oneStep returns a quantization step of an output, as a share of its greatest magnitude.
// That is its scale if it has one, and otherwise a 255th of its range.
func oneStep(t *testing.T, n *network.Network, output string, y *tensor.Tensor) float64 {
	values := oracle.Must(y.Float32())(t)
	lo, hi := min(slices.Min(values), 0), max(slices.Max(values), 0)
	step := (hi - lo) / 255
	if from := n.Producer(output); from.Op == "DequantizeLinear" {
		step = oracle.Must(n.Constants[from.Input(1)].Float32())(t)[0]
	}
	return float64(step/max(-lo, hi)) + rounding
}

// The oracle ran ONNX's checker and onnxruntime on these files. It must run again when their structure changes.
func TestExportsRunInOnnxruntimeAndHere(t *testing.T) {
	if *exportTo != "" {
		writeForTheOracle(t)
		return
	}
	stored, digests, d := oracle.ReadTensors(t, "../graph/onnxruntime"), oracle.ReadDigests(t, "../graph/exports"), device(t, "reference")
	path := filepath.Join(t.TempDir(), "model.onnx")
	for name, c := range exports(t) {
		before := c.String()
		oracle.Must(0, c.SaveONNX(t.Context(), path))(t)
		written := oracle.Must(onnx.Read(path))(t)
		if written.Opset != c.opset || c.String() != before {
			t.Errorf("%s has opset %d, want %d, or its graph changed", name, written.Opset, c.opset)
		}
		digests.Expect(t, name, 0, "its nodes, which tools/oracles/graph_exports.py must see again,", structure(written))
		reloaded := model{oracle.Must(graph.Open(path))(t), c.inputs}.run(t, d)
		for output, ours := range c.run(t, d) {
			what := name + "/" + output
			near(t, what+" reloaded", reloaded[output], ours, c.share)
			near(t, what+" in onnxruntime", stored(t, name+"/plain/"+output), ours, c.share)
			// Its optimizer requantizes in other arithmetic, and rounds the inputs of some products to int8.
			near(t, what+" in onnxruntime, optimized", stored(t, name+"/optimized/"+output), ours, oneStep(t, written, output, ours))
		}
	}
}

func TestExportHoldsATiedTableOnceAndPacked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	oracle.Must(0, gpt(t, matrices(t, "int3,group=16,asym")).SaveONNX(t.Context(), path))(t)
	n := oracle.Must(onnx.Read(path))(t)
	var tables []string
	for name, c := range n.Constants {
		if ir.Count(c.Shape) == testnets.Vocabulary*testnets.Width {
			tables = append(tables, fmt.Sprint(name, " ", c.Elem))
		}
	}
	if !slices.Equal(tables, []string{"wte.weight int4"}) || n.Producer(testnets.GPTLogits).Name != testnets.GPTLogits {
		t.Errorf("the file has the tables %q, or its head lost its name", tables)
	}
}

func TestExportFindsTheRanksThatAnImportLacked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	for _, m := range []model{convNet(t), sampler(t)} {
		n := ir.NetworkOf((*ir.Sealed)(m.Graph))
		bare := n.Clone()
		for i := range bare.Outputs {
			bare.Outputs[i].Shape = nil
		}
		oracle.Must(0, (*graph.Graph)(oracle.Must(lower.Seal(bare))(t)).SaveONNX(t.Context(), path))(t)
		for i, got := range oracle.Must(onnx.Read(path))(t).Outputs {
			if got.Shape == nil || len(got.Shape) != len(n.Outputs[i].Shape) {
				t.Errorf("%s has the shape %v, want %d axes", got.Name, got.Shape, len(n.Outputs[i].Shape))
			}
		}
	}
}

func TestExportRefusals(t *testing.T) {
	dir := t.TempDir()
	oracle.Refused(t, mlp(t).SaveONNX(t.Context(), dir), dir, "not a regular file")
	oracle.Refused(t, new(graph.Graph).SaveONNX(t.Context(), dir), "not built")
	n := ir.NetworkOf((*ir.Sealed)(old(t, 10, "int4,row").Graph)).Clone()
	n.Constants["twice"] = network.Floats([]float32{1, 1, 2, 0.5}, 4)
	oracle.Refused(t, second(onnx.Export(t.Context(), n)), "node larger (Resize)", "all enlarge or all shrink")
	n.Nodes[0].Op = network.FakeQuantize
	oracle.Refused(t, second(onnx.Export(t.Context(), n)), "node y", "convert it first")
}
