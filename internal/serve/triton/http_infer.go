package triton

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"

	"google.golang.org/grpc/encoding"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// jsonLength is the header that says where a body's JSON ends and its binary tensors begin.
const jsonLength = "Inference-Header-Content-Length"

type inferRequest struct {
	ID         string
	Inputs     []wireTensor[json.RawMessage]
	Outputs    []wireTensor[any]
	Parameters struct {
		Binary bool `json:"binary_data_output"`
	}
}

type inferResponse struct {
	Model   string            `json:"model_name"`
	Version string            `json:"model_version"`
	ID      string            `json:"id,omitempty"`
	Outputs []wireTensor[any] `json:"outputs"`
}

type wireTensor[Data any] struct {
	Name       string      `json:"name"`
	Type       tensor.Type `json:"datatype"`
	Shape      []int64     `json:"shape"`
	Data       Data        `json:"data,omitempty"`
	Parameters struct {
		Size   *int  `json:"binary_data_size,omitempty"`
		Binary *bool `json:"binary_data,omitempty"`
	} `json:"parameters,omitzero"`
}

func (s *Service) inferHTTP(c *serve.Call, name, version string) error {
	body, err := readBody(c, s.maxMessageBytes)
	if err != nil {
		return err
	}
	var wire inferRequest
	r := &Request{Model: name, Version: version, streamsOut: true}
	if err := s.decodeInfer(c, r, &wire, body, c.Request.Header.Get(jsonLength)); err != nil {
		return err
	}
	return s.Infer(c, r, func(outputs []tensor.Tensor, _ bool) error { return wire.answer(c, name, outputs) })
}

func (s *Service) decodeInfer(c *serve.Call, r *Request, wire *inferRequest, body []byte, length string) error {
	end, err := strconv.Atoi(cmp.Or(length, strconv.Itoa(len(body))))
	if err != nil || end < 0 || end > len(body) {
		return serve.Invalid("invalid_value", jsonLength, "is %.40q, and the body has %d bytes", length, len(body))
	}
	if end > serve.MaxBodyBytes { // only binary tensors may take more
		return serve.TooLarge(serve.MaxBodyBytes)
	}
	if err := decodeJSON(c, body[:end], wire); err != nil {
		return err
	}
	binary := bytes.NewBuffer(body[end:])
	for _, in := range wire.Inputs {
		err := s.addInput(r, tensor.Tensor{Name: in.Name, Type: in.Type, Shape: in.Shape}, func(t *tensor.Tensor) error {
			size := in.Parameters.Size
			if size == nil {
				return t.DecodeJSON(in.Data)
			}
			if *size < 0 || *size > binary.Len() {
				return fmt.Errorf("has a binary_data_size of %d, and %d bytes are left", *size, binary.Len())
			}
			return t.DecodeBinary(binary.Next(*size))
		})
		if err != nil {
			return err
		}
	}
	if binary.Len() > 0 {
		return serve.Invalid("invalid_value", "binary_data_size", "leaves %d bytes of the body to no input", binary.Len())
	}
	r.ID = wire.ID
	for _, out := range wire.Outputs {
		r.Outputs = append(r.Outputs, out.Name)
	}
	return nil
}

func (r *inferRequest) wantsBinary(name string) bool {
	for _, out := range r.Outputs {
		if out.Name == name && out.Parameters.Binary != nil {
			return *out.Parameters.Binary
		}
	}
	return r.Parameters.Binary
}

func (r *inferRequest) answer(c *serve.Call, model string, outputs []tensor.Tensor) error {
	response := inferResponse{Model: model, Version: version, ID: r.ID, Outputs: []wireTensor[any]{}}
	var binary []tensor.Tensor
	for _, t := range outputs {
		out := wireTensor[any]{Name: t.Name, Type: t.Type, Shape: t.Shape}
		if r.wantsBinary(t.Name) {
			out.Parameters.Size, binary = new(t.BinarySize()), append(binary, t)
		} else {
			out.Data = jsonArray(t)
		}
		response.Outputs = append(response.Outputs, out)
	}
	contentType := "application/json"
	if binary != nil {
		// The length of the JSON goes in a header, and the text may be too long to keep until then.
		var length byteCount
		if err := serve.WriteJSON(&length, &response); err != nil {
			return err
		}
		c.Header().Set(jsonLength, strconv.Itoa(int(length)))
		contentType = "application/octet-stream"
	}
	return writeBody(c, contentType, func(w io.Writer) error {
		if err := serve.WriteJSON(w, &response); err != nil {
			return err
		}
		for _, t := range binary {
			if err := t.WriteBinary(w); err != nil {
				return err
			}
		}
		return nil
	})
}

type byteCount int

func (n *byteCount) Write(data []byte) (int, error) {
	*n += byteCount(len(data))
	return len(data), nil
}

// jsonArray keeps an empty tensor from being null.
func jsonArray(t tensor.Tensor) any {
	if t.Len() == 0 {
		return []any{}
	}
	return t.Values
}

// readBody undoes any compression. The limit on a body holds both before and after.
func readBody(c *serve.Call, limit int) ([]byte, error) {
	body, err := c.ReadBody(limit)
	if err != nil {
		return nil, err
	}
	var expanded io.Reader
	switch name := strings.ToLower(c.Request.Header.Get("Content-Encoding")); name {
	case "", "identity":
		return body, nil
	case "gzip":
		expanded, err = gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		expanded, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return nil, serve.Invalid("invalid_value", "Content-Encoding", "is %.40q, and must be gzip or deflate", name)
	}
	if err == nil {
		body, err = serve.ReadAll(c.Request.Context(), expanded, -1, limit)
	}
	if err != nil {
		return nil, serve.Unreadable(err, "invalid_value", "the body cannot be decompressed")
	}
	return body, nil
}

// compressorBytes is the state of one of Go's deflate writers.
const compressorBytes = 1 << 20

// writeBody compresses for a client that accepts exactly one of the two encodings, as Triton's do.
func writeBody(c *serve.Call, contentType string, write func(io.Writer) error) error {
	name := c.Request.Header.Get("Accept-Encoding")
	compressor := encoding.GetCompressor(name)
	if compressor == nil || budget.Charge(c.Request.Context(), compressorBytes) != nil { // the client accepts plain text too
		return c.Send(contentType, write)
	}
	c.Header().Set("Content-Encoding", name)
	return c.Send(contentType, func(w io.Writer) error {
		compressed, err := compressor.Compress(w)
		if err != nil {
			return err
		}
		return cmp.Or(write(compressed), compressed.Close())
	})
}
