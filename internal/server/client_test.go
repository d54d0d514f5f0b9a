package server

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model"
)

// These tests drive the server with OpenAI's own client.

// oracleChat is the conversation whose greedy reply transformers gave, in the newer forms of the API.
func oracleChat(t *testing.T) openai.ChatCompletionNewParams {
	chat := oracle(t).Chat
	return openai.ChatCompletionNewParams{
		Model: name, MaxCompletionTokens: openai.Int(int64(len(chat.Greedy))), Temperature: openai.Float(0), User: openai.String("someone"),
		Messages: []openai.ChatCompletionMessageParamUnion{
			openai.DeveloperMessage(chat.Messages[0].Content),
			openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.TextContentPart(chat.Messages[1].Content)}),
		},
	}
}

func (f *fixture) chat(params openai.ChatCompletionNewParams, options ...option.RequestOption) *openai.ChatCompletion {
	f.t.Helper()
	c, err := f.client.Chat.Completions.New(f.t.Context(), params, options...)
	must(f.t, err)
	return c
}

func (f *fixture) streamChat(params openai.ChatCompletionNewParams) *openai.ChatCompletion {
	f.t.Helper()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := f.client.Chat.Completions.NewStreaming(f.t.Context(), params)
	defer stream.Close()
	var all openai.ChatCompletionAccumulator
	for stream.Next() {
		if chunk := stream.Current(); !all.AddChunk(chunk) || chunk.JSON.Object.Raw() != `"chat.completion.chunk"` {
			f.t.Errorf("the client rejected %s", chunk.RawJSON())
		}
	}
	must(f.t, stream.Err())
	return &all.ChatCompletion
}

func (f *fixture) complete(params openai.CompletionNewParams) *openai.Completion {
	f.t.Helper()
	params.Model = name
	c, err := f.client.Completions.New(f.t.Context(), params)
	must(f.t, err)
	return c
}

// say is a chat whose reply is the letter a, again and again.
func say(f *fixture, tokens int64) openai.ChatCompletionNewParams {
	params := oracleChat(f.t)
	params.MaxCompletionTokens, params.LogitBias = openai.Int(tokens), map[string]int64{fmt.Sprint(f.tokenizer.Encode("a")[1]): 100}
	return params
}

func TestChatGivesTransformersReply(t *testing.T) {
	f, want := startLlama(t), oracle(t).Chat
	for i, c := range []*openai.ChatCompletion{f.chat(oracleChat(t)), f.streamChat(oracleChat(t))} {
		choice, u := c.Choices[0], c.Usage
		same(t, []string{string(choice.Message.Role), choice.Message.Content, choice.FinishReason, c.Model}, []string{"assistant", f.tokenizer.Decode(want.Greedy), "length", name})
		same(t, []int64{u.PromptTokens, u.CompletionTokens, u.TotalTokens}, []int64{56, 12, 68})
		// The second finds the three whole pages of its prompt.
		if same(t, u.PromptTokensDetails.CachedTokens, int64(48*i)); !strings.HasPrefix(c.ID, "chatcmpl-") || c.Created == 0 {
			t.Errorf("the id is %q and the time %d", c.ID, c.Created)
		}
	}
	penalized := f.chat(oracleChat(t), option.WithJSONSet("repetition_penalty", 1.7))
	same(t, penalized.Choices[0].Message.Content, f.tokenizer.Decode(want.Penalized[:11])) // the last is a special token

	next := oracleChat(t)
	next.Messages = append(next.Messages, penalized.Choices[0].Message.ToParam(), openai.UserMessage("More."))
	if cached := f.chat(next).Usage.PromptTokensDetails.CachedTokens; cached < 48 {
		t.Errorf("the next turn found %d tokens in the cache", cached)
	}
}

func TestHowRepliesEnd(t *testing.T) {
	f := start(t, loadModel(t, llama, model.Options{Context: 64}), Config{})
	stopped, ended := say(f, 5), say(f, 5)
	stopped.Stop.OfString, ended.LogitBias = openai.String("aaa"), map[string]int64{fmt.Sprint(eos): 100}
	held := say(f, 5)
	held.Stop.OfStringArray = []string{"b", "aab"}
	for _, c := range []struct {
		params       openai.ChatCompletionNewParams
		text, reason string
		tokens       int64
	}{{stopped, "", "stop", 3}, {ended, "", "stop", 1}, {held, "aaaaa", "length", 5}, {say(f, 1000), "aaaaaaaa", "length", 8}} {
		c.params.Logprobs = openai.Bool(true)
		for _, got := range []*openai.ChatCompletion{f.chat(c.params), f.streamChat(c.params)} {
			choice := got.Choices[0]
			same(t, []any{choice.Message.Content, choice.FinishReason, got.Usage.CompletionTokens, len(choice.Logprobs.Content)}, []any{c.text, c.reason, c.tokens, len(c.text)})
		}
	}
	same(t, f.chat(ended, option.WithJSONSet("ignore_eos", true)).Usage.CompletionTokens, int64(5))
}

