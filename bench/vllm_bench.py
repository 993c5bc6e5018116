#!/usr/bin/env python3
"""Time vLLM 0.26.0 on a bare config.json with random weights, by the definitions of `aloft bench`.

One start of vLLM runs the offline cases, each with all of its requests queued at once. It then runs a workload
from `aloft bench --save-workload` twice: queued at once, for the peak rate, and with Poisson arrivals at a share
of that peak. Each run prints a line of JSON, and vLLM logs to standard error.
"""

import argparse
import asyncio
import gc
import itertools
import json
import os
import shutil
import statistics
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

# Nothing leaves the machine. Greedy decoding does not use FlashInfer's sampler, so FlashInfer need not be installed.
os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1")
os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", VLLM_USE_FLASHINFER_SAMPLER="0")
os.environ.update(VLLM_LOGGING_STREAM="ext://sys.stderr", TRITON_PRINT_AUTOTUNING="0")
os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # a fork fails if any import has touched CUDA

import numpy as np
import torch
from vllm import AsyncEngineArgs, SamplingParams, __version__
from vllm.inputs import tokens_input
from vllm.model_executor.model_loader import dummy_loader
from vllm.sampling_params import RequestOutputKind
from vllm.usage.usage_lib import UsageContext
from vllm.utils import jit_monitor
from vllm.v1.engine.async_llm import AsyncLLM

Row = dict[str, Any]

# The variable that tells the engine's process where to list the kernels that it compiles after starting.
COMPILE_LOG = "BENCH_COMPILE_LOG"


@torch.no_grad()
def fill(tensor: torch.Tensor, name: str = "", kind: str = "") -> None:
    """Weights normal(0, 0.02), gains and scales 1. `kind` is the class name of the tensor's layer."""
    if tensor.dtype == torch.uint8:  # MXFP4: random codes times 2^-7 have a deviation of 0.023
        tensor.fill_(127 - 7) if "scale" in name else tensor.random_(0, 256)
    elif "scale" in name:
        tensor.fill_(1)
    elif "Norm" in kind and name == "weight":
        tensor.fill_(0 if kind == "GemmaRMSNorm" else 1)  # that class multiplies by 1 + weight
    elif tensor.is_floating_point():
        tensor.copy_(torch.empty_like(tensor, dtype=torch.bfloat16).normal_(0, 0.02))


def fill_layer(layer: torch.nn.Module, _config: object) -> None:
    for name, tensor in layer.named_parameters(recurse=False):
        fill(tensor, name, type(layer).__name__)


def log_compile(*, fn_name: str, **_: object) -> None:
    with open(os.environ[COMPILE_LOG], "a") as log:
        print(fn_name, file=log)


# These patches are at module level because the engine's process, which is spawned, imports this file again.
# vLLM's own dummy weights are uniform in +-0.001, gains too, from one seed for all, and leave MXFP4 experts zero.
dummy_loader.initialize_dummy_weights, dummy_loader.initialize_single_dummy_weight = fill_layer, fill
jit_monitor._handle_jit_event = log_compile


@dataclass
class Request:
    prompt: list[int]
    output_len: int
    unit_arrival_s: float = 0  # when it arrives, at one request a second


@dataclass
class Sample:
    """What happened to a request. Times are in seconds from the start of the run."""

    due: float
    sent: float
    outputs: list[float] = field(default_factory=list)  # vLLM merges the outputs that their reader is late for
    tokens: int = 0
    cached_tokens: int = 0


async def drive(engine: AsyncLLM, requests: list[Request], rate: float = 0, stream: bool = False) -> list[Sample]:
    """Send the requests at `rate` a second, or all at once, and wait for them."""
    kind = RequestOutputKind.DELTA if stream else RequestOutputKind.FINAL_ONLY
    run = uuid.uuid4().hex  # as a salt, it keeps a run from reusing the prefixes of an earlier one
    start = time.perf_counter()

    async def send(index: int, request: Request, due: float) -> Sample:
        params = SamplingParams(
            temperature=0, max_tokens=request.output_len, ignore_eos=True, detokenize=False, output_kind=kind
        )
        sample = Sample(due, time.perf_counter() - start)
        async for output in engine.generate(tokens_input(request.prompt, cache_salt=run), params, f"{run}-{index}"):
            if tokens := len(output.outputs[0].token_ids):
                sample.outputs.append(time.perf_counter() - start)
                sample.tokens += tokens
                sample.cached_tokens = output.num_cached_tokens or 0
        if sample.tokens != request.output_len:
            raise RuntimeError(f"request {index} got {sample.tokens} tokens of {request.output_len}")
        return sample

    tasks = []
    for index, request in enumerate(requests):
        due = request.unit_arrival_s / rate if rate else 0
        if (early := start + due - time.perf_counter()) > 0:
            await asyncio.sleep(early)
        tasks.append(asyncio.create_task(send(index, request, due)))
    return await asyncio.gather(*tasks)


