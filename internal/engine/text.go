package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/chat"
	"github.com/aloft/aloft/internal/checkpoint"
	"github.com/aloft/aloft/internal/tokenizer"
)

// MaxTextBytes is the size of the longest text that is tokenized: millions of tokens.
const MaxTextBytes = 16 << 20

var (
	errNoTokenizer = errors.New("the model has no tokenizer.json, so it takes and gives only token ids")
	errNoTemplate  = errors.New("the model has no chat template, so it takes a prompt and not messages")
)

// Text is a checkpoint's way from text to tokens and back.
type Text struct {
	// Tokenizer is nil if the checkpoint has none.
	Tokenizer *tokenizer.Tokenizer

	endTokens []int32
	template  *chat.Template
	// templateErr waits for the first chat, since plain prompts can do without a template.
	templateErr error
}

// loadText reads the files in other, if that names a folder, and otherwise the checkpoint's.
func loadText(files *checkpoint.Checkpoint, other string) (Text, error) {
	t := Text{endTokens: files.Generation.EndTokens}
	dir := cmp.Or(other, files.Dir)
	if dir == "" {
		return t, nil
	}
	loaded, err := tokenizer.Load(dir)
	if errors.Is(err, fs.ErrNotExist) && other == "" {
		return t, nil
	}
	if err != nil {
		return t, err
	}
	t.Tokenizer = loaded
	t.template, t.templateErr = chat.Load(dir)

	// Some fine-tunes name their end of turn only in the tokenizer's settings.
	special, err := chat.LoadSpecialTokens(dir)
	if id, ok := loaded.ID(special.EOS()); ok && !slices.Contains(t.endTokens, id) {
		t.endTokens = append(slices.Clip(t.endTokens), id)
	}
	return t, err
}

// keepEndTokensBelow drops the end tokens that the model cannot write, as a config's defaults may hold.
func (t *Text) keepEndTokensBelow(vocab int) {
	t.endTokens = slices.DeleteFunc(slices.Clone(t.endTokens), func(id int32) bool { return id < 0 || int(id) >= vocab })
}

// EndTokens returns the tokens with which the model ends a sequence.
func (t *Text) EndTokens() []int32 { return slices.Clone(t.endTokens) }

// HasChatTemplate reports whether the model was made for conversations.
func (t *Text) HasChatTemplate() bool { return t.template != nil || t.templateErr != nil }

// Encode returns the tokens of text. A prompt wants addSpecial, for the tokenizer's own BOS.
func (t *Text) Encode(text string, addSpecial bool) ([]int32, error) {
	if t.Tokenizer == nil {
		return nil, errNoTokenizer
	}
	if len(text) > MaxTextBytes {
		return nil, fmt.Errorf("the text is longer than the limit of %s", size(MaxTextBytes))
	}
	return t.Tokenizer.Encode(text, addSpecial)
}

// Decode returns the text of ids.
func (t *Text) Decode(ids []int32, skipSpecial bool) (string, error) {
	if t.Tokenizer == nil {
		return "", errNoTokenizer
	}
	return t.Tokenizer.Decode(ids, skipSpecial), nil
}

// RenderChat returns the text that the model's template makes of a conversation.
func (t *Text) RenderChat(conversation chat.Conversation) (string, error) {
	if t.template == nil {
		return "", cmp.Or(t.templateErr, errNoTemplate)
	}
	return t.template.Render(conversation)
}

// EncodeChat returns the tokens of that text.
func (t *Text) EncodeChat(conversation chat.Conversation) ([]int32, error) {
	prompt, err := t.RenderChat(conversation)
	if err != nil {
		return nil, err
	}
	return t.Encode(prompt, false)
}

// Message is one turn of a conversation in plain text.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// EncodeMessages returns the prompt that asks for the assistant's next turn.
func (t *Text) EncodeMessages(messages []Message) ([]int32, error) {
	for _, m := range messages {
		if !utf8.ValidString(m.Content) { // JSON would replace the bytes in silence
			return nil, errors.New("the text is not valid UTF-8")
		}
	}
	list, err := json.Marshal(messages)
	if err != nil {
		return nil, err
	}
	return t.EncodeChat(chat.Conversation{Messages: list, AddGenerationPrompt: true})
}

// EncodePrompt returns text as a user's message, or as it is if raw or if the model has no template.
func (t *Text) EncodePrompt(text string, raw bool) ([]int32, error) {
	if raw || !t.HasChatTemplate() {
		return t.Encode(text, true)
	}
	return t.EncodeMessages([]Message{{Role: "user", Content: text}})
}
