package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/anthropic"
	"github.com/aloft/aloft/internal/serve/openai"
	"github.com/aloft/aloft/internal/serve/triton"
	"github.com/aloft/aloft/internal/serve/web"
)

type serveCommand struct {
	serve.Config
	engine     engineFlags
	triton     tritonFlags
	host, file string
	// names has what clients call each of the models.
	models, names []string
	needless      []needlessFlag
	port          uint16
}

func newServe() *cobra.Command { return new(serveCommand).command() }

func (s *serveCommand) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve MODEL...",
		Short: "Serve models over OpenAI's, Anthropic's and Triton's APIs",
		Long: `Serve models over OpenAI's, Anthropic's and Triton's APIs, with probes, metrics and a web page.
Several models share the memory and the flags, and a request chooses one by its name.

A flag that is not given is read from its variable, such as ALOFT_MAX_BATCH_SIZE, and then from
the --config file. SIGTERM drains the server, and Ctrl-C stops it at once.`,
		Example: "  aloft serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8000",
		RunE:    s.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&s.models, "model", nil, "MODEL, for a variable or a file to give")
	flags.StringVar(&s.file, "config", "", "YAML `file` with these flags' names for keys")
	flags.StringVar(&s.host, "host", "127.0.0.1", "address to listen on; 0.0.0.0 is all of them")
	flags.Uint16Var(&s.port, "port", 8000, "`port` to listen on; 0 takes a free one")
	flags.StringArrayVar(&s.names, "served-model-name", nil, "the `name` that clients give a model, once for each (default: MODEL)")
	flags.StringVar(&s.engine.Tokenizer, "tokenizer", "", "take the tokenizer and chat template from this `folder`")
	flags.StringArrayVar(&s.Keys, "api-key", nil, "a `key` that clients must send (may be repeated)")
	flags.StringArrayVar(&s.AllowedHosts, "allowed-host", nil, "a proxy's `name` that a server on loopback answers to without a key, or * (may be repeated)")
	flags.StringArrayVar(&s.AllowedOrigins, "allowed-origins", nil, "the `origins` whose pages may call the server from a browser, with commas between them, or *")
	flags.DurationVar(&s.ResponseTTL, "response-ttl", 24*time.Hour, "how long a response of /v1/responses is stored in memory; 0 stores none")
	flags.StringVar(&s.TLSCert, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	flags.StringVar(&s.TLSKey, "tls-key", "", "PEM `file` with the certificate's private key")
	flags.DurationVar(&s.DrainDelay, "drain-delay", 5*time.Second, "how long to keep admitting after SIGTERM")
	flags.DurationVar(&s.DrainTimeout, "drain-timeout", 20*time.Second, "how long open requests may take after that")
	flags.DurationVar(&s.StallTimeout, "stall-timeout", 5*time.Minute, "exit when one step of the engine takes longer")
	addLoRAFlags(flags, &s.engine.LoRA)
	flags.StringVar(&s.engine.LoRA.Root, "lora-root", "", "let clients load adapters from this `folder`, and unload any")
	s.triton.add(flags)
	s.engine.add(flags)
	s.engine.addSpeculation(flags)
	s.addTrtllmFlags(flags)
	s.addVLLMFlags(flags)

	queue := flags.Lookup("max-queue-size")
	s.engine.MaxQueueSize = serve.DefaultQueueSize
	queue.Usage, queue.DefValue = "requests that may wait; 0 is any number", queue.Value.String()

	// Most chat requests set no max_tokens. If each reserved KV cache for the whole context, few could run at once.
	s.engine.Policy.Capacity = sched.MaxUtilization
	flags.Lookup("scheduler-policy").Usage = "max-utilization (default), guaranteed-no-evict or static-batch"
	return cmd
}

// settle fills in unset flags from the environment and the config file.
func (s *serveCommand) settle(cmd *cobra.Command, args []string) error {
	flags := cmd.Flags()
	if len(args) > 0 && flags.Changed("model") {
		return errors.New("give MODEL or --model, not both")
	}
	for _, model := range args {
		if err := flags.Set("model", model); err != nil {
			return err
		}
	}
	if err := setFromEnvironment(flags); err != nil {
		return err
	}
	if s.file != "" {
		if err := setFromFile(flags, s.file); err != nil {
			return err
		}
	}
	if s.models = slices.DeleteFunc(s.models, isEmpty); len(s.models) == 0 && s.triton.repository == "" {
		return fmt.Errorf("no model is given; usage: %s", cmd.UseLine())
	}
	s.Log = newJSONLog(cmd.ErrOrStderr(), s.engine.logLevel)
	logNeedlessFlags(s.needless, s.Log)
	if s.triton.repository != "" {
		return nil
	}
	return s.settleModels(flags)
}

func (s *serveCommand) run(cmd *cobra.Command, args []string) error {
	// The server must keep serving, and be able to exit, even if the log's reader stalls or closes.
	surviveClosedOutput()
	cmd.Root().SetErr(&logQueue{output: cmd.ErrOrStderr()})
	if err := s.settle(cmd, args); err != nil {
		return err
	}
	source, err := s.source(cmd.Flags())
	if err != nil {
		return err
	}
	if engine.Follows() {
		return follow(cmd, &s.engine, s.models[0])
	}
	s.AllowedHosts = append(s.AllowedHosts, s.host)
	server, err := serve.New(s.Config)
	if err != nil {
		return err
	}
	openai.Mount(server)
	anthropic.Mount(server)
	web.Mount(server)
	service, err := triton.Mount(server, source)
	if err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM)
	defer stop()
	if s.triton.repository != "" {
		return s.listenAndRun(ctx, server, service, service.LoadAll)
	}
	return s.listenAndRun(ctx, server, service, func(ctx context.Context) error { return s.loadModels(ctx, cmd, server) })
}
