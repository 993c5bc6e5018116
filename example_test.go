package aloft_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"sync"

	"github.com/aloft/aloft"
)

// This example downloads a model of 270 MB the first time that it runs.
func Example() {
	ctx := context.Background()
	model, err := aloft.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", aloft.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	for output, err := range model.Generate(ctx, aloft.Request{
		Messages:  []aloft.Message{{Role: "user", Content: "Why is the sky blue?"}},
		MaxTokens: 200,
		Sampling:  aloft.Sampling{Temperature: new(0.7)},
	}) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Print(output.Text)
	}
}

// openTinyModel opens a checkpoint with random weights, which writes nonsense but needs no download.
func openTinyModel() *aloft.Model {
	model, err := aloft.Open(context.Background(), "testdata/models/llama", aloft.Options{Device: "cpu", DType: "float32"})
	if err != nil {
		log.Fatal(err)
	}
	return model
}

func ExampleModel_Generate() {
	model := openTinyModel()
	defer model.Close()

	tokens := 0
	for output, err := range model.Generate(context.Background(), aloft.Request{Prompt: "we sail at dawn", MaxTokens: 12}) {
		if err != nil {
			log.Print(err)
			return
		}
		tokens += len(output.IDs)
		if output.FinishReason != "" {
			fmt.Println("ended by", output.FinishReason, "after", tokens, "tokens")
		}
	}
	// Output: ended by length after 12 tokens
}

// Requests from different goroutines share their steps, and each gets what it would get alone.
func ExampleModel_Complete() {
	model := openTinyModel()
	defer model.Close()

	request := aloft.Request{Prompt: "we sail at dawn", MaxTokens: 12, Sampling: aloft.Sampling{TopP: new(0.9), Seed: new(uint64(7))}}
	texts := make([]string, 8)
	var group sync.WaitGroup
	for i := range texts {
		group.Go(func() {
			result, err := model.Complete(context.Background(), request)
			if err != nil {
				log.Print(err)
				return
			}
			texts[i] = result.Outputs[0].Text
		})
	}
	group.Wait()
	fmt.Println(texts[0] == texts[7], model.Stats().GeneratedTokens)
	// Output: true 96
}

func ExampleModel_Complete_perplexity() {
	model := openTinyModel()
	defer model.Close()

	result, err := model.Complete(context.Background(), aloft.Request{
		Prompt:    "we sail at dawn",
		ScoreOnly: true,
		Report:    aloft.Report{PromptLogProbs: true},
	})
	if err != nil {
		log.Print(err)
		return
	}
	sum := 0.0
	for _, logProb := range result.Prompt.LogProbs {
		sum += float64(logProb)
	}
	fmt.Printf("%.0f\n", math.Exp(-sum/float64(len(result.Prompt.LogProbs))))
	// Output: 1008
}

func ExampleGuide() {
	model := openTinyModel()
	defer model.Close()

	result, err := model.Complete(context.Background(), aloft.Request{
		Prompt: "Where do we sail?",
		Guide:  aloft.Guide{JSONSchema: `{"properties": {"port": {"enum": ["Cork", "Brest"]}}, "required": ["port"]}`},
	})
	if err != nil {
		log.Print(err)
		return
	}
	var answer struct{ Port string }
	err = json.Unmarshal([]byte(result.Outputs[0].Text), &answer)
	fmt.Println(answer.Port == "Cork" || answer.Port == "Brest", err)
	// Output: true <nil>
}

// A service in front of a model can choose its status codes by the type of the error.
func ExampleRequestError() {
	model := openTinyModel()
	answer := func(request aloft.Request) {
		_, err := model.Complete(context.Background(), request)
		switch bad, isBad := errors.AsType[*aloft.RequestError](err); {
		case isBad:
			fmt.Println(400, bad.Field, "-", bad.Message)
		case errors.Is(err, aloft.ErrQueueFull):
			fmt.Println(429, err)
		case errors.Is(err, aloft.ErrClosed):
			fmt.Println(503, err)
		case err != nil:
			fmt.Println(500, err)
		}
	}
	answer(aloft.Request{Prompt: "we sail", Sampling: aloft.Sampling{TopP: new(1.5)}})
	model.Close()
	answer(aloft.Request{Prompt: "we sail"})
	// Output:
	// 400 top_p - top_p is 1.5, and must be from 0 to 1
	// 503 the model is closed
}
