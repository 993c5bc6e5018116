"""Drives a server with NVIDIA's tritonclient, and compares its answers with those of aloft run."""

import json
import queue
import subprocess
import sys
import time
import urllib.request
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ALOFT, MODEL, HTTP, GRPC, METRICS = sys.argv[1:]
KEY = {"authorization": "Bearer sesame"}
PROMPT, OTHER, LENGTH = "The quick brown fox jumps over the", "hello", 10
http, grpc = httpclient.InferenceServerClient(HTTP), grpcclient.InferenceServerClient(GRPC)


def run(*changes: dict[str, Any]) -> list[Any]:
    lines = "\n".join(json.dumps({"prompt": PROMPT, "max_tokens": LENGTH, "ignore_eos": True} | c) for c in changes)
    command = [ALOFT, "run", MODEL, "--raw", "--json", "--device=cpu", "--kv-cache-tokens=4096", "--input=-"]
    output = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def tensors(client: Any, values: dict[str, Any], **options: Any) -> list[Any]:
    """A plain value becomes one row, and an array stays as it is."""
    inputs = []
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            value = np.array([value if isinstance(value, list) else [value]])
            value = value.astype({"i": np.int32, "f": np.float32, "U": object, "b": bool}[value.dtype.kind])
        inputs.append(client.InferInput(name, list(value.shape), np_to_triton_dtype(value.dtype)))
        inputs[-1].set_data_from_numpy(value, **options)
    return inputs


def each_way(model: str, values: dict[str, Any]) -> list[Any]:
    squeezed = {"request_compression_algorithm": "gzip", "response_compression_algorithm": "deflate"}
    return [  # the HTTP client writes into the headers that it is given
        http.infer(model, tensors(httpclient, values), headers=dict(KEY)),
        http.infer(model, tensors(httpclient, values, binary_data=False), headers=dict(KEY), **squeezed),
        grpc.infer(model, tensors(grpcclient, values), headers=KEY, compression_algorithm="deflate"),
    ]


def stream(model: str, *requests: dict[str, Any]) -> list[Any]:
    """Half-closes the stream and then collects, as the original backend's clients do."""
    results: list[Any] = []
    grpc.start_stream(lambda result, error: results.append(error or result), headers=KEY)
    for values in requests:
        grpc.async_stream_infer(model, tensors(grpcclient, values), request_id="r", enable_empty_final_response=True)
    grpc.stop_stream()
    finals = [r.get_response().parameters["triton_final_response"].bool_param for r in results]
    assert finals[-1] and sum(finals) == len(requests), finals
    return [r for r in results if r.get_response().outputs]


def texts(result: Any, name: str = "text_output") -> list[str]:
    return [text.decode() for text in result.as_numpy(name)]


def ids(results: list[Any]) -> list[int]:
    return [token for r in results for token in r.as_numpy("output_ids")[0, 0].tolist()]


plain, other, sampled, beams, word = run(
    {"logprobs": True, "context_logits": True},
    {"prompt": OTHER},
    {"top_k": 40, "temperature": 1.5, "seed": 11},
    {"beam_width": 3, "n": 3, "early_stopping": True},
    {"prompt": " dog"},
)
prompt, tokens = plain["prompt_ids"], plain["output_ids"]
text = {"text_input": PROMPT, "max_tokens": LENGTH, "end_id": -1, "exclude_input_in_output": True}
raw = {"input_ids": prompt, "input_lengths": len(prompt), "request_output_len": LENGTH, "exclude_input_in_output": True}
first = texts(each_way("ensemble", text | {"max_tokens": 1})[0])[0]
bias = {token: 50.0 * word["prompt_ids"].count(token) for token in word["prompt_ids"]}
banned, biased = run({"bad_word_ids": [tokens[:1]]}, {"logit_bias": bias})

# What describes the server.
assert http.is_server_live() and http.is_server_ready() and grpc.is_server_ready()
assert not http.is_model_ready("ensemble") and http.is_model_ready("ensemble", headers=KEY)
assert len(http.get_model_repository_index(headers=KEY)) == len(grpc.get_model_repository_index(KEY).models) == 5
described = {"name": "text_input", "datatype": "BYTES", "shape": [-1, 1]}
assert described in http.get_model_metadata("ensemble", headers=KEY)["inputs"]
assert http.get_model_config("tensorrt_llm", headers=KEY)["input"][0]["dims"] == [-1]
assert grpc.get_model_config("tensorrt_llm", headers=KEY).config.model_transaction_policy.decoupled

