// Package family has a file for each model family, which says what transformers' modeling file of that name
// says: which blocks the model has, and how they are joined. A family that is a small change of another starts
// from that one's blocks, as transformers' modular files do.
package family

import "github.com/aloft/aloft/internal/model/block"

// Family reads the configs of one model_type.
type Family struct {
	// Architectures lists the transformers classes that the family implements, separated by spaces.
	Architectures string
	// Roots are the prefixes under which the model's modules have been saved, the usual one first.
	Roots []string
	// Defaults is a JSON object with the values that transformers gives to absent keys.
	Defaults string
	// Read reports what it cannot run through the config, and goes on.
	Read func(*block.Config) Model
}

// Model is a family's blocks, as one config describes them.
type Model interface {
	// Forward records the model, from the step's tokens to their logits.
	Forward(*block.Builder)
}

// ByModelType has all families.
var ByModelType = map[string]Family{
	"deepseek_v2":         deepSeekV2Family,
	"deepseek_v3":         deepSeekV3Family,
	"gemma":               gemmaFamily,
	"gemma2":              gemma2Family,
	"gemma3":              gemma3Family,
	"gemma3_text":         gemma3Family,
	"gemma4":              gemma4Family,
	"gemma4_text":         gemma4Family,
	"gemma4_unified":      gemma4UnifiedFamily,
	"gemma4_unified_text": gemma4UnifiedFamily,
	"glm4_moe":            glm4MoEFamily,
	"glm4_moe_lite":       glm4MoELiteFamily,
	"gpt2":                gpt2Family,
	"gpt_bigcode":         gptBigCodeFamily,
	"gpt_neox":            gptNeoXFamily,
	"gpt_oss":             gptOSSFamily,
	"gptj":                gptJFamily,
	"granite":             graniteFamily,
	"granitemoe":          graniteMoEFamily,
	"granitemoehybrid":    graniteHybridFamily,
	"kimi_k2":             deepSeekV3Family,
	"kimi_k25":            deepSeekV3Family,
	"llama":               llamaFamily,
	"mamba":               mambaFamily,
	"mamba2":              mamba2Family,
	"minimax_m2":          miniMaxM2Family,
	"ministral":           mistralFamily,
	"ministral3":          ministral3Family,
	"mistral":             mistralFamily,
	"mistral3":            mistral3Family,
	"mixtral":             mixtralFamily,
	"nemotron_h":          nemotronHFamily,
	"opt":                 optFamily,
	"phi":                 phiFamily,
	"phi3":                phi3Family,
	"qwen2":               qwen2Family,
	"qwen2_moe":           qwen2MoEFamily,
	"qwen3":               qwen3Family,
	"qwen3_5":             qwen35Family,
	"qwen3_5_moe":         qwen35MoEFamily,
	"qwen3_5_moe_text":    qwen35MoEFamily,
	"qwen3_5_text":        qwen35Family,
	"qwen3_moe":           qwen3MoEFamily,
	"qwen3_next":          qwen3NextFamily,
	"smollm3":             smolLM3Family,
	"starcoder2":          starCoder2Family,
}
