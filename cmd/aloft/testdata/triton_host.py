"""Starts Triton with aloft's backend library, and holds its answers to one of aloft run."""

import contextlib
import http.client
import json
import queue
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TRITON, BACKENDS, REPOSITORY, MODEL, RUN = sys.argv[1:]
NAME, LONG, want = "tensorrt_llm", 4000, json.loads(RUN)
CONFIG = """
backend: "tensorrtllm"
max_batch_size: 8
model_transaction_policy { decoupled: true }
instance_group [{ count: 1 kind: KIND_CPU }]
input [
  { name: "input_ids" data_type: TYPE_INT32 dims: [-1] },
  { name: "input_lengths" data_type: TYPE_INT32 dims: [1] reshape: { shape: [] } },
  { name: "request_output_len" data_type: TYPE_INT32 dims: [1] reshape: { shape: [] } },
  { name: "streaming" data_type: TYPE_BOOL dims: [1] optional: true },
  { name: "stop" data_type: TYPE_BOOL dims: [1] optional: true }
]
output [
  { name: "output_ids" data_type: TYPE_INT32 dims: [-1, -1] },
  { name: "context_phase_params" data_type: TYPE_UINT8 dims: [-1] }
]
parameters { key: "max_tokens_in_paged_kv_cache" value { string_value: "8192" } }
parameters { key: "gpt_model_path" value { string_value: "MODEL" } }
"""


def save_config(instances: int) -> None:
    text = CONFIG.replace("MODEL", MODEL).replace("count: 1", f"count: {instances}")
    Path(REPOSITORY, NAME, "config.pbtxt").write_text(text)


Path(REPOSITORY, NAME, "1").mkdir(parents=True)
save_config(instances=1)
with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_server(("127.0.0.1", 0)) as other:
    port, metrics_port = probe.getsockname()[1], other.getsockname()[1]
flags = f"--model-control-mode=explicit --load-model={NAME} --allow-http=false --allow-gpu-metrics=false"
flags += f" --metrics-address=127.0.0.1 --metrics-port={metrics_port}"
flags += f" --grpc-address=127.0.0.1 --grpc-port={port}"
server = subprocess.Popen([TRITON, "--model-repository", REPOSITORY, "--backend-directory", BACKENDS, *flags.split()])
client = grpcclient.InferenceServerClient(f"127.0.0.1:{port}", channel_args=[("grpc.max_reconnect_backoff_ms", 100)])
results: queue.Queue[Any] = queue.Queue()


def fail(*exception: Any) -> None:
    sys.__excepthook__(*exception)
    server.kill()  # or the thread of an open stream would keep Python from exiting


def eventually(done: Callable[[], bool]) -> None:
    for _ in range(1200):
        assert server.poll() is None
        with contextlib.suppress(InferenceServerException):
            if done():
                return
        time.sleep(0.05)
    raise TimeoutError


def send(length: int, stop: bool = False, streaming: bool = True) -> None:
    prompt, inputs = want["prompt_ids"], []
    numbers = {"input_ids": prompt, "input_lengths": [len(prompt)], "request_output_len": [length]}
    arrays: dict[str, Any] = {name: np.array([row], np.int32) for name, row in numbers.items()}
    for name, array in (arrays | {"streaming": np.array([[streaming]]), "stop": np.array([[stop]])}).items():
        inputs.append(grpcclient.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
    client.async_stream_infer(NAME, inputs, request_id="r", enable_empty_final_response=True)


def tokens(finals: int = 1) -> list[int]:
    found: list[int] = []
    while finals:
        result = results.get(timeout=60)
        finals -= result.get_response().parameters["triton_final_response"].bool_param
        if (ids := result.as_numpy("output_ids")) is not None:
            found += ids[0, 0].tolist()
    return found


def statistics() -> Any:
    return client.get_inference_statistics(NAME).model_stats[0].inference_stats


def metrics() -> str:
    connection = http.client.HTTPConnection("127.0.0.1", metrics_port)
    connection.request("GET", "/metrics")
    return connection.getresponse().read().decode()


sys.excepthook = fail
STEPS = re.compile(r'nv_trt_llm_general_metrics{general_type="iteration_counter",model="tensorrt_llm",.*} [1-9]')
for _ in range(2):
    eventually(lambda: client.is_model_ready(NAME))
    results = queue.Queue()
    client.start_stream(lambda result, error, into=results: into.put(error or result))
    send(len(want["output_ids"]))
    assert tokens() == want["output_ids"]
    eventually(lambda: bool(STEPS.search(metrics())))
    send(LONG)
    send(0, stop=True)
    assert len(tokens(finals=2)) < LONG
    send(-1)
    assert "cannot be negative" in results.get(timeout=60).message()
    for _ in range(8):
        send(LONG)
    results.get(timeout=60)
    client.stop_stream(cancel_requests=True)
    eventually(lambda: statistics().fail.count > 1 and statistics().success.count >= 3)
    client.unload_model(NAME)
    eventually(lambda: client.get_model_repository_index().models[0].state == "UNAVAILABLE")
    assert not STEPS.search(metrics())
    client.load_model(NAME)

# An instance leaves while the other is never without a request.
save_config(instances=2)
client.load_model(NAME)
results = queue.Queue()
client.start_stream(lambda result, error: results.put(error or result))
for _ in range(32):  # four times what the KV cache holds
    send(1000, streaming=False)
tokens()
save_config(instances=1)
with ThreadPoolExecutor() as pool:
    loading = pool.submit(client.load_model, NAME, client_timeout=30)
    while not loading.done():
        send(1000, streaming=False)
        tokens()
    loading.result()
client.stop_stream()  # with no cancelling, after which Triton at times never frees the model
server.terminate()
assert server.wait(timeout=60) == 0