# Text.
for model in ("ensemble", "tensorrt_llm_bls"):
    for change, want in (
        ({}, [plain["text"]]),
        ({"exclude_input_in_output": False}, [PROMPT + plain["text"]]),
        ({"top_k": 40, "temperature": 1.5, "random_seed": np.array([[11]], np.uint64)}, [sampled["text"]]),
        ({"stop_words": ["", first]}, [first]),
        ({"bad_words": [first]}, [banned["text"]]),
        ({"embedding_bias_words": [" dog"], "embedding_bias_weights": [50.0]}, [biased["text"]]),
        ({"beam_width": 3}, [beam["text"] for beam in beams["outputs"]]),
    ):
        for result in each_way(model, text | change):
            assert texts(result) == want, (model, change, texts(result), want)
    assert "".join(texts(r)[0] for r in stream(model, text | {"stream": True})) == plain["text"]

# Tokens, scores and measures.
flags = dict.fromkeys(("return_log_probs", "return_context_logits", "return_generation_logits"), True)
for result in each_way("tensorrt_llm", raw | flags | {"return_perf_metrics": True}):
    assert ids([result]) == tokens and result.as_numpy("sequence_length").tolist() == [[LENGTH]]
    np.testing.assert_allclose(result.as_numpy("output_log_probs"), [[plain["logprobs"]]], rtol=1e-6)
    np.testing.assert_allclose(result.as_numpy("cum_log_probs"), [[plain["cum_logprob"]]], rtol=1e-6)
    assert result.as_numpy("generation_logits").argmax(-1).tolist() == [[tokens]]
    context = result.as_numpy("context_logits")
    assert context.shape[:2] == (1, len(prompt)) and context[0, -1].argmax() == tokens[0]
    assert 0 < result.as_numpy("arrival_time_ns")[0, 0] < result.as_numpy("last_token_time_ns")[0, 0]
assert ids(stream("tensorrt_llm", raw | {"streaming": True})) == tokens
assert ids(stream("tensorrt_llm", raw | {"end_id": tokens[3]})) == tokens[: tokens.index(tokens[3])]

# The three steps by hand, on two rows.
rows = {
    "QUERY": np.array([[PROMPT], [OTHER]], object),
    "REQUEST_OUTPUT_LEN": np.full((2, 1), LENGTH, np.int32),
    "BAD_WORDS_DICT": np.array([[first], [""]], object),
}
before = each_way("preprocessing", rows)[2]
steps = {"input_ids": "INPUT_ID", "input_lengths": "REQUEST_INPUT_LEN", "request_output_len": "REQUEST_OUTPUT_LEN"}
steps |= {"bad_words_list": "BAD_WORDS_IDS", "stop_words_list": "STOP_WORDS_IDS", "embedding_bias": "EMBEDDING_BIAS"}
batch = {name: before.as_numpy(output) for name, output in steps.items()}
streamed = stream("tensorrt_llm", batch | {"streaming": np.full((2, 1), True)})
for row, alone in enumerate((banned, other)):
    assert ids([r for r in streamed if r.as_numpy("batch_index")[0, 0] == row]) == alone["output_ids"]
whole = each_way("tensorrt_llm", batch)[0]
beam_rows = {"TOKENS_BATCH": whole.as_numpy("output_ids"), "SEQUENCE_LENGTH": whole.as_numpy("sequence_length")}
for result in each_way("postprocessing", beam_rows):
    assert texts(result, "OUTPUT") == [PROMPT + banned["text"], OTHER + other["text"]]

# Cancellation by stop, and by the transport. The small model can finish first, so that is tried until it does not.
long = raw | {"request_output_len": 230, "streaming": True}
assert any(len(ids(stream("tensorrt_llm", long, raw | {"stop": True}))) < 230 for _ in range(50))


def cancelled() -> bool:
    results: queue.Queue[Any] = queue.Queue()
    grpc.start_stream(lambda result, error: results.put(error or result), headers=KEY)
    for _ in range(8):
        grpc.async_stream_infer("tensorrt_llm", tensors(grpcclient, long))
    results.get()
    grpc.stop_stream(cancel_requests=True)
    time.sleep(0.2)
    page = urllib.request.urlopen(f"http://{METRICS}/metrics").read().decode()
    return 'failure{model="tensorrt_llm",reason="CANCELED",version="1"} 0' not in page


assert any(cancelled() for _ in range(50))

# Unloading and loading.
grpc.unload_model("tensorrt_llm", headers=KEY)
try:
    each_way("ensemble", text)
    raise AssertionError("an unloaded model answered")
except InferenceServerException as error:
    assert error.status() == "503" and "not loaded" in error.message()
http.load_model("tensorrt_llm", headers=KEY)
assert texts(each_way("ensemble", text)[0]) == [plain["text"]]
assert http.get_inference_statistics("postprocessing", headers=KEY)["model_stats"][0]["inference_count"] > 0
