package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// fakes stands in for all three programs. The peer prefills faster with flash attention, and decodes faster without.
type fakes struct{ calls []string }

func (f *fakes) execute(_ context.Context, argv ...string) ([]byte, time.Duration, error) {
	line := strings.Join(argv, " ")
	f.calls = append(f.calls, line)
	has := func(part string) bool { return strings.Contains(line, part) }
	pick := func(part string, yes, no float64) float64 {
		if has(part) {
			return yes
		}
		return no
	}
	// Our three rounds are 1, 3 and 0.5 times the median.
	noise := []float64{1, 3, 0.5}[(len(f.matching(line))-1)%3]
	out, took := "", 100*time.Millisecond
	switch {
	case has("bench broken.gguf"):
		return nil, 0, errors.New("broken.gguf is broken")
	case has("vkquant info"):
		out = `{"parameters":1e9,"vocabulary":1000,"context":1000,"max_context":8192,"weight_bytes":15e7,"cache_bytes":1e7,"weights":[
			{"name":"embed.weight","shape":[1,1],"format":"int4,group=32,sym,scale=f16","bytes":5e7},{"name":"head.weight"}]}`
	case has("vkquant devices"):
		out = `[{"id":"gpu:0","name":"Card","tiers":["dot"]},{"id":"cpu","name":"Chip","tiers":["wide","go"]}]`
	case has("vkquant bench op:"):
		out = `{"flops_per_s":79e9,"ceilings":{"bytes_per_s":11e9}}`
	case has("n.onnx"):
		out = fmt.Sprintf(`{"runs_per_s":%g}`, pick("vkquant bench", 9, 10))
	case has("vkquant bench"):
		out = fmt.Sprintf(`{"prefill_tokens_per_s":%g,"decode_tokens_per_s":%g}`, 300*noise, noise*pick("-q fp8", 91, pick("-q int3", 99, 100)))
	case has("vkquant run"):
		out = `{"prompt_tokens":[1,2,3,4,5]}`
	case has("llama-batched-bench"):
		out = fmt.Sprintf(`{"speed_tg":%g,"speed":%g}`, pick("-fa on", 1, 2), pick("-fa on", 2e9, 1e9))
	case argv[0] == "python":
		out = `{"torch":"2.0","flops_per_s":100e9}`
	default:
		out, took = fmt.Sprintf(`[{"build_commit":"abc","n_prompt":512,"avg_ts":%g},{"avg_ts":%g}]`, pick("-fa on", 200, 150), pick("-fa on", 80, 95)), 2*took
	}
	return []byte(out), took, nil
}

// launch starts a server that remembers prompts, and cuts its replies short if the file says so.
func (f *fakes) launch(_ context.Context, key string, argv ...string) (string, func(), error) {
	var seen sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Prompt json.RawMessage
			Tokens int `json:"max_tokens"`
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil || r.Header.Get("Authorization") != "Bearer "+key || slices.Contains(argv, "short.gguf") {
			request.Tokens = 3
		}
		cached, _ := seen.Swap(string(request.Prompt), 127)
		fmt.Fprintf(w, "data: {}\n\n"+`data: {"usage":{"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":%v}}}`+"\n\ndata: [DONE]\n\n", request.Tokens, cmp.Or(cached, any(0)))
	}))
	return server.URL, server.Close, nil
}

func (f *fakes) matching(part string) []string {
	return slices.DeleteFunc(slices.Clone(f.calls), func(call string) bool { return !strings.Contains(call, part) })
}

func runFakes(t *testing.T, args string) (*fakes, string, error) {
	var f fakes
	var out strings.Builder
	err := run(t.Context(), strings.Fields(args), f.execute, f.launch, &out, io.Discard)
	return &f, out.String(), err
}

