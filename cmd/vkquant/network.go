package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/saved"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

// isNetwork reports whether name is an ONNX file or a saved program, by its suffix or else by what it holds.
func isNetwork(name string) bool {
	info, err := os.Stat(name)
	switch suffix := strings.ToLower(filepath.Ext(name)); {
	case err == nil && info.IsDir():
		return false
	case suffix == ".onnx" || suffix == ".vkq":
		return true
	case err != nil || !info.Mode().IsRegular():
		return false
	case saved.Is(name):
		return saved.HasVersion(name)
	}
	f, err := os.Open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	var first [1]byte
	_, _ = io.ReadFull(f, first[:])
	return first[0] == 0x08 // the tag of an ONNX file's first field
}

// checkSubject refuses a command or a flag that is for another kind of model.
func (s shared) checkSubject(command *kong.Context) error {
	name, verb := modelName(command), command.Selected().Name
	isNet := isNetwork(name)
	if isNet && slices.Contains([]string{"run", "eval", "embed", "tokenize"}, verb) {
		return fmt.Errorf("%s takes a language model, and %s is a network with no tokenizer: infer runs it", verb, name)
	}
	for _, step := range command.Path {
		if step.Flag == nil {
			continue
		}
		switch flag := step.Flag.Name; {
		case !isNet && (flag == "size" || flag == "input" && verb != "infer" && verb != "compare"):
			return fmt.Errorf("--%s is for an ONNX file or a saved program", flag)
		case !isNet && flag == "method" && s.method() == adaRound:
			return fmt.Errorf("--method %s is for an ONNX file or a saved program: a language model takes gptq", adaRound)
		case isNet && slices.Contains([]string{"bits", "context", "depth", "prompt", "prefill", "decode"}, flag):
			return fmt.Errorf("--%s is for a language model, and %s is a network: leave it out", flag, name)
		case isNet && slices.Contains([]string{"method", "calibration", "skip"}, flag) && s.scheme() == "":
			return fmt.Errorf("--%s does nothing to %s without -q", flag, name)
		}
	}
	return nil
}

// modelName returns the command's MODEL, or "".
func modelName(command *kong.Context) string {
	if args := command.Selected().Positional; len(args) > 0 {
		return args[0].Target.String()
	}
	return ""
}

func networkOf(g *graph.Graph) *network.Network { return ir.NetworkOf((*ir.Sealed)(g)) }

func (a *app) openNetwork(ctx context.Context, name string) (*graph.Graph, error) {
	return model.OpenGraph(ctx, name, a.options())
}

// networkScheme is what the JSON says of a network's scheme.
func (a *app) networkScheme() string { return cmp.Or(a.scheme(), "stored") }

// withNetwork opens the device and calls use with a network, quantized if -q says so, and its inputs.
// Those are from a file, or else seeded at the sizes given.
func (a *app) withNetwork(ctx context.Context, name string, input *string, sizes []string, use func(*runtime.Device, *runtime.Case) error) error {
	g, err := a.openNetwork(ctx, name)
	if err != nil {
		return err
	}
	c := &runtime.Case{Graph: g, Scheme: a.networkScheme()}
	if input != nil {
		c.Inputs, err = a.readNetworkInputs(*input, g)
		name += " on " + *input
	} else {
		c.Inputs, err = a.seededInputs(g, sizes)
	}
	if err != nil {
		return err
	}
	d, err := a.open()
	if err != nil {
		return err
	}
	defer d.Close()
	if a.scheme() != "" {
		if c.Graph, err = a.quantizeNetwork(ctx, d, g); err != nil {
			return err
		}
		c.Unquantized = g
	}
	if err := use(d, c); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// loadNetwork returns a case's session, which closes with its device, and a function that runs it.
func loadNetwork(ctx context.Context, d *runtime.Device, c *runtime.Case) (*runtime.Session, func(context.Context) error, error) {
	s, err := d.Load(ctx, c.Graph)
	if err != nil {
		return nil, nil, err
	}
	outputs, err := s.Run(ctx, c.Inputs)
	return s, func(ctx context.Context) error { return s.RunInto(ctx, c.Inputs, outputs) }, err
}
