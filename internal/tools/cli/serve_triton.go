package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton"
	"github.com/aloft/aloft/internal/serve/triton/repository"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// tritonFlags are the flags of aloft serve for replacing a Triton server.
type tritonFlags struct {
	grpcPort, metricsPort, repository string
	engines                           []string
}

func (t *tritonFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&t.grpcPort, "grpc-port", "", "`port` for gRPC, or off (default: --port plus 1)")
	flags.StringVar(&t.metricsPort, "metrics-port", "", "a second `port` for /metrics, or off (default: --port plus 2)")
	flags.StringVar(&t.repository, "model-repository", "", "serve the Triton model repository in this `folder`, in place of MODEL")
	flags.StringArrayVar(&t.engines, "engine", nil, "`NAME=MODEL` gives a model of the repository other weights (may be repeated)")
}

// source returns the Triton models to serve: the repository's, or five default ones built on the first MODEL.
func (s *serveCommand) source(flags *pflag.FlagSet) (triton.Source, error) {
	if s.triton.repository == "" {
		if len(s.triton.engines) > 0 {
			return triton.Source{}, errors.New("--engine needs --model-repository")
		}
		for _, model := range s.models {
			if configs, _ := filepath.Glob(filepath.Join(model, "*", "config.pbtxt")); len(configs) > 0 {
				return triton.Source{}, fmt.Errorf("%s is a Triton repository: give it as --model-repository", model)
			}
		}
		models := repository.Default(s.ModelName)
		models[trtllm.Tokens].Options = s.engine.Options
		return triton.Source{Read: func() ([]repository.Model, error) { return models, nil }}, nil
	}
	switch {
	case len(s.models) > 0 || len(s.names) > 0:
		return triton.Source{}, errors.New("--model-repository names its own models: leave out MODEL and --served-model-name")
	case engine.Follows():
		return triton.Source{}, errors.New("--model-repository runs its ranks in one process: start it without a launcher")
	}
	weights := map[string]string{}
	for _, pair := range s.triton.engines {
		name, model, _ := strings.Cut(pair, "=")
		if weights[name] = model; model == "" {
			return triton.Source{}, fmt.Errorf("--engine is %q, and must be NAME=MODEL", pair)
		}
	}
	base := s.engine.Options
	if !flags.Changed("scheduler-policy") {
		base.Policy.Capacity = "" // for the repository to choose
	}
	source := triton.Source{
		Read: func() ([]repository.Model, error) { return repository.Read(s.triton.repository, base, weights) },
		Open: repository.Model.Opener,
	}
	models, err := source.Read()
	if err == nil { // for the requests that name no model
		s.ModelName = models[slices.IndexFunc(models, func(m repository.Model) bool { return m.Kind == trtllm.Tokens })].Name
	}
	return source, err
}

// sidePort returns the port for a flag that defaults to --port plus an offset, or "" for no port.
func (s *serveCommand) sidePort(given string, offset int) string {
	switch {
	case strings.EqualFold(given, "off"):
		return ""
	case s.port == 0:
		return cmp.Or(given, "0")
	}
	return cmp.Or(given, strconv.Itoa(int(s.port)+offset))
}

// listenAndRun opens the ports, and serves until ctx ends.
func (s *serveCommand) listenAndRun(ctx context.Context, server *serve.Server, service *triton.Service, load func(context.Context) error) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(s.host, strconv.Itoa(int(s.port))))
	if err != nil {
		return err
	}
	defer listener.Close()
	for i, side := range []struct {
		flag, port string
		add        func(net.Listener)
	}{{"--grpc-port", s.triton.grpcPort, service.AddGRPCPort}, {"--metrics-port", s.triton.metricsPort, server.AddMetricsPort}} {
		port := s.sidePort(side.port, 1+i)
		if port == "" {
			continue
		}
		listener, err := net.Listen("tcp", net.JoinHostPort(s.host, port))
		if err != nil {
			return fmt.Errorf("%w; give %s another port, or off", err, side.flag)
		}
		defer listener.Close()
		side.add(listener)
	}
	return server.Run(ctx, listener, load)
}
