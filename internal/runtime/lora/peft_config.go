package lora

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/pyjson"
)

// peftConfig is what adapter_config.json says about the arithmetic.
type peftConfig struct {
	Type         string   `json:"peft_type"`
	Task         string   `json:"task_type"`
	Rank         float64  `json:"r"`
	Alpha        float64  `json:"lora_alpha"`
	Stabilized   bool     `json:"use_rslora"`
	RankPattern  patterns `json:"rank_pattern"`
	AlphaPattern patterns `json:"alpha_pattern"`
	Bias         string   `json:"bias"`
	Start        any      `json:"init_lora_weights"`
}

// knownKeys are the keys that an adapter may set: those of peftConfig, those that only affect training, and
// modules_to_save, whose tensors are checked separately. Any other key is refused unless it is off, since
// each release of PEFT adds variants of LoRA.
var knownKeys = strings.Fields(`
	peft_type task_type r lora_alpha use_rslora rank_pattern alpha_pattern bias init_lora_weights
	target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out ensure_weight_tying modules_to_save
	base_model_name_or_path revision auto_mapping peft_version inference_mode runtime_config
	lora_dropout megatron_core qalora_group_size eva_config loftq_config corda_config lora_ga_config`)

// plainInits are the initializations that leave the model's own weights as they are.
var plainInits = []string{"true", "false", "gaussian", "eva", "orthogonal"}

func parseConfig(text []byte) (*peftConfig, error) {
	var all map[string]any
	c := &peftConfig{Rank: 8, Alpha: 8, Bias: "none", Task: "CAUSAL_LM"}
	if err := cmp.Or(pyjson.Decode(text, &all), pyjson.Decode(text, c)); err != nil {
		return nil, err
	}
	switch start := strings.ToLower(fmt.Sprint(c.Start)); {
	case !strings.EqualFold(c.Type, "LORA"):
		return nil, fmt.Errorf("peft_type is %.40q, and only LORA is supported", c.Type)
	case !strings.EqualFold(c.Task, "CAUSAL_LM"):
		return nil, fmt.Errorf("task_type is %.40q, and only CAUSAL_LM is supported", c.Task)
	case !strings.EqualFold(c.Bias, "none"):
		return nil, fmt.Errorf("bias is %.40q, and trained biases are not supported", c.Bias)
	case c.Start != nil && !slices.Contains(plainInits, start):
		return nil, fmt.Errorf("init_lora_weights is %.40q, which changes the model's own weights: have PEFT convert the adapter to plain LoRA", start)
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		switch {
		case all[key] == nil && (key == "r" || key == "lora_alpha"):
			return nil, fmt.Errorf("%s is null, and must be a number", key)
		case !slices.Contains(knownKeys, key) && !isOff(all[key]):
			return nil, fmt.Errorf("%.40q is not supported: merge the adapter into the model", key)
		}
	}
	return c, nil
}

func isOff(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	}
	return value == nil || value == false
}

// scale returns the LoRA scaling of a module whose tensors have the given rank.
func (c *peftConfig) scale(module string, rank int) (float32, error) {
	divisor := c.RankPattern.lookUp(module, c.Rank)
	if divisor != float64(rank) {
		return 0, fmt.Errorf("the rank is %d, and %s says %v", rank, configFile, divisor)
	}
	if c.Stabilized {
		divisor = math.Sqrt(divisor)
	}
	return float32(c.AlphaPattern.lookUp(module, c.Alpha) / divisor), nil
}

// patterns is rank_pattern or alpha_pattern: a value for the modules whose names end in a regular
// expression. The first match wins.
type patterns []pattern

type pattern struct {
	*regexp.Regexp
	value float64
}

// maxPatterns allows one for each module of the deepest models.
const maxPatterns = 4096

// UnmarshalJSON keeps the order of the keys.
func (p *patterns) UnmarshalJSON(text []byte) error {
	var values map[string]*float64
	if json.Unmarshal(text, &values) != nil || slices.Contains(slices.Collect(maps.Values(values)), nil) {
		return errors.New("rank_pattern and alpha_pattern must map names to numbers")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		key, isKey := token.(string)
		if !isKey {
			continue
		}
		if len(*p) == maxPatterns {
			return fmt.Errorf("rank_pattern and alpha_pattern may have %d entries", maxPatterns)
		}
		expression, err := regexp.Compile(`^(.*\.)?(` + key + `)$`)
		if err != nil {
			return fmt.Errorf("the pattern %.80q is not a regular expression of RE2", key)
		}
		*p = append(*p, pattern{expression, *values[key]})
	}
	return nil
}

func (p patterns) lookUp(module string, otherwise float64) float64 {
	for _, candidate := range p {
		if candidate.MatchString(module) {
			return candidate.value
		}
	}
	return otherwise
}
