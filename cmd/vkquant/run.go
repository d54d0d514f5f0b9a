package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/vkquant/vkquant/model"
)

type runCommand struct {
	Model     string   `arg:"" optional:"" help:"A Hugging Face id, a folder or a GGUF file. Default: ${default_model}."`
	Prompt    *string  `short:"p" placeholder:"TEXT" xor:"prompt" help:"The prompt. Default: standard input if it is piped, or else a chat."`
	Chat      bool     `xor:"prompt" help:"Chat even if standard input is piped, one turn a line."`
	MaxTokens *int     `short:"n" placeholder:"N" help:"The most tokens in a reply. Default: until the model or the context ends."`
	Raw       bool     `xor:"raw" help:"Continue the prompt as it is, with no chat template."`
	System    *string  `placeholder:"TEXT" xor:"raw" help:"The system prompt."`
	Stop      []string `placeholder:"TEXT" sep:"none" help:"End the reply before this text. May be repeated."`

	Temperature   *float64 `group:"Sampling" placeholder:"T" help:"0 takes the likeliest token. Defaults come from generation_config.json."`
	TopK          *int     `group:"Sampling" placeholder:"K" help:"Keep the K likeliest tokens, or all if 0."`
	TopP          *float64 `group:"Sampling" placeholder:"P" help:"Keep the fewest tokens whose probabilities reach P."`
	MinP          *float64 `group:"Sampling" placeholder:"P" help:"Drop tokens less than P times as likely as the best."`
	RepeatPenalty *float64 `group:"Sampling" placeholder:"R" help:"Above 1, discourage tokens already seen."`
	Seed          *uint64  `group:"Sampling" placeholder:"N" help:"Make the reply repeatable."`
}

func (c *runCommand) Run(a *app) error {
	req, err := c.request()
	if err != nil {
		return err
	}
	chat := c.Chat || c.Prompt == nil && isTerminal(a.stdin)
	if chat && a.JSON {
		return errors.New("--json needs one prompt, from -p or a pipe, and not a chat")
	}
	var prompt string
	if !chat {
		if prompt, err = c.readPrompt(a); err != nil {
			return err
		}
	}
	ctx, stop := interruptible()
	defer stop()
	m, err := model.Load(ctx, c.Model, a.options())
	if err != nil {
		return err
	}
	defer m.Close()
	if m.IsEncoder() { // which a chat would learn only after its first turn
		return fmt.Errorf("%s is an encoder, which turns a text into a vector and predicts no tokens: use embed", c.Model)
	}
	if _, err := m.Tokenizer(); err != nil {
		return err
	}
	if chat {
		stop()
		return c.chat(a, m, req)
	}
	if c.Raw || c.System == nil && !m.HasChatTemplate() {
		req.Prompt = prompt
	} else {
		req.Messages = append(req.Messages, model.Message{Role: "user", Content: prompt})
	}
	_, err = answer(ctx, a, m, req)
	return err
}

// request checks the flags before a model is loaded for them.
func (c *runCommand) request() (model.Request, error) {
	if strings.HasPrefix(c.Model, "random:") {
		return model.Request{}, fmt.Errorf("%s has no tokenizer, so it cannot take text: use it with bench, info or infer", c.Model)
	}
	req := model.Request{Stop: c.Stop, Sampling: model.Sampling{
		Temperature: c.Temperature, TopK: c.TopK, TopP: c.TopP, MinP: c.MinP, RepeatPenalty: c.RepeatPenalty, Seed: c.Seed,
	}}
	if c.MaxTokens != nil {
		if req.MaxTokens = *c.MaxTokens; req.MaxTokens < 1 {
			return req, fmt.Errorf("-n must be at least 1, not %d: leave it out for no limit", req.MaxTokens)
		}
	}
	if c.System != nil {
		req.Messages = []model.Message{{Role: "system", Content: *c.System}}
	}
	return req, req.Validate()
}

