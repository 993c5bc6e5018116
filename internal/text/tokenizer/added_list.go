package tokenizer

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// An addedToken is matched whole, before the text is split into words.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`  // matched after normalization
	SingleWord bool   `json:"single_word"` // not matched inside a word
	LStrip     bool   `json:"lstrip"`      // swallows the space on its left
	RStrip     bool   `json:"rstrip"`      // swallows the space on its right

	savedAs
}

// savedAs is how a file wrote a token, where that matters to transformers.
type savedAs struct {
	implied bool // Normalized was not given, and follows Special
	tagged  bool // it is an object with a "__type"
}

func (a *addedToken) makeSpecial() { a.Special, a.Normalized = true, a.Normalized && !a.implied }

func specialToken(content string) addedToken { return addedToken{Content: content, Special: true} }

func (a *addedToken) UnmarshalJSON(data []byte) error { return a.read(data, false) }

// read takes an object, or a string for a special token. Unless the object says otherwise, a token
// is normalized if it is not special.
func (a *addedToken) read(data []byte, special bool) error {
	if data[0] == '"' {
		a.Special = true
		return json.Unmarshal(data, &a.Content)
	}
	type plain addedToken
	object := struct {
		*plain
		Normalized *bool  `json:"normalized"`
		Type       string `json:"__type"`
	}{plain: (*plain)(a)}
	err := json.Unmarshal(data, &object)
	a.Normalized, a.savedAs = orTrue(object.Normalized), savedAs{object.Normalized == nil, object.Type != ""}
	if a.Special || special {
		a.makeSpecial()
	}
	return err
}

// An addedList numbers added tokens as Hugging Face's tokenizers does: a token that the vocabulary
// has keeps its id, and any other gets the next one, whatever id it was saved with.
type addedList struct {
	vocab     map[string]int32
	byContent map[string]addedToken
	next      int32
}

func newAddedList(vocab map[string]int32, tokens []addedToken) *addedList {
	l := &addedList{vocab: vocab, byContent: map[string]addedToken{}, next: int32(len(vocab))}
	for _, token := range tokens {
		l.add(token)
	}
	return l
}

// add replaces the flags of a token that it has seen, but that one stays special if it was.
func (l *addedList) add(token addedToken) {
	if token.Content == "" {
		return
	}
	if old, ok := l.byContent[token.Content]; ok {
		token.ID, token.Special = old.ID, token.Special || old.Special
	} else if token.ID, ok = l.vocab[token.Content]; !ok {
		token.ID = l.next
	}
	l.byContent[token.Content], l.next = token, max(l.next, token.ID+1)
}

func (l *addedList) has(token addedToken) bool {
	_, ok := l.byContent[token.Content]
	return ok
}

func (l *addedList) size() int { return int(l.next) }

func (l *addedList) sorted() []addedToken {
	return slices.SortedFunc(maps.Values(l.byContent), func(a, b addedToken) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Content, b.Content))
	})
}
