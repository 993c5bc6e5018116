// Package inference holds the messages and the service of KServe v2, as Triton extends it.
//
// It is the unedited output of protoc-gen-go and protoc-gen-go-grpc for grpc_service.proto and
// model_config.proto of github.com/triton-inference-server/common at 83adf7c. Each file carries
// NVIDIA's licence.
package inference
