package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The fakes' figures are made up, and chosen so that the table's are round.
const (
	fakeVKQuant = `case "$*" in
devices*)
	case "$LD_LIBRARY_PATH" in
	*loader*) echo '[{"id":"gpu:0","name":"soft","kind":"software"},{"id":"gpu:1","name":"Card","kind":"'$KIND'","auto":true}]' ;;
	*) echo '[{"id":"cpu","auto":true,"reason":"no loader"}]' ;;
	esac ;;
"info random:nosuch"*) echo "no such shape" >&2; exit 2 ;;
info*) echo '{"family":"llama","weights":[{"name":"embed.weight","shape":[2,32]}]}' ;;
*"-d gpu:0"*) exit 9 ;;
selftest*) echo '{"passed":7,"failed":0,"driver":"1.2"}' ;;
"tune "*int4*) echo "cannot write $HOME/.cache/tuned.json" >&2; kill -KILL $$ ;;
"bench random:llama3-8b -q int4"*) echo '{"prefill_tokens_per_s":9000,"decode_tokens_per_s":300}' ;;
"bench op:linear,m=1,n=14336,k=4096 -q fp8"*) echo '{"ok":true,"seconds":0.00002,"bytes":6e7,"ceilings":{"bytes_per_s":4e12}}' ;;
"bench op:linear,m=4096,n=4096,k=4096 -q int8,act=int8"*) echo '{"ok":true,"seconds":0.0002,"flops":1e11}' ;;
"bench op:"*act=e4m3*) echo '{"ok":false,"seconds":0.0001,"flops":1e11}'; exit 1 ;;
profile*) cp "$REPORT" "$REPORT.early"; echo '{"dispatches_per_token":198,"file":"'"$HOME"'"}' ;;
*) echo '{}' ;;
esac`
	fakeLlama = `test "$GGML_VK_VISIBLE_DEVICES" = 1 && test "$(head -c 4 "$2")" = GGUF || exit
case "$2" in *Q8_0*) echo '{"backends":"CPU","n_prompt":0,"avg_ts":5}'; exit ;; esac
for line in 512:6000 0:200 512:4000 0:240; do
	echo '{"backends":"BLAS,Vulkan","gpu_info":"Card","n_prompt":'${line%:*}',"avg_ts":'${line#*:}'}'
done`
	fakePython = `echo '{"work":"matvec fp8","call":"_scaled_mm","seconds":0.00003,"bytes":6e7}'
echo '{"work":"gemm bf16","call":"matmul","seconds":0.000125,"flops":1e11}'`
)

