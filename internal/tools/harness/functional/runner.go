package functional

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/aloft/aloft/internal/tools/harness/child"
	"github.com/aloft/aloft/internal/tools/harness/client"
	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/workspace"
)

// Runner runs cases one at a time. Consecutive cases with the same settings share a server, and all cases
// share built engines.
type Runner struct {
	Aloft  child.Aloft
	Space  *workspace.Workspace
	Device string
	// Remote, if it has a URL, is used instead of starting servers.
	Remote client.Triton

	built map[string]bool
	// server is the running server, or nil. It was started with settings.
	server   *child.Server
	settings string
}

// Run runs a case. An isolated one has a server to itself.
func (r *Runner) Run(ctx context.Context, c *Case, isolated bool) (err error) {
	if r.Remote.URL != "" {
		if err := r.Remote.Ready(ctx); err != nil {
			return fmt.Errorf("the server is not ready: %w", err)
		}
		return c.drive(ctx, r.Remote, r.Aloft)
	}
	if isolated {
		r.Stop()
	}
	if err = r.serve(ctx, c); err == nil {
		err = c.drive(ctx, client.Triton{URL: r.server.URL}, r.Aloft)
	}
	if isolated || err != nil { // so that one failure does not cause the next
		r.Stop()
	}
	return err
}

// Stop ends the server, if one is running.
func (r *Runner) Stop() {
	if r.server != nil {
		r.server.Stop()
		r.server = nil
	}
}

func (c *Case) drive(ctx context.Context, server client.Triton, aloft child.Aloft) (err error) {
	checks := slices.DeleteFunc(slices.Clone(c.Metrics), func(m metricCheck) bool { return !c.meets(m.When) })
	var before client.Metrics
	if len(checks) > 0 {
		if before, err = server.Metrics(ctx); err != nil {
			return err
		}
	}
	for i, request := range c.Requests {
		if c.meets(request.When) {
			if err := c.send(ctx, server, request, aloft.Log); err != nil {
				return fmt.Errorf("request %d: %w", i+1, err)
			}
		}
	}
	if len(checks) == 0 {
		return nil
	}
	return c.checkMetrics(ctx, server, checks, before)
}

func (r *Runner) serve(ctx context.Context, c *Case) error {
	engine, err := r.build(ctx, c)
	if err != nil {
		return err
	}
	configs, err := c.configs(engine)
	if err != nil {
		return err
	}
	flags := append([]string{"--device=" + r.Device}, c.flags(c.Server)...)
	settings := fmt.Sprint(flags, configs)
	if r.server != nil && r.settings == settings {
		fmt.Fprintln(r.Aloft.Log, "the server of the case before goes on")
		return nil
	}
	r.Stop()
	repository, err := r.Space.Path(workspace.Repositories, c.ID())
	for model, config := range configs {
		folder := filepath.Join(repository, model)
		err = errors.Join(err, os.MkdirAll(folder, 0o777), os.WriteFile(filepath.Join(folder, "config.pbtxt"), []byte(config), 0o666))
	}
	if err != nil {
		return err
	}
	r.settings = settings
	r.server, err = r.Aloft.Serve(ctx, append(flags, "--model-repository="+repository)...)
	return err
}

// build returns the case's engine. It reuses one from an earlier run only if the workspace is set to keep engines.
func (r *Runner) build(ctx context.Context, c *Case) (string, error) {
	model, flags := c.model(), c.flags(c.Build)
	engine, err := r.Space.Path(workspace.Engines, fmt.Sprint(filepath.Base(model), flags, model))
	if err == nil {
		engine, err = filepath.Abs(engine)
	}
	if err != nil || input.Exists(engine) && (r.built[engine] || r.Space.KeepEngines) {
		return engine, err
	}
	if _, err := child.Run[struct{}](ctx, r.Aloft, slices.Concat([]string{"build", "--output-dir=" + engine, "--json"}, flags, []string{"--", model})...); err != nil {
		return "", err
	}
	if r.built == nil {
		r.built = map[string]bool{}
	}
	r.built[engine] = true
	return engine, nil
}

// model is a folder under LLM_MODELS_ROOT or beside the definition, a path, or else a name on the hub.
func (c *Case) model() string {
	name := c.expand(c.Model)
	for _, root := range []string{input.Locate(os.Getenv("LLM_MODELS_ROOT")), c.dir} {
		if path := filepath.Join(root, name); root != "" && !filepath.IsAbs(name) && input.Exists(path) {
			return path
		}
	}
	return input.Locate(name)
}

func (c *Case) flags(s settings) (flags []string) {
	values := c.filled(s)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		flags = append(flags, "--"+name+"="+values[name])
	}
	return flags
}

// modelConfigs holds the parts of each model's config.pbtxt that aloft reads.
var modelConfigs = map[string]string{
	"preprocessing":    `backend: "python" input { name: "QUERY" }`,
	"tensorrt_llm":     `backend: "tensorrtllm"`,
	"postprocessing":   `backend: "python" input { name: "TOKENS_BATCH" }`,
	"tensorrt_llm_bls": `backend: "python" input { name: "text_input" } input { name: "max_tokens" }`,
	"ensemble": `platform: "ensemble" input { name: "text_input" }
ensemble_scheduling { step { model_name: "preprocessing" } step { model_name: "tensorrt_llm" } step { model_name: "postprocessing" } }`,
}

func (c *Case) configs(engine string) (map[string]string, error) {
	rows := c.expand(c.Repository.MaxBatchSize)
	if _, err := strconv.ParseUint(rows, 10, 31); err != nil && rows != "" {
		return nil, fmt.Errorf("the repository's max_batch_size is %q, and must be a whole number", rows)
	}
	configs := map[string]string{}
	for model, config := range modelConfigs {
		parameters := c.filled(c.Repository.Parameters[model])
		if rows != "" {
			config += "\nmax_batch_size: " + rows
		}
		if model == "tensorrt_llm" || model == "tensorrt_llm_bls" {
			config += fmt.Sprintf("\nmodel_transaction_policy { decoupled: %v }", c.isTrue(c.Repository.Decoupled))
		}
		if model == "tensorrt_llm" {
			parameters["gpt_model_path"] = engine
		}
		for _, key := range slices.Sorted(maps.Keys(parameters)) {
			config += fmt.Sprintf("\nparameters { key: %q value { string_value: %q } }", key, parameters[key])
		}
		configs[model] = config + "\n"
	}
	return configs, nil
}
