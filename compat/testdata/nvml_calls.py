"""What NVIDIA's own binding sees through compat/nvml. nvml_test.go sets up the machine."""

import os
import signal
import threading
import unittest

import pymtml as nv

UUID = "c0ffee3a-1111-2222-3333-444455556666"


class Calls(unittest.TestCase):
    def setUp(self) -> None:
        nv.nvmlInit()
        self.addCleanup(nv.nvmlShutdown)
        self.gpus = [nv.nvmlDeviceGetHandleByIndex(i) for i in range(7)]

    def test_identity(self) -> None:
        gpu = self.gpus[2]
        pci = nv.nvmlDeviceGetPciInfo(gpu)
        self.assertEqual((pci.busId, pci.busIdLegacy, pci.bus), ("00000000:3A:00.0", "0000:3A:00.0", 0x3A))
        self.assertEqual((pci.pciDeviceId, pci.pciSubSystemId), (0x04001ED5, 0x04011ED5))
        self.assertEqual((nv.nvmlDeviceGetSerial(gpu), nv.nvmlDeviceGetVbiosVersion(gpu)), ("MT0002", "4.3.21"))
        self.assertEqual((nv.nvmlSystemGetDriverVersion(), nv.nvmlSystemGetNVMLVersion()), ("3.3.5-server", "2.2.0"))
        for uuid in (UUID, "GPU-" + UUID.upper()):
            self.assertEqual(nv.nvmlDeviceGetIndex(nv.nvmlDeviceGetHandleByUUID(uuid)), 2)
        for bus_id in (pci.busId, "0000:3a:00.0", "3a:00.0"):
            self.assertEqual(nv.nvmlDeviceGetIndex(nv.nvmlDeviceGetHandleByPciBusId(bus_id)), 2)

    def test_load(self) -> None:
        gpu = self.gpus[1]
        for version in (None, nv.nvmlMemory_v2):
            memory = nv.nvmlDeviceGetMemoryInfo(gpu, version)
            self.assertEqual((memory.total, memory.used, memory.free), (80 << 30, 6 << 30, 74 << 30))
        self.assertEqual(nv.nvmlDeviceGetTemperatureV(gpu, nv.NVML_TEMPERATURE_GPU), 41)
        self.assertEqual(nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_GRAPHICS), 1501)
        corrected = nv.NVML_MEMORY_ERROR_TYPE_CORRECTED
        self.assertEqual(nv.nvmlDeviceGetTotalEccErrors(gpu, corrected, nv.NVML_AGGREGATE_ECC), 1011)

    def test_topology(self) -> None:
        gpu = self.gpus[0]
        self.assertEqual([nv.nvmlDeviceGetNvLinkState(gpu, link) for link in (0, 1)], [1, 0])
        self.assertEqual(nv.nvmlDeviceGetNvLinkRemotePciInfo(gpu, 2).busId, "00000000:3A:00.0")
        capabilities = (nv.NVML_NVLINK_CAP_P2P_SUPPORTED, nv.NVML_NVLINK_CAP_P2P_ATOMICS, nv.NVML_NVLINK_CAP_VALID)
        self.assertEqual([nv.nvmlDeviceGetNvLinkCapability(gpu, 0, c) for c in capabilities], [1, 0, 1])
        for level, want in ((nv.NVML_TOPOLOGY_INTERNAL, []), (nv.NVML_TOPOLOGY_HOSTBRIDGE, [1, 2, 3])):
            nearest = nv.nvmlDeviceGetTopologyNearestGpus(gpu, level)
            self.assertEqual([nv.nvmlDeviceGetIndex(other) for other in nearest], want)
        self.assertEqual(list(nv.nvmlDeviceGetCpuAffinity(gpu, 3)), [0xFFFFFFFF, 0xFFFFFFFF, 0])

    def test_errors_are_nvmls_own(self) -> None:
        gpu = self.gpus[2]
        for error, call, *arguments in (
            (nv.NVMLError_NotSupported, nv.nvmlDeviceGetEccMode, gpu),
            (nv.NVMLError_NotSupported, nv.nvmlDeviceGetComputeRunningProcesses, gpu),
            (nv.NVMLError_NotSupported, nv.nvmlDeviceGetNvLinkCapability, gpu, 0, nv.NVML_NVLINK_CAP_SYSMEM_ACCESS),
            (nv.NVMLError_NotSupported, nv.nvmlDeviceGetP2PStatus, gpu, self.gpus[0], nv.NVML_P2P_CAPS_INDEX_ATOMICS),
            (nv.NVMLError_GpuIsLost, nv.nvmlDeviceGetHandleByIndex, 7),
            (nv.NVMLError_InvalidArgument, nv.nvmlDeviceGetHandleByIndex, 8),
            (nv.NVMLError_InvalidArgument, nv.nvmlDeviceGetNvLinkState, gpu, 14),
            (nv.NVMLError_InvalidArgument, nv.nvmlDeviceGetName, None),
            (nv.NVMLError_NotFound, nv.nvmlDeviceGetHandleByUUID, "GPU-0"),
            (nv.NVMLError_ArgumentVersionMismatch, nv.nvmlDeviceGetMemoryInfo, gpu, 7),
        ):
            with self.subTest(call=call.__name__, arguments=arguments):
                self.assertRaises(error, call, *arguments)

    def test_init_nests(self) -> None:
        nv.nvmlInit()
        nv.nvmlShutdown()
        self.assertEqual(nv.nvmlDeviceGetName(self.gpus[0]), "MTT S5000")
        nv.nvmlShutdown()
        self.assertRaises(nv.NVMLError_Uninitialized, nv.nvmlDeviceGetName, self.gpus[0])
        self.assertRaises(nv.NVMLError_Uninitialized, nv.nvmlShutdown)
        nv.nvmlInit()

    def test_fork_while_other_threads_call(self) -> None:
        done, names = threading.Event(), set()

        def poll() -> None:
            while not done.is_set():
                try:
                    names.add(nv.nvmlDeviceGetName(self.gpus[0]))
                except nv.NVMLError as error:
                    names.add(str(error))

        nv.nvmlDeviceGetName(self.gpus[0])  # pynvml looks a function up under a lock of its own
        for _ in range(3):
            thread = threading.Thread(target=poll)
            thread.start()
            self.addCleanup(thread.join)
        self.addCleanup(done.set)
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(30)  # ends a child that hangs
                try:
                    os._exit(nv.nvmlDeviceGetName(self.gpus[1]) != "MTT S5000")
                finally:
                    os._exit(2)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assertEqual(names, {"MTT S5000"})


unittest.main()
