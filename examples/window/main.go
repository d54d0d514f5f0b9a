//go:build glfw

// Command window is a desktop app that runs a model on GLFW's Vulkan loader, and streams the reply into its title bar.
//
//	go run -tags glfw ./examples/window
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"runtime"
	"strings"

	"github.com/go-gl/glfw/v3.3/glfw"

	vkglfw "github.com/vkquant/vkquant/glfw"
	"github.com/vkquant/vkquant/model"
)

var (
	name   = flag.String("model", model.Default, "a Hugging Face id, a folder or a GGUF file")
	prompt = flag.String("p", "Why is the sky blue?", "the prompt")
	tokens = flag.Int("n", 64, "the most tokens in the reply")
)

// GLFW belongs to the main thread.
func init() { runtime.LockOSThread() }

func main() {
	flag.Parse()
	if err := run(); err != nil && !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

func run() error {
	if err := glfw.Init(); err != nil {
		return err
	}
	defer glfw.Terminate()
	loader, err := vkglfw.GetInstanceProcAddr()
	if err != nil {
		return err
	}
	glfw.WindowHint(glfw.ClientAPI, glfw.NoAPI)
	window, err := glfw.CreateWindow(900, 60, "Loading "+*name, nil, nil)
	if err != nil {
		return err
	}

	// The model runs beside the event loop, and is closed before the loop ends.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	window.SetCloseCallback(func(*glfw.Window) { cancel() })
	pieces, done := make(chan string), make(chan error)
	go func() { done <- reply(ctx, loader, pieces) }()
	for text := ""; ; {
		select {
		case piece := <-pieces:
			text += piece
			window.SetTitle(strings.Join(strings.Fields(text), " "))
		case err := <-done:
			fmt.Println(text)
			return err
		default:
			glfw.WaitEventsTimeout(0.005)
		}
	}
}

func reply(ctx context.Context, loader uintptr, pieces chan<- string) error {
	m, err := model.Load(ctx, *name, model.Options{Device: "gpu", Scheme: "fp8", GetInstanceProcAddr: loader})
	if err != nil {
		return err
	}
	defer m.Close()
	_, err = m.Generate(ctx, model.Request{
		Messages:  []model.Message{{Role: "user", Content: *prompt}},
		MaxTokens: *tokens,
		Stream: func(text string) error {
			pieces <- text
			return nil
		},
	})
	return err
}
