"""Compare every field of `aloft topo --json` with pynvml (nvidia-ml-py) and nvidia-smi on this machine.

Usage: python scripts/check_topo.py [ALOFT]

The table shows the first GPU and every disagreement. The exit status is 1 if there is one.
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pynvml as nv

Fields = dict[str, Any]  # by dotted path in aloft's JSON; None is "not supported"
FAILED = "error"
MIB = 1 << 20

# The other tools are read before and after aloft. These fields vary, and may lie this far outside the two readings.
SLACK = {
    "memory.total_bytes": MIB,  # nvidia-smi rounds
    "memory.used_bytes": 2 * MIB,
    "memory.free_bytes": 2 * MIB,
    "core_clock.mhz": 0,
    "memory_clock.mhz": 0,
    "pcie.generation": 0,
    "utilization.core_percent": 5,
    "utilization.memory_percent": 5,
    "celsius": 1,
    "power_milliwatts": 5000,
    "link_mb_per_s": 1,
}

THROTTLE_REASONS = {  # aloft's name: NVML's bit, and nvidia-smi's name
    "application clocks": (nv.nvmlClocksEventReasonApplicationsClocksSetting, "applications_clocks_setting"),
    "power cap": (nv.nvmlClocksEventReasonSwPowerCap, "sw_power_cap"),
    "hardware slowdown": (nv.nvmlClocksEventReasonHwSlowdown, "hw_slowdown"),
    "sync boost": (nv.nvmlClocksEventReasonSyncBoost, "sync_boost"),
    "software thermal": (nv.nvmlClocksEventReasonSwThermalSlowdown, "sw_thermal_slowdown"),
    "hardware thermal": (nv.nvmlClocksEventReasonHwThermalSlowdown, "hw_thermal_slowdown"),
    "power brake": (nv.nvmlClocksEventReasonHwPowerBrakeSlowdown, "hw_power_brake_slowdown"),
    "display clock": (nv.nvmlClocksEventReasonDisplayClockSetting, None),
}


def run(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def ask(query: Callable[[], Any]) -> Any:
    try:
        return query()
    except nv.NVMLError as error:
        return None if error.value in (nv.NVML_ERROR_NOT_SUPPORTED, nv.NVML_ERROR_FUNCTION_NOT_FOUND) else FAILED


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {item.get("index", i): item for i, item in enumerate(value)}
    if not isinstance(value, dict):
        yield path, value
    elif "error" in value:
        yield path, FAILED
    else:
        for key, item in value.items():
            yield from flatten(item, f"{path}.{key}".lstrip("."))


def set_bits(words: Any) -> list[int]:
    return [64 * i + bit for i, word in enumerate(words) for bit in range(64) if word >> bit & 1]


def pynvml_links(gpu: Any) -> list[Fields]:
    def link(i: int, up: int) -> Fields:
        return {
            "index": i,
            "state": "up" if up else "down",
            "to_switch": ask(lambda: nv.nvmlDeviceGetNvLinkRemoteDeviceType(gpu, i) == 2) if up else None,
            "remote_bus_id": ask(lambda: nv.nvmlDeviceGetNvLinkRemotePciInfo(gpu, i).busId) if up else None,
        }

    states = {i: ask(partial(nv.nvmlDeviceGetNvLinkState, gpu, i)) for i in range(nv.NVML_NVLINK_MAX_LINKS)}
    return [link(i, up) for i, up in states.items() if up in (0, 1)]


def pynvml_link_speed(gpu: Any, link: int) -> int | None:
    ids = [(nv.NVML_FI_DEV_NVLINK_GET_SPEED, link), nv.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON]
    return next((f.value.uiVal for f in nv.nvmlDeviceGetFieldValues(gpu, ids) if f.nvmlReturn == 0), None)


def pynvml_peer(gpu: Any, other: Any) -> Fields:
    return {
        "ancestor": ask(lambda: nv.nvmlDeviceGetTopologyCommonAncestor(gpu, other)),
        "read": ask(lambda: nv.nvmlDeviceGetP2PStatus(gpu, other, 0)),  # its constant for 0 is a tuple
        "write": ask(lambda: nv.nvmlDeviceGetP2PStatus(gpu, other, nv.NVML_P2P_CAPS_INDEX_WRITE)),
        "link": ask(lambda: nv.nvmlDeviceGetP2PStatus(gpu, other, nv.NVML_P2P_CAPS_INDEX_NVLINK)),
    }


def from_pynvml(index: int) -> Fields:
    gpus = [nv.nvmlDeviceGetHandleByIndex(i) for i in range(nv.nvmlDeviceGetCount())]
    gpu = gpus[index]
    links = pynvml_links(gpu)
    live = next((link["index"] for link in links if link["state"] == "up"), None)
    words = 16  # 1,024 CPUs

    def clock(kind: int) -> Fields:
        return {"mhz": nv.nvmlDeviceGetClockInfo(gpu, kind), "max_mhz": nv.nvmlDeviceGetMaxClockInfo(gpu, kind)}

    def memory() -> Fields:
        info = nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2)
        return {"total_bytes": info.total, "used_bytes": info.used, "free_bytes": info.free}

    def utilization() -> Fields:
        rates = nv.nvmlDeviceGetUtilizationRates(gpu)
        return {"core_percent": rates.gpu, "memory_percent": rates.memory}

    def throttling() -> list[str]:
        bits = nv.nvmlDeviceGetCurrentClocksEventReasons(gpu)
        return [name for name, (bit, _) in THROTTLE_REASONS.items() if bits & bit]

    queries: dict[str, Callable[[], Any]] = {
        "driver_version": nv.nvmlSystemGetDriverVersion,
        "index": lambda: index,
        "name": lambda: nv.nvmlDeviceGetName(gpu),
        "uuid": lambda: nv.nvmlDeviceGetUUID(gpu),
        "bus_id": lambda: nv.nvmlDeviceGetPciInfo(gpu).busId,
        "minor": lambda: nv.nvmlDeviceGetMinorNumber(gpu),
        "cores": lambda: nv.nvmlDeviceGetNumGpuCores(gpu),
        "compute_capability": lambda: "{}.{}".format(*nv.nvmlDeviceGetCudaComputeCapability(gpu)),
        "pcie": lambda: {
            "generation": nv.nvmlDeviceGetCurrPcieLinkGeneration(gpu),
            "max_generation": nv.nvmlDeviceGetMaxPcieLinkGeneration(gpu),
            "lanes": nv.nvmlDeviceGetCurrPcieLinkWidth(gpu),
            "max_lanes": nv.nvmlDeviceGetMaxPcieLinkWidth(gpu),
        },
        "memory": memory,
        "memory_bus_bits": lambda: nv.nvmlDeviceGetMemoryBusWidth(gpu),
        "core_clock": lambda: clock(nv.NVML_CLOCK_SM),
        "memory_clock": lambda: clock(nv.NVML_CLOCK_MEM),
        "utilization": utilization,
        "celsius": lambda: nv.nvmlDeviceGetTemperature(gpu, nv.NVML_TEMPERATURE_GPU),
        "power_milliwatts": lambda: nv.nvmlDeviceGetPowerUsage(gpu),
        "throttling": throttling,
        "ecc_enabled": lambda: bool(nv.nvmlDeviceGetCurrentEccMode(gpu)),
        "ecc_errors": lambda: {
            "corrected": nv.nvmlDeviceGetTotalEccErrors(gpu, nv.NVML_MEMORY_ERROR_TYPE_CORRECTED, nv.NVML_VOLATILE_ECC),
            "uncorrected": nv.nvmlDeviceGetTotalEccErrors(
                gpu, nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nv.NVML_VOLATILE_ECC
            ),
        },
        "retirement_pending": lambda: bool(nv.nvmlDeviceGetRetiredPagesPendingStatus(gpu)),
        "remapped_rows": lambda: dict(
            zip(("correctable", "uncorrectable", "pending", "failed"), nv.nvmlDeviceGetRemappedRows(gpu), strict=True)
        ),
        "cpus": lambda: set_bits(nv.nvmlDeviceGetCpuAffinity(gpu, words)),
        "numa_nodes": lambda: set_bits(nv.nvmlDeviceGetMemoryAffinity(gpu, words, nv.NVML_AFFINITY_SCOPE_NODE)),
        "own_numa_node": lambda: nv.nvmlDeviceGetNumaNodeId(gpu),
        "link_version": lambda: None if live is None else nv.nvmlDeviceGetNvLinkVersion(gpu, live),
        "link_mb_per_s": lambda: None if live is None else pynvml_link_speed(gpu, live),
        "links": lambda: links or None,
        "peers": lambda: [
            dict.fromkeys(("ancestor", "read", "write", "link")) if i == index else pynvml_peer(gpu, other)
            for i, other in enumerate(gpus)
        ],
    }
    return dict(flatten({name: ask(query) for name, query in queries.items()}))


def scaled(unit: int) -> Callable[[str], int]:
    return lambda text: round(float(text) * unit)


def yes(text: str) -> bool:
    return text in ("Yes", "Enabled", "Active", "1")


SMI_QUERIES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "driver_version": ("driver_version", str),
    "index": ("index", int),
    "name": ("name", str),
    "uuid": ("uuid", str),
    "bus_id": ("pci.bus_id", str),
    "compute_capability": ("compute_cap", str),
    "pcie.generation": ("pcie.link.gen.current", int),
    "pcie.max_generation": ("pcie.link.gen.max", int),
    "pcie.lanes": ("pcie.link.width.current", int),
    "pcie.max_lanes": ("pcie.link.width.max", int),
    "memory.total_bytes": ("memory.total", scaled(MIB)),
    "memory.used_bytes": ("memory.used", scaled(MIB)),
    "memory.free_bytes": ("memory.free", scaled(MIB)),
    "core_clock.mhz": ("clocks.sm", int),
    "core_clock.max_mhz": ("clocks.max.sm", int),
    "memory_clock.mhz": ("clocks.mem", int),
    "memory_clock.max_mhz": ("clocks.max.mem", int),
    "utilization.core_percent": ("utilization.gpu", int),
    "utilization.memory_percent": ("utilization.memory", int),
    "celsius": ("temperature.gpu", int),
    "power_milliwatts": ("power.draw", scaled(1000)),
    "ecc_enabled": ("ecc.mode.current", yes),
    "ecc_errors.corrected": ("ecc.errors.corrected.volatile.total", int),
    "ecc_errors.uncorrected": ("ecc.errors.uncorrected.volatile.total", int),
    "retirement_pending": ("retired_pages.pending", yes),
    "remapped_rows.correctable": ("remapped_rows.correctable", int),
    "remapped_rows.uncorrectable": ("remapped_rows.uncorrectable", int),
    "remapped_rows.pending": ("remapped_rows.pending", yes),
    "remapped_rows.failed": ("remapped_rows.failure", yes),
}


def smi(*arguments: str) -> str:
    """What nvidia-smi prints, or nothing if it refuses: its options differ between drivers."""
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, check=False)
    return done.stdout if done.returncode == 0 else ""


def matrix_row(text: str, index: int, gpus: int) -> str | None:
    """One GPU's row of a topology matrix, without the columns of network cards."""
    for line in text.splitlines():
        if line.startswith(f"GPU{index}\t"):
            cells = [cell.strip() for cell in line.split("\t") if cell.strip()]
            return " ".join(cells[1 : 1 + gpus] + cells[-3:])
    return None


