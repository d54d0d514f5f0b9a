// Package textfile reads the text and JSON files that users and model publishers write.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads r as UTF-8, or as the encoding that its byte order mark names, and drops the mark.
// Line endings are kept, since a tokenizer must see the text as it is.
func Decode(r io.Reader) (string, error) {
	data, err := decode(r)
	return string(data), err
}

// Read decodes a file as Decode does. Its errors name the file, and match fs.ErrNotExist if it is absent.
func Read(path string) (string, error) {
	data, err := read(path)
	return string(data), err
}

func decode(r io.Reader) ([]byte, error) {
	return io.ReadAll(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
}

func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder, not a file", path)
	}
	return decode(f)
}
