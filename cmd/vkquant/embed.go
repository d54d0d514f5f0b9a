package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/vkquant/vkquant/model"
)

type embedCommand struct {
	Model string `arg:"" help:"A Hugging Face id or a folder, such as sentence-transformers/all-MiniLM-L6-v2."`
	textFlags
}

func (c *embedCommand) Run(a *app) error {
	text, err := c.read(a)
	if err != nil {
		return err
	}
	if c.Prompt == nil && strings.TrimSpace(text) == "" {
		return errors.New("the text is empty: give -p TEXT or --file F, or pipe it in")
	}
	ctx, stop := interruptible()
	defer stop()
	m, err := model.Load(ctx, c.Model, a.options())
	if err != nil {
		return err
	}
	defer m.Close()
	vector, err := m.Embed(ctx, text)
	if err != nil {
		return err
	}
	if info := m.Info(); a.JSON {
		return a.printJSON(map[string]any{"embedding": vector, "device": info.Device, "scheme": info.Scheme})
	}
	_, err = fmt.Fprintln(a.stdout, strings.Trim(fmt.Sprint(vector), "[]"))
	return err
}

// decodeSteps returns count, or 0 for an encoder, so that the defaults of the commands that time and compare serve one.
func (a *app) decodeSteps(m *model.Model, count int) int {
	if count > 0 && m.IsEncoder() {
		a.say("decoding is left out, since an encoder reads a text in one step")
		return 0
	}
	return count
}
