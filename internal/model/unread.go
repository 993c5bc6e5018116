package model

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/model/family"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// A checkpoint whose config names the wrong family may still have all the tensors that the family asks for.
// The checks in this file detect that from the config's architectures, or from the tensors that stay unread.

// towers matches the modules that take images and audio, which never run.
const towers = `(visual|vision_tower|vision_model|audio_tower|multi_modal_projector|mm_projector|` +
	`embed_vision|embed_audio|vision_embedder)\.`

var towerName = regexp.MustCompile(`(^|\.)` + towers)

// InTower reports whether a tensor belongs to a vision or audio tower.
func InTower(name string) bool { return towerName.MatchString(name) }

// leftovers matches the tensors that change no logit of a text model.
var leftovers = regexp.MustCompile(`(^|\.)(` + strings.Join([]string{
	// Buffers that follow from the config.
	`(inv_freq|original_inv_freq|cos_cached|sin_cached|position_ids|causal_mask|_extra_state)$`,
	`(attn|attention)\.(bias|masked_bias|embed_positions|norm_factor)$`, `^(transformer\.)?bias$`,
	// Vision and audio towers, and heads other than the next-token head.
	towers,
	`^(score|classifier|qa_outputs|v_head|value_head|multiple_choice_head|medusa_head|(model\.)?mtp)\.`,
	// Calibrations of attention and the KV cache.
	`(q|k|v|kv|prob)_(scale|zero_point)$`, `kv_cache_scaling_factor$`,
}, "|") + `)`)

// CheckArchitecture refuses a config if its model_type implements none of the architectures that it lists.
func (c *Config) CheckArchitecture() error {
	implemented := strings.Fields(family.ByModelType[c.Family].Architectures)
	if len(c.architectures) == 0 || slices.ContainsFunc(c.architectures, func(name string) bool {
		// Early Llamas say LLaMA, and FSDP puts its name before that of the class that it wraps.
		return slices.ContainsFunc(implemented, func(own string) bool { return strings.EqualFold(strings.TrimPrefix(name, "FSDP"), own) })
	}) {
		return nil
	}
	return fmt.Errorf("config.json names the architecture %.100q, and its model_type %s runs as %s", c.architectures[0], c.Family, implemented[0])
}

// checkWhole returns an error if the model that was found is not the checkpoint's: a tensor is missing or
// unread, or the architecture is another.
func (c *Config) checkWhole(files *checkpoint.Reader) error {
	var reasons []string
	if err := c.CheckArchitecture(); err != nil {
		reasons = append(reasons, err.Error())
	}
	if err := files.Err(); err != nil { // the search stopped early, so unread tensors mean nothing
		if reasons == nil {
			return err
		}
		return fmt.Errorf("%w; %s", err, reasons[0])
	}
	unread := slices.DeleteFunc(files.Unread(), func(name string) bool {
		return leftovers.MatchString(name) || c.isInMTPLayer(name) || c.Quantized.IsBookkeeping(name) ||
			strings.HasSuffix(name, ".bias") && files.IsZero(name) // GPTQ stores one for every matrix
	})
	if len(unread) > 0 {
		reasons = append(reasons, fmt.Sprintf("a %s with this config.json would leave %d tensors unread, and so compute another model: %s",
			c.Family, len(unread), samplesOf(unread)))
	}
	switch {
	case reasons == nil:
		return nil
	case files.Random():
		return errors.New(reasons[0])
	}
	return fmt.Errorf("%s: %s", files.Dir(), strings.Join(reasons, "; "))
}

var layerNumber = regexp.MustCompile(`(?:^|\.)layers\.(\d+)\.`)

func (c *Config) isInMTPLayer(name string) bool {
	match := layerNumber.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	layer, _ := strconv.Atoi(match[1]) // a number out of range becomes the largest int
	return layer >= c.Layers && layer < c.Layers+c.MTPLayers
}

var index = regexp.MustCompile(`\.\d+\.`)

// samplesOf lists a few names, which differ in more than the number of a layer or an expert.
func samplesOf(names []string) string {
	const most = 8
	var samples []string
	seen := map[string]bool{}
	for _, name := range names {
		if kind := index.ReplaceAllString(name, "."); !seen[kind] && len(samples) < most {
			seen[kind], samples = true, append(samples, fmt.Sprintf("%.200q", name))
		}
	}
	if len(samples) < len(names) {
		samples = append(samples, "...")
	}
	return strings.Join(samples, ", ")
}
