"""Check that aloft's logits are as close to float32 as PyTorch's are with the same rounding.

    python scripts/gpu_accuracy.py check --aloft ./aloft [--device cpu] [--models NAME_OR_FOLDER ...]
    python scripts/gpu_accuracy.py cut HuggingFaceTB/SmolLM2-135M-Instruct FOLDER --layers 3

For each model and precision, one `aloft run` serves 256 requests whose lengths make the batch step
down from 256 to 64, 16 and 1. transformers then reads the same tokens, in float32 and in that
precision. A ratio is aloft's root-mean-square distance from the float32 logits over PyTorch's.
The exit status is 1 if one is above 1.5, or above 3 for the worst single position.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import torch
import transformers
from random_mxfp4 import save_with_random_experts
from same_rounding import Precision, RoundedModel, logits
from transformers.integrations import sdpa_attention

Json = dict[str, Any]

LIMIT = 1.5
WORST_POSITION_LIMIT = 3.0  # a ratio of two maxima is noisier than one of means

PRECISIONS = {
    "bf16": Precision(),
    "f16": Precision(dtype="float16"),
    "fp8": Precision(quantization="fp8"),
    "fp8+kv": Precision(quantization="fp8", kv_cache_dtype="fp8"),
    "int8": Precision(quantization="int8"),
    "int4": Precision(quantization="int4"),
}

VOCAB = 512  # logits travel as JSON
FULL_WIDTH = "llama-3.1-8b"
DEFAULT_MODELS = ["llama", "gpt2", FULL_WIDTH]


def published_shape(name: str, layers: int) -> Json:
    """Return one of the benchmarks' shapes with fewer layers."""
    shape: Json = json.loads((Path(__file__).parent.parent / f"bench/shapes/{name}.json").read_text())
    text: Json = shape.get("text_config", shape)
    if "layer_types" in text:
        text["layer_types"] = text["layer_types"][:layers]
    return text | {"num_hidden_layers": layers}


SMALL: Json = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 4096}
GROUPED: Json = SMALL | {"intermediate_size": 704, "num_key_value_heads": 2}
GEMMA: Json = GROUPED | {"head_dim": 256, "sliding_window": 100}
ONE_OF_EACH: Json = {"layer_types": ["linear_attention", "full_attention"]}
SHAPES: dict[str, Json] = {
    "llama": GROUPED | {"model_type": "llama"},
    "gpt2": SMALL | {"model_type": "gpt2"},
    FULL_WIDTH: published_shape(FULL_WIDTH, layers=4),
    "qwen3-30b-a3b": published_shape("qwen3-30b-a3b", layers=2),
    "gpt-oss-20b": published_shape("gpt-oss-20b", layers=4),
    "qwen1.5-moe-a2.7b": published_shape("qwen1.5-moe-a2.7b", layers=2) | {"max_position_embeddings": 16384},
    "qwen3.5-9b": published_shape("qwen3.5-9b", layers=4),
    "qwen3.6-35b-a3b": published_shape("qwen3.6-35b-a3b", layers=2) | ONE_OF_EACH,
    "qwen3-next-80b-a3b": published_shape("qwen3-next-80b-a3b", layers=2) | ONE_OF_EACH | {"num_experts": 64},
    # transformers' scan of the longest prompt takes the least memory with chunks of about this size.
    "nemotron-3-nano-30b-a3b": published_shape("nemotron-3-nano-30b-a3b", layers=4)
    | {"hybrid_override_pattern": "ME*M", "chunk_size": 96},
    "granite-4.0-h-tiny": published_shape("granite-4.0-h-tiny", layers=2)
    | {"layer_types": ["mamba", "attention"], "mamba_chunk_size": 96},
    "mamba-2.8b": published_shape("mamba-2.8b", layers=2),
    "gemma-4-26b-a4b": published_shape("gemma-4-26b-a4b", layers=2),
    "gemma-4-e2b": published_shape("gemma-4-e2b", layers=4)
    | {"layer_types": 2 * ["sliding_attention", "full_attention"], "num_kv_shared_layers": 2}
    | {"vocab_size_per_layer_input": VOCAB},
    "deepseek-v2-lite": published_shape("deepseek-v2-lite", layers=2),
    "glm-4.7-flash": published_shape("glm-4.7-flash", layers=2),
    "ministral-3-3b": published_shape("ministral-3-3b", layers=2),
    # These keep 16 experts, in bfloat16, so that the float32 model fits beside aloft's.
    "deepseek-v3": published_shape("deepseek-v3", layers=2)
    | {"first_k_dense_replace": 1, "n_routed_experts": 16, "n_group": 4, "topk_group": 3, "quantization_config": None},
    "glm-4.5-air": published_shape("glm-4.5-air", layers=2) | {"n_routed_experts": 16},
    "minimax-m2": published_shape("minimax-m2", layers=2)
    | {"num_local_experts": 16, "quantization_config": None}
    | {"partial_rotary_factor": 0.5},  # transformers 5.17 ignores the published rotary_dim
    # Between them, these use every other option of the ops.
    "mistral": GROUPED | {"model_type": "mistral", "sliding_window": 100},
    "qwen3": GROUPED | {"model_type": "qwen3", "rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2},
    "phi3": GROUPED | {"model_type": "phi3", "hidden_size": 384, "partial_rotary_factor": 0.75},
    "gptj": SMALL | {"model_type": "gptj", "rotary_dim": 32},
    "gpt-neox": SMALL | {"model_type": "gpt_neox", "intermediate_size": 704},
    "opt": SMALL | {"model_type": "opt", "ffn_dim": 704},
}
NO_SPECIAL_TOKENS: Json = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}

