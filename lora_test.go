package aloft

import (
	"slices"
	"testing"
)

func TestAnAdapterServesTheRequestsThatNameIt(t *testing.T) {
	m := open(t, Options{MaxLoRAs: 1})
	if err := m.LoadLoRA("a", "testdata/adapters/llama-qv"); err != nil {
		t.Fatal(err)
	}
	request := Request{Prompt: "hello", MaxTokens: 8}
	plain := complete(t, m, request)
	if request.Adapter = "a"; slices.Equal(complete(t, m, request).Outputs[0].IDs, plain.Outputs[0].IDs) {
		t.Error("the adapter changes nothing")
	}
	if err := m.UnloadLoRA("a"); err != nil {
		t.Fatal(err)
	}
	if _, err := m.Complete(t.Context(), request); err == nil {
		t.Error("an unloaded adapter answered")
	}
}
