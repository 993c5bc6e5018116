package triton

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// maxStreamRequests bounds the answers that can pile up for a client that sends and does not read.
const maxStreamRequests = 2 * serve.DefaultQueueSize

var errClosing = serve.Refuse(http.StatusServiceUnavailable, "draining", "the server is stopping, and takes no more requests on this stream")

// inferOnce handles the unary call ModelInfer.
func (s rpc) inferOnce(transport grpc.ServerStream) error {
	ctx, end := context.WithCancelCause(transport.Context())
	defer end(nil)
	message, err := s.receive(ctx)
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Internal, "the call has no request")
	} else if err != nil {
		return err
	}
	stream := s.newStream(transport, end)
	return s.infer(message, &Request{}, func(outputs []tensor.Tensor, _ bool) error {
		response, err := responseTo(message, outputs)
		if err != nil {
			return err
		}
		return stream.write(response)
	})
}

// ModelStreamInfer runs a stream's requests side by side. They finish even if the client has closed
// its half, or the server drains.
func (s rpc) ModelStreamInfer(transport inference.GRPCInferenceService_ModelStreamInferServer) error {
	var open errgroup.Group
	open.SetLimit(maxStreamRequests)
	ctx, end := context.WithCancelCause(transport.Context())
	defer end(nil)
	stream := s.newStream(transport, end)
	failWithStatus := strings.EqualFold(header(ctx, "triton_grpc_error"), "true")
	closing, finished := s.closing.Done(), make(chan error, 1)
	for messages := s.receiveAll(ctx, end); ; {
		select {
		case message, more := <-messages:
			if !more {
				return errors.Join(open.Wait(), context.Cause(ctx))
			}
			if closing == nil { // draining: refuse at once and keep the stream open, so the client can retry elsewhere
				stream.report(message, s.infer(message, &Request{late: true}, stream.sender(message)))
				continue
			}
			// The loop waits until this request is queued, so that a later stop request cannot overtake it.
			queued, signal := context.WithCancel(ctx)
			open.Go(func() error {
				defer signal()
				if err := s.infer(message, &Request{Decoupled: true, Queued: signal}, stream.sender(message)); err != nil && failWithStatus {
					end(err)
				} else {
					stream.report(message, err)
				}
				return nil
			})
			<-queued.Done()
		case <-ctx.Done():
			return errors.Join(open.Wait(), context.Cause(ctx))
		case <-closing:
			closing = nil
			go func() { finished <- open.Wait() }()
		case err := <-finished:
			return errors.Join(err, errClosing)
		}
	}
}

// receiveAll reads in a goroutine, since only the end of the call interrupts a read.
func (s rpc) receiveAll(ctx context.Context, end func(error)) <-chan *incoming {
	messages := make(chan *incoming)
	go func() {
		defer close(messages)
		for ctx.Err() == nil {
			message, err := s.receive(ctx)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					end(err)
				}
				return
			}
			select {
			case messages <- message:
			case <-ctx.Done():
				message.release()
			}
		}
	}()
	return messages
}

// stream is the sending half of a call.
type stream struct {
	sending      *semaphore.Weighted
	transport    grpc.ServerStream
	writeTimeout time.Duration
	// unread is the timer of a write. If it fires, the client has stopped reading. It then cancels the client's
	// requests, which would hold up an unload, and ends heard, which drops the responses that wait to be sent.
	unread *time.Timer
	heard  context.Context
}

func (s rpc) newStream(transport grpc.ServerStream, end func(error)) *stream {
	heard, giveUp := context.WithCancel(context.Background())
	unread := time.AfterFunc(s.writeTimeout, func() {
		end(context.Canceled)
		giveUp()
	})
	unread.Stop()
	return &stream{sending: semaphore.NewWeighted(1), transport: transport, writeTimeout: s.writeTimeout, unread: unread, heard: heard}
}

func (s *stream) sender(message *incoming) func([]tensor.Tensor, bool) error {
	return func(outputs []tensor.Tensor, final bool) error {
		response, err := responseTo(message, outputs)
		if err != nil {
			return err
		}
		return s.send(response, final, "")
	}
}

