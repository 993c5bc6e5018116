// This program stands for another module that imports aloft.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/aloft/aloft"
)

func main() {
	model, err := aloft.Open(context.Background(), os.Args[1], aloft.Options{Device: "cpu"})
	if err != nil {
		log.Fatal(err)
	}
	result, err := model.Complete(context.Background(), aloft.Request{Prompt: "we sail at dawn", MaxTokens: 16})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Outputs[0].Text)
}
