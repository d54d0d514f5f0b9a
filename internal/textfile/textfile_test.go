package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func save(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEncodings(t *testing.T) {
	for name, saved := range map[string]string{
		"UTF-8":          "Öl€",
		"UTF-8 with BOM": "\xef\xbb\xbfÖl€",
		"UTF-16LE":       "\xff\xfe\xd6\x00l\x00\xac\x20",
		"UTF-16BE":       "\xfe\xff\x00\xd6\x00l\x20\xac",
	} {
		if got, err := Read(save(t, saved)); err != nil || got != "Öl€" {
			t.Errorf("Read %s: %q, %v", name, got, err)
		}
		if got, err := Decode(strings.NewReader(saved)); err != nil || got != "Öl€" {
			t.Errorf("Decode %s: %q, %v", name, got, err)
		}
	}
}

func TestUnreadable(t *testing.T) {
	dir := t.TempDir()
	if err := ReadJSON(filepath.Join(dir, "absent"), new(any)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("absent file: %v", err)
	}
	if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), dir+" is a folder") {
		t.Errorf("folder: %v", err)
	}
}

func TestReadJSON(t *testing.T) {
	type config struct {
		Size int                      `json:"size"`
		Rope *struct{ Theta float64 } `json:"rope"`
		Map  map[string]string        `json:"map"`
	}
	var c config
	if err := ReadJSON(save(t, "\xef\xbb\xbf{\r\n\"size\": 3\r\n}\r\n"), &c); err != nil || c.Size != 3 {
		t.Errorf("BOM and CRLF: %+v, %v", c, err)
	}
	for content, want := range map[string]string{
		" \n":                                    " is empty",
		"[1]":                                    ": the content should be an object",
		"<html>":                                 ", line 1: not valid JSON",
		"{\n\"size\": \"3\"}":                    `, line 2: key "size" should be a whole number`,
		"{\"size\": 1.5\n}":                      `, line 1: key "size" should be a whole number`,
		"{\"size\":1,\"rope\":{\n\"theta\":[]}}": `, line 2: key "rope.theta" should be a number`,
		"{\"map\":{\"a\":\"b\",\n\"c\":1}}":      `, line 2: key "map.c" should be a string`,
		"{\"rope\":{},\n\"size\": 3,\n}":         `, line 3, near key "size": not valid JSON`,
		"{\"rope\":{\n\"theta\": 1":              `, line 2, near key "rope.theta": not valid JSON`,
	} {
		path := save(t, content)
		if err := ReadJSON(path, new(config)); err == nil || !strings.HasPrefix(err.Error(), path+want) {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}

func TestPythonsNonFiniteNumbersPassWhereTheyAreNotNeeded(t *testing.T) {
	var c struct{ Text string }
	err := ReadJSON(save(t, `{"model_max_length": Infinity, "text": "\\\" NaN", "limits": [NaN, -Infinity]}`), &c)
	if err != nil || c.Text != `\" NaN` {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for content, want := range map[string]string{
		"{\n\"theta\": -Infinity}":  `line 2: key "theta" should be a number, not -Infinity`,
		"{\n\"name\": \"caf\xe9\"}": "line 2: not UTF-8",
		"{\x00}\x00":                "UTF-16 with no byte order mark",
		"\n<!doctype html>":         "it is a web page",
		`{"url": "https:/`:          "cut short",
		"{ // mine\n}":              "no comments",
		"{\"a\": [1,\r\n]}":         "remove the comma",
	} {
		if err := ReadJSON(save(t, content), new(struct{ Theta float64 })); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}
