// A fake libmtml.so. Where MTML's behaviour is unspecified, it does the least convenient thing: one GPU has
// several handles, calls from two threads collide, and links that are down still count as layouts. MTML has
// no switches, so a link to one looks like a link to a GPU that a container hides.

#include <sched.h>
#include <stdatomic.h>

#include "machine.h"

enum {
    SUCCESS = 0, DRIVER_NOT_LOADED = 1, DRIVER_FAILURE = 2, INVALID_ARGUMENT = 3, NOT_SUPPORTED = 4,
    INSUFFICIENT_SIZE = 6, NOT_FOUND = 7, DRIVER_TOO_OLD = 9, BUSY = 12,
};

typedef struct { unsigned version, gb_per_s, ports, reserved[4]; } LinkSpec;
typedef struct {
    char address[32];
    unsigned domain, bus, device, id, subsystem_id, unused;
    float max_speed, speed;
    unsigned max_lanes, lanes, max_generation, generation, reserved[6];
} PciInfo;

_Static_assert(sizeof(PciInfo) == 104 && sizeof(LinkSpec) == 28, "MTML's layouts");

enum Kind { CLOSED, LIBRARY, SYSTEM, DEVICE, GPU, MEMORY, KINDS };
typedef struct { enum Kind kind; Gpu *gpu; } Handle;

static Handle libraries[64], the_system = {.kind = SYSTEM};
static unsigned users;

#define REQUIRE(condition, status) if (!(condition)) return status
#define CHECK(handle, wanted) REQUIRE(users && (handle) && (handle)->kind == wanted, INVALID_ARGUMENT)
#define CHECK_PORT(h, port) \
    CHECK(h, DEVICE); REQUIRE(h->gpu->port_count, NOT_SUPPORTED); REQUIRE(port < h->gpu->port_count, INVALID_ARGUMENT)
#define PRINT(text, size, ...) (snprintf(text, size, __VA_ARGS__) < (int)size ? SUCCESS : INSUFFICIENT_SIZE)
#define GETTER(name, kind, type, value) int name(Handle *h, type *out) { CHECK(h, kind); *out = value; return SUCCESS; }
#define TEXT(name, kind, ...) \
    int name(Handle *h, char *text, unsigned size) { CHECK(h, kind); return PRINT(text, size, __VA_ARGS__); }

static Handle *new_handle(enum Kind kind, Gpu *gpu) {
    static Handle handles[MAX_GPUS][KINDS][3];
    static unsigned turn;
    Handle *handle = &handles[gpu->index][kind][turn++ % 3];
    *handle = (Handle){kind, gpu};
    return handle;
}

int mtmlLibraryInit(Handle **library) {
    if (!users) load_machine();
    REQUIRE(machine.driver != STOPPED, DRIVER_NOT_LOADED);
    REQUIRE(machine.driver != MISMATCHED, DRIVER_TOO_OLD);
    for (*library = libraries; (*library)->kind != CLOSED;) ++*library;
    (*library)->kind = LIBRARY;
    users++;
    return SUCCESS;
}

int mtmlLibraryShutDown(Handle *library) {
    CHECK(library, LIBRARY);
    library->kind = CLOSED;
    users--;
    return SUCCESS;
}

const char *mtmlErrorString(int status) { return status == SUCCESS ? "Success" : "Failure"; }

int mtmlLibraryInitDeviceByIndex(Handle *library, unsigned index, Handle **device) {
    CHECK(library, LIBRARY);
    REQUIRE(index < machine.count, INVALID_ARGUMENT);
    REQUIRE(!machine.gpus[index].lost, DRIVER_FAILURE);
    *device = new_handle(DEVICE, &machine.gpus[index]);
    return SUCCESS;
}

// Deprecated, but the vendor's binding calls them.
int mtmlDeviceFreeGpu(Handle *h) { CHECK(h, GPU); return SUCCESS; }
int mtmlDeviceFreeMemory(Handle *h) { CHECK(h, MEMORY); return SUCCESS; }

GETTER(mtmlLibraryCountDevice, LIBRARY, unsigned, machine.count)
GETTER(mtmlLibraryInitSystem, LIBRARY, Handle *, &the_system)
GETTER(mtmlDeviceInitGpu, DEVICE, Handle *, new_handle(GPU, h->gpu))
GETTER(mtmlDeviceInitMemory, DEVICE, Handle *, new_handle(MEMORY, h->gpu))
GETTER(mtmlDeviceCountGpuCores, DEVICE, unsigned, CORES)
GETTER(mtmlDeviceGetPowerUsage, DEVICE, unsigned, MILLIWATTS(h->gpu))
GETTER(mtmlGpuGetUtilization, GPU, unsigned, CORE_PERCENT(h->gpu))
GETTER(mtmlGpuGetClock, GPU, unsigned, CORE_MHZ(h->gpu))
GETTER(mtmlGpuGetMaxClock, GPU, unsigned, MAX_CORE_MHZ)
GETTER(mtmlGpuGetTemperature, GPU, int, CELSIUS(h->gpu))
GETTER(mtmlMemoryGetTotal, MEMORY, uint64_t, TOTAL_BYTES)
GETTER(mtmlMemoryGetUsed, MEMORY, uint64_t, USED_BYTES(h->gpu))
GETTER(mtmlMemoryGetUtilization, MEMORY, unsigned, MEMORY_PERCENT(h->gpu))
GETTER(mtmlMemoryGetClock, MEMORY, unsigned, MEMORY_MHZ(h->gpu))
GETTER(mtmlMemoryGetMaxClock, MEMORY, unsigned, MAX_MEMORY_MHZ)
GETTER(mtmlMemoryGetBusWidth, MEMORY, unsigned, BUS_BITS)
GETTER(mtmlMemoryGetRetiredPagesPendingStatus, MEMORY, unsigned, h->gpu->retirement_pending)