// report tells the client of a request's error, if it has one.
func (s *stream) report(message *incoming, err error) {
	if err == nil {
		return
	}
	response, _ := responseTo(message, nil) // which has nothing to encode
	_ = s.send(response, true, err.Error()) // nobody is left to tell if this fails
}

func (s *stream) send(response *inference.ModelInferResponse, final bool, failure string) error {
	response.Parameters = map[string]*inference.InferParameter{
		"triton_final_response": {ParameterChoice: &inference.InferParameter_BoolParam{BoolParam: final}},
	}
	return s.write(&inference.ModelStreamInferResponse{InferResponse: response, ErrorMessage: failure})
}

// write returns only once nearly all of a message has been sent, so its request stays charged for it until then.
func (s *stream) write(message proto.Message) error {
	if err := s.sending.Acquire(s.heard, 1); err != nil {
		return err
	}
	defer s.sending.Release(1)
	s.unread.Reset(s.writeTimeout)
	defer s.unread.Stop()
	long := proto.Size(message) > windowBytes
	err := s.transport.SendMsg(message)
	if err == nil && long {
		// SendMsg only queues a message, but first waits for the earlier ones. Sending an empty PreparedMsg, which
		// puts no bytes on the wire, therefore waits for the long message.
		err = s.transport.SendMsg(&grpc.PreparedMsg{})
	}
	if err != nil {
		return context.Canceled
	}
	return nil
}

// infer completes a request from a message, answers it, and refunds its account.
func (s rpc) infer(message *incoming, r *Request, send func([]tensor.Tensor, bool) error) error {
	defer message.release()
	ctx, cancel := context.WithCancel(message.ctx) // which ends the rows if the answer fails
	defer cancel()
	method, _ := grpc.Method(ctx)
	client, _ := peer.FromContext(ctx)
	return s.server.Handle(ctx, method, client.Addr.String(), func(c *serve.Call) error {
		if message.refusal != nil {
			return serve.AsError(message.refusal)
		}
		release, err := serve.HoldConnection(client.LocalAddr)
		if err != nil {
			return err
		}
		defer release()
		r.Model, r.Version, r.ID = message.ModelName, message.ModelVersion, message.Id
		raw := message.RawInputContents
		if len(raw) > 0 && len(raw) != len(message.Inputs) {
			return serve.Invalid("invalid_value", "raw_input_contents", "has %d entries for %d inputs", len(raw), len(message.Inputs))
		}
		for i, in := range message.Inputs {
			err := s.addInput(r, tensor.Tensor{Name: in.Name, Type: tensor.Type(in.Datatype), Shape: in.Shape}, func(t *tensor.Tensor) error {
				if len(raw) > 0 {
					return t.DecodeBinary(raw[i])
				}
				return setContents(t, in.Contents)
			})
			if err != nil {
				return err
			}
		}
		for _, out := range message.Outputs {
			r.Outputs = append(r.Outputs, out.Name)
		}
		return s.Infer(c, r, send)
	})
}

func setContents(t *tensor.Tensor, contents *inference.InferTensorContents) error {
	switch t.Type {
	case tensor.Bool:
		t.Values = contents.GetBoolContents()
	case tensor.Int32:
		t.Values = contents.GetIntContents()
	case tensor.Uint64:
		t.Values = contents.GetUint64Contents()
	case tensor.FP32:
		t.Values = contents.GetFp32Contents()
	case tensor.FP16:
		return errors.New("is FP16, which must come in raw_input_contents")
	case tensor.Bytes:
		var texts []string
		for _, text := range contents.GetBytesContents() {
			texts = append(texts, string(text))
		}
		t.Values = texts
	default:
		return fmt.Errorf("has the datatype %.16q, which no input has", t.Type)
	}
	return nil
}

func responseTo(message *incoming, outputs []tensor.Tensor) (*inference.ModelInferResponse, error) {
	response := &inference.ModelInferResponse{ModelName: message.ModelName, ModelVersion: version, Id: message.Id}
	for _, t := range outputs {
		data, err := t.AppendBinary(nil)
		if err != nil {
			return nil, err
		}
		response.Outputs = append(response.Outputs, &inference.ModelInferResponse_InferOutputTensor{Name: t.Name, Datatype: string(t.Type), Shape: t.Shape})
		response.RawOutputContents = append(response.RawOutputContents, data)
	}
	return response, nil
}
