// A fake libnvidia-ml.so.1.

#include "machine.h"

enum {
    SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15, DRIVER_MISMATCH = 18, STRUCT_VERSION_MISMATCH = 25,
};

typedef struct { char legacy_bus_id[16]; unsigned domain, bus, device, id, subsystem_id; char bus_id[32]; } PciInfo;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } Memory;
typedef struct { unsigned id, scope; int64_t time, latency; unsigned type, status, value, high_bits; } Field;

_Static_assert(sizeof(PciInfo) == 68 && sizeof(Memory) == 40 && sizeof(Field) == 40, "NVML's layouts");

static unsigned users;

#define REQUIRE(condition, status) if (!(condition)) return status
#define CHECK(gpu) REQUIRE(users, UNINITIALIZED); REQUIRE(!(gpu)->lost, GPU_IS_LOST)
#define CHECK_PORT(gpu, port) \
    CHECK(gpu); REQUIRE(port < MAX_PORTS, INVALID_ARGUMENT); REQUIRE(port < (gpu)->port_count, NOT_SUPPORTED)
#define PRINT(text, size, ...) (snprintf(text, size, __VA_ARGS__) < (int)size ? SUCCESS : INSUFFICIENT_SIZE)
#define NUMBER(name, value) int name(Gpu *gpu, unsigned *out) { CHECK(gpu); *out = value; return SUCCESS; }

int nvmlInit_v2(void) {
    if (!users) load_machine();
    REQUIRE(machine.driver != STOPPED, DRIVER_NOT_LOADED);
    REQUIRE(machine.driver != MISMATCHED, DRIVER_MISMATCH);
    users++;
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return flags ? INVALID_ARGUMENT : nvmlInit_v2(); }

int nvmlShutdown(void) {
    REQUIRE(users, UNINITIALIZED);
    users--;
    return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size) { return PRINT(text, size, "580.95.05"); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    REQUIRE(users, UNINITIALIZED);
    *count = machine.count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    REQUIRE(index < machine.count, INVALID_ARGUMENT);
    CHECK(&machine.gpus[index]);
    *gpu = &machine.gpus[index];
    return SUCCESS;
}

int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) {
    CHECK(gpu);
    return PRINT(text, size, "NVIDIA H100 80GB HBM3");
}

int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) {
    CHECK(gpu);
    return PRINT(text, size, "GPU-" UUID_FORMAT, gpu->bus);
}

static int pci_info(unsigned bus, PciInfo *info) {
    *info = (PciInfo){.bus = bus, .id = 0x233010DE};
    sprintf(info->legacy_bus_id, "0000:%02X:00.0", bus & 0xFF);
    sprintf(info->bus_id, "00000000:%02X:00.0", bus);
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Gpu *gpu, PciInfo *info) {
    CHECK(gpu);
    return pci_info(gpu->bus, info);
}

NUMBER(nvmlDeviceGetMinorNumber, gpu->index)
NUMBER(nvmlDeviceGetNumGpuCores, CORES)
NUMBER(nvmlDeviceGetMemoryBusWidth, BUS_BITS)
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, GENERATION)
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, MAX_GENERATION)
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, gpu->lanes)
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, MAX_LANES)
NUMBER(nvmlDeviceGetPowerUsage, MILLIWATTS(gpu))
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, gpu->retirement_pending)

int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) {
    CHECK(gpu);
    *major = 9, *minor = 0;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory *memory) {
    CHECK(gpu);
    REQUIRE(memory->version == 0x02000028, STRUCT_VERSION_MISMATCH);
    uint64_t reserved = 1 << 29;
    *memory = (Memory){memory->version, TOTAL_BYTES, reserved, TOTAL_BYTES - reserved - USED_BYTES(gpu), USED_BYTES(gpu)};
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned percent[2]) {
    CHECK(gpu);
    percent[0] = CORE_PERCENT(gpu), percent[1] = MEMORY_PERCENT(gpu);
    return SUCCESS;
}

int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned clock, unsigned *mhz) {
    CHECK(gpu);
    REQUIRE(clock <= 2, NOT_SUPPORTED);
    *mhz = clock == 2 ? MEMORY_MHZ(gpu) : CORE_MHZ(gpu) - gpu->sag_mhz;
    return SUCCESS;
}

int nvmlDeviceGetApplicationsClock(Gpu *gpu, unsigned clock, unsigned *mhz) {
    CHECK(gpu);
    REQUIRE(clock <= 2, NOT_SUPPORTED);
    *mhz = clock == 2 ? MEMORY_MHZ(gpu) : CORE_MHZ(gpu);
    return SUCCESS;
}

