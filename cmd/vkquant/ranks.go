package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/split"
	"github.com/vkquant/vkquant/model"
)

// checkSplit refuses to split what takes one device.
func (s shared) checkSplit(command *kong.Context) error {
	name, verb := modelName(command), command.Selected().Name
	several := s.TensorParallel || s.GPULayers != nil || strings.Contains(s.Device, ",")
	switch {
	case s.GPULayers != nil && *s.GPULayers < 1:
		return fmt.Errorf("--gpu-layers must be at least 1, not %d: -d cpu puts none on the GPU", *s.GPULayers)
	case s.TensorParallel && !slices.Contains([]string{"run", "infer", "bench", "quantize"}, verb):
		return fmt.Errorf("--tensor-parallel is for run, infer, bench and quantize, not %s", verb)
	case several && (isOp(name) || slices.Contains([]string{"compare", "profile", "tune", "selftest", "bench-kernels"}, verb)):
		return fmt.Errorf("%s takes one device here: name one with -d, and leave out --gpu-layers and --tensor-parallel", verb)
	case isNetwork(name) && s.GPULayers != nil:
		return fmt.Errorf("--gpu-layers is for a language model, and %s is a network: leave it out", name)
	case isNetwork(name) && s.TensorParallel && verb == "quantize":
		return fmt.Errorf("only a language model is written as shards, and %s is a network: leave out --tensor-parallel", name)
	}
	return nil
}

// join meets the job's other ranks. All but rank 0 then print nothing, unless they fail.
func (a *app) join(command *kong.Context) (err error) {
	if !a.TensorParallel {
		if ranks := cmp.Or(os.Getenv("PMI_SIZE"), "1"); ranks != "1" && os.Getenv("PMI_RANK") == "0" {
			a.say("there is no --tensor-parallel, so each of mpirun's " + ranks + " ranks works alone, and only the first has standard input")
		}
		return nil
	}
	if a.world, err = collective.World(); err != nil {
		return err
	}
	world, err := split.Meet(context.Background(), a.world)
	if err == nil {
		err = world.Alike(context.Background(), outline(command))
	}
	if err != nil || a.leads() {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	a.console = newConsole(null, null, null)
	return err
}

// outline names a command and those of its flags that decide which exchanges the ranks make. Their values may be paths,
// which can differ.
func outline(command *kong.Context) string {
	var flags []string
	for _, part := range command.Path {
		if part.Flag != nil && !slices.Contains([]string{"device", "threads", "tier", "untuned", "validate", "shader-dir"}, part.Flag.Name) {
			flags = append(flags, part.Flag.Name)
		}
	}
	slices.Sort(flags)
	return fmt.Sprint(command.Selected().Name, flags)
}

// leads reports whether this process is the one that reads standard input and writes results.
func (a *app) leads() bool { return a.world == nil || a.world.Rank() == 0 }

// decided returns rank 0's value on every rank.
func (a *app) decided(ctx context.Context, value int) (int, error) {
	if a.world == nil {
		return value, nil
	}
	word := []int32{int32(value)}
	err := a.world.Broadcast(ctx, codec.Bytes(word))
	return int(word[0]), err
}

// input returns standard input, which mpirun gives only to rank 0, and as a pipe.
func (a *app) input() io.Reader {
	if a.world == nil {
		return a.stdin
	}
	return relay{a}
}

// relay gives every rank the bytes that rank 0 reads.
type relay struct{ *app }

func (r relay) Read(buffer []byte) (n int, err error) {
	if r.leads() {
		if n, err = r.stdin.Read(buffer); err != nil && !errors.Is(err, io.EOF) {
			return n, err // which ends the job
		}
	}
	if n, err = r.decided(context.Background(), n); err != nil {
		return 0, err
	} else if n == 0 {
		return 0, io.EOF
	}
	return n, r.world.Broadcast(context.Background(), buffer[:n])
}

// addSizes gives a result the bytes of a model's weights, which under --tensor-parallel are the largest rank's, and its shards.
func (a *app) addSizes(result map[string]any, info model.Info) map[string]any {
	if result["weight_bytes"] = info.WeightBytes; info.Shards == nil {
		return result
	}
	if result["shards"] = info.Shards; a.TensorParallel {
		result["weight_bytes"] = slices.MaxFunc(info.Shards, func(a, b model.Shard) int { return cmp.Compare(a.WeightBytes, b.WeightBytes) }).WeightBytes
	}
	return result
}

// fromRank names the rank that has failed, unless it is the first. The others wait a moment, so that when all have the same
// error rank 0 reports it and ends the job.
func fromRank(err error) error {
	rank := cmp.Or(os.Getenv("PMI_RANK"), "0")
	if rank == "0" {
		return err
	}
	time.Sleep(time.Second)
	return fmt.Errorf("rank %s: %w", rank, err)
}