func TestSeedsAndChoices(t *testing.T) {
	f, params := startLlama(t), oracleChat(t)
	params.N, params.Temperature, params.Seed = openai.Int(3), openai.Float(2), openai.Int(-7)
	texts := func(c *openai.ChatCompletion) (list []string) {
		for i, choice := range c.Choices {
			same(t, choice.Index, int64(i))
			list = append(list, choice.Message.Content)
		}
		return list
	}
	first := f.chat(params)
	same(t, []int64{first.Usage.PromptTokens, first.Usage.PromptTokensDetails.CachedTokens}, []int64{56, 0})
	same(t, texts(f.streamChat(params)), texts(first))
	params.Seed = openai.Int(-6)
	if all := slices.Concat(texts(first), texts(f.chat(params))); len(slices.Compact(slices.Sorted(slices.Values(all)))) != 6 {
		t.Errorf("two seeds gave the choices %q", all)
	}
}

// OpenAI defines the penalties: logit − count × frequency_penalty − (count > 0) × presence_penalty.
func TestPenaltiesFollowOpenAIsFormula(t *testing.T) {
	f, replies := startLlama(t), map[string]bool{}
	for _, c := range []struct{ frequency, presence float64 }{{0, 0}, {-2, 0}, {0, -2}, {2, 2}, {-0.7, 1.5}} {
		ids, counts, prompt := f.tokenizer.Encode("a"), map[int]float64{}, 2
		for range 40 {
			best, most := 0, math.Inf(-1)
			must(t, f.model.Logits(t.Context(), ids, func(position int, logits []float32) error {
				for id := 0; id < bos && position == len(ids)-1; id++ {
					if score := float64(logits[id]) - counts[id]*c.frequency - min(counts[id], 1)*c.presence; score > most {
						best, most = id, score
					}
				}
				return nil
			}))
			ids = append(ids, best)
			counts[best]++
		}
		params := openai.CompletionNewParams{
			MaxTokens: openai.Int(40), FrequencyPenalty: openai.Float(c.frequency), PresencePenalty: openai.Float(c.presence), LogitBias: map[string]int64{},
		}
		for id := bos; id < vocabulary; id++ {
			params.LogitBias[fmt.Sprint(id)] = -100
		}
		params.Prompt.OfString = openai.String("a")
		text := f.complete(params).Choices[0].Text
		same(t, text, f.tokenizer.Decode(ids[prompt:]))
		replies[text] = true
	}
	same(t, len(replies), 5)
}

func TestChatLogprobsSpellTheReply(t *testing.T) {
	f, params := startLlama(t), oracleChat(t)
	params.Logprobs, params.TopLogprobs = openai.Bool(true), openai.Int(20)
	for _, c := range []*openai.ChatCompletion{f.chat(params), f.streamChat(params)} {
		var spelt []byte
		for _, token := range c.Choices[0].Logprobs.Content {
			top, sum := token.TopLogprobs, 0.0
			for _, other := range top {
				sum += math.Exp(other.Logprob)
			}
			falling := slices.IsSortedFunc(top, func(a, b openai.ChatCompletionTokenLogprobTopLogprob) int {
				return int(math.Ceil(b.Logprob - a.Logprob))
			})
			if len(top) != 20 || top[0].Token != token.Token || top[0].Logprob != token.Logprob || sum > 1 || !falling {
				t.Errorf("a greedy token has %s", token.RawJSON())
			}
			spelt = append(spelt, byte(token.Bytes[0]))
		}
		same(t, spelt, []byte("\xa2Y\x84P\xf9&GzO\xef\x10\xa3")) // transformers' ids, by GPT-2's table of bytes
	}
}

// The file has every seventh of transformers' logits, so it gives the gaps between those tokens' log probabilities.
func TestLogprobsAgreeWithTransformers(t *testing.T) {
	f, c, logits := startLlama(t), oracle(t).Small[0], floats(t, "models/logits.safetensors", "llama")
	const position = 9
	params := openai.CompletionNewParams{Echo: openai.Bool(true), MaxTokens: openai.Int(0), Logprobs: openai.Int(1)}
	total, shifts := 0.0, []float64(nil)
	for ids := range slices.Chunk(make([]int64, vocabulary), vocabulary/3) {
		first := len(shifts)
		params.Prompt.OfArrayOfTokenArrays = nil
		for i := range ids {
			params.Prompt.OfArrayOfTokenArrays = append(params.Prompt.OfArrayOfTokenArrays, append(slices.Clone(c.IDs[:position+1]), int64(first+i)))
		}
		for _, choice := range f.complete(params).Choices {
			logprob := choice.Logprobs.TokenLogprobs[position+1]
			total, shifts = total+math.Exp(logprob), append(shifts, logprob)
		}
	}
	var gaps []float64
	for id, logprob := range shifts {
		if at := position*vocabulary + id; at%c.Stride == 0 {
			gaps = append(gaps, float64(logits[at/c.Stride])-logprob)
		}
	}
	if spread := slices.Max(gaps) - slices.Min(gaps); math.Abs(total-1) > 1e-9 || spread > 1e-4 || len(gaps) < 37 {
		t.Errorf("the probabilities sum to %v, and %d of them stray by %v", total, len(gaps), spread)
	}
}