// rehearse runs a kit of scripts, and returns what it printed with single spaces, and the report's path.
func rehearse(t *testing.T, kind string, args ...string) (printed, path string, err error) {
	t.Helper()
	home := filepath.Join(t.TempDir(), "Ada Lovelace")
	dir := filepath.Join(home, "kit")
	for name, script := range map[string]string{"vkquant": fakeVKQuant, "llama/bin/llama-bench": fakeLlama, "python": fakePython} {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	path = filepath.Join(home, "report.json")
	for key, value := range map[string]string{"HOME": home, "KIND": kind, "REPORT": path, "LD_LIBRARY_PATH": ""} {
		t.Setenv(key, value)
	}
	o, err := parse(dir, append([]string{"-out", path, "-python", filepath.Join(dir, "python")}, args...), io.Discard)
	var stdout strings.Builder
	if err == nil {
		err = run(t.Context(), o, &stdout, io.Discard)
	}
	return strings.Join(strings.Fields(stdout.String()), " "), path, err
}

func TestAWholeRunSurvivesFailures(t *testing.T) {
	printed, path, err := rehearse(t, "discrete")
	if !errors.Is(err, errStepFailed) {
		t.Errorf("got %v", err)
	}
	for _, want := range []string{
		"profile int4: 198 dispatches",
		"selftest: 7 passed and 0 failed",
		"decode int4 tokens/s 300 400 llama.cpp Vulkan Q4_0 240 1.25× 1.3×",
		"prefill int4, 512 tokens tokens/s 9000 - llama.cpp Vulkan Q4_0 6000 1.5× 1.1×",
		"decode fp8 tokens/s - 250 llama.cpp Vulkan Q8_0 - - 1.3×",
		"matvec fp8, 14336×4096 % of bandwidth 75 80 PyTorch fp8 _scaled_mm 50 1.5× -",
		"gemm int8, 4096³ TOP/s 500 700 PyTorch bf16 matmul 800 0.625× -",
		"gemm fp8, 4096³ TOP/s WRONG 400 PyTorch bf16 matmul 800 - -",
		"tune int4 failed: signal: killed: cannot write …/tuned.json",
		"llama-bench Q8_0 failed: it did not run on Card through Vulkan",
	} {
		if !strings.Contains(printed, want) {
			t.Errorf("%q is not in %q", want, printed)
		}
	}
	if strings.Contains(printed, "NOT A GPU") {
		t.Error("a card is called no GPU")
	}
	for file, lastStep := range map[string]string{path: "bench int8", path + ".early": "llama-bench Q8_0"} {
		text, err := os.ReadFile(file)
		check(t, err)
		var r report
		check(t, json.Unmarshal(text, &r))
		if got := r.Steps[len(r.Steps)-1].Name; got != lastStep || !r.GPU || r.Loader != "the kit's" {
			t.Errorf("the report ends with %s, not %s, or is wrong about the device: %+v", got, lastStep, r.setup)
		}
		if strings.Contains(string(text), "Lovelace") || strings.Contains(string(text), os.TempDir()+"/") {
			t.Errorf("the report names a private folder: %s", text)
		}
	}
}

func TestASoftwareDriverIsMarked(t *testing.T) {
	printed, path, err := rehearse(t, "software", "-only", "selftest|torch", "-python", "no-such-python")
	check(t, err)
	text, err := os.ReadFile(path)
	check(t, err)
	if !strings.Contains(printed, "NOT A GPU") || !strings.Contains(printed, "torch skipped") || !strings.Contains(string(text), `"gpu": false`) {
		t.Errorf("printed %q and wrote %s", printed, text)
	}
}

func TestAProductIsTunedBeforeItIsTimed(t *testing.T) {
	_, path, _ := rehearse(t, "discrete", "-only", "matvec|gemm")
	text, err := os.ReadFile(path)
	check(t, err)
	var r report
	check(t, json.Unmarshal(text, &r))
	if len(r.Steps) != 12 {
		t.Fatalf("got %+v", r.Steps)
	}
	for i := 2; i < len(r.Steps); i += 2 {
		_, tuned, _ := strings.Cut(r.Steps[i].Command, " tune ")
		if work, _, ok := strings.Cut(tuned, " --budget 5s"); !ok || !strings.Contains(r.Steps[i+1].Command, " bench "+work+" ") {
			t.Errorf("%q comes before %q", r.Steps[i].Command, r.Steps[i+1].Command)
		}
	}
}

func TestTheReportReplacesOnlyARegularFile(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, errors.Join(syscall.Mkfifo("fifo", 0o600), os.Mkdir("sub", 0o700), os.WriteFile("old", nil, 0o600)))
	for link, target := range map[string]string{"to-fifo": "fifo", "loop": "loop", "to-old": "old", "sub/to-new": "../new"} {
		check(t, os.Symlink(target, link))
	}
	for out, written := range map[string]string{"fifo": "", "to-fifo": "", "loop": "", "to-old": "old", "sub/to-new": "new"} {
		printed, _, err := rehearse(t, "discrete", "-only", "selftest", "-out", out)
		if written == "" {
			if err == nil || !strings.Contains(err.Error(), "writing the report") || printed != "" {
				t.Errorf("%s gave %v and %q", out, err, printed)
			}
		} else if text, _ := os.ReadFile(written); err != nil || !json.Valid(text) {
			t.Errorf("%s gave %v and %q", out, err, text)
		}
		if info, err := os.Lstat(out); err != nil || info.Mode().IsRegular() {
			t.Errorf("%s was replaced: %v", out, err)
		}
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"stray": "only flags", "-time 0s": "positive", "-only (": "-only", "-only nothing": "matches no step",
		"-device gpu:7": "gpu:0 to gpu:1", "-out /dev/null/x": "writing the report", "-model nosuch": "checking -model failed: exit status 2: no such shape",
	} {
		if _, _, err := rehearse(t, "discrete", strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
}

func TestScrubbing(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	t.Setenv("USER", "ada")
	scrub := scrubber("/mnt/my disk/kit")
	for text, want := range map[string]string{
		"open /home/ada/secret/a.json: denied":    "open …/a.json: denied",
		`File "/mnt/my disk/kit/peer.py", line 3`: `File "…/peer.py", line 3`,
		"in /home/ada":                            "in …/…",
		"cache=/tmp/torchinductor_ada":            "cache=…/torchinductor_…",
		"/usr/lib/libvulkan.so.1 on a Radeon ada": "/usr/lib/libvulkan.so.1 on a Radeon ada",
		"12 tokens/s in case table/int4/5":        "12 tokens/s in case table/int4/5",
	} {
		if got := scrub(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
