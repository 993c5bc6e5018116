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
#define CHECK(card) REQUIRE(users, UNINITIALIZED); REQUIRE(!(card)->lost, GPU_IS_LOST)
#define CHECK_PORT(card, port) \
    CHECK(card); REQUIRE(port < MAX_PORTS, INVALID_ARGUMENT); REQUIRE(port < (card)->port_count, NOT_SUPPORTED)
#define PRINT(text, size, ...) (snprintf(text, size, __VA_ARGS__) < (int)size ? SUCCESS : INSUFFICIENT_SIZE)
#define NUMBER(name, value) int name(Card *card, unsigned *out) { CHECK(card); *out = value; return SUCCESS; }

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

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    REQUIRE(index < machine.count, INVALID_ARGUMENT);
    CHECK(&machine.cards[index]);
    *card = &machine.cards[index];
    return SUCCESS;
}

int nvmlDeviceGetName(Card *card, char *text, unsigned size) {
    CHECK(card);
    return PRINT(text, size, "NVIDIA H100 80GB HBM3");
}

int nvmlDeviceGetUUID(Card *card, char *text, unsigned size) {
    CHECK(card);
    return PRINT(text, size, "GPU-" UUID_FORMAT, card->bus);
}

static int pci_info(unsigned bus, PciInfo *info) {
    *info = (PciInfo){.bus = bus, .id = 0x233010DE};
    sprintf(info->legacy_bus_id, "0000:%02X:00.0", bus & 0xFF);
    sprintf(info->bus_id, "00000000:%02X:00.0", bus);
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Card *card, PciInfo *info) {
    CHECK(card);
    return pci_info(card->bus, info);
}

NUMBER(nvmlDeviceGetMinorNumber, card->index)
NUMBER(nvmlDeviceGetNumGpuCores, CORES)
NUMBER(nvmlDeviceGetMemoryBusWidth, BUS_BITS)
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, GENERATION)
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, MAX_GENERATION)
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, card->lanes)
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, MAX_LANES)
NUMBER(nvmlDeviceGetPowerUsage, MILLIWATTS(card))
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, card->retirement_pending)

int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    CHECK(card);
    *major = 9, *minor = 0;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Card *card, Memory *memory) {
    CHECK(card);
    REQUIRE(memory->version == 0x02000028, STRUCT_VERSION_MISMATCH);
    uint64_t reserved = 1 << 29;
    *memory = (Memory){memory->version, TOTAL_BYTES, reserved, TOTAL_BYTES - reserved - USED_BYTES(card), USED_BYTES(card)};
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Card *card, unsigned percent[2]) {
    CHECK(card);
    percent[0] = CORE_PERCENT(card), percent[1] = MEMORY_PERCENT(card);
    return SUCCESS;
}

int nvmlDeviceGetClockInfo(Card *card, unsigned clock, unsigned *mhz) {
    CHECK(card);
    REQUIRE(clock <= 2, NOT_SUPPORTED);
    *mhz = clock == 2 ? MEMORY_MHZ(card) : CORE_MHZ(card) - card->sag_mhz;
    return SUCCESS;
}

int nvmlDeviceGetApplicationsClock(Card *card, unsigned clock, unsigned *mhz) {
    CHECK(card);
    REQUIRE(clock <= 2, NOT_SUPPORTED);
    *mhz = clock == 2 ? MEMORY_MHZ(card) : CORE_MHZ(card);
    return SUCCESS;
}

// Each setting also goes into a file beside the topology, where it outlasts the process.
int nvmlDeviceSetApplicationsClocks(Card *card, unsigned memory_mhz, unsigned core_mhz) {
    CHECK(card);
    REQUIRE(!card->clocks_forbidden, NO_PERMISSION);
    REQUIRE(memory_mhz <= MAX_MEMORY_MHZ && core_mhz <= MAX_CORE_MHZ, INVALID_ARGUMENT);
    card->set_memory_mhz = memory_mhz, card->set_core_mhz = core_mhz;
    char path[4096];
    snprintf(path, sizeof path, "%s.clocks", getenv("ALOFT_FAKE_GPUS"));
    FILE *record = fopen(path, "a");
    fprintf(record, "%u:%u/%u\n", card->index, core_mhz, memory_mhz);
    fclose(record);
    return SUCCESS;
}

