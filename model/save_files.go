package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/export"
	"github.com/vkquant/vkquant/tensor"
)

const configName = "config.json"

// companions returns, by name, the source's files that a saved model takes over unchanged.
func (l *loader) companions(ctx context.Context) (map[string][]byte, error) {
	files := map[string][]byte{}
	var err error
	take := func(fetch func(context.Context, string) (string, error), names ...string) {
		for _, name := range names {
			if err != nil {
				return
			}
			var local string
			if local, err = fetch(ctx, name); errors.Is(err, fs.ErrNotExist) {
				err = nil
			} else if err == nil && local != "" {
				files[name], err = os.ReadFile(local)
			}
		}
	}
	// Optional warns of a file that the Hub may have and the cache does not, which matters only for those that we read.
	take(l.repo.Optional, "tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja")
	take(l.repo.File, "special_tokens_map.json", "added_tokens.json", "tokenizer.model", "vocab.json", "merges.txt", "vocab.txt",
		"chat_template.json", "preprocessor_config.json", "processor_config.json", "LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE", "NOTICE.md",
		"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")
	if err != nil || files["modules.json"] == nil {
		return files, err
	}
	var modules []struct{ Path string }
	local, err := l.repo.File(ctx, "modules.json")
	if err == nil {
		err = textfile.ReadJSON(local, &modules)
	}
	for _, m := range modules {
		if dir := path.Clean(m.Path); dir != "." {
			take(l.repo.File, dir+"/"+configName, dir+"/model.safetensors")
		}
	}
	return files, err
}

// savedConfig returns the source's config.json with m's quantization and float type.
func (l *loader) savedConfig(ctx context.Context, m *export.Model) ([]byte, error) {
	var stored map[string]json.RawMessage
	local, err := l.repo.File(ctx, configName)
	if err == nil {
		err = textfile.ReadJSON(local, &stored)
	}
	if err != nil {
		return nil, err
	}
	config := map[string]any{}
	for key, value := range stored {
		if key != "quantization_config" && key != "compression_config" && key != "quantization" {
			config[key] = value
		}
	}
	if m.Method() != "" {
		config["quantization_config"] = m.Config()
	}
	// The first module is the table of tokens, which alone is rounded to the model's type as it is read.
	table, _ := m.Modules[0].Parts[0].Describe()
	config["dtype"] = map[tensor.DType]string{tensor.F32: "float32", tensor.F16: "float16", tensor.BF16: "bfloat16"}[floatType(table)]
	if config["torch_dtype"] != nil {
		config["torch_dtype"] = config["dtype"]
	}
	return indented(config)
}

// floatType returns the floats that a format holds or stands for.
func floatType(f tensor.Format) tensor.DType { return cmp.Or(f.Model, f.Code) }

func indented(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return text.Bytes(), err
}
