package gguf

// cutting is how a byte-level vocabulary cuts text into words. A file gives only a name for it.
type cutting struct {
	patterns []string
	// wholeWords takes a word that is a token as it is, whatever the merges would make of it.
	// addsBOS holds where add_bos_token is left out.
	wholeWords, addsBOS bool
}

// The parts of the models' own patterns.
const (
	gpt2Words    = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)`
	contraction  = `(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])`
	lead         = `[^\r\n\p{L}\p{N}]?`
	symbols      = ` ?[^\s\p{L}\p{N}]+`
	spaces       = `\s*[\r\n]+|\s+(?!\S)|\s+`
	upper, lower = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	casedWord    = `(?:` + lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower + `*)`
	eastAsian    = `[\u0800-\u9FA5\uAC00-\uD7FF]+`
	// DeepSeek LLM lists the letters that have a case, but for these.
	deepSeekLetter = `[\p{Lu}\p{Ll}\p{Lt}-[\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C8F\u2D00-\u2D2D\uA790-\uA7FA\uAB30-\uAB68` +
		"\U00010570-\U000105BC\U00016E40-\U0001DFFF]]"
)

// preTokenizer returns the meaning of a value of tokenizer.ggml.pre, with no patterns if it is unknown.
func preTokenizer(name string) cutting {
	by := func(patterns ...string) cutting { return cutting{patterns: patterns} }
	words := func(number string) []string {
		return []string{contraction + `|` + lead + `\p{L}+|` + number + `|` + symbols + `[\r\n]*|` + spaces}
	}
	switch name {
	case "gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "mellum", "a.x-4.0", "gigachat":
		return by(gpt2Words)
	case "smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b":
		return by(`\p{N}`, gpt2Words)
	case "llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0":
		return cutting{words(`\p{N}{1,3}`), true, true}
	case "dbrx", "smaug-bpe":
		return by(words(`\p{N}{1,3}`)...)
	case "qwen2", "deepseek-r1-qwen", "stablelm2", "megrez":
		return by(words(`\p{N}`)...)
	case "tekken", "pixtral":
		return cutting{[]string{casedWord + `|\p{N}|` + symbols + `[\r\n/]*|` + spaces}, true, true}
	case "gpt-4o", "llama4":
		return by(casedWord + contraction + `?|\p{N}{1,3}|` + symbols + `[\r\n/]*|` + spaces)
	case "deepseek-coder":
		return by(`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, eastAsian, `\p{N}`)
	case "deepseek-llm":
		return by(`[\r\n]`, `\s?`+deepSeekLetter+`+`, `\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+`, `\s+$`, eastAsian, `\p{N}+`)
	case "falcon":
		return by(`[\p{P}$+<=>^~|`+"`]+", gpt2Words, `[0-9]{3}`)
	case "default":
		return by(`[\p{P}$+<=>^~|]+`, gpt2Words, `\p{N}+`, `[0-9]{3}`)
	}
	return cutting{}
}
