package repository

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// link gives each model its engine, and passes the parameters of steps on to the models that run them.
func link(models []Model) error {
	first := slices.IndexFunc(models, func(m Model) bool { return m.Kind == trtllm.Tokens })
	if first < 0 {
		return errors.New("no folder has the " + configFile + " of a TensorRT-LLM engine")
	}
	for _, kind := range trtllm.Kinds { // ensembles first, since they say which engine a step belongs to
		for i := range models {
			if m := &models[i]; m.Kind == kind {
				if err := m.link(models, models[first].Name); err != nil {
					return fmt.Errorf("the model %s %w", m.Name, err)
				}
			}
		}
	}
	return nil
}

func (m *Model) link(models []Model, defaultEngine string) error {
	switch m.Kind {
	case trtllm.Ensemble:
		return m.adoptSteps(models)
	case trtllm.BLS:
		m.Steps = []string{
			trtllm.Preprocessing.String(), cmp.Or(m.parameter("tensorrt_llm_model_name"), trtllm.Tokens.String()), trtllm.Postprocessing.String(),
		}
		return m.adoptSteps(models)
	case trtllm.Tokens:
		if m.Engine = m.Name; m.Weights == "" {
			return fmt.Errorf("has no gpt_model_path: fill it in, or give %v %s=MODEL", invalid.Engine, m.Name)
		}
	default:
		m.Engine = cmp.Or(m.Engine, defaultEngine)
		m.lendTokenizer(Named(models, m.Engine))
	}
	return nil
}

func (m *Model) adoptSteps(models []Model) error {
	steps := map[trtllm.Kind]*Model{}
	for _, name := range m.Steps {
		step := Named(models, name)
		if step == nil {
			return fmt.Errorf("runs the model %q, which is not in the repository", name)
		}
		steps[step.Kind] = step
	}
	before, tokens, after := steps[trtllm.Preprocessing], steps[trtllm.Tokens], steps[trtllm.Postprocessing]
	if len(m.Steps) != 3 || before == nil || tokens == nil || after == nil {
		return fmt.Errorf("runs %q, and must run preprocessing, one engine and postprocessing", m.Steps)
	}
	m.Engine, m.BarePrompt, m.ExcludeInput, m.KeepSpecial = tokens.Name, before.BarePrompt, tokens.ExcludeInput, after.KeepSpecial
	m.Decoupled = m.Decoupled || m.Kind == trtllm.Ensemble && tokens.Decoupled
	before.Engine, after.Engine = cmp.Or(before.Engine, m.Engine), cmp.Or(after.Engine, m.Engine)
	if before.Engine != m.Engine && isFolder(before.parameter(tokenizerDir)) { // a step that two engines share
		before.lendTokenizer(tokens)
	}
	return nil
}

// lendTokenizer gives a step's tokenizer_dir to its engine, unless the engine already has a tokenizer.
func (m *Model) lendTokenizer(to *Model) {
	switch dir := m.parameter(tokenizerDir); {
	case dir == "" || dir == to.Options.Tokenizer:
	case !isFolder(dir):
		m.Notes = append(m.Notes, fmt.Sprintf("%s %q is not a folder here, so %s uses the tokenizer of its weights", tokenizerDir, dir, to.Name))
	case to.Options.Tokenizer != "":
		m.Notes = append(m.Notes, fmt.Sprintf("%s has no effect, since %s uses the one in %s", tokenizerDir, to.Name, to.Options.Tokenizer))
	default:
		to.Options.Tokenizer = dir
	}
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