STEP_TOKENS = 2048
# The prompts whose logits are compared. The first needs chunked prefill; others end near a KV block boundary.
WATCHED_PROMPTS = [8192, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257, 128]
# A stair is a run of decode steps at one batch size. All 256 requests run in the first, 64 in the second, and so on.
STAIR_ENDS = {256: 32, 64: 64, 16: 96, 1: 192}
# Requests start a few steps apart, so the tokens near the end of a stair belong to no one batch size.
MARGIN = 8
COLUMNS = ["context", "chunked", "mixed", *(f"batch {size}" for size in STAIR_ENDS)]


def write_random_checkpoint(shape: Json, folder: Path, device: str) -> Any:
    """Save a bfloat16 model whose norms and biases are random too, and return it in float32."""
    keys = shape | NO_SPECIAL_TOKENS | {"vocab_size": VOCAB}
    mxfp4 = keys.pop("quantization_config", None)
    config = transformers.AutoConfig.for_model(**keys)
    torch.manual_seed(0)
    attention = "eager" if shape.get("attn_logit_softcapping") else None  # the default one has no soft cap
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.float32, attn_implementation=attention, experts_implementation="eager"
        )
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        if name.endswith("A_log"):  # so that some heads remember across many chunks
            parameter.data.uniform_(-7, 1)
        elif name.endswith("conv1d.weight"):
            noise *= 0.5 * config.hidden_size**0.5
        is_matrix = parameter.ndim > 1 and not name.endswith("A_log")
        drawn = noise * config.hidden_size**-0.5 if is_matrix else parameter + 0.1 * noise
        if name.endswith("k_norm.weight") and config.model_type.startswith("gemma4"):  # nothing else scales its scores
            drawn *= len(drawn) ** -0.5
        parameter.data = drawn.bfloat16()
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.copy_(buffer.uniform_(0.3, 1.3).bfloat16())
        elif name.endswith("e_score_correction_bias"):
            buffer.normal_(mean=4, std=0.1)
    if mxfp4:
        for name, experts in save_with_random_experts(model, folder).items():
            model.get_parameter(name).data = experts
    else:
        model.save_pretrained(folder)
    return model.float().eval()