TEXT(mtmlLibraryGetVersion, LIBRARY, "2.2.0")
TEXT(mtmlSystemGetDriverVersion, SYSTEM, "3.3.5-server")
TEXT(mtmlDeviceGetUUID, DEVICE, UUID_FORMAT, h->gpu->bus)
TEXT(mtmlDeviceGetMtBiosVersion, DEVICE, "4.3.21")
TEXT(mtmlDeviceGetRenderPath, DEVICE, "/dev/dri/renderD%u", 128 + h->gpu->index)

int mtmlDeviceGetName(Handle *h, char *text, unsigned size) {
    static atomic_flag busy;
    CHECK(h, DEVICE);
    REQUIRE(!atomic_flag_test_and_set(&busy), BUSY);
    sched_yield();
    atomic_flag_clear(&busy);
    return PRINT(text, size, "MTT S5000");
}

int mtmlDeviceGetSerialNumber(Handle *h, unsigned size, char *text) {
    CHECK(h, DEVICE);
    return PRINT(text, size, "MT%04u", h->gpu->index);
}

int mtmlDeviceGetPciInfo(Handle *h, PciInfo *info) {
    CHECK(h, DEVICE);
    *info = (PciInfo){
        .bus = h->gpu->bus, .id = 0x04001ED5, .subsystem_id = 0x04011ED5, .max_speed = 32, .speed = 16,
        .max_lanes = MAX_LANES, .lanes = h->gpu->lanes, .max_generation = MAX_GENERATION, .generation = GENERATION,
    };
    sprintf(info->address, "00000000:%02x:00.0", h->gpu->bus);
    return SUCCESS;
}

int mtmlMemoryGetEccMode(Handle *h, unsigned *current, unsigned *pending) {
    CHECK(h, MEMORY);
    REQUIRE(h->gpu->ecc_supported, NOT_SUPPORTED);
    *current = 1, *pending = 0;
    return SUCCESS;
}

int mtmlMemoryGetEccErrorCounter(Handle *h, unsigned uncorrected, unsigned aggregate, unsigned location, uint64_t *count) {
    CHECK(h, MEMORY);
    REQUIRE(location == 1, INVALID_ARGUMENT);
    REQUIRE(h->gpu->ecc_supported, NOT_SUPPORTED);
    *count = (uncorrected ? h->gpu->uncorrected : CORRECTED(h->gpu)) + 1000 * aggregate;
    return SUCCESS;
}

int mtmlDeviceGetCpuAffinityWithinNode(Handle *h, unsigned words, unsigned long *mask) {
    CHECK(h, DEVICE);
    cpu_mask(h->gpu, words, mask);
    return SUCCESS;
}

int mtmlDeviceGetMemoryAffinityWithinNode(Handle *h, unsigned words, unsigned long *mask) {
    CHECK(h, DEVICE);
    node_mask(h->gpu, words, mask);
    return SUCCESS;
}

int mtmlDeviceGetMtLinkSpec(Handle *h, LinkSpec *spec) {
    CHECK_PORT(h, 0);
    *spec = (LinkSpec){.version = 20100, .gb_per_s = 56, .ports = h->gpu->port_count};
    return SUCCESS;
}

int mtmlDeviceGetMtLinkState(Handle *h, unsigned port, unsigned *state) {
    CHECK_PORT(h, port);
    *state = h->gpu->ports[port].state;
    return SUCCESS;
}

// The links give access, but no atomics.
int mtmlDeviceGetMtLinkCapStatus(Handle *h, unsigned port, unsigned capability, unsigned *status) {
    CHECK_PORT(h, port);
    REQUIRE(capability <= 1, INVALID_ARGUMENT);
    *status = capability == 0;
    return SUCCESS;
}

int mtmlDeviceGetMtLinkRemoteDevice(Handle *h, unsigned port, Handle **remote) {
    CHECK_PORT(h, port);
    int peer = h->gpu->ports[port].peer;
    REQUIRE(peer != SWITCH && !machine.gpus[peer].lost, NOT_FOUND);
    *remote = new_handle(DEVICE, &machine.gpus[peer]);
    return SUCCESS;
}

int mtmlDeviceCountMtLinkLayouts(Handle *a, Handle *b, unsigned *count) {
    CHECK_PORT(a, 0);
    CHECK(b, DEVICE);
    *count = 0;
    for (unsigned i = 0; i < a->gpu->port_count; i++) *count += a->gpu->ports[i].peer == (int)b->gpu->index;
    return SUCCESS;
}

int mtmlDeviceGetP2PStatus(Handle *from, Handle *to, unsigned write, unsigned *status) {
    CHECK(from, DEVICE);
    CHECK(to, DEVICE);
    REQUIRE(write <= 1, INVALID_ARGUMENT);
    *status = write ? from->gpu->p2p_write : 0;
    return SUCCESS;
}

int mtmlDeviceGetTopologyLevel(Handle *a, Handle *b, unsigned *level) {
    CHECK(a, DEVICE);
    CHECK(b, DEVICE);
    *level = distance(a->gpu, b->gpu);
    return SUCCESS;
}