def from_smi(index: int, gpus: int) -> Fields:
    def query(name: str) -> str:
        kind = "remapped-rows" if name.startswith("remapped_rows") else "gpu"
        return smi(f"--id={index}", f"--query-{kind}={name}", "--format=csv,noheader,nounits").strip()

    fields: Fields = {}
    for field, (name, parse) in SMI_QUERIES.items():
        if text := query(name):
            fields[field] = None if text.startswith("[") or text == "N/A" else parse(text)
    reasons = {reason: query(f"clocks_event_reasons.{name}") for reason, (_, name) in THROTTLE_REASONS.items() if name}
    if all(reasons.values()):
        fields["throttling"] = [reason for reason, text in reasons.items() if yes(text)]
    if minor := re.search(r"Minor Number\s*: (\d+)", smi(f"--id={index}", "--query")):
        fields["minor"] = int(minor[1])
    for link, speed in re.findall(r"Link (\d+): (\S+)", smi("nvlink", "--status", "-i", str(index))):
        fields[f"links.{link}.state"] = "down" if speed == "<inactive>" else "up"
        if speed != "<inactive>":
            fields.setdefault("link_mb_per_s", scaled(1000)(speed))
    if row := matrix_row(smi("topo", "-m"), index, gpus):
        fields["matrix row"] = row
    return fields


