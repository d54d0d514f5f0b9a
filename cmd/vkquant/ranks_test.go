package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/collective/mpitest"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/model"
)

// twoRanks is command under mpirun, with the tests' Vulkan driver.
func twoRanks(t *testing.T, args ...string) *exec.Cmd {
	plain := command(t)
	job := mpitest.Command(t, 2, plain.Path, append(args, "--tensor-parallel")...)
	job.Dir, job.Env = plain.Dir, append(job.Env, "VKQUANT_TEST_MAIN=1", "HF_HUB_OFFLINE=1")
	return job
}

type sharded struct {
	reply
	WeightBytes int64 `json:"weight_bytes"`
	Shards      []model.Shard
}

func onTwoRanks(t *testing.T, stdin string, args ...string) (value sharded) {
	t.Helper()
	r := finish(t, twoRanks(t, append(args, "--json")...), stdin)
	if err := json.Unmarshal([]byte(r.stdout), &value); r.status != 0 || err != nil {
		t.Fatalf("%q gave %+v: %v", args, r, err)
	}
	return value
}

func logitsIn(t *testing.T, path string) []float32 {
	f, err := safetensors.Open(path)
	must(t, err)
	defer f.Close()
	logits, _ := f.Tensor("logits")
	return slices.Clone(codec.View[float32](logits.Data))
}

func TestTwoRanksGiveOneDevicesLogits(t *testing.T) {
	dir, ids := t.TempDir(), oracle(t).Small[0].IDs
	in, out := filepath.Join(dir, "in.safetensors"), filepath.Join(dir, "out.safetensors")
	must(t, safetensors.Write(in, []safetensors.Tensor{{Name: "input_ids", DType: "I64", Shape: []int{1, len(ids)}, Data: codec.Bytes(ids)}}, nil))
	args := []string{"infer", "llama", "-q", "f32", "-i", in, "-o", out}
	whole := decode[sharded](t, "", args...)
	want := logitsIn(t, out)
	for _, device := range []string{"cpu", "gpu"} {
		if device == "gpu" {
			testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
		}
		must(t, os.Remove(out))
		got := onTwoRanks(t, "", append(args, "-d", device)...)
		var signal, noise float64
		for i, x := range logitsIn(t, out) {
			signal, noise = signal+math.Pow(float64(want[i]), 2), noise+math.Pow(float64(x-want[i]), 2)
		}
		db, share := 10*math.Log10(signal/noise), float64(got.WeightBytes)/float64(whole.WeightBytes)
		if !(db >= 70) || share > 0.6 || len(got.Shards) != 2 || strings.Count(got.Device, device) != 2 {
			t.Errorf("%+v gave %.1f dB, with %.2f of the weights on a rank", got, db, share)
		}
	}
}

func TestRanksShareAPipedPromptAndARandomSeed(t *testing.T) {
	want := oracle(t).Chat
	args := []string{"run", "llama", "-q", "f32", "-n", "12", "--system", want.Messages[0].Content}
	if got := onTwoRanks(t, want.Messages[1].Content+"\r\n", args...); !slices.Equal(got.Tokens, want.Greedy) {
		t.Errorf("got %+v", got)
	}
	r := finish(t, twoRanks(t, append(args, "--chat", "--temperature", "2")...), "one\ntwo\n")
	if log := strings.Join(r.stderr, "\n"); r.status != 0 || strings.Count(log, "reply: ") != 2 || strings.Count(log, "loading") != 1 {
		t.Errorf("a chat gave %+v", r)
	}
}

func TestEachRankExportsAndReloadsItsShard(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(text, []byte(strings.Repeat("The sky is blue. ", 8)), 0o600))
	for source, options := range map[string][]string{
		"llama": {"-q", "int4,group=8", "--skip", "layers.1.mlp.down"}, "gpt2": {"-q", "fp8,act=e4m3"},
		"./llama": {"--bits", "6", "--calibration", text},
	} {
		dir, run := filepath.Join(t.TempDir(), "shards"), []string{"-p", "Hi", "-n", "12"}
		for range 2 { // the second replaces the first
			onTwoRanks(t, "", append([]string{"quantize", source, "-o", dir}, options...)...)
		}
		want := onTwoRanks(t, "", slices.Concat([]string{"run", source}, options, run)...)
		got := onTwoRanks(t, "", append([]string{"run", dir}, run...)...)
		if !slices.Equal(got.Tokens, want.Tokens) || got.Scheme != want.Scheme || !slices.Equal(got.Shards, want.Shards) {
			t.Errorf("the shards give %+v, want %+v", got, want)
		}
		if got, want := decode[reply](t, "", "tokenize", dir, "-p", "Hi"), decode[reply](t, "", "tokenize", source, "-p", "Hi"); !slices.Equal(got.Tokens, want.Tokens) {
			t.Errorf("the shards' tokenizer gives %v, want %v", got.Tokens, want.Tokens)
		}
	}
}

