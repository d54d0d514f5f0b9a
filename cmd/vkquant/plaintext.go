package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/vkquant/vkquant/internal/textfile"
)

// readPlainText returns the text of a flag's file, or standard input's, with plain line ends, as Python reads it.
func readPlainText(a *app, flag, path string) (text string, err error) {
	switch {
	case path != "" && path != "-":
		text, err = textfile.Read(path)
	case path == "" && isTerminal(a.stdin):
		return "", errors.New("there is no text to score: give --text F, or pipe it in")
	default:
		path = "standard input"
		text, err = textfile.Decode(a.stdin)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("there is no file %s: %s takes the path of a plain text file", path, flag)
	case err != nil:
		return "", err
	case strings.TrimSpace(text) == "":
		return "", fmt.Errorf("%s is empty: give %s a file of plain text", path, flag)
	case strings.Contains(text, "\x00"):
		return "", fmt.Errorf("%s has NUL bytes, so it is compressed, binary, or UTF-16 with no byte order mark: save it as plain UTF-8 text", path)
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	if before, _, found := strings.Cut(text, "\ufffd"); found {
		a.say(fmt.Sprintf("%s has bytes that are not UTF-8, or U+FFFD, first on line %d; they are read as U+FFFD, so save it as UTF-8 if it is not",
			path, 1+strings.Count(before, "\n")))
	}
	return text, nil
}