def agrees(field: str, ours: Any, before: Fields, after: Fields) -> bool:
    theirs = (before[field], after.get(field, FAILED))
    if field in SLACK and all(isinstance(value, int) for value in (ours, *theirs)):
        return min(theirs) - SLACK[field] <= ours <= max(theirs) + SLACK[field]
    return ours in theirs


def main() -> int:
    aloft = sys.argv[1] if len(sys.argv) > 1 else "aloft"
    nv.nvmlInit()
    gpus = nv.nvmlDeviceGetCount()

    def witnesses() -> list[list[Fields]]:
        return [[from_smi(i, gpus) if shutil.which("nvidia-smi") else {}, from_pynvml(i)] for i in range(gpus)]

    before = witnesses()
    report, text = json.loads(run(aloft, "topo", "--json")), run(aloft, "topo")
    after = witnesses()
    if len(report["devices"]) != gpus or gpus == 0:
        sys.exit(f"aloft sees {len(report['devices'])} GPUs, and pynvml {gpus}")

    print(f"{'GPU':4}{'field':29}{'aloft':25}{'nvidia-smi':25}{'pynvml':25}")
    compared, wrong = [0, 0], 0
    for i, device in enumerate(report["devices"]):
        ours = dict(flatten({"driver_version": report["driver_version"], **device}))
        ours["matrix row"] = matrix_row(text, i, gpus)
        for field in dict.fromkeys([*ours, *before[i][0], *before[i][1]]):
            asked = [w for w in (0, 1) if field in before[i][w]]
            good = all(agrees(field, ours.get(field), before[i][w], after[i][w]) for w in asked)
            good = good and (bool(asked) or field == "matrix row")  # only nvidia-smi has a matrix
            wrong += not good
            for w in asked:
                compared[w] += 1
            if not good or (i == 0 and not re.match(r"(links|peers)\.[1-9]", field)):
                cells = [ours.get(field), *(witness.get(field, "-") for witness in before[i])]
                shown = "".join(f"{'N/A' if cell is None else cell!s:<24.24} " for cell in cells)
                print(f"{i:<4}{field:29}{shown}{'' if good else f'DIFFERS {cells}'}".rstrip())
    print(f"{compared[0]} values compared with nvidia-smi and {compared[1]} with pynvml; {wrong} differ")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