def make_requests(config: Any) -> list[Json]:
    """Return the lines of the input. The watched ones are spread through the batch."""
    draw = random.Random(0)
    largest_batch = max(STAIR_ENDS)
    spacing = largest_batch // len(WATCHED_PROMPTS)
    requests = []
    for number in range(1, largest_batch + 1):
        max_tokens = max(end for size, end in STAIR_ENDS.items() if number % (largest_batch // size) == 0)
        watched = number % spacing == 0
        length = WATCHED_PROMPTS[number // spacing - 1] if watched else draw.randint(1, 24)
        length = min(length, getattr(config, "max_position_embeddings", 1 << 17) - max_tokens)
        requests.append(
            {"prompt_ids": draw.choices(range(config.vocab_size), k=length), "max_tokens": max_tokens}
            | {"temperature": 1.0, "seed": number, "ignore_eos": True}
            | {"context_logits": watched, "generation_logits": watched}
        )
    return requests


def run_aloft(args: argparse.Namespace, folder: Path, precision: Precision, requests: list[Json]) -> list[Json]:
    """Return the records of the watched requests."""
    lengths = [len(request["prompt_ids"]) + request["max_tokens"] for request in requests]
    flags = {"device": args.device, **vars(precision)} | {
        "max_batch_size": len(requests),
        "max_num_tokens": STEP_TOKENS,
        "max_seq_len": max(lengths),
        "kv_cache_tokens": sum(lengths) + 64 * len(requests),  # with room to round up to blocks
    }
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        print(*map(json.dumps, requests), sep="\n", file=file, flush=True)
        command = [args.aloft, "run", str(folder), "--json", "--input", file.name, *args.flags]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        done = subprocess.run(command, capture_output=True, text=True, timeout=args.timeout, check=False)
    if done.returncode != 0:
        raise RuntimeError(
            f"aloft exited with status {done.returncode}:\n{done.stderr[:600]}\n{done.stderr[600:][-600:]}"
        )
    records = [json.loads(line) for line in done.stdout.splitlines()]
    for request, record in zip(requests, records, strict=True):
        if len(record["output_ids"]) != request["max_tokens"]:
            raise RuntimeError(f"a request for {request['max_tokens']} tokens got {len(record['output_ids'])}")
    return [record for request, record in zip(requests, records, strict=True) if request["context_logits"]]


def columns_of(prompt_length: int, is_longest: bool) -> Iterator[tuple[str, slice]]:
    """Say which of a sequence's positions each column covers."""
    yield "chunked" if is_longest else "context", slice(prompt_length)
    yield "mixed", slice(prompt_length, prompt_length + MARGIN // 2)  # later prompts are still in prefill
    start = prompt_length
    for size, end in STAIR_ENDS.items():
        yield f"batch {size}", slice(start + MARGIN, prompt_length + end - MARGIN)
        start = prompt_length + end


def compare(exact: Any, precision: Precision, records: list[Json]) -> dict[str, torch.Tensor]:
    """Return, for each column and for all, the positions' mean squared errors: aloft's, PyTorch's and between them."""
    rounded = RoundedModel(exact, precision)
    fp8_queries = exact.device.type == "cuda" and torch.cuda.get_device_capability() == (9, 0)  # in prefill
    errors = defaultdict(list)
    for record in records:
        prompt = record["prompt_ids"]
        tokens = torch.tensor(prompt + record["output_ids"][:-1], device=exact.device)
        # The prompt's last row of logits is also the first of the output's.
        rows = record["context_logits"][: len(prompt) - 1] + record["generation_logits"]
        ours, truth = torch.tensor(rows, device=exact.device), logits(exact, tokens)
        theirs = rounded(tokens, len(prompt) if fp8_queries else 0)
        squared = torch.stack([ours - truth, theirs - truth, ours - theirs]).square().mean(-1)
        errors["all"].append(squared)
        for column, positions in columns_of(len(prompt), record is records[0]):
            errors[column].append(squared[:, positions])
    return {column: torch.cat(parts, dim=1) for column, parts in errors.items()}


def judge(errors: dict[str, torch.Tensor]) -> tuple[str, bool]:
    """Return the cells of a row of the table, and whether it passes. A NaN does not."""
    ratios = [(errors[column][0].mean() / errors[column][1].mean()).sqrt().item() for column in COLUMNS]
    worst = (errors["all"][0].max() / errors["all"][1].max()).sqrt().item()
    cells = [f"{ratio:10.2f}" for ratio in [*ratios, worst]]
    cells += [f"{distance:10.2e}" for distance in errors["all"].mean(1).sqrt().tolist()]
    return "".join(cells), all(ratio <= LIMIT for ratio in ratios) and worst <= WORST_POSITION_LIMIT


def check(args: argparse.Namespace) -> int:
    """Run aloft's processes side by side, and print a row as each one ends."""
    started = time.monotonic()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every length
    # With grouped KV heads PyTorch holds all float32 scores at once, so transformers is made to repeat the heads.
    sdpa_attention.use_gqa_in_sdpa = lambda *_: False
    names = args.models or [name for name in DEFAULT_MODELS if args.device == "cuda" or name != FULL_WIDTH]
    runs: dict[Future[list[Json]], tuple[str, str, Any]] = {}
    failures = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        for name in names + args.also:
            if name in SHAPES:
                folder = Path(scratch, name)
                exact = write_random_checkpoint(SHAPES[name], folder, args.device)
            else:
                folder = Path(name).resolve(strict=True)
                exact = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(args.device)
            requests = make_requests(exact.config)
            for precision in args.precisions or (PRECISIONS if name == FULL_WIDTH else ["bf16", "f16"]):
                runs[pool.submit(run_aloft, args, folder, PRECISIONS[precision], requests)] = name, precision, exact

        headings = [*COLUMNS, "worst", "aloft", "PyTorch", "between"]
        print(f"{'':28}{'ratio of distances':>80}{'distance':>30}")
        print(f"{'model':20}{'':8}" + "".join(f"{heading:>10}" for heading in headings), flush=True)
        for run in as_completed(runs):
            name, precision, exact = runs.pop(run)
            try:
                cells, passed = judge(compare(exact, PRECISIONS[precision], run.result()))
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                cells, passed = f" {error}", False
            failures += not passed
            print(f"{name[-19:]:20}{precision:8}{cells}  {'ok' if passed else 'FAILED'}", flush=True)
    print(f"{failures} failed, in {time.monotonic() - started:.0f} s")
    return int(failures > 0)


def cut(args: argparse.Namespace) -> int:
    """Save the first layers, tokens, MLP units and positions of a real model, in 16 bits."""
    whole = transformers.AutoModelForCausalLM.from_pretrained(args.model)
    config = whole.config
    mlp_key = "n_inner" if hasattr(config, "n_inner") else "intermediate_size"
    sizes = {"num_hidden_layers": args.layers, "vocab_size": VOCAB, mlp_key: args.mlp_width}
    sizes["max_position_embeddings"] = args.positions
    config.update({key: size for key, size in sizes.items() if size} | NO_SPECIAL_TOKENS)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[: args.layers]
    model = transformers.AutoModelForCausalLM.from_config(config)
    dtype = torch.float16 if whole.dtype == torch.float32 else whole.dtype
    for name, parameter in model.named_parameters():
        parameter.data = whole.get_parameter(name)[tuple(map(slice, parameter.shape))].to(dtype).contiguous()
    model.save_pretrained(args.folder)
    return 0


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)

    checking = commands.add_parser("check", help="compare aloft with PyTorch")
    checking.set_defaults(command=check)
    checking.add_argument("--aloft", default="./aloft", help="the binary")
    checking.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    checking.add_argument("--models", nargs="+", help=f"folders, or random ones of: {', '.join(SHAPES)}")
    checking.add_argument("--also", nargs="+", default=[], help=f"models besides {', '.join(DEFAULT_MODELS)}")
    checking.add_argument(
        "--precisions", nargs="+", choices=PRECISIONS, help=f"default: all for {FULL_WIDTH}, else bf16 and f16"
    )
    checking.add_argument("--jobs", type=int, default=14, help="aloft processes at a time")
    checking.add_argument("--timeout", type=float, default=90, help="seconds for each of them")
    checking.add_argument("flags", nargs="*", help="after --, more flags for aloft")

    cutting = commands.add_parser("cut", help="make a real checkpoint small enough to check")
    cutting.set_defaults(command=cut)
    cutting.add_argument("model")
    cutting.add_argument("folder")
    cutting.add_argument("--layers", type=int, default=4)
    cutting.add_argument("--mlp-width", type=int)
    cutting.add_argument("--positions", type=int)
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    sys.exit(arguments.command(arguments))
