"""NVIDIA's nvidia-ml-py on Moore Threads GPUs, for scripts that say `import pymtml as pynvml`.

It needs `pip install nvidia-ml-py`, and nvml.c built as libnvidia-ml.so.1 in this folder.
"""

import ctypes
from pathlib import Path
from typing import Any, NamedTuple

import pynvml
from pynvml import *  # noqa: F403

pynvml.nvmlLib = ctypes.CDLL(str(Path(__file__).resolve().with_name("libnvidia-ml.so.1")))

NVML_P2P_CAPS_INDEX_READ = 0  # a stray comma makes it a tuple in nvidia-ml-py


class MtLinkSpec(NamedTuple):
    version: int  # 10000 * major + 100 * minor + patch
    bandWidth: int  # GB/s of one link
    linkNum: int  # ports, whether up or not


def mtmlDeviceGetMtLinkSpec(device: Any) -> MtLinkSpec:
    """Raises NVMLError_NotSupported for a GPU without MtLink."""
    version = pynvml.nvmlDeviceGetNvLinkVersion(device, 0)
    speed, count = pynvml.nvmlDeviceGetFieldValues(
        device, [pynvml.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT]
    )
    if status := speed.nvmlReturn or count.nvmlReturn:
        raise pynvml.NVMLError(status)
    return MtLinkSpec(version, speed.value.uiVal // 1000, count.value.uiVal)