// Each setting also goes into a file beside the topology, where it outlasts the process.
int nvmlDeviceSetApplicationsClocks(Gpu *gpu, unsigned memory_mhz, unsigned core_mhz) {
    CHECK(gpu);
    REQUIRE(!gpu->clocks_forbidden, NO_PERMISSION);
    REQUIRE(memory_mhz <= MAX_MEMORY_MHZ && core_mhz <= MAX_CORE_MHZ, INVALID_ARGUMENT);
    gpu->set_memory_mhz = memory_mhz, gpu->set_core_mhz = core_mhz;
    char path[4096];
    snprintf(path, sizeof path, "%s.clocks", getenv("ALOFT_FAKE_GPUS"));
    FILE *record = fopen(path, "a");
    fprintf(record, "%u:%u/%u\n", gpu->index, core_mhz, memory_mhz);
    fclose(record);
    return SUCCESS;
}

int nvmlDeviceGetMaxClockInfo(Gpu *gpu, unsigned clock, unsigned *mhz) {
    CHECK(gpu);
    REQUIRE(clock <= 2, NOT_SUPPORTED);
    *mhz = clock == 2 ? MAX_MEMORY_MHZ : MAX_CORE_MHZ;
    return SUCCESS;
}

int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *celsius) {
    CHECK(gpu);
    REQUIRE(sensor == 0, INVALID_ARGUMENT);
    *celsius = CELSIUS(gpu);
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(Gpu *gpu, uint64_t *reasons) {
    CHECK(gpu);
    *reasons = gpu->throttling;
    return SUCCESS;
}

int nvmlDeviceGetEccMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    CHECK(gpu);
    REQUIRE(gpu->ecc_supported, NOT_SUPPORTED);
    *current = 1, *pending = 0;
    return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(Gpu *gpu, unsigned uncorrected, unsigned aggregate, uint64_t *count) {
    CHECK(gpu);
    REQUIRE(gpu->ecc_supported, NOT_SUPPORTED);
    *count = (uncorrected ? gpu->uncorrected : CORRECTED(gpu)) + 1000 * aggregate;
    return SUCCESS;
}

int nvmlDeviceGetRemappedRows(Gpu *gpu, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed) {
    CHECK(gpu);
    *correctable = 3, *uncorrectable = 2, *pending = gpu->remap_pending, *failed = gpu->remap_failed;
    return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(Gpu *gpu, unsigned words, unsigned long *mask) {
    CHECK(gpu);
    cpu_mask(gpu, words, mask);
    return SUCCESS;
}

int nvmlDeviceGetMemoryAffinity(Gpu *gpu, unsigned words, unsigned long *mask, unsigned scope) {
    CHECK(gpu);
    REQUIRE(scope == 0, NOT_SUPPORTED);
    node_mask(gpu, words, mask);
    return SUCCESS;
}

int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned port, unsigned *active) {
    CHECK_PORT(gpu, port);
    *active = gpu->ports[port].state == UP;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkVersion(Gpu *gpu, unsigned port, unsigned *version) {
    CHECK_PORT(gpu, port);
    *version = 6;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Gpu *gpu, unsigned port, unsigned *type) {
    CHECK_PORT(gpu, port);
    *type = gpu->ports[port].peer == SWITCH ? 2 : 0;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu *gpu, unsigned port, PciInfo *info) {
    CHECK_PORT(gpu, port);
    int peer = gpu->ports[port].peer;
    return pci_info(peer == SWITCH ? 0x05 + port % 4 : machine.gpus[peer].bus, info);
}

int nvmlDeviceGetFieldValues(Gpu *gpu, int count, Field *fields) {
    CHECK(gpu);
    for (Field *field = fields; field < fields + count; field++) {
        bool speed = field->id == 164 && field->scope < gpu->port_count;
        field->status = speed ? SUCCESS : NOT_SUPPORTED;
        field->type = 1, field->value = 26562, field->high_bits = ~0U; // the rest of a union
    }
    return SUCCESS;
}

static bool reaches(const Gpu *gpu, int peer) {
    for (unsigned i = 0; i < gpu->port_count; i++)
        if (gpu->ports[i].peer == peer && gpu->ports[i].state == UP) return true;
    return false;
}

int nvmlDeviceGetP2PStatus(Gpu *from, Gpu *to, unsigned index, unsigned *status) {
    CHECK(from);
    CHECK(to);
    REQUIRE(index <= 2, NOT_SUPPORTED);
    bool linked = reaches(from, to->index) || (reaches(from, SWITCH) && reaches(to, SWITCH));
    *status = index == 0 ? 0 : index == 1 ? from->p2p_write : linked ? 0 : 5;
    return SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(Gpu *a, Gpu *b, unsigned *level) {
    CHECK(a);
    CHECK(b);
    *level = 10 * distance(a, b);
    return SUCCESS;
}
