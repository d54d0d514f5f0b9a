package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/adaround"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
)

const adaRound = "adaround"

func (s shared) method() string { return strings.ToLower(strings.TrimSpace(cmp.Or(s.Method...))) }

// networkRecipe is what the flags ask for a network.
type networkRecipe struct {
	// Scheme's act= is never auto.
	Scheme string `json:"scheme"`
	Method string `json:"method"`
	// Activations is static, dynamic or float.
	Activations string `json:"activations"`
}

func (s shared) networkRecipe() (r networkRecipe, err error) {
	scheme, err := quant.ParseScheme(s.scheme())
	if err != nil {
		return r, err
	}
	r = networkRecipe{Scheme: scheme.String(), Method: cmp.Or(s.method(), string(quant.Search)), Activations: "float"}
	weights := scheme.WeightFormat(ir.Float)
	switch {
	case len(s.Bits) > 0:
		return r, errors.New("--bits is for language models: give a network one width with -q")
	case r.Method != string(quant.MinMax) && r.Method != string(quant.Search) && r.Method != adaRound:
		return r, fmt.Errorf("a network's --method is %s, %s or %s, not %q", quant.Search, quant.MinMax, adaRound, r.Method)
	case r.Scheme == "" && (s.method() != "" || s.Calibration != "" || len(s.Skip) > 0):
		return r, errors.New("--method, --calibration and --skip need a scheme, such as -q int8")
	case r.Scheme == "":
		return networkRecipe{}, nil
	case !weights.Quantized():
		return r, fmt.Errorf("a network's weights are quantized to int1 … int8, e4m3 or e5m2, not %q: leave out -q to keep them", s.scheme())
	case r.Method == adaRound && !weights.Code.IsInt():
		return r, fmt.Errorf("--method %s is for integer weights, not %v", adaRound, weights.Code)
	case r.Method == adaRound && s.Calibration == "":
		return r, fmt.Errorf("--method %s needs --calibration, a safetensors file of the network's inputs", adaRound)
	}
	if !strings.Contains(r.Scheme, "act=") {
		// Calibration data is for static scales, unless narrow weights need it and have no accuracy to spare.
		switch {
		case s.Calibration == "" || r.Method == adaRound && weights.Code.Bits() < 8:
			r.Scheme += ",act=none"
		case weights.Code.IsInt():
			r.Scheme += ",act=int8"
		default:
			r.Scheme += ",act=" + weights.Code.String()
		}
	}
	switch {
	case strings.Contains(r.Scheme, "act=none"):
	case s.Calibration == "" || strings.Contains(r.Scheme, "act-group="):
		r.Activations = "dynamic"
	default:
		r.Activations = "static"
	}
	return r, nil
}

// isTransformer reports whether g has layer norms or GELUs, whole or spelled out. The residual stream of such a network has
// outliers that one 8-bit scale cannot hold.
func isTransformer(g *graph.Graph) bool {
	return slices.ContainsFunc(networkOf(g).Nodes, func(node *network.Node) bool {
		return slices.Contains([]string{"LayerNormalization", "RMSNormalization", "Sqrt", "Gelu", "Erf", "Attention"}, node.Op)
	})
}

// quantizeNetwork returns g as -q and the flags that go with it ask, or as it is without them.
func (a *app) quantizeNetwork(ctx context.Context, d *runtime.Device, g *graph.Graph) (*graph.Graph, error) {
	r, err := a.networkRecipe()
	if err != nil || r.Scheme == "" {
		return g, err
	}
	config := flow.Config{Global: flow.Spec{Scheme: r.Scheme, Method: quant.Search}, Skip: a.Skip}
	if r.Method == string(quant.MinMax) {
		config.Global.Method = quant.MinMax
	}
	if r.Activations == "dynamic" {
		config.Global.Observer = flow.Dynamic
	}
	config.Global.InputsOnly = isTransformer(g)
	// Preparing first tells the faults of the network from those of the data.
	prepared, err := flow.Prepare(g, config)
	if err != nil {
		return nil, err
	}
	if r.Method != adaRound && r.Activations != "static" {
		if a.Calibration != "" {
			a.say(fmt.Sprintf("%s is not used, since the activations are %s", a.Calibration, r.Activations))
		}
		return flow.Convert(prepared)
	}
	batches, err := a.readBatches(a.Calibration, g)
	if err != nil {
		return nil, err
	}
	a.say(fmt.Sprintf("calibrating %s, with %s activations, on %d batches", r.Scheme, r.Activations, len(batches)))
	if r.Method == adaRound {
		progress := a.longProgress()
		g, err = adaround.Quantize(ctx, d, g, config, batches, adaround.Options{Progress: func(_ string, done, total int) {
			progress(model.Progress{Task: "rounding", Done: int64(done), Total: int64(total)})
		}})
	} else if prepared, err = flow.Calibrate(ctx, d, prepared, batches); err == nil {
		g, err = flow.Convert(prepared)
	}
	if err != nil {
		return nil, fmt.Errorf("with %s: %w", a.Calibration, err)
	}
	return g, nil
}

func (c *quantizeCommand) writeNetwork(ctx context.Context, a *app) error {
	start := time.Now()
	formats := map[string]string{".onnx": "onnx", ".vkq": "saved program"}
	format := formats[strings.ToLower(filepath.Ext(c.Output))]
	if format == "" {
		return fmt.Errorf("cannot tell what to write to %s: end its name with .onnx, or with .vkq for a saved program", c.Output)
	}
	r, err := a.networkRecipe()
	if err = cmp.Or(err, a.checkOutputs([]string{c.Model}, &c.Output)); err != nil {
		return err
	}
	g, err := a.openNetwork(ctx, c.Model)
	if err != nil {
		return err
	}
	d, err := a.open()
	if err != nil {
		return err
	}
	defer d.Close()
	if g, err = a.quantizeNetwork(ctx, d, g); err != nil {
		return fmt.Errorf("%s: %w", c.Model, err)
	}
	save := g.Save
	if format == "onnx" {
		// Other runtimes would round the biases of integer layers themselves, each in its own way.
		if r.Activations == "static" {
			if g, err = flow.RoundBiases(g); err != nil {
				return fmt.Errorf("%s: %w", c.Model, err)
			}
		}
		save = g.SaveONNX
	}
	if err := save(ctx, c.Output); err != nil {
		return err
	}
	info, err := os.Stat(c.Output)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(struct {
			Output    string  `json:"output"`
			Format    string  `json:"format"`
			FileBytes int64   `json:"file_bytes"`
			Seconds   float64 `json:"seconds"`
			networkRecipe
		}{c.Output, format, info.Size(), time.Since(start).Seconds(), r})
	}
	return a.printTable(
		table.Row{"file", fmt.Sprintf("%s, %s", c.Output, megabytes(info.Size()))},
		table.Row{"format", format},
		table.Row{"scheme", cmp.Or(r.Scheme, "as stored")},
		table.Row{"method", cmp.Or(r.Method, "none")},
		table.Row{"activations", cmp.Or(r.Activations, "as stored")},
	)
}
