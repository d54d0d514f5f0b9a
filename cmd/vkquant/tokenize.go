package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/vkquant/vkquant/model"
)

type tokenizeCommand struct {
	Model string `arg:"" help:"A Hugging Face id or a folder."`
	textFlags
}

// textFlags gives a command one text.
type textFlags struct {
	Prompt *string `short:"p" placeholder:"TEXT" xor:"text" help:"The text. Default: standard input."`
	File   *string `placeholder:"F" xor:"text" help:"A file that holds the text."`
}

func (c *tokenizeCommand) Run(a *app) error {
	text, err := c.read(a)
	if err != nil {
		return err
	}
	ctx, stop := interruptible()
	defer stop()
	t, err := model.LoadTokenizer(ctx, c.Model, a.options())
	if err != nil {
		return err
	}
	stop()
	if strings.Contains(text, "\r") {
		a.say("the text has carriage returns (Windows line ends), which are tokenized like any other character")
	}
	ids := append([]int{}, t.Encode(text)...)
	if a.JSON {
		return a.printJSON(map[string]any{"tokens": ids})
	}
	_, err = fmt.Fprintln(a.stdout, strings.Trim(fmt.Sprint(ids), "[]"))
	return err
}

// read keeps the text as it is, line ends included, so that its ids are those of the file's bytes.
func (c *textFlags) read(a *app) (string, error) {
	switch {
	case c.Prompt != nil:
		return *c.Prompt, nil
	case c.File == nil && isTerminal(a.stdin), c.File != nil && *c.File == "":
		return "", errors.New("there is no text: give -p TEXT or --file F, or pipe it in")
	}
	text, name, err := a.readText("--file", *cmp.Or(c.File, new("-")))
	if strings.Contains(text, "\x00") {
		a.say(name + " has NUL bytes, which are read like any other character: if it is UTF-16 with no byte order mark, save it as UTF-8")
	}
	return text, err
}
