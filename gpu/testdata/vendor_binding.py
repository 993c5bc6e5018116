"""Print the fake MTML's cards as Moore Threads' own binding reads them, in the form of aloft's JSON."""

import json
from typing import Any

import pymtml as mt


def bits(words: list[int]) -> list[int]:
    return [64 * i + bit for i, word in enumerate(words) for bit in range(64) if word >> bit & 1]


def link(device: Any, port: int) -> dict[str, Any]:
    states = {
        mt.MTML_MTLINK_STATE_UP: "up",
        mt.MTML_MTLINK_STATE_DOWN: "down",
        mt.MTML_MTLINK_STATE_DOWNGRADE: "downgraded",
    }
    state = states[mt.mtmlDeviceGetMtLinkState(device, port)]
    if state != "up":
        return {"index": port, "state": state}
    remote = mt.nvmlDeviceGetNvLinkRemotePciInfo(device, port).sbdf.upper()
    return {"index": port, "state": state, "to_switch": False, "remote_bus_id": remote}


def peer(a: Any, b: Any) -> dict[str, int]:
    read, write, linked = (mt.nvmlDeviceGetP2PStatus(a, b, index) for index in range(3))
    return {"ancestor": mt.nvmlDeviceGetTopologyCommonAncestor(a, b), "read": read, "write": write, "link": linked}


def describe(index: int, devices: list[Any]) -> dict[str, Any]:
    device = devices[index]
    pci, spec = mt.mtmlDeviceGetPciInfo(device), mt.mtmlDeviceGetMtLinkSpec(device)
    memory, busy = mt.nvmlDeviceGetMemoryInfo(device), mt.nvmlDeviceGetUtilizationRates(device)

    def clock(kind: int) -> dict[str, int]:
        return {"mhz": mt.nvmlDeviceGetClockInfo(device, kind), "max_mhz": mt.nvmlDeviceGetMaxClockInfo(device, kind)}

    return {
        "index": index,
        "name": mt.nvmlDeviceGetName(device),
        "uuid": mt.nvmlDeviceGetUUID(device),
        "bus_id": pci.sbdf.upper(),
        "minor": mt.nvmlDeviceGetMinorNumber(device) - 128,  # the binding gives the render node
        "cores": mt.nvmlDeviceGetNumGpuCores(device),
        "pcie": {
            "generation": pci.pciCurGen,
            "max_generation": pci.pciMaxGen,
            "lanes": pci.pciCurWidth,
            "max_lanes": pci.pciMaxWidth,
        },
        "memory": {"total_bytes": memory.total, "used_bytes": memory.used, "free_bytes": memory.free},
        "memory_bus_bits": mt.nvmlDeviceGetMemoryBusWidth(device),
        "core_clock": clock(mt.NVML_CLOCK_SM),
        "memory_clock": clock(mt.NVML_CLOCK_MEM),
        "utilization": {"core_percent": busy.gpu, "memory_percent": busy.memory},
        "celsius": mt.nvmlDeviceGetTemperature(device, 0),
        "power_milliwatts": mt.nvmlDeviceGetPowerUsage(device),
        "ecc_enabled": bool(mt.nvmlDeviceGetCurrentEccMode(device)),
        "ecc_errors": {
            "corrected": mt.nvmlDeviceGetTotalEccErrors(device, 0, 0),
            "uncorrected": mt.nvmlDeviceGetTotalEccErrors(device, 1, 0),
        },
        "retirement_pending": bool(mt.nvmlDeviceGetRetiredPagesPendingStatus(device)),
        "cpus": bits(mt.mtmlDeviceGetCpuAffinityWithinNode(device, 2)),
        "numa_nodes": bits(mt.mtmlDeviceGetMemoryAffinityWithinNode(device, 1)),
        "link_version": spec.version,
        "link_mb_per_s": spec.bandWidth * 1000,
        "links": [link(device, port) for port in range(spec.linkNum)],
        "peers": [{} if i == index else peer(device, other) for i, other in enumerate(devices)],
    }


mt.nvmlInit()
handles = [mt.nvmlDeviceGetHandleByIndex(i) for i in range(mt.nvmlDeviceGetCount())]
print(json.dumps([describe(i, handles) for i in range(len(handles))]))
mt.nvmlShutdown()