func TestEchoScoresWhatAReplyWouldHave(t *testing.T) {
	f := startLlama(t)
	params := openai.CompletionNewParams{MaxTokens: openai.Int(3), Logprobs: openai.Int(0), LogitBias: say(f, 0).LogitBias}
	params.Prompt.OfString = openai.String("Öl")
	reply := f.complete(params).Choices[0].Logprobs
	same(t, reply.TextOffset, []int64{2, 3, 4})

	params.Prompt.OfString, params.Echo, params.MaxTokens = openai.String("Ölaa"), openai.Bool(true), openai.Int(1)
	echo := f.complete(params).Choices[0]
	same(t, echo.Text, "Ölaaa")
	same(t, echo.Logprobs.Tokens, []string{"<s>", `bytes:\xc3`, `bytes:\x96`, "l", "a", "a", "a"})
	same(t, echo.Logprobs.TextOffset, []int64{0, 0, 1, 1, 2, 3, 4})
	same(t, echo.Logprobs.TokenLogprobs[4:], reply.TokenLogprobs)
	if !strings.Contains(echo.RawJSON(), `"token_logprobs":[null,-`) {
		t.Errorf("the first token has a score in %s", echo.RawJSON())
	}
}

// Evaluation harnesses ask for one token, and drop the last score whatever that token was.
func TestACompletionScoresEveryTokenThatItCounts(t *testing.T) {
	f := startLlama(t)
	params := openai.CompletionNewParams{Echo: openai.Bool(true), MaxTokens: openai.Int(2), Logprobs: openai.Int(0)}
	params.Prompt.OfString = openai.String("ab")
	for id, offsets := range map[int][]int64{eos: {0, 0, 1, 2}, bos: {0, 0, 1, 2, 2}} {
		params.LogitBias = map[string]int64{fmt.Sprint(id): 100}
		c := f.complete(params)
		same(t, []any{c.Choices[0].Text, c.Choices[0].Logprobs.TextOffset, int(c.Usage.TotalTokens)}, []any{"ab", offsets, len(offsets)})
	}
}

func TestEveryFormOfPrompt(t *testing.T) {
	f, want := startLlama(t), oracle(t).Chat
	var ids []int64
	for _, id := range want.IDs {
		ids = append(ids, int64(id))
	}
	text := f.tokenizer.Decode(want.IDs[1:])
	for _, c := range []struct {
		prompt  openai.CompletionNewParamsPromptUnion
		prompts int
	}{
		{openai.CompletionNewParamsPromptUnion{OfString: openai.String(text)}, 1},
		{openai.CompletionNewParamsPromptUnion{OfArrayOfStrings: []string{"other", text}}, 2},
		{openai.CompletionNewParamsPromptUnion{OfArrayOfTokens: ids}, 1},
		{openai.CompletionNewParamsPromptUnion{OfArrayOfTokenArrays: [][]int64{{1}, {2}, ids}}, 3},
	} {
		params := openai.CompletionNewParams{Model: name, Prompt: c.prompt, MaxTokens: openai.Int(12), N: openai.Int(2)}
		whole, streamed := f.complete(params), make([]string, 2*c.prompts)
		stream := f.client.Completions.NewStreaming(t.Context(), params)
		for stream.Next() {
			choice := stream.Current().Choices[0]
			streamed[choice.Index] += choice.Text
		}
		must(t, errors.Join(stream.Err(), stream.Close()))
		same(t, len(whole.Choices), len(streamed))
		for i, choice := range whole.Choices {
			same(t, choice.Text, streamed[i])
		}
		same(t, streamed[len(streamed)-2:], slices.Repeat([]string{f.tokenizer.Decode(want.Greedy)}, 2))
	}
	byDefault := openai.CompletionNewParams{LogitBias: say(f, 0).LogitBias}
	byDefault.Prompt.OfString = openai.String("")
	same(t, f.complete(byDefault).Choices[0].Text, strings.Repeat("a", 16))
}