def duration(samples: list[Sample]) -> float:
    return max(sample.outputs[-1] for sample in samples)


def spread_ms(seconds: list[float]) -> Row:
    ms = 1e3 * np.array(seconds or [0.0])
    figures = {"mean": ms.mean(), "p50": np.percentile(ms, 50), "p99": np.percentile(ms, 99)}
    return {name: round(float(value), 3) for name, value in figures.items()} | {"count": len(seconds)}


def random_requests(engine: AsyncLLM, inputs: int, outputs: int, count: int) -> list[Request]:
    ids = np.random.default_rng(0).integers(engine.model_config.get_vocab_size(), size=(count, inputs))
    return [Request(prompt, outputs) for prompt in ids.tolist()]


def shortened(requests: list[Request], outputs: int) -> list[Request]:
    return [replace(request, output_len=min(request.output_len, outputs)) for request in requests]


async def measure_offline(engine: AsyncLLM, requests: list[Request]) -> Row:
    count, outputs = len(requests), requests[0].output_len

    async def seconds(batch: list[Request]) -> float:
        return statistics.median([duration(await drive(engine, batch)) for _ in range(5 if count == 1 else 1)])

    whole = await seconds(requests)
    row = {"duration_s": whole, "output_tokens_per_s": count * outputs / whole}
    if count <= 256:  # step_ms means a step only if all the requests fit in the cache and in one batch
        first = await seconds(shortened(requests, 1))
        row["ttft_ms" if count == 1 else "prefill_all_ms"] = 1e3 * first
        if outputs > 1:
            row["tpot_ms" if count == 1 else "step_ms"] = 1e3 * (whole - first) / (outputs - 1)
    return {name: round(value, 3) for name, value in row.items()}


async def measure_streaming(engine: AsyncLLM, requests: list[Request], rate: float) -> Row:
    samples = await drive(engine, requests, rate, stream=True)
    wall, tokens = duration(samples), sum(s.tokens for s in samples)
    return {
        "rate": rate,
        "completed": len(samples),
        "input_tokens": sum(len(request.prompt) for request in requests),
        "cached_tokens": sum(s.cached_tokens for s in samples),
        "output_tokens": tokens,
        "duration_s": round(wall, 3),
        "requests_per_s": round(len(samples) / wall, 3),
        "output_tokens_per_s": round(tokens / wall, 1),
        "ttft_ms": spread_ms([s.outputs[0] - s.sent for s in samples]),
        "tpot_ms": spread_ms([(s.outputs[-1] - s.outputs[0]) / (s.tokens - 1) for s in samples if s.tokens > 1]),
        "itl_ms": spread_ms([after - before for s in samples for before, after in itertools.pairwise(s.outputs)]),
        "e2el_ms": spread_ms([s.outputs[-1] - s.sent for s in samples]),
        # The load generator shares a thread with vLLM's front end, so it can be late. TTFT leaves that out.
        "sent_late_ms": spread_ms([s.sent - s.due for s in samples]),
    }


