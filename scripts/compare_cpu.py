#!/usr/bin/env python3
"""Time aloft and other CPU engines in turn on one model shape, and print their rates and aloft's ratio.

The peers are builds of llama.cpp and ik_llama.cpp for this machine's own processor. Their models are
GGUF-BF16.gguf, GGUF-Q8_0.gguf and GGUF-Q4_0.gguf, which `llama-quantize --pure` makes from the output of
random_gguf.py for the same shape. Run it on an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Format:
    quantization: str
    gguf: str


FORMATS = {"bf16": Format("none", "BF16"), "int8": Format("int8", "Q8_0"), "int4": Format("int4", "Q4_0")}

CONTEXT, GENERATION, BATCH = "context", "generation", "16 at once"
CASES = (CONTEXT, GENERATION, BATCH)
GENERATED = 64
BATCH_SIZE, BATCH_PROMPT, BATCH_GENERATED = 16, 64, 32


def output_of(*command: object) -> str:
    """Run a command, and return all that it printed, since the peers' tables go to either stream."""
    words = [str(word) for word in command]
    try:
        with tempfile.TemporaryDirectory() as folder:  # The peers leave logs where they run.
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout if done.stdout.strip() else done.stderr


class Engine(Protocol):
    name: str

    def rates(self, weights: Format, cases: list[str]) -> dict[str, float]:
        """Measure the cases once, in tokens a second."""


@dataclass
class Aloft:
    name: str
    args: argparse.Namespace

    def rates(self, weights: Format, cases: list[str]) -> dict[str, float]:
        loads = {
            CONTEXT: (self.args.context, 1, 1),
            GENERATION: (1, GENERATED + 1, 1),
            BATCH: (BATCH_PROMPT, BATCH_GENERATED + 1, BATCH_SIZE),
        }
        inputs, outputs, requests = (",".join(str(loads[case][i]) for case in cases) for i in range(3))
        lines = output_of(
            *(self.args.aloft, "bench", self.args.shape, "--json", "--device", "cpu", "--threads", self.args.threads),
            *("--dtype", "bfloat16", "--quantization", weights.quantization),
            *("--input-len", inputs, "--output-len", outputs, "--requests", requests),
        ).splitlines()
        rates = {}
        for case, report in zip(cases, map(json.loads, lines), strict=True):
            if case == CONTEXT:
                rates[case] = 1000 * self.args.context / report["ttft_ms"]["mean"]
            else:  # The peers report means too.
                rates[case] = 1000 * report["step_batch"] / report["step_ms"]["mean"]
        return rates


@dataclass
class Peer:
    name: str
    args: argparse.Namespace
    folder: Path
    bench_flags: tuple[str, ...] = ()
    batched_flags: tuple[str, ...] = ()

    def rates(self, weights: Format, cases: list[str]) -> dict[str, float]:
        common = ("-m", f"{self.args.gguf}-{weights.gguf}.gguf", "-t", self.args.threads)
        rates = {}
        if CONTEXT in cases or GENERATION in cases:
            sizes = ("-p", self.args.context * (CONTEXT in cases), "-n", GENERATED * (GENERATION in cases))
            text = output_of(self.folder / "llama-bench", *common, *sizes, "-r", 1, "-o", "json", *self.bench_flags)
            for test in json.loads(text):
                rates[CONTEXT if test["n_prompt"] else GENERATION] = test["avg_ts"]
        if BATCH in cases:
            sizes = ("-npp", BATCH_PROMPT, "-ntg", BATCH_GENERATED)
            text = output_of(
                *(self.folder / "llama-batched-bench", *common, *sizes, "-npl", BATCH_SIZE, "-c", 4096),
                *self.batched_flags,
            )
            header, *_, row = (
                [cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.startswith("|")
            )
            rates[BATCH] = float(row[header.index("S_TG t/s")])
        return rates


# Rates by format, case and engine.
Results = defaultdict[tuple[str, str], defaultdict[str, list[float]]]


def measure(args: argparse.Namespace, aloft: Engine, peers: list[Engine]) -> Results:
    results: Results = defaultdict(lambda: defaultdict(list))
    for round_number in range(1, args.rounds + 1):
        for name in args.formats:
            for engine in [aloft, *peers]:
                for case, rate in engine.rates(FORMATS[name], args.cases).items():
                    results[name, case][engine.name].append(rate)
                    print(f"round {round_number}: {name} {case}: {engine.name} {rate:.1f} tokens/s", file=sys.stderr)
    return results


def spread(rates: list[float]) -> str:
    middle = f"{statistics.median(rates):.1f}"
    return f"{middle} ({min(rates):.1f} to {max(rates):.1f})" if len(rates) > 1 else middle


def print_table(results: Results, aloft: Engine, peers: list[Engine]) -> None:
    names = [engine.name for engine in [aloft, *peers]]
    print("| Tokens/s, median and range |", " | ".join(names), "| Ratio to the faster peer |")
    print("|---" * (len(names) + 2) + "|")
    for (name, case), rates in results.items():
        ratio = statistics.median(rates[aloft.name]) / max(statistics.median(rates[peer.name]) for peer in peers)
        print(f"| {name}: {case} |", " | ".join(spread(rates[engine]) for engine in names), f"| {ratio:.2f} |")


def absolute(path: str) -> Path:
    return Path(path).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--aloft", type=absolute, required=True, help="the aloft binary")
    parser.add_argument("--llama", type=absolute, help="the folder of llama.cpp's programs")
    parser.add_argument("--ik", type=absolute, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--gguf", type=absolute, required=True, help="the start of the GGUF files' paths")
    parser.add_argument(
        "--shape", type=absolute, default=Path(__file__).parent.parent / "bench/shapes/llama-3.2-1b.json"
    )
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--context", type=int, default=512, help="tokens in the context case")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    peers: list[Engine] = []
    if args.llama:
        peers.append(Peer("llama.cpp", args, args.llama))
    if args.ik:
        peers.append(Peer("ik_llama.cpp", args, args.ik, ("-rtr", "1"), ("-rtr",)))
    if not peers or args.rounds < 1:
        parser.error("give --llama or --ik, and at least one round")
    aloft = Aloft("aloft", args)
    print_table(measure(args, aloft, peers), aloft, peers)


if __name__ == "__main__":
    main()
