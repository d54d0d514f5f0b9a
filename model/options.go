package model

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// Default is the model that an empty name stands for.
const Default = "HuggingFaceTB/SmolLM2-360M-Instruct"

// defaultContext keeps the memory check modest for models that allow far more.
const defaultContext = 4096

// Options says how to load a model. The zero value keeps the weights as stored, on the best device, and logs nothing.
type Options struct {
	// Scheme is how to quantize, such as "fp8" or "int4,group=32,asym". See [quant.ParseScheme].
	Scheme string
	// Method is how codes are chosen: "search" (the default), "gptq" or "minmax". See [quant.Method].
	Method string
	// Bits, if not 0, is the most bits for each parameter of the whole model, scales and norms included. Each matrix gets the
	// integer width and group that its measured sensitivity earns. A Scheme's own width then gives way, and its options hold.
	Bits float64
	// Calibration is a sample of the text that the model will see, for Bits, for the method "gptq", and to weight "search".
	// CalibrationTokens is the same as sequences of ids. With neither, Bits and "gptq" use text that the model writes itself.
	Calibration       string
	CalibrationTokens [][]int
	// Skip lists layers to leave as stored. A pattern is a glob that matches whole dotted parts of our name for a layer
	// (layers.0.mlp.down) or of the checkpoint's (lm_head). A tied embedding and head are skipped together.
	Skip []string
	// FloatActivations makes act=auto mean none on every device, so that all compute the same thing.
	FloatActivations bool
	// Context is the longest sequence, in tokens. The default is 4,096, or the model's limit if that is less.
	Context int

	// Device is "auto" (the default), "gpu", "gpu:N", "cpu" or "reference". "auto" takes the best real GPU,
	// or the CPU if there is none or the model does not fit on it. A list, such as "gpu:0,gpu:1", gives each device a part of every layer.
	Device string
	// TensorParallel gives each process that mpirun started a part of every layer. All must then make the same calls,
	// one at a time, and all get the results. With it, [Quantize] writes each rank's shard, which Load reads alone.
	TensorParallel bool
	// GPULayers, if not 0, puts that many layers on the GPU and the rest on the CPU. More than the model has puts all on the GPU.
	GPULayers int
	// Threads is the number of CPU threads. The default is GOMAXPROCS.
	Threads int
	// Tier, NoFuse, Validate, Untuned and ShaderDir help to find a fault, and GetInstanceProcAddr supplies a Vulkan loader.
	// See [runtime.Options].
	Tier                string
	NoFuse, Validate    bool
	Untuned             bool
	ShaderDir           string
	GetInstanceProcAddr uintptr

	// Logger is told the device and scheme that were chosen, and of anything done otherwise than asked.
	Logger *slog.Logger
	// Progress is called as files download, as weights load and as long tasks go on, one call at a time.
	Progress func(Progress)
}

// check fills in the defaults, and reports what is wrong whatever the model.
func (o *Options) check() (recipe, error) {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Device = cmp.Or(strings.ToLower(strings.TrimSpace(o.Device)), "auto")
	r := recipe{method: quant.Method(strings.ToLower(strings.TrimSpace(o.Method))), skip: o.Skip, context: o.Context}
	if o.Context < 0 {
		return r, fmt.Errorf("the context must be positive, not %d", o.Context)
	}
	r.bits, r.sample = o.Bits, corpus{o.Calibration, o.CalibrationTokens}
	var err error
	r.scheme, err = quant.ParseScheme(o.Scheme)
	if err := cmp.Or(err, r.method.Validate(), r.sample.check()); err != nil {
		return r, err
	}
	switch code := r.scheme.WeightFormat(tensor.Format{}).Code; {
	case r.bits != 0 && !(r.bits > 0 && r.bits <= maxBits):
		return r, fmt.Errorf("the budget must be above 0 and at most %d bits a weight, not %v", maxBits, r.bits)
	case r.bits != 0 && code != 0 && !code.IsInt():
		return r, fmt.Errorf("a budget of bits chooses integer widths, so it cannot go with the scheme %v: drop one", r.scheme)
	case r.bits == 0 && r.method == quant.MinMax && r.sample.given():
		return r, fmt.Errorf("the method %s takes no calibration: use %s or %s", quant.MinMax, quant.Search, quant.GPTQ)
	case r.bits != 0:
		// The plan replaces this width. Few checkpoints have it, so that quantized ones are not kept as they are.
		r.scheme, err = quant.ParseScheme(withCode(r.scheme, tensor.Int7))
	}
	r.scheme = r.scheme.ForMethod(r.method)
	return r, err
}

// maxBits is what f32 weights take.
const maxBits = 32

// fitContext settles the recipe's context for a model.
func (r *recipe) fitContext(c checkpoint) error {
	if r.context > c.positions.Size {
		return fmt.Errorf("a context of %d is more than %s allows: its %s is %d", r.context, c.name, c.positions.Key, c.positions.Size)
	}
	r.context = cmp.Or(r.context, min(defaultContext, c.positions.Size))
	return nil
}

func (o Options) open(device string) (*runtime.Device, error) {
	return runtime.Open(runtime.Options{
		Device: device, TensorParallel: o.TensorParallel, GPULayers: o.GPULayers, Threads: o.Threads,
		Tier: o.Tier, NoFuse: o.NoFuse, Validate: o.Validate, Untuned: o.Untuned, ShaderDir: o.ShaderDir,
		GetInstanceProcAddr: o.GetInstanceProcAddr, Logger: slog.New(withoutInfo{o.Logger.Handler()}),
	})
}

// withoutInfo drops the runtime's word on its choice of device, which stands only once the model is known to fit.
type withoutInfo struct{ slog.Handler }

func (h withoutInfo) Enabled(ctx context.Context, level slog.Level) bool {
	return level != slog.LevelInfo && h.Handler.Enabled(ctx, level)
}
