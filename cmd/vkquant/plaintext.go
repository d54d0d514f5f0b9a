package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/vkquant/vkquant/internal/textfile"
)

// readText returns the text of a flag's file, or standard input's if the path is "" or "-", and what to call it.
// It warns of bytes that are not UTF-8.
func (a *app) readText(flag, path string) (text, name string, err error) {
	from, name := a.input(), "standard input"
	if path != "" && path != "-" {
		f, err := textfile.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			return "", "", fmt.Errorf("there is no file %s: %s takes the path of a plain text file", path, flag)
		} else if err != nil {
			return "", "", err
		}
		defer f.Close()
		from, name = f, path
	}
	text, err = textfile.Decode(from)
	// A binary file is better told by its NULs.
	if before, _, found := strings.Cut(text, "\ufffd"); found && !strings.Contains(text, "\x00") {
		a.say(fmt.Sprintf("%s has bytes that are not UTF-8, or U+FFFD, first on line %d; they are read as U+FFFD, so save it as UTF-8 if it is not",
			name, 1+strings.Count(plainLines(before), "\n")))
	}
	return text, name, err
}

// readPlainText is readText for prose: it gives plain line ends, as Python does, and refuses what is empty or binary.
func readPlainText(a *app, flag, path string) (string, error) {
	if path == "" && isTerminal(a.stdin) {
		return "", fmt.Errorf("there is no text: give %s F, or pipe it in", flag)
	}
	text, name, err := a.readText(flag, path)
	switch {
	case err != nil:
		return "", err
	case strings.TrimSpace(text) == "":
		return "", fmt.Errorf("%s is empty: give %s a file of plain text", name, flag)
	}
	return plainLines(text), checkNotBinary(name, text)
}

func checkNotBinary(name, text string) error {
	if strings.Contains(text, "\x00") {
		return fmt.Errorf("%s has NUL bytes, so it is compressed, binary, or UTF-16 with no byte order mark: save it as plain UTF-8 text", name)
	}
	return nil
}

func plainLines(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}
