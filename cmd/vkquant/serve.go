package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vkquant/vkquant/internal/server"
	"github.com/vkquant/vkquant/model"
)

const keyVariable = "VKQUANT_API_KEY"

type serveCommand struct {
	Model       string   `arg:"" help:"A Hugging Face id, a folder, a GGUF file or org/repo:file, of a language model or a sentence encoder."`
	Listen      string   `default:"127.0.0.1:8080" placeholder:"HOST:PORT" help:"The address. Port 0 takes a free one. Default: ${default}."`
	Name        string   `placeholder:"ID" help:"What clients call the model. Default: MODEL."`
	APIKey      *string  `placeholder:"KEY" help:"The key that clients must send. Default: $$VKQUANT_API_KEY, or none."`
	AllowOrigin []string `placeholder:"ORIGIN" help:"Let web pages from this origin call the server, or from any with *. May be repeated."`
	Parallel    int      `default:"16" placeholder:"N" help:"The most replies that are computed at once. Default: ${default}."`
	Queue       int      `default:"64" placeholder:"N" help:"How many more requests may wait before one gets 429. Default: ${default}."`
}

func (c *serveCommand) Run(a *app) error {
	config, err := c.config(a)
	if err != nil {
		return err
	}
	// The port comes first, so that one that is taken does not cost a download.
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("--listen %s: %w", c.Listen, err)
	}
	defer listener.Close()
	ctx, stop := interruptible()
	defer stop()
	m, err := model.Load(ctx, c.Model, a.options())
	if err != nil {
		return err
	}
	defer m.Close()
	s, err := server.New(ctx, m, config)
	if err != nil {
		return err
	}

	url, name := "http://"+listener.Addr().String(), s.Name()
	if config.Key == "" && !server.IsLoopback(listener.Addr()) {
		a.say("there is no API key, so anyone who can reach this address may use the model: give --api-key or " + keyVariable)
	}
	if a.say(fmt.Sprintf("serving %s at %s/v1", name, url)); a.JSON {
		if err := a.printJSON(map[string]any{"url": url, "model": name}); err != nil {
			return err
		}
	}
	defer context.AfterFunc(ctx, func() { a.say("shutting down once the requests in progress end; interrupt again to stop now") })()
	return s.Serve(ctx, listener)
}

// config checks the flags before a model is loaded for them.
func (c *serveCommand) config(a *app) (server.Config, error) {
	config := server.Config{Name: c.Name, Origins: c.AllowOrigin, Parallel: c.Parallel, Queue: c.Queue, Logger: a.logger()}
	key, given := os.LookupEnv(keyVariable)
	if c.APIKey != nil {
		key, given = *c.APIKey, true
	}
	// An empty value is most likely a script's unset variable, and must not open the server to all.
	if config.Key = key; given && key == "" {
		return config, errors.New("the API key is empty: for none, leave out --api-key and unset " + keyVariable)
	}
	if c.Listen == "" {
		return config, errors.New("--listen is empty: give HOST:PORT, such as 127.0.0.1:8080")
	}
	return config, config.Check()
}