func TestAFailureOfAllRanksIsReportedOnce(t *testing.T) {
	r := finish(t, twoRanks(t, "run", "llama", "-p", "Hi", "-q", "int9"), "")
	if log := strings.Join(r.stderr, "\n"); r.status == 0 || strings.Count(log, "vkquant: ") != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestRanksThatDifferEndTheJobWithTheReason(t *testing.T) {
	const unlike = "not doing the same work"
	dir, other := t.TempDir(), t.TempDir()
	must(t, os.CopyFS(other, os.DirFS(testenv.Data(t, "models/llama"))))
	weights, err := safetensors.OpenDir(other)
	must(t, err)
	norm, _ := weights.Tensor("model.norm.weight")
	data, err := os.ReadFile(filepath.Join(other, safetensors.SingleName))
	must(t, err)
	data[bytes.Index(data, norm.Data)]++
	must(t, errors.Join(weights.Close(), os.WriteFile(filepath.Join(other, safetensors.SingleName), data, 0o600)))

	const run, save = "run llama -p Hi -n 2", "quantize -o OUT "
	for _, c := range [][3]string{
		{run, "run OTHER -p Hi -n 2", unlike},
		{run + " -q int2 --method search", run + " -q int2 --method minmax", unlike},
		{run, "run llama -n 2", unlike},
		{run, run + " --bogus", "rank 1: unknown flag --bogus"},
		{run, "run llama -p Hi -n 4", "finished"},
		{save + "llama -q int8", save + "OTHER -q int8", unlike},
		{save + "llama -q int8", save + "llama -q int4", unlike},
	} {
		t.Run(c[1], func(t *testing.T) {
			plain, paths := command(t), strings.NewReplacer("OTHER", other, "OUT", filepath.Join(dir, "out"))
			args := func(line string) []string { return strings.Fields(paths.Replace(line) + " --tensor-parallel") }
			job := mpitest.Command(t, 1, plain.Path, slices.Concat(args(c[0]), []string{":", "-n", "1", plain.Path}, args(c[1]))...)
			job.Dir, job.Env = plain.Dir, append(job.Env, "VKQUANT_TEST_MAIN=1", "HF_HUB_OFFLINE=1")
			r := finish(t, job, "")
			if left, _ := os.ReadDir(dir); r.status != exitFailure || !strings.Contains(strings.Join(r.stderr, "\n"), c[2]) || len(left) > 0 {
				t.Errorf("got %+v, and %v is left", r, left)
			}
		})
	}
}

func TestAKilledRankEndsTheJob(t *testing.T) {
	job := twoRanks(t, "run", "llama", "--chat", "-n", "2")
	stdin, err := job.StdinPipe()
	must(t, err)
	defer stdin.Close()
	stderr, err := job.StderrPipe()
	must(t, err)
	var hung bool
	stop := job.Cancel
	job.Cancel = func() error { hung = true; return stop() }
	must(t, job.Start())
	_, err = io.WriteString(stdin, "one\n")
	must(t, err)
	for lines := bufio.NewScanner(stderr); lines.Scan() && !strings.Contains(lines.Text(), "reply: "); {
		t.Log(lines.Text())
	}
	must(t, rankOf(t, job.Process.Pid, "PMI_RANK=1").Kill())
	_, _ = io.WriteString(stdin, "two\n") // the job may be gone already
	_, _ = io.Copy(io.Discard, stderr)
	if err := job.Wait(); err == nil || hung {
		t.Errorf("the job ended with %v, and had to be stopped: %v", err, hung)
	}
}

// rankOf finds, among the descendants of a process, the one with a variable in its environment.
func rankOf(t *testing.T, pid int, variable string) *os.Process {
	for queue := []string{strconv.Itoa(pid)}; len(queue) > 0; queue = queue[1:] {
		environment, _ := os.ReadFile(filepath.Join("/proc", queue[0], "environ"))
		if slices.Contains(strings.Split(string(environment), "\x00"), variable) {
			pid, _ := strconv.Atoi(queue[0])
			found, err := os.FindProcess(pid)
			must(t, err)
			return found
		}
		children, _ := os.ReadFile(filepath.Join("/proc", queue[0], "task", queue[0], "children"))
		queue = append(queue, strings.Fields(string(children))...)
	}
	t.Fatal("no process of the job has " + variable)
	return nil
}

func TestCommandsThatTakeOneDeviceSaySo(t *testing.T) {
	for args, want := range map[string]string{
		"compare llama -d cpu,cpu": "takes one device", "selftest --gpu-layers 1": "takes one device", "bench op:linear -d cpu,cpu": "takes one device",
		"tokenize llama --tensor-parallel": "not tokenize", "run llama --gpu-layers 0": "-d cpu",
		"quantize llama -q int8 -o none --tensor-parallel": "mpirun -n 2",
	} {
		if r := finish(t, command(t, strings.Fields(args)...), ""); r.status != exitFailure || !strings.Contains(r.stderr[0], want) {
			t.Errorf("%s gave %+v", args, r)
		}
	}
}
