// Package textfile reads the text and JSON files that users and model publishers write.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads r as UTF-8, or as the encoding that its byte order mark names, and drops the mark. Bytes that are not
// UTF-8 become U+FFFD. Line endings are kept, since a tokenizer must see the text as it is.
func Decode(r io.Reader) (string, error) {
	data, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	return string(data), err
}

// Read decodes one of a model's files as Decode does, but refuses bytes that are not UTF-8, which would change a token
// or a template. Its errors name the file, and match fs.ErrNotExist if it is absent.
func Read(path string) (string, error) {
	data, err := read(path)
	return string(data), err
}

// Open is os.Open for what must not be a folder.
func Open(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder, not a file", path)
	}
	return os.Open(path)
}

func read(path string) ([]byte, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(transform.NewReader(f, unicode.BOMOverride(encoding.UTF8Validator)))
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		return nil, fmt.Errorf("%s, line %d: not UTF-8 text; save it as UTF-8", path, 1+bytes.Count(data, []byte("\n")))
	}
	return data, err
}