int nvmlDeviceGetMaxClockInfo(Card *card, unsigned clock, unsigned *mhz) {
    CHECK(card);
    REQUIRE(clock <= 2, NOT_SUPPORTED);
    *mhz = clock == 2 ? MAX_MEMORY_MHZ : MAX_CORE_MHZ;
    return SUCCESS;
}

int nvmlDeviceGetTemperature(Card *card, unsigned sensor, unsigned *celsius) {
    CHECK(card);
    REQUIRE(sensor == 0, INVALID_ARGUMENT);
    *celsius = CELSIUS(card);
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(Card *card, uint64_t *reasons) {
    CHECK(card);
    *reasons = card->throttling;
    return SUCCESS;
}

int nvmlDeviceGetEccMode(Card *card, unsigned *current, unsigned *pending) {
    CHECK(card);
    REQUIRE(card->ecc_supported, NOT_SUPPORTED);
    *current = 1, *pending = 0;
    return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(Card *card, unsigned uncorrected, unsigned aggregate, uint64_t *count) {
    CHECK(card);
    REQUIRE(card->ecc_supported, NOT_SUPPORTED);
    *count = (uncorrected ? card->uncorrected : CORRECTED(card)) + 1000 * aggregate;
    return SUCCESS;
}

int nvmlDeviceGetRemappedRows(Card *card, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed) {
    CHECK(card);
    *correctable = 3, *uncorrectable = 2, *pending = card->remap_pending, *failed = card->remap_failed;
    return SUCCESS;
}

int nvmlDeviceGetCpuAffinity(Card *card, unsigned words, unsigned long *mask) {
    CHECK(card);
    cpu_mask(card, words, mask);
    return SUCCESS;
}

int nvmlDeviceGetMemoryAffinity(Card *card, unsigned words, unsigned long *mask, unsigned scope) {
    CHECK(card);
    REQUIRE(scope == 0, NOT_SUPPORTED);
    node_mask(card, words, mask);
    return SUCCESS;
}

int nvmlDeviceGetNvLinkState(Card *card, unsigned port, unsigned *active) {
    CHECK_PORT(card, port);
    *active = card->ports[port].state == UP;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkVersion(Card *card, unsigned port, unsigned *version) {
    CHECK_PORT(card, port);
    *version = 6;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Card *card, unsigned port, unsigned *type) {
    CHECK_PORT(card, port);
    *type = card->ports[port].peer == SWITCH ? 2 : 0;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Card *card, unsigned port, PciInfo *info) {
    CHECK_PORT(card, port);
    int peer = card->ports[port].peer;
    return pci_info(peer == SWITCH ? 0x05 + port % 4 : machine.cards[peer].bus, info);
}

int nvmlDeviceGetFieldValues(Card *card, int count, Field *fields) {
    CHECK(card);
    for (Field *field = fields; field < fields + count; field++) {
        bool speed = field->id == 164 && field->scope < card->port_count;
        field->status = speed ? SUCCESS : NOT_SUPPORTED;
        field->type = 1, field->value = 26562, field->high_bits = ~0U; // the rest of a union
    }
    return SUCCESS;
}

static bool reaches(const Card *card, int peer) {
    for (unsigned i = 0; i < card->port_count; i++)
        if (card->ports[i].peer == peer && card->ports[i].state == UP) return true;
    return false;
}

int nvmlDeviceGetP2PStatus(Card *from, Card *to, unsigned index, unsigned *status) {
    CHECK(from);
    CHECK(to);
    REQUIRE(index <= 2, NOT_SUPPORTED);
    bool linked = reaches(from, to->index) || (reaches(from, SWITCH) && reaches(to, SWITCH));
    *status = index == 0 ? 0 : index == 1 ? from->p2p_write : linked ? 0 : 5;
    return SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(Card *a, Card *b, unsigned *level) {
    CHECK(a);
    CHECK(b);
    *level = 10 * distance(a, b);
    return SUCCESS;
}
