package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// kit is what the steps share. Its setup and shape are filled in before they run.
type kit struct {
	options
	setup
	shape   shape
	scratch string
}

// sizes are those of the work that is timed.
type sizes struct {
	Prefill int `json:"prefill_tokens"`
	Decode  int `json:"decode_tokens"`
	// A matrix-vector product has N rows of K, and a GEMM is a cube.
	N    int `json:"matvec_n"`
	K    int `json:"matvec_k"`
	Cube int `json:"gemm_size"`
}

func (o options) sizes() sizes {
	if o.small {
		return sizes{Prefill: 32, Decode: 8, N: 896, K: 256, Cube: 128}
	}
	return sizes{Prefill: 512, Decode: 128, N: 14336, K: 4096, Cube: 4096}
}

// plan lists the steps, the most valuable first, since the last are dropped if time runs out.
func (k *kit) plan() []step {
	const second = time.Second
	z, budget := k.sizes(), time.Duration(k.stretch()*15)*second
	selftest, kernels := []string{"selftest"}, []string{"bench-kernels"}
	if k.small {
		budget, selftest, kernels = 3*second, append(selftest, "--tier", "portable"), append(kernels, "-q", "int4", "-r", "1")
	}
	// Winners are kept by shape, so a few layers tune them all, and load in a quarter of the time.
	few, _, _ := strings.Cut(k.model, ",")
	tune := func(scheme string) step {
		return k.vkquant("tune "+scheme, 60*second,
			"tune", few+",layers=4", "-q", scheme, "--context", strconv.Itoa(z.Prefill), "--budget", budget.String())
	}
	// Each of these makes and quantizes the weights again, which for 8 billion takes up to 150 s of one core.
	const loading = 75 * second
	bench := func(scheme string) step {
		return k.vkquant("bench "+scheme, loading, "bench", k.model, "-q", scheme, "-p", strconv.Itoa(z.Prefill), "-n", strconv.Itoa(z.Decode))
	}
	profile := func(scheme string) step {
		return k.vkquant("profile "+scheme, loading, "profile", k.model, "-q", scheme, "-p", strconv.Itoa(z.Prefill), "-n", strconv.Itoa(z.Decode/8))
	}
	product := func(name, scheme string, m, n, cols int) []step {
		op := fmt.Sprintf("op:linear,m=%d,n=%d,k=%d", m, n, cols)
		return []step{
			k.vkquant("tune "+name, 20*second, "tune", op, "-q", scheme, "--budget", (budget / 3).String()),
			k.vkquant(name, 20*second, "bench", op, "-q", scheme, "-r", "10"),
		}
	}
	steps := slices.Concat(
		[]step{k.vkquant("selftest", 75*second, selftest...), tune("int4"), bench("int4"), tune("fp8"), bench("fp8")},
		product("matvec fp8", "fp8", 1, z.N, z.K), product("matvec int8", "int8", 1, z.N, z.K), product("matvec int4", "int4", 1, z.N, z.K),
		product("gemm fp8", "fp8,act=e4m3", z.Cube, z.Cube, z.Cube), product("gemm int8", "int8,act=int8", z.Cube, z.Cube, z.Cube),
		[]step{
			k.llamaBench(q4_0, 75*second),
			{"torch", 45 * second, k.torch},
			profile("int4"),
			k.vkquant("bench-kernels", 60*second, kernels...),
			k.llamaBench(q8_0, 90*second),
			profile("fp8"), tune("int8"), bench("int8"),
		},
	)
	return slices.DeleteFunc(steps, func(s step) bool { return !k.only.MatchString(s.name) })
}

func (k *kit) vkquant(name string, limit time.Duration, args ...string) step {
	return step{name, limit, func(ctx context.Context) (output, error) {
		return command(ctx, k.env, filepath.Join(k.dir, "vkquant"), slices.Concat(args, []string{"-d", k.Device.ID, "--json"})...)
	}}
}

func (k *kit) describeModel(ctx context.Context) (output, error) {
	out, err := command(ctx, nil, filepath.Join(k.dir, "vkquant"), "info", k.model, "--json")
	k.shape, out.Values = last[shape](out.Values), nil // a list of every weight would swamp the report
	return out, err
}

// torchAbsent is the status with which peer_torch.py says that it has no PyTorch or no such card.
const torchAbsent = 3

func (k *kit) torch(ctx context.Context) (output, error) {
	python, err := exec.LookPath(k.python)
	if err != nil {
		return output{}, absent("there is no " + k.python)
	}
	z := k.sizes()
	args := []string{filepath.Join(k.dir, "peer_torch.py"), "--n", strconv.Itoa(z.N), "--k", strconv.Itoa(z.K), "--cube", strconv.Itoa(z.Cube)}
	if !k.Device.software() {
		args = append(args, "--card", k.Device.Name)
	}
	out, err := command(ctx, nil, python, args...)
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.ExitCode() == torchAbsent {
		err = absent(gist(out.Log))
	}
	return out, err
}
