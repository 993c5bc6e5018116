#!/usr/bin/env python3
"""Serves a model under a memory cap, and measures what heavy clients cost a bystander.

Each input is sent once and then ten times over. Beside it a bystander asks for 16 tokens, and its
time is divided by its time beside as many ordinary requests. A time under two seconds is the
median of three trials. The exit status is 1 if the server dies, passes the cap or refuses the
bystander, or if a ratio is over 1.5.

It needs Linux and the right to create a memory cgroup. Arguments after -- go to aloft serve.
"""

import argparse
import asyncio
import collections
import contextlib
import functools
import itertools
import json
import math
import os
import random
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
LARGE = 8_000_000
MOST_RATIO = 1.5
SHORT_SECONDS = 2
# More connections than this at once would use up the client's own descriptors or ports.
MOST_CONNECTIONS = 8000
KEY = "bench"
COMPLETIONS, GENERATE = "/v1/completions", "/v2/models/ensemble/generate"
WORDS = "the harbour master watched another vessel leave before morning while several sailors carried provisions aboard"
serial = itertools.count()


@contextlib.contextmanager
def memory_cgroup(parent: Path | None, cap: int) -> Iterator[Path]:
    """Creates a cgroup that has no swap, by default within this process's own."""
    if parent is None:
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        parent = Path("/sys/fs/cgroup" + ("/memory" + own["memory"] if "memory" in own else own[""]))
    group = parent / f"aloft-bench-{os.getpid()}"
    group.mkdir()
    try:
        is_v2 = (group / "cgroup.controllers").exists()
        (group / ("memory.max" if is_v2 else "memory.limit_in_bytes")).write_text(str(cap))
        (group / ("memory.swap.max" if is_v2 else "memory.swappiness")).write_text("0")
        yield group
    finally:
        group.rmdir()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    def __init__(self, command: list[str], group: Path, descriptors: int) -> None:
        self.command, self.group = command, group
        self.connections = asyncio.Semaphore(MOST_CONNECTIONS)
        self.start(descriptors)

    def start(self, descriptors: int) -> None:
        def confine() -> None:
            (self.group / "cgroup.procs").write_text(str(os.getpid()))
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

        self.port, self.grpc_port = free_port(), free_port()
        flags = [f"--port={self.port}", f"--grpc-port={self.grpc_port}", "--metrics-port=off", f"--api-key={KEY}"]
        self.process = subprocess.Popen([*self.command, *flags, "--log-level=error"], preexec_fn=confine)

    async def restart(self, descriptors: int) -> None:
        self.stop()
        self.start(descriptors)
        await self.settle()

    def alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def take_peak(self) -> int:
        """Returns the most bytes that were resident since the last call."""
        proc = Path(f"/proc/{self.process.pid}")
        status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
        (proc / "clear_refs").write_text("5")
        return int(status["VmHWM"].split()[0]) << 10

    async def post(self, path: str, body: bytes, *, leave: bool = False) -> str:
        """Returns the status once the whole answer has come."""
        async with self.connections:
            return await self.post_now(path, body, leave=leave)

    async def post_now(self, path: str, body: bytes, *, leave: bool = False) -> str:
        loop = asyncio.get_running_loop()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\nConnection: close\r\n"
        with socket.socket() as client:
            client.setblocking(False)
            try:
                await loop.sock_connect(client, ("127.0.0.1", self.port))
                await loop.sock_sendall(client, f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
                await loop.sock_sendall(client, body)
                if leave:
                    return "left"
                start = await loop.sock_recv(client, 4096)
                while await loop.sock_recv(client, MIB):
                    pass
            except OSError:
                return "reset"
            return start[9:12].decode() or "reset"

    async def get(self, path: str) -> str:
        """Returns the whole response, or nothing if there is none."""
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            with contextlib.closing(writer):
                writer.write(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
                return (await reader.read()).decode()
        except OSError:
            return ""

    async def settle(self) -> None:
        """Waits until the server is ready and idle, or dead."""
        while self.alive():
            metrics = (line.rsplit(" ", 1) for line in (await self.get("/metrics")).splitlines())
            gauges = [m[1] for m in metrics if m[0].startswith(("aloft_requests_", "aloft_request_memory_bytes"))]
            if len(gauges) > 1 and not any(map(float, gauges)):
                return
            await asyncio.sleep(0.1)


def encode(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def prose(size: int) -> str:
    """Returns a text that shares no prefix with another."""
    n = next(serial)
    return " ".join([str(n), *random.Random(n).choices(WORDS.split(), k=size // 4)])[:size]


def ordinary(**more: object) -> bytes:
    return encode(**{"prompt": prose(60), "max_tokens": 16, "ignore_eos": True, **more})


PROPERTIES = {f"field_#_{i}": {"type": "string", "maxLength": 20 + i} for i in range(145)}
SCHEMA = json.dumps({"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)[:10]})


def with_new_schema() -> bytes:
    return ordinary(guided_json="SCHEMA").replace(b'"SCHEMA"', SCHEMA.replace("#", str(next(serial))).encode())


@functools.lru_cache(maxsize=1)
def large_body(field: str, unit: str) -> bytes:
    return encode(**{"prompt": "hi", field: unit * (LARGE // len(unit))})


def context_logits(size: int) -> bytes:
    return encode(text_input=prose(size), max_tokens=1, return_context_logits=True)


def after_long(n: int) -> Callable[[Server], Awaitable[str]]:
    """Sends a long ordinary request, and while it runs one with n sequences."""

    async def send(server: Server) -> str:
        long = asyncio.ensure_future(server.post(COMPLETIONS, ordinary(max_tokens=2000)))
        try:
            await asyncio.sleep(0.2)
            status = await server.post(COMPLETIONS, ordinary(n=n))
            await long  # which outlasts the bystander, whatever n is
            return status
        finally:
            long.cancel()

    return send


def http2_frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


async def idle_grpc(server: Server) -> str:
    """Makes one call with a wrong key, and then idles until the server hangs up."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/inference.GRPCInferenceService/ServerMetadata",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "authorization": "Bearer wrong",
    }
    block = b"".join(bytes([0, len(k)]) + k.encode() + bytes([len(v)]) + v.encode() for k, v in headers.items())
    call = http2_frame(4, 0, 0) + http2_frame(1, 4, 1, block) + http2_frame(0, 1, 1, bytes(5))
    with contextlib.suppress(OSError):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.grpc_port)
        with contextlib.closing(writer):
            writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + call)
            await reader.read()
    return "closed"


@dataclass(frozen=True)
class Input:
    name: str
    count: int
    send: Callable[[Server], Awaitable[str]]
    # One copy of such an input runs to its end, since the peak comes with its answer.
    finishes: bool = False
    descriptors: int | None = None
    # What stands in for one copy in the baseline, if that is more than one ordinary request.
    usual: Callable[[Server], Awaitable[str]] | None = None


def posts(
    body: Callable[[], bytes], path: str = COMPLETIONS, *, leave: bool = False
) -> Callable[[Server], Awaitable[str]]:
    return lambda server: server.post(path, body(), leave=leave)


SLOW_PATTERN = r"[a-z ]*[aeiou][a-z ]{24}\x01"
INPUTS = [
    Input("context logits, 4 KB", 1, posts(lambda: context_logits(4000), GENERATE), finishes=True),
    Input("context logits, 20 KB", 1, posts(lambda: context_logits(20000), GENERATE)),
    Input(
        "echo, logprobs, n 64",
        1,
        posts(lambda: encode(prompt=prose(45000), echo=True, logprobs=20, n=64, max_tokens=1)),
        finishes=True,
    ),
    Input("8 KB schemas", 3000, posts(with_new_schema)),
    Input("8 MB cache_salt", 49, posts(lambda: large_body("cache_salt", "s"))),
    Input("8 MB prompts", 48, posts(lambda: large_body("prompt", WORDS + " "))),
    Input(
        "slow pattern, n 8",
        1,
        posts(lambda: ordinary(guided_regex=SLOW_PATTERN, n=8, max_tokens=200, ignore_eos=False)),
    ),
    Input("n 64 after a long one", 1, after_long(64), usual=after_long(1)),
    Input("lists of prompts", 3, posts(lambda: encode(prompt=["a"] * 1400, max_tokens=16))),
    Input("8 MB of digits", 1, posts(lambda: large_body("prompt", "1234567890"))),
    Input("long prompts that leave", 16, posts(lambda: large_body("prompt", WORDS + " "), leave=True)),
    Input("idle gRPC, wrong keys", 260, idle_grpc, descriptors=256),
]


@dataclass
class Trial:
    # The bystander's time is infinite if it had no answer.
    seconds: float
    status: str
    outcomes: collections.Counter[str]


async def trial(
    server: Server, send: Callable[[Server], Awaitable[str]], count: int, hold: float, args: argparse.Namespace
) -> Trial:
    """Starts count clients, times the bystander beside them, and lets them run for up to hold seconds."""
    clients: list[asyncio.Future[str]] = []
    deadline = time.monotonic() + hold

    async def start() -> None:
        for i in range(count):
            clients.append(asyncio.ensure_future(send(server)))
            if i % 10 == 0:  # so that the bystander's own socket is served meanwhile
                await asyncio.sleep(0)

    starting = asyncio.ensure_future(start())
    await asyncio.sleep(args.delay)
    # Behind thousands of requests of any kind it would measure only the length of the queue.
    body, began = ordinary(priority=1 if count > 1000 else 0), time.monotonic()
    try:
        status = await asyncio.wait_for(server.post_now(COMPLETIONS, body), args.patience)
    except TimeoutError:
        status = "late"
    seconds = time.monotonic() - began if status == "200" else math.inf
    await starting
    await asyncio.wait(clients, timeout=max(deadline - time.monotonic(), 0))
    outcomes = collections.Counter(client.result() if client.done() else "open" for client in clients)
    for client in clients:
        client.cancel()
    await asyncio.wait(clients)
    await server.settle()
    return Trial(seconds, status, outcomes)


async def trials(
    server: Server, send: Callable[[Server], Awaitable[str]], count: int, hold: float, args: argparse.Namespace
) -> Trial:
    """Is trial, but repeats a short one, since a single hiccup of the machine would decide its ratio."""
    first = await trial(server, send, count, hold, args)
    if first.seconds < SHORT_SECONDS:
        others = [(await trial(server, send, count, 0, args)).seconds for _ in range(2)]
        first.seconds = math.inf if math.inf in others else statistics.median([first.seconds, *others])
    return first


async def run(args: argparse.Namespace, group: Path) -> bool:
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    command = [args.aloft, "serve", args.model, "--device=cpu", *args.flags]
    server, passed = Server(command, group, descriptors), True
    baselines: dict[object, float] = {}
    print(f"{'input':24} {'count':>6} {'peak MiB':>8} {'bystander':>9} {'ordinary':>8} {'ratio':>5}  clients")
    try:
        await server.settle()
        for case, times in itertools.product([case for case in INPUTS if args.only in case.name], [1, 10]):
            count = case.count * times
            key = count, case.usual
            if not server.alive():
                await server.restart(descriptors)
            if key not in baselines:
                usual_args = argparse.Namespace(**vars(args) | {"delay": args.ordinary_delay})
                usual = await trials(server, case.usual or posts(ordinary), min(count, MOST_CONNECTIONS), 0, usual_args)
                # An infinite baseline would pass any time.
                baselines[key] = min(usual.seconds, args.patience) if usual.status in ("200", "late") else math.nan
            if case.descriptors or not server.alive():
                await server.restart(case.descriptors or descriptors)
            hold = 20 * args.hold if case.finishes and times == 1 else args.hold
            result = await trials(server, case.send, count, hold, args)
            peak = server.take_peak() if server.alive() else None
            baseline = baselines[key]
            ratio = result.seconds / baseline
            passed = passed and peak is not None and peak <= args.cap_mib * MIB and ratio <= MOST_RATIO
            took = f"{result.seconds:.2f} s" if result.status == "200" else result.status
            clients = ", ".join(f"{n} {outcome}" for outcome, n in sorted(result.outcomes.items()))
            memory = peak // MIB if peak else "DIED"
            print(
                f"{case.name:24} {count:6} {memory:>8} {took:>9} {baseline:6.2f} s {ratio:5.2f}  {clients}", flush=True
            )
            if case.descriptors:
                await server.restart(descriptors)
    finally:
        server.stop()
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("aloft", help="the binary")
    parser.add_argument("flags", nargs="*", help="further flags for aloft serve")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cap-mib", type=int, default=1024)
    parser.add_argument(
        "--cgroup", type=Path, help="the parent of the server's cgroup; under cgroup v2, one that has no processes"
    )
    parser.add_argument("--delay", type=float, default=0.4, help="seconds after which the bystander arrives")
    parser.add_argument("--ordinary-delay", type=float, default=0.4, help="the same, beside the ordinary requests")
    parser.add_argument("--hold", type=float, default=3, help="seconds after which the heavy clients leave")
    parser.add_argument("--patience", type=float, default=15, help="seconds after which the bystander gives up")
    parser.add_argument("--only", default="", help="a part of the names of the inputs to send")
    args = parser.parse_intermixed_args()
    with memory_cgroup(args.cgroup, args.cap_mib * MIB) as group:
        passed = asyncio.run(run(args, group))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
