package model_test

import (
	"context"
	"fmt"
	"log"

	"github.com/vkquant/vkquant/model"
)

// This downloads the default model, quantizes it onto the best device and streams a reply.
func Example() {
	ctx := context.Background()
	m, err := model.Load(ctx, model.Default, model.Options{Scheme: "fp8"})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	_, err = m.Generate(ctx, model.Request{
		Messages: []model.Message{{Role: "user", Content: "Why is the sky blue?"}},
		Stream:   func(text string) error { _, err := fmt.Print(text); return err },
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleModel_Generate() {
	ctx := context.Background()
	m, err := model.Load(ctx, "../testdata/models/llama", model.Options{Scheme: "int8"})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close()
	reply, err := m.Generate(ctx, model.Request{
		Prompt:    "Once upon a time",
		MaxTokens: 4,
		Sampling:  model.Sampling{Temperature: new(0.7), Seed: new(uint64(1))},
	})
	fmt.Println(len(reply.Tokens), reply.Finish, err)
	// Output: 4 length <nil>
}

func ExampleDescribe() {
	info, err := model.Describe(context.Background(), "random:llama3-8b", model.Options{Scheme: "fp8"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.1f GB of weights, %.2f bits each\n", float64(info.WeightBytes)/1e9, info.BitsPerWeight)
	// Output: 8.0 GB of weights, 8.01 bits each
}