func TestConcurrentRepliesAreThoseGivenAlone(t *testing.T) {
	busy, quiet := start(t, loadModel(t, llama, model.Options{Scheme: "int4"}), Config{}), start(t, loadModel(t, llama, model.Options{Scheme: "int4"}), Config{})
	ask := func(f *fixture, i int) string {
		body := fmt.Sprintf(`{"prompt": %q, "max_tokens": 100, "ignore_eos": true, "logprobs": 2}`, strings.Repeat("shared ", 10)+strings.Repeat(fmt.Sprint(i), 20*i))
		var c struct{ Choices json.RawMessage }
		if err := json.Unmarshal([]byte(f.call("/v1/completions", body).body), &c); err != nil || c.Choices == nil {
			t.Errorf("there are no choices, and the error is %v", err)
		}
		return string(c.Choices)
	}
	var clients sync.WaitGroup
	replies := make([]string, 8)
	for i := range replies {
		clients.Go(func() { replies[i] = ask(busy, i) })
	}
	clients.Wait()
	for i, reply := range replies {
		if reply != ask(quiet, i) {
			t.Errorf("reply %d, or a bit of its log probabilities, differs from the one given alone", i)
		}
	}
}

func TestEmbeddingsAgreeWithSentenceTransformers(t *testing.T) {
	var o struct{ Texts []string }
	must(t, textfile.ReadJSON(testenv.Data(t, "encoders/cases.json"), &o))
	f, want := start(t, loadModel(t, bert, model.Options{Scheme: exact}), Config{}), floats(t, "encoders/results.safetensors", "mean, normalized")[:32]
	params := openai.EmbeddingNewParams{Model: name, Dimensions: openai.Int(32)}
	params.Input.OfArrayOfStrings = []string{"other", o.Texts[0]}
	list, err := f.client.Embeddings.New(t.Context(), params)
	must(t, err)
	ids := f.tokenizer.Encode(o.Texts[0])
	same(t, []int64{list.Data[1].Index, list.Usage.PromptTokens}, []int64{1, int64(len(ids) + len(f.tokenizer.Encode("other")))})

	var packed struct{ Data []struct{ Embedding string } }
	input, _ := json.Marshal(ids)
	must(t, json.Unmarshal([]byte(f.call("/v1/embeddings", fmt.Sprintf(`{"input": %s, "encoding_format": "base64"}`, input)).body), &packed))
	data, err := base64.StdEncoding.DecodeString(packed.Data[0].Embedding)
	must(t, err)
	for i, v := range want {
		if got := list.Data[1].Embedding[i]; math.Abs(got-float64(v)) > 1e-5 || float32(got) != codec.View[float32](data)[i] {
			t.Fatalf("value %d is %v, and %v in base64, want %v", i, got, codec.View[float32](data)[i], v)
		}
	}
	same(t, f.call(healthPath, "").status, http.StatusOK)
	f.refuses("/v1/completions", map[string]string{`{"prompt": "a"}`: "model"})
	f.refuses("/v1/embeddings", map[string]string{
		`{}`: "input", `{"input": []}`: "input", `{"input": ["a", ""]}`: "input[1]", `{"input": [100000]}`: "input",
		`{"input": "a", "dimensions": 8}`: "dimensions", `{"input": "a", "encoding_format": "int8"}`: "encoding_format",
		fmt.Sprintf(`{"input": ["a", %q]}`, o.Texts[1]): "input[1]", // which sentence-transformers would cut
	})
}

func TestModelsAndKeys(t *testing.T) {
	f := start(t, loadModel(t, llama, model.Options{}), Config{Key: "secret"})
	page, err := f.client.Models.List(t.Context())
	must(t, err)
	one, err := f.client.Models.Get(t.Context(), name)
	must(t, err)
	same(t, []any{len(page.Data), page.Data[0].ID, one.ID}, []any{1, name, name})

	stranger, params := f.clientWith("secre"), oracleChat(t)
	_, wrongKey := stranger.Chat.Completions.New(t.Context(), params)
	_, noModel := f.client.Models.Get(t.Context(), "gpt-4o")
	params.Model = "gpt-4o"
	_, wrongModel := f.client.Chat.Completions.New(t.Context(), params)
	for err, want := range map[error][]any{wrongKey: {401, "invalid_api_key"}, noModel: {404, "model_not_found"}, wrongModel: {404, "model_not_found"}} {
		if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != want[0] || e.Code != want[1] {
			t.Errorf("the error is %v, want %v", err, want)
		}
	}
	same(t, []int{f.call(healthPath, "").status, f.call("/metrics", "").status, f.call("/metrics", "", "Authorization", "Basic secret").status}, []int{200, 401, 401})
	same(t, f.call("/metrics", "", "Authorization", "bearer secret").status, 200)
}
