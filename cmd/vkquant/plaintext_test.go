package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTokenizeSaysWhenAFileIsNotUTF8(t *testing.T) {
	path := filepath.Join(t.TempDir(), "text")
	for _, c := range []struct{ saved, read, warning string }{
		{"\xff\xfea\x00\xe9\x00", "aé", ""},
		{"a\n\xe9", "a\n\ufffd", "not UTF-8, or U+FFFD, first on line 2"},
		{"a\x00b\x00", "", "UTF-16 with no byte order mark"},
	} {
		must(t, os.WriteFile(path, []byte(c.saved), 0o600))
		for _, r := range []result{succeed(t, "", "tokenize", "llama", "--file", path), succeed(t, c.saved, "tokenize", "llama", "--file", "-")} {
			if said := strings.Join(r.stderr, ""); !strings.Contains(said, c.warning) || (said == "") != (c.warning == "") {
				t.Errorf("%q: said %q, want %q", c.saved, said, c.warning)
			}
			if c.read != "" && r.stdout != succeed(t, "", "tokenize", "llama", "-p", c.read).stdout {
				t.Errorf("%q gave %s, which are not the ids of %q", c.saved, r.stdout, c.read)
			}
		}
	}
}