async def warm_up(engine: AsyncLLM) -> None:
    """Run prefills of many sizes: Triton specializes on the tile size, and on whether 16 divides a token count."""
    most = engine.vllm_config.scheduler_config.max_num_batched_tokens
    longest = engine.model_config.max_model_len - 2
    for size in (base << shift for shift in range(most.bit_length()) for base in (2, 3) if base << shift <= most):
        count = -(-size // longest)
        for inputs in (size // count, size // count - 1):
            await drive(engine, random_requests(engine, inputs, 2, count))


async def report(head: Row, attempts: int, measure: Callable[..., Awaitable[Row]], *args: Any) -> Row:
    """Print a measurement, and repeat it if a kernel was compiled while it ran."""
    log = Path(os.environ[COMPILE_LOG])
    for _ in range(attempts):
        log.write_text("")
        gc.collect()
        gc.freeze()  # as vllm serve does, or a full collection would stall every stream
        row = await measure(*args)
        compiled = log.read_text().splitlines()
        print(json.dumps(head | row | {"compiled": compiled}), flush=True)
        if not compiled:
            break
    return row


def start_engine(args: argparse.Namespace) -> AsyncLLM:
    lengths = [inputs + outputs for inputs, outputs, _ in args.cases]
    lengths += [len(request.prompt) + request.output_len for request in args.workload]
    options = {
        "dtype": "bfloat16",
        "quantization": "fp8" if args.fp8 else None,
        "kv_cache_dtype": "fp8" if args.fp8_kv else "auto",
        "max_num_seqs": args.max_num_seqs,
        "max_num_batched_tokens": args.max_num_batched_tokens,
        "max_model_len": max(4096, *lengths),
        "enable_prefix_caching": args.enable_prefix_caching,
        "gdn_prefill_backend": "triton",
    } | dict(args.set)
    folder = Path(tempfile.gettempdir(), "vllm-shapes", args.shape.stem)  # fixed: it is in the compile cache's key
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(args.shape, folder / "config.json")

    started = time.perf_counter()
    engine_args = AsyncEngineArgs(
        model=str(folder),
        load_format="dummy",
        skip_tokenizer_init=True,
        language_model_only=True,
        disable_log_stats=True,
        **options,
    )
    # The context chooses the default limits. AsyncLLM's own are far below those of vllm serve and of LLM().
    context = UsageContext.OPENAI_API_SERVER if args.workload else UsageContext.LLM_CLASS
    engine = AsyncLLM.from_engine_args(engine_args, usage_context=context)
    head = {"vllm": __version__, "shape": args.shape.stem, "load_s": round(time.perf_counter() - started, 1)}
    scheduler = engine.vllm_config.scheduler_config
    limits = {"max_num_seqs": scheduler.max_num_seqs, "max_num_batched_tokens": scheduler.max_num_batched_tokens}
    print(json.dumps(head | options | limits), flush=True)
    return engine


async def run(args: argparse.Namespace) -> None:
    engine, head = start_engine(args), {"shape": args.shape.stem}
    try:
        await warm_up(engine)
        for case in args.cases:
            requests = random_requests(engine, *case)
            await drive(engine, shortened(requests[:256], 8))
            await report(head | {"case": "/".join(map(str, case))}, args.attempts, measure_offline, engine, requests)
        if workload := args.workload:
            await drive(engine, shortened(workload[:256], 8), stream=True)
            peak = await report(head | {"case": "peak"}, args.attempts, measure_streaming, engine, workload, 0)
            rate = float(f"{args.load * peak['requests_per_s']:.3g}")
            await drive(engine, shortened(workload[: int(2 * rate) + 1], 32), rate, stream=True)
            await report(head | {"case": "poisson"}, args.attempts, measure_streaming, engine, workload, rate)
    finally:
        engine.shutdown()


def case(text: str) -> tuple[int, int, int]:
    inputs, outputs, requests = map(int, text.split("/"))
    if min(inputs, outputs, requests) < 1:
        raise ValueError(text)
    return inputs, outputs, requests


def setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    return name, json.loads(value)


def read_workload(path: str) -> list[Request]:
    try:
        lines = [json.loads(line) for line in Path(path).read_bytes().splitlines() if line.strip()]
        requests = [Request(line["input_ids"], line["output_tokens"], line["unit_arrival_s"]) for line in lines]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not from aloft bench --save-workload: {error!r}") from error
    if not requests:
        raise argparse.ArgumentTypeError(f"{path} is empty")
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("shape", type=Path, help="a config.json")
    add("cases", type=case, nargs="*", metavar="INPUT/OUTPUT/REQUESTS", help="an offline case")
    add("--workload", type=read_workload, default=[], metavar="FILE", help="from aloft bench --save-workload")
    add("--load", type=float, default=0.8, help="the Poisson rate, as a share of the peak (default 0.8)")
    add("--attempts", type=int, default=2, help="the most runs of a case that compiles kernels (default 2)")
    add("--fp8", action="store_true", help="FP8 weights and activations")
    add("--fp8-kv", action="store_true", help="an FP8 KV cache")
    add("--enable-prefix-caching", action="store_true", help="for a workload with --random-prefix-len")
    add("--max-num-seqs", type=int, help="on an H100 the default is 1024")
    add("--max-num-batched-tokens", type=int, help="on an H100 the default is 8192 with a workload, else 16384")
    add("--set", type=setting, action="append", default=[], metavar="NAME=JSON", help="any other engine argument")
    args = parser.parse_intermixed_args()
    if not args.cases and not args.workload:
        parser.error("give a case or --workload")
    if not args.load > 0 or args.attempts < 1:
        parser.error("--load and --attempts must be positive")
    with tempfile.NamedTemporaryFile() as log:
        os.environ[COMPILE_LOG] = log.name
        asyncio.run(run(args))


if __name__ == "__main__":
    main()
