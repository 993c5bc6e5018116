package trtllm

import (
	"strings"

	"github.com/aloft/aloft/internal/text/grammar"
)

// readGuide refuses an unknown guide type, which NVIDIA's backend ignores. Rows without a guide have empty strings.
func (r *row) readGuide() error {
	switch strings.ToLower(r.guideType) {
	case "":
		if r.guideText != "" {
			return invalid("guided_decoding_guide", "needs a guided_decoding_guide_type")
		}
	case "json":
		r.Guide = grammar.JSON()
	case "json_schema":
		r.Guide = grammar.JSONSchema(r.guideText)
	case "regex":
		r.Guide = grammar.Regex(r.guideText)
	case "ebnf_grammar":
		r.Guide = grammar.EBNF(r.guideText)
	default:
		return invalid("guided_decoding_guide_type", "is %.40q, and must be json, json_schema, regex or ebnf_grammar", r.guideType)
	}
	if r.guideText == "" && !r.Guide.IsZero() && !strings.EqualFold(r.guideType, "json") {
		return invalid("guided_decoding_guide", "is missing or empty, and the type %s needs one", r.guideType)
	}
	return nil
}