// readPrompt takes a piped prompt as it would have been typed: with plain line ends, and none at its end.
func (c *runCommand) readPrompt(a *app) (string, error) {
	if c.Prompt != nil {
		return *c.Prompt, nil
	}
	text, name, err := a.readText("-p", "-")
	if text = strings.TrimRight(plainLines(text), "\n"); err == nil && text == "" {
		err = errors.New("there is no prompt: give -p TEXT, pipe one in, or run in a terminal to chat")
	}
	return text, cmp.Or(err, checkNotBinary(name, text))
}

// chat answers each line of input. Ctrl-C stops a reply, and between replies it ends the process.
func (c *runCommand) chat(a *app, m *model.Model, req model.Request) error {
	typed, lines := isTerminal(a.stdin), bufio.NewReader(a.input())
	if typed {
		a.say("type a message; Ctrl-C stops a reply, and Ctrl-D leaves")
	} else {
		lines.Reset(transform.NewReader(a.input(), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	}
	req.DropTurns = true
	for more := true; more; {
		if typed {
			fmt.Fprint(a.stderr, "> ")
		}
		line, err := lines.ReadString('\n')
		if more = err == nil; !more && !errors.Is(err, io.EOF) {
			return err
		}
		if !more && typed {
			fmt.Fprintln(a.stderr)
		}
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) == "" {
			continue
		}
		if err := checkNotBinary("standard input", line); err != nil {
			return err
		}
		turn := req
		if c.Raw {
			turn.Prompt = line
		} else {
			turn.Messages = append(slices.Clone(req.Messages), model.Message{Role: "user", Content: line})
		}
		ctx, stop := interruptible()
		reply, err := answer(ctx, a, m, turn)
		stop()
		switch {
		case err == nil:
			req.Messages = reply.Messages
		case typed && (errors.Is(err, model.ErrTooLong) || errors.Is(err, model.ErrDeviceLost)):
			a.say(err.Error()) // the conversation so far is still good
		default:
			return err
		}
	}
	return nil
}

// answer prints one reply, then its rates. An interrupted reply is a short one, and no failure, unless it leaves
// ranks out of step.
func answer(ctx context.Context, a *app, m *model.Model, req model.Request) (model.Reply, error) {
	if !a.JSON {
		req.Stream = func(text string) error {
			_, err := io.WriteString(a.stdout, text)
			return err
		}
	}
	reply, err := m.Generate(ctx, req)
	if errors.Is(err, context.Canceled) && !a.TensorParallel {
		reply.Finish, err = "interrupted", nil
	}
	if !a.JSON && (err == nil || reply.Text != "") && !strings.HasSuffix(reply.Text, "\n") {
		fmt.Fprintln(a.stdout)
	}
	if err != nil {
		return reply, err
	}
	info := m.Info()
	prefill, decode := rate(len(reply.PromptTokens)-reply.CachedTokens, reply.PrefillTime), rate(len(reply.Tokens)-1, reply.DecodeTime)
	if a.JSON {
		err = a.printJSON(a.addSizes(map[string]any{
			"text": reply.Text, "prompt_tokens": reply.PromptTokens, "tokens": append([]int{}, reply.Tokens...), "finish": reply.Finish,
			"device": info.Device, "scheme": info.Scheme, "prefill_tokens_per_s": prefill, "decode_tokens_per_s": decode,
		}, info))
	}
	ending := map[model.Finish]string{
		"interrupted": "; interrupted", model.FinishContext: fmt.Sprintf("; stopped at the end of the context (%d tokens)", info.Context),
	}[reply.Finish]
	a.say(fmt.Sprintf("prompt: %s; reply: %s%s",
		describeRate(len(reply.PromptTokens)-reply.CachedTokens, prefill), describeRate(len(reply.Tokens), decode), ending))
	return reply, err
}

// rate returns tokens a second, or nil if nothing was timed.
func rate(tokens int, took time.Duration) *float64 {
	if tokens < 1 || took <= 0 {
		return nil
	}
	return new(float64(tokens) / took.Seconds())
}

func describeRate(tokens int, rate *float64) string {
	text := fmt.Sprint(tokens, " tokens")
	if tokens == 1 {
		text = "1 token"
	}
	if rate != nil {
		text += fmt.Sprintf(" at %.1f/s", *rate)
	}
	return text
}
