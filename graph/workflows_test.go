package graph_test

import (
	"bytes"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/onnx"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant/adaround"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
)

// workflow is a way to quantize a float model, in a number of steps, and the opset of its export.
type workflow struct {
	model
	opset    int
	config   flow.Config
	quantize func(w workflow, t *testing.T, d *runtime.Device, steps int) *graph.Graph
}

func workflows(t *testing.T) map[string]workflow {
	scheme := func(scheme string) flow.Config { return flow.Config{Global: flow.Spec{Scheme: scheme}} }
	paddle := flow.Spec{Scheme: "int8,act=int8,embed=f32", Observer: flow.MovingAbsMax, WeightObserver: flow.AbsMax, InputsOnly: true, Unmasked: true}
	torchao := flow.Spec{Scheme: "int4,group=16,sym,embed=int4,act=int8", Observer: flow.Dynamic}
	return map[string]workflow{
		"ptq,convnet,int8": {convNet(t), 13, flow.Config{}, workflow.calibrated},
		"ptq,convnet,fp8":  {convNet(t), 19, scheme("e4m3,row,act=e4m3"), workflow.calibrated},
		"ptq,mobile,fp8":   {mobile(t), 19, scheme("e5m2,tensor,act=e4m3"), workflow.calibrated},
		"ptq,opset10":      {old(t, 10, "f32"), 13, flow.Config{}, workflow.calibrated},
		"adaround,convnet": {convNet(t), 21, scheme("int4,row,act=int8"), workflow.rounded},
		"qat,gpt,int8":     {gpt(t, nil), 17, flow.Config{Global: paddle, Training: true}, workflow.trained},
		"qat,gpt,int4":     {gpt(t, nil), 21, flow.Config{Global: torchao, Training: true, Skip: []string{}}, workflow.trained},
	}
}

// result returns the quantized graph, ready for export.
func (w workflow) result(t *testing.T, d *runtime.Device, steps int) *graph.Graph {
	return oracle.Must(flow.RoundBiases(w.quantize(w, t, d, steps)))(t)
}

// batches returns other inputs than those that the model is run on.
func (w workflow) batches(count int) (list []tensors) {
	for seed := range uint64(count) {
		list = append(list, tensors{"x": oracle.Seeded(10+seed, 1, w.inputs["x"].Shape...)})
	}
	return list
}

func (w workflow) calibrated(t *testing.T, d *runtime.Device, steps int) *graph.Graph {
	prepared := oracle.Must(flow.Prepare(w.Graph, w.config))(t)
	return oracle.Must(flow.Convert(oracle.Must(flow.Calibrate(t.Context(), d, prepared, w.batches(steps)))(t)))(t)
}

func (w workflow) rounded(t *testing.T, d *runtime.Device, steps int) *graph.Graph {
	return oracle.Must(adaround.Quantize(t.Context(), d, w.Graph, w.config, w.batches(steps), adaround.Options{Steps: steps}))(t)
}

func (w workflow) trained(t *testing.T, d *runtime.Device, steps int) *graph.Graph {
	var b graph.Builder
	logits := testnets.GPT(&b, nil)
	loss := b.CrossEntropy("loss", logits, b.Input("labels", tensor.Int32, graph.Symbol("batch"), graph.Symbol("length")))
	prepared := oracle.Must(flow.Prepare(oracle.Must(b.Build(logits, loss))(t), w.config))(t)
	trainer := oracle.Must(train.New(t.Context(), d, prepared, train.Options{Optimizer: train.AdamW{}, Rate: 0.01}))(t)
	defer trainer.Close()
	for step := range steps {
		inputs, labels := testnets.GPTInputs(step, 4, 8)
		inputs["labels"] = labels
		oracle.Must(trainer.Step(t.Context(), inputs))(t)
	}
	return oracle.Must(flow.Convert(oracle.Must(oracle.Must(trainer.Graph(t.Context()))(t).Only(testnets.GPTLogits))(t)))(t)
}

// observing is a conv net in the middle of quantization-aware training.
func observing(t *testing.T) model {
	w := workflow{model: convNet(t)}
	prepared := oracle.Must(flow.Prepare(w.Graph, flow.Config{Training: true}))(t)
	return model{oracle.Must(flow.Calibrate(t.Context(), device(t, "cpu"), prepared, w.batches(2)))(t), w.inputs}
}

// resultOf names the saved program that a workflow gave for the oracle. It is kept because training's bits differ between processors.
func resultOf(t *testing.T, workflow string) string {
	return testenv.Data(t, "graph") + "/" + workflow + ".vkq"
}

func TestWorkflowsStillGiveWhatTheOracleSaw(t *testing.T) {
	d := device(t, "cpu")
	exported := func(g *graph.Graph) []byte {
		return structure(oracle.Must(onnx.Export(t.Context(), ir.NetworkOf((*ir.Sealed)(g))))(t))
	}
	for name, w := range workflows(t) {
		if !bytes.Equal(exported(w.result(t, d, 1)), exported(oracle.Must(graph.Open(resultOf(t, name)))(t))) {
			t.Errorf("%s now gives other nodes: run tools/oracles/graph_exports.py", name)
		}
	}
}
