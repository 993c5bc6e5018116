package triton

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
)

const (
	// maxControlBytes limits the messages that gRPC reads by itself, which are all but those of inference.
	maxControlBytes = 64 << 10
	// windowBytes is how far a client may send ahead of what a call has read. gRPC would let it grow to 16 MiB.
	windowBytes = 256 << 10
	// namesBytes is enough of a message to hold its model name and id, which encoders write first.
	namesBytes = 1024
)

// rawStream is gRPC's stream below its codec. RecvMsg would hold and decode a whole message before
// the budget could refuse it.
type rawStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// incoming is a message with the account that is charged for it, in ctx.
type incoming struct {
	*inference.ModelInferRequest
	ctx     context.Context
	release func()
	// refusal is set if the memory budget refused the message, which then has at most its model name and id.
	refusal error
}

// receive reads a call's next message. Any error ends the call, and io.EOF says that the client has sent its last.
func (s rpc) receive(ctx context.Context) (*incoming, error) {
	stream := grpc.ServerTransportStreamFromContext(ctx).(rawStream)
	var header [5]byte // whether the message is compressed, and its length
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return nil, err
	}
	payload := &payload{stream, int(binary.BigEndian.Uint32(header[1:]))}
	if payload.left > s.maxMessageBytes {
		return nil, serve.TooLarge(s.maxMessageBytes)
	}
	var message io.Reader = payload
	length := int64(payload.left)
	if header[0] != 0 {
		compressor := encoding.GetCompressor(stream.RecvCompress())
		if compressor == nil {
			return nil, status.Error(codes.Internal, "the message is compressed, and the call names no compression")
		}
		expanded, err := compressor.Decompress(payload)
		if err != nil {
			return nil, serve.Unreadable(err, "invalid_value", "the message cannot be decompressed")
		}
		message, length = expanded, -1
	}

	in := &incoming{ModelInferRequest: &inference.ModelInferRequest{}}
	in.ctx, in.release = s.server.Memory().Open(ctx)
	err := in.decode(message, length, s.maxMessageBytes)
	if _, tooLarge := errors.AsType[*budget.TooLargeError](err); tooLarge || errors.Is(err, budget.ErrFull) {
		in.refusal, err = err, nil
	}
	if err == nil {
		_, err = io.Copy(io.Discard, payload) // to reach the next message
	}
	if err != nil {
		in.release()
		return nil, serve.Unreadable(err, "invalid_value", "the message cannot be read")
	}
	return in, nil
}

func (in *incoming) decode(message io.Reader, length int64, limit int) error {
	buffered := bufio.NewReaderSize(message, namesBytes)
	start, _ := buffered.Peek(namesBytes) // a shorter message is fine, and ReadAll reports any other error
	var names inference.ModelInferRequest
	_ = proto.Unmarshal(start, &names) // which keeps the fields before the cut
	in.ModelName, in.Id = names.ModelName, names.Id

	if err := budget.Charge(in.ctx, serve.CallBytes); err != nil {
		return err
	}
	data, err := serve.ReadAll(in.ctx, buffered, length, limit)
	if err == nil {
		err = budget.Charge(in.ctx, decodedBytes(data, in.ProtoReflect().Descriptor()))
	}
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, in.ModelInferRequest)
}

// decodedBytes bounds what an encoded message decodes to, besides its text: two bytes can stand for a whole struct.
func decodedBytes(data []byte, message protoreflect.MessageDescriptor) (bytes int64) {
	for {
		number, typ, tagLength := protowire.ConsumeTag(data)
		if tagLength < 0 {
			return bytes
		}
		length := protowire.ConsumeFieldValue(number, typ, data[tagLength:])
		if length < 0 {
			return bytes
		}
		bytes += serve.ValueBytes
		if field := message.Fields().ByNumber(number); field != nil && typ == protowire.BytesType {
			switch inner, _ := protowire.ConsumeBytes(data[tagLength:]); {
			case field.Message() != nil:
				bytes += decodedBytes(inner, field.Message())
			case field.IsPacked(): // where a byte can be a number of 64 bits
				bytes += 8 * int64(len(inner))
			}
		}
		data = data[tagLength+length:]
	}
}

// payload reads the rest of one message.
type payload struct {
	stream rawStream
	left   int
}

func (p *payload) Read(into []byte) (int, error) {
	if p.left == 0 {
		return 0, io.EOF
	}
	data, err := p.stream.Read(min(len(into), p.left, windowBytes))
	if errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	defer data.Free()
	p.left -= data.Len()
	return data.CopyTo(into), nil
}