func TestTables(t *testing.T) {
	f, out, err := runFakes(t, "-llama-bench llama-bench -python python -model m -onnx n.onnx -threads 7 a.gguf")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"Chip, 7 threads. vkquant's tier is `wide`, and it measures 11.0 GB/s of memory bandwidth. llama.cpp is build abc.",
		"flash attention is on for prefill 512, and off for decode 128.",
		"| a | prefill 512 | 300 (150–900) | 200 (200–200) |  | 1.50× | 1.5× | yes |",
		"| a | decode 128 | 100 (50.0–300) | 95.0 (95.0–95.0) | 91% | 1.05× | 1.2× or 90% | yes |",
		"| a | decode 32 at depth 4096 | 100 | 95.0 | 128% | 1.05× | 1.1× | **no** |",
		"| a | 100 (100–100) | 200 (200–200) | 2.00× | 1× | yes |",
		"| f32 GEMM, 1024³ | 79.0 (79.0–79.0) | 100 (100–100) | 0.79× | 0.8× | **no** |",
		"| n.onnx | 8 | 72.0 (72.0–72.0) | 80.0 (80.0–80.0) | 0.90× | 0.8× | yes |",
		"| int8 | decode 128 | 100 (50.0–300) |  |  |  |  |  |",
		"| int4 | prefill 512 | 300 (150–900) | a | 300 (150–900) | 1.00× | 1× | yes |",
		"| fp8 | decode 128 | 91.0 (45.5–273) | int8 | 100 (50.0–300) | 0.91× | 0.9× | yes |",
		"| int3 | decode 128 | 99.0 (49.5–297) | int8 | 100 (50.0–300) | 0.99× | 1× | **no** |",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("%q is not in\n%s", want, out)
		}
	}
	if got := len(f.matching("-p 5 -n 0 -r 1 --no-warmup")); got != 3 {
		t.Errorf("the peer started on our prompt's length %d times", got)
	}
}

func TestRunsAlternateWithTheSameThreads(t *testing.T) {
	f, _, err := runFakes(t, "-llama-bench llama -tables rates -fa on -tier go -threads 7 -rounds 4 a.gguf")
	var order string
	for _, call := range f.matching("-p 512 -n 128") {
		if order += call[:1]; !strings.Contains(call, "-t 7") || strings.Contains(call, "--tier go") != (call[0] == 'v') {
			t.Errorf("it ran %s", call)
		}
	}
	if err != nil || order != "vllvvllv" {
		t.Errorf("the order was %s, with error %v", order, err)
	}
}

func TestServingMeetsThePeerAtItsBest(t *testing.T) {
	f, out, err := runFakes(t, "-llama-bench dir/llama-bench -tables serving -rounds 1 -threads 7 short.gguf a.gguf")
	if err == nil || !strings.Contains(err.Error(), `"completion_tokens":3`) || strings.Contains(out, "| short") {
		t.Errorf("replies that were too short gave %v", err)
	}
	for _, row := range []string{`\| a \| replies \| \S+ \| 2.0 \| off \| \S+ \| 1.3× \| yes`, `prompts and replies \| \S+ \| 2000000000 \| on \| 0.00× \| 1.3× \| \*\*no`} {
		if !regexp.MustCompile(row).MatchString(out) {
			t.Errorf("%s is not in\n%s", row, out)
		}
	}
	if calls := f.matching("dir/llama-batched-bench -m a.gguf -dev none -t 7 -tb 7"); len(calls) != 2 || !strings.HasSuffix(calls[0], "-npp 128 -ntg 128 -npl 8") {
		t.Errorf("the peer ran as %q", calls)
	}
}

func TestMedianOfAnEvenCount(t *testing.T) {
	if got := (samples{9, 1, 4, 2}).String(); got != "3.0 (1.0–9.0)" {
		t.Errorf("got %s", got)
	}
}

func TestAFailureSparesTheOtherRows(t *testing.T) {
	_, out, err := runFakes(t, "-llama-bench llama -tables rates broken.gguf a.gguf")
	if err == nil || !strings.Contains(out, "| a | decode") || strings.Contains(out, "| broken") {
		t.Errorf("got %v and\n%s", err, out)
	}
}

func TestBadArgumentsRunNothing(t *testing.T) {
	for _, args := range []string{"", "a.gguf", "-model m -rounds 0", "-model m -tables gemm", "-model m -tables all", "-model m -fa 2"} {
		if f, _, err := runFakes(t, args); err == nil || f.calls != nil {
			t.Errorf("%q gave %v after %v", args, err, f.calls)
		}
	}
}
