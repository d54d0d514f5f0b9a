package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The work of the serving table: streams, and the tokens of each one's prompt and reply.
const streams, promptTokens, replyTokens = 8, 128, 128

// launcher starts `vkquant serve --json` with an API key. It returns the server's URL, and a function that ends it.
type launcher func(ctx context.Context, key string, argv ...string) (url string, stop func(), err error)

func launch(ctx context.Context, key string, argv ...string) (string, func(), error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "VKQUANT_API_KEY="+key), &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, err
	}
	stop := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	var at struct{ URL string }
	if json.NewDecoder(stdout).Decode(&at) != nil {
		stop()
		return "", nil, fmt.Errorf("%s did not start: %s", strings.Join(argv, " "), strings.TrimSpace(stderr.String()))
	}
	return at.URL, stop, nil
}

// serving times concurrent streams from a real server, HTTP and the choice of tokens included, against llama-batched-bench,
// which has neither.
func (b *bench) serving(ctx context.Context) error {
	b.table(fmt.Sprintf("Tokens/s over %d streams of `vkquant serve` and %[1]d sequences of llama-batched-bench, each with a prompt of %d and a reply of %d; rounds: %d.",
		streams, promptTokens, replyTokens, b.rounds), "File", "Work", "vkquant", "llama.cpp", "Its flash attention", "Ratio", "Target", "Met")
	settings := []string{"on", "off"}
	if b.flash != "" {
		settings = []string{b.flash}
	}
	return b.eachFile(ctx, func(file subject) error {
		contenders := []contender{{"vkquant", func() ([]float64, error) { return b.ourServing(ctx, file) }}}
		for _, flash := range settings {
			contenders = append(contenders, contender{"llama.cpp, flash attention " + flash, func() ([]float64, error) { return b.peerBatch(ctx, file, flash) }})
		}
		r, err := b.interleave(file.title(), b.rounds, contenders...)
		if err != nil {
			return err
		}
		for i, work := range []string{"replies", "prompts and replies"} {
			best := 1
			if r[len(r)-1][i].median() > r[best][i].median() {
				best = len(r) - 1
			}
			b.row(append([]any{file.title(), work, r[0][i], r[best][i], settings[best-1]}, verdict(r[0][i].median()/r[best][i].median(), 1.3)...)...)
		}
		return nil
	})
}

// peerBatch returns llama-batched-bench's S_TG and S.
func (b *bench) peerBatch(ctx context.Context, file subject, flash string) ([]float64, error) {
	program, threads := strings.Replace(filepath.Base(b.llama), "llama-bench", "llama-batched-bench", 1), strconv.Itoa(b.threads)
	program = strings.TrimSuffix(b.llama, filepath.Base(b.llama)) + program
	out, _, err := b.execute(ctx, program, "-m", file.Name, "-dev", "none", "-t", threads, "-tb", threads, "-fa", flash, "--output-format", "jsonl",
		"-c", strconv.Itoa(streams*(promptTokens+replyTokens)), "-npp", strconv.Itoa(promptTokens), "-ntg", strconv.Itoa(replyTokens), "-npl", strconv.Itoa(streams))
	if err != nil {
		return nil, err
	}
	var rates struct {
		Replies float64 `json:"speed_tg"`
		All     float64 `json:"speed"`
	}
	if json.Unmarshal(out, &rates) != nil || min(rates.Replies, rates.All) <= 0 {
		return nil, fmt.Errorf("%s left out a rate", program)
	}
	return []float64{rates.Replies, rates.All}, nil
}

// ourServing returns the same two rates. For the first the prompts are in the cache beforehand, as the peer's are.
func (b *bench) ourServing(ctx context.Context, file subject) ([]float64, error) {
	key := rand.Text()
	url, stop, err := b.launch(ctx, key, b.ours("serve", file.Name, "--listen", "127.0.0.1:0")...)
	if err != nil {
		return nil, err
	}
	defer stop()
	var took [3]time.Duration
	for i, pass := range []load{{0, replyTokens, false}, {1, 1, false}, {1, replyTokens, true}} {
		if took[i], err = pass.run(ctx, url, key, file.Vocabulary); err != nil {
			return nil, err
		}
	}
	return []float64{streams * replyTokens / took[2].Seconds(), streams * (promptTokens + replyTokens) / took[0].Seconds()}, nil
}

// load is one request from each stream, all at once.
type load struct {
	seed   uint64 // of the prompts
	reply  int
	cached bool // whether the server should have the prompts
}

func (l load) run(ctx context.Context, url, key string, vocabulary int) (time.Duration, error) {
	var clients sync.WaitGroup
	errs, start := make([]error, streams), time.Now()
	for i := range errs {
		random, prompt := mathrand.New(mathrand.NewPCG(l.seed, uint64(i))), make([]int, promptTokens)
		for j := range prompt {
			prompt[j] = random.IntN(vocabulary)
		}
		clients.Go(func() { errs[i] = l.stream(ctx, url, key, prompt) })
	}
	clients.Wait()
	return time.Since(start), errors.Join(errs...)
}

// stream reads one reply, and checks by its usage that the server did the work that is timed.
func (l load) stream(ctx context.Context, url, key string, prompt []int) error {
	body, _ := json.Marshal(map[string]any{
		"prompt": prompt, "max_tokens": l.reply, "temperature": 0, "ignore_eos": true, "stream": true, "stream_options": map[string]bool{"include_usage": true},
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/completions", bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var last []byte
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if data := bytes.TrimPrefix(lines.Bytes(), []byte("data: ")); bytes.HasPrefix(data, []byte("{")) {
			last = slices.Clone(data)
		}
	}
	var event struct {
		Usage struct {
			Reply   int `json:"completion_tokens"`
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
		}
	}
	if u := &event.Usage; json.Unmarshal(last, &event) != nil || u.Reply != l.reply || (u.Details.Cached > 0) != l.cached {
		return fmt.Errorf("a stream of %d tokens ended with %s", l.reply, last)
	}
	return nil
}
