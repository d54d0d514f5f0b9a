package weights

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/textfile"
)

// Settings says how a folder's tensors are quantized. The zero value is not at all.
type Settings struct{}

// ReadSettings reads them from config.json, and from any other file that optional fetches and gives the path of.
func ReadSettings(config string, _ func(name string) (string, error)) (Settings, error) {
	var keys map[string]any
	if err := textfile.ReadJSON(config, &keys); err != nil {
		return Settings{}, err
	}
	for _, key := range []string{"quantization_config", "compression_config", "quantization"} {
		if keys[key] != nil {
			return Settings{}, fmt.Errorf("%s: %s marks a quantized checkpoint, which cannot be read: load the model that it was made from, with a scheme", config, key)
		}
	}
	return Settings{}, nil
}
