"""Uses adapters through the openai package and tritonclient, and compares the logits with PEFT's."""

import base64
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import openai
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

URL, GRPC = sys.argv[1:]
ANSWERS = {
    a["adapter"]: a for a in json.loads(Path("../../internal/runtime/engine/testdata/adapters.json").read_text())
}
TOKENS = ANSWERS["llama-qv"]["tokens"]
http, grpc = httpclient.InferenceServerClient(URL.removeprefix("http://")), grpcclient.InferenceServerClient(GRPC)


def infer(client: Any, task: int, binary: bool = True, **lora: Any) -> Any:
    values = lora | {
        "input_ids": np.array([TOKENS], np.int32),
        "input_lengths": np.array([[len(TOKENS)]], np.int32),
        "request_output_len": np.array([[1]], np.int32),
        "return_context_logits": np.array([[True]]),
        "lora_task_id": np.array([[task]], np.uint64),
    }
    inputs = []
    for name, value in values.items():
        kind = httpclient if client is http else grpcclient
        inputs.append(kind.InferInput(name, list(value.shape), np_to_triton_dtype(value.dtype)))
        inputs[-1].set_data_from_numpy(value, **({} if binary else {"binary_data": False}))
    return client.infer("tensorrt_llm", inputs).as_numpy("context_logits")[0]


def check(adapter: str, logits: Any) -> None:
    want = np.frombuffer(base64.b64decode(ANSWERS[adapter]["logits"]), "<f4").reshape(len(TOKENS), -1)
    np.testing.assert_allclose(logits[:, : want.shape[1]], want, rtol=0, atol=1e-4)


def packed(width: int) -> dict[str, Any]:
    """The adapter that is saved in float16 with a scale of 1, as TensorRT-LLM's converter lays it out."""
    data = Path("../../testdata/adapters/llama-last-mlp/adapter_model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    weights = np.zeros((1, 2, width), np.float16)
    for row, module in enumerate(["gate_proj", "down_proj"]):
        spans = [header[f"base_model.model.model.layers.1.mlp.{module}.lora_{f}.weight"]["data_offsets"] for f in "AB"]
        numbers = np.frombuffer(b"".join(data[start + first : start + end] for first, end in spans), "<f2")
        weights[0, row, : len(numbers)] = numbers
    return {"lora_weights": weights, "lora_config": np.array([[[5, 1, 17], [6, 1, 17]]], np.int32)}


# A task's first request brings the weights. The wide ones pass the usual limit on a message.
for task, (client, binary, width) in enumerate([(http, True, 3 << 20), (http, False, 1700), (grpc, True, 3 << 20)]):
    try:
        infer(client, task)
        raise AssertionError("an unknown task was answered")
    except InferenceServerException as error:
        assert f"LoRA task {task} not found in cache. Please send LoRA weights with request" in error.message()
    check("llama-last-mlp", infer(client, task, binary, **packed(width)))
    check("llama-last-mlp", infer(client, task))
check("llama-qv", infer(grpc, 7))

api = openai.OpenAI(base_url=URL + "/v1", api_key="unused", max_retries=0)
api.post("/load_lora_adapter", cast_to=object, body={"lora_name": "8", "lora_path": "llama-rslora"})
assert [model.id for model in api.models.list()] == ["tiny", "7", "8"]
logits = infer(grpc, 8)
check("llama-rslora", logits)
scores = api.completions.create(model="8", prompt=TOKENS, max_tokens=1, temperature=0, logprobs=0).choices[0].logprobs
assert scores and scores.token_logprobs
assert abs(scores.token_logprobs[0] - (logits[-1].max() - np.logaddexp.reduce(logits[-1]))) < 1e-4
