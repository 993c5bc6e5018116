package triton

import (
	"cmp"
	"context"
	"net/http"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// rpc implements the gRPC service. The HTTP routes that run no model call it too.
type rpc struct {
	inference.UnimplementedGRPCInferenceServiceServer
	*Service
	// closing ends when the port stops taking requests.
	closing context.Context
}

func (s rpc) ServerLive(context.Context, *inference.ServerLiveRequest) (*inference.ServerLiveResponse, error) {
	return &inference.ServerLiveResponse{Live: s.server.Live() == nil}, nil
}

func (s rpc) ServerReady(context.Context, *inference.ServerReadyRequest) (*inference.ServerReadyResponse, error) {
	return &inference.ServerReadyResponse{Ready: s.server.Ready() == nil}, nil
}

func (s rpc) ModelReady(_ context.Context, r *inference.ModelReadyRequest) (*inference.ModelReadyResponse, error) {
	return &inference.ModelReadyResponse{Ready: s.ready(r.Name, r.Version) == nil}, nil
}

func (rpc) ServerMetadata(context.Context, *inference.ServerMetadataRequest) (*inference.ServerMetadataResponse, error) {
	return &inference.ServerMetadataResponse{
		Name: "aloft", Version: engine.Version(),
		Extensions: []string{"model_repository", "model_configuration", "binary_tensor_data", "statistics"},
	}, nil
}

func (s rpc) ModelMetadata(_ context.Context, r *inference.ModelMetadataRequest) (*inference.ModelMetadataResponse, error) {
	p, err := s.pipeline(r.Name, r.Version, s.server.Model)
	if err != nil {
		return nil, err
	}
	describe := func(specs []trtllm.Spec) (list []*inference.ModelMetadataResponse_TensorMetadata) {
		for _, spec := range specs {
			list = append(list, &inference.ModelMetadataResponse_TensorMetadata{Name: spec.Name, Datatype: string(spec.Type), Shape: spec.Shape()})
		}
		return list
	}
	return &inference.ModelMetadataResponse{
		Name: p.Name, Versions: []string{version}, Platform: platforms[p.Kind], Inputs: describe(p.Inputs()), Outputs: describe(p.Outputs()),
	}, nil
}

var platforms = [...]string{
	trtllm.Ensemble: "ensemble", trtllm.BLS: "python", trtllm.Tokens: "tensorrtllm", trtllm.Preprocessing: "python", trtllm.Postprocessing: "python",
}

func (s rpc) ModelConfig(_ context.Context, r *inference.ModelConfigRequest) (*inference.ModelConfigResponse, error) {
	p, err := s.pipeline(r.Name, r.Version, s.server.Model)
	if err != nil {
		return nil, err
	}
	config := &inference.ModelConfig{
		Name: p.Name, MaxBatchSize: int32(cmp.Or(p.MaxRows, p.weights.Info.MaxBatchSize)), Parameters: p.Parameters,
		ModelTransactionPolicy: &inference.ModelTransactionPolicy{Decoupled: p.Decoupled},
	}
	for _, in := range p.Inputs() {
		config.Input = append(config.Input, &inference.ModelInput{Name: in.Name, DataType: dataTypes[in.Type], Dims: in.Dims, Optional: !in.Required})
	}
	for _, out := range p.Outputs() {
		config.Output = append(config.Output, &inference.ModelOutput{Name: out.Name, DataType: dataTypes[out.Type], Dims: out.Dims})
	}
	if p.Kind != trtllm.Ensemble {
		config.Backend = platforms[p.Kind]
		return &inference.ModelConfigResponse{Config: config}, nil
	}
	ensemble := &inference.ModelEnsembling{}
	for _, step := range p.Steps {
		ensemble.Step = append(ensemble.Step, &inference.ModelEnsembling_Step{ModelName: step, ModelVersion: -1})
	}
	config.Platform, config.SchedulingChoice = platforms[p.Kind], &inference.ModelConfig_EnsembleScheduling{EnsembleScheduling: ensemble}
	return &inference.ModelConfigResponse{Config: config}, nil
}

var dataTypes = map[tensor.Type]inference.DataType{
	tensor.Bool: inference.DataType_TYPE_BOOL, tensor.Int32: inference.DataType_TYPE_INT32, tensor.Int64: inference.DataType_TYPE_INT64,
	tensor.FP16:   inference.DataType_TYPE_FP16,
	tensor.Uint64: inference.DataType_TYPE_UINT64, tensor.FP32: inference.DataType_TYPE_FP32, tensor.Bytes: inference.DataType_TYPE_STRING,
}

func (s rpc) ModelStatistics(_ context.Context, r *inference.ModelStatisticsRequest) (*inference.ModelStatisticsResponse, error) {
	models := s.list()
	if r.Name != "" {
		m, err := s.find(r.Name, r.Version)
		if err != nil {
			return nil, err
		}
		models = []*model{m}
	}
	response := &inference.ModelStatisticsResponse{}
	for _, m := range models {
		response.ModelStats = append(response.ModelStats, m.statistics())
	}
	return response, nil
}

func (s rpc) RepositoryIndex(_ context.Context, r *inference.RepositoryIndexRequest) (*inference.RepositoryIndexResponse, error) {
	response := &inference.RepositoryIndexResponse{}
	for _, m := range s.list() {
		entry := &inference.RepositoryIndexResponse_ModelIndex{Name: m.name, Version: version, State: "READY"}
		if err := s.ready(m.name, ""); err != nil {
			if r.Ready {
				continue
			}
			entry.State, entry.Reason = "UNAVAILABLE", err.Error()
		}
		response.Models = append(response.Models, entry)
	}
	return response, nil
}

var (
	errDependents = serve.Refuse(http.StatusNotImplemented, "unsupported", "unload_dependents is not supported: unload each model by name")
	errOverride   = serve.Refuse(http.StatusNotImplemented, "unsupported", "a load takes no parameters: its configuration and files come from the repository")
)

func (s rpc) RepositoryModelLoad(ctx context.Context, r *inference.RepositoryModelLoadRequest) (*inference.RepositoryModelLoadResponse, error) {
	if len(r.Parameters) > 0 {
		return nil, errOverride
	}
	return &inference.RepositoryModelLoadResponse{}, s.load(ctx, r.ModelName)
}

func (s rpc) RepositoryModelUnload(_ context.Context, r *inference.RepositoryModelUnloadRequest) (*inference.RepositoryModelUnloadResponse, error) {
	if r.Parameters["unload_dependents"].GetBoolParam() {
		return nil, errDependents
	}
	return &inference.RepositoryModelUnloadResponse{}, s.unload(r.ModelName)
}
