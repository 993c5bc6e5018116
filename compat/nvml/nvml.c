// NVML's C calls, answered from Moore Threads' MTML, so that unmodified NVML programs run there.
// It is C because a Go library hangs in a forked child. docs/gpus.md says what it answers.
//
//   cc -shared -fPIC -O2 -Wl,-soname,libnvidia-ml.so.1 -o libnvidia-ml.so.1 nvml.c -ldl -pthread

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

// NVML's numbers and layouts.

typedef enum {
    SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4,
    NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10,
    GPU_IS_LOST = 15, DRIVER_MISMATCH = 18, IN_USE = 19, NO_MEMORY = 20, STRUCT_VERSION_MISMATCH = 25,
    UNKNOWN = 999,
} Status;

enum { CLOCK_GRAPHICS, CLOCK_SM, CLOCK_MEMORY, CLOCK_VIDEO };
enum { P2P_READ, P2P_WRITE, P2P_NVLINK, P2P_ATOMICS, P2P_PCI };
enum { P2P_OK = 0, P2P_GPU_NOT_SUPPORTED = 2, P2P_NOT_SUPPORTED = 5, P2P_UNKNOWN = 6 };
enum { LINK_CAP_P2P = 0, LINK_CAP_P2P_ATOMICS = 2, LINK_CAP_VALID = 5 };
enum { FIELD_LINK_SPEED = 90, FIELD_LINK_COUNT = 91, VALUE_UNSIGNED = 1 };
enum { SENSOR_GPU = 0, SCOPE_NODE = 0, REMOTE_GPU = 0 };

typedef struct { char legacy_bus_id[16]; unsigned domain, bus, device, id, subsystem_id; char bus_id[32]; } PciInfo;
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryV2;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned version, sensor; int celsius; } Temperature;
typedef struct { unsigned id, scope; int64_t time_us, latency_us; unsigned type; Status status; uint64_t value; } Field;

#define STRUCT_VERSION(type, n) ((n) << 24 | sizeof(type))

// MTML's numbers, layouts and functions. The prototypes only give types to what dlsym finds.

enum { MT_LINK_UP = 1, MT_LINK_CAP_ACCESS = 0, MT_LINK_CAP_ATOMICS = 1, MT_LOCATION_DRAM = 1 };

typedef struct MtLibrary MtLibrary;
typedef struct MtSystem MtSystem;
typedef struct MtDevice MtDevice;
typedef struct MtGpu MtGpu;
typedef struct MtMemory MtMemory;
typedef struct { unsigned version, gb_per_s, ports, reserved[4]; } MtLinkSpec;
typedef struct {
    char address[32];
    unsigned domain, bus, device, id, subsystem_id, unused;
    float max_speed, speed;
    unsigned max_lanes, lanes, max_generation, generation, reserved[6];
} MtPciInfo;

int mtmlLibraryInit(MtLibrary **), mtmlLibraryShutDown(MtLibrary *);
int mtmlLibraryCountDevice(MtLibrary *, unsigned *), mtmlLibraryGetVersion(MtLibrary *, char *, unsigned);
int mtmlLibraryInitSystem(MtLibrary *, MtSystem **), mtmlSystemGetDriverVersion(MtSystem *, char *, unsigned);
int mtmlLibraryInitDeviceByIndex(MtLibrary *, unsigned, MtDevice **);
int mtmlDeviceInitGpu(MtDevice *, MtGpu **), mtmlDeviceInitMemory(MtDevice *, MtMemory **);
int mtmlDeviceGetName(MtDevice *, char *, unsigned), mtmlDeviceGetUUID(MtDevice *, char *, unsigned);
int mtmlDeviceGetMtBiosVersion(MtDevice *, char *, unsigned), mtmlDeviceGetRenderPath(MtDevice *, char *, unsigned);
int mtmlDeviceGetSerialNumber(MtDevice *, unsigned, char *), mtmlDeviceGetPciInfo(MtDevice *, MtPciInfo *);
int mtmlDeviceCountGpuCores(MtDevice *, unsigned *), mtmlDeviceGetPowerUsage(MtDevice *, unsigned *);
int mtmlGpuGetUtilization(MtGpu *, unsigned *), mtmlGpuGetTemperature(MtGpu *, int *);
int mtmlGpuGetClock(MtGpu *, unsigned *), mtmlGpuGetMaxClock(MtGpu *, unsigned *);
int mtmlMemoryGetTotal(MtMemory *, uint64_t *), mtmlMemoryGetUsed(MtMemory *, uint64_t *);
int mtmlMemoryGetUtilization(MtMemory *, unsigned *), mtmlMemoryGetBusWidth(MtMemory *, unsigned *);
int mtmlMemoryGetClock(MtMemory *, unsigned *), mtmlMemoryGetMaxClock(MtMemory *, unsigned *);
int mtmlMemoryGetEccMode(MtMemory *, unsigned *, unsigned *);
int mtmlMemoryGetEccErrorCounter(MtMemory *, unsigned, unsigned, unsigned, uint64_t *);
int mtmlMemoryGetRetiredPagesPendingStatus(MtMemory *, unsigned *);
int mtmlDeviceGetMtLinkSpec(MtDevice *, MtLinkSpec *), mtmlDeviceGetMtLinkState(MtDevice *, unsigned, unsigned *);
int mtmlDeviceGetMtLinkCapStatus(MtDevice *, unsigned, unsigned, unsigned *);
int mtmlDeviceGetMtLinkRemoteDevice(MtDevice *, unsigned, MtDevice **);
int mtmlDeviceGetP2PStatus(MtDevice *, MtDevice *, unsigned, unsigned *);
int mtmlDeviceGetTopologyLevel(MtDevice *, MtDevice *, unsigned *);
int mtmlDeviceGetCpuAffinityWithinNode(MtDevice *, unsigned, unsigned long *);
int mtmlDeviceGetMemoryAffinityWithinNode(MtDevice *, unsigned, unsigned long *);

static Status translate(int mtml_status) {
    static const Status by_number[] = {
        SUCCESS, DRIVER_NOT_LOADED, GPU_IS_LOST, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, INSUFFICIENT_SIZE,
        NOT_FOUND, NO_MEMORY, DRIVER_MISMATCH, DRIVER_MISMATCH, TIMEOUT, IN_USE,
    };
    return (unsigned)mtml_status < LENGTH(by_number) ? by_number[mtml_status] : UNKNOWN;
}

const char *nvmlErrorString(Status status) {
    switch (status) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NO_PERMISSION: return "Insufficient Permissions";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case TIMEOUT: return "Timeout";
    case GPU_IS_LOST: return "GPU is lost";
    case DRIVER_MISMATCH: return "Driver/library version mismatch";
    case IN_USE: return "In Use";
    case NO_MEMORY: return "Insufficient Memory";
    case STRUCT_VERSION_MISMATCH: return "Argument version mismatch";
    default: return "Unknown Error";
    }
}

// State.

// An NVML handle points into devices, so that one GPU always has one handle, which MTML does not promise.
typedef struct { Status status; MtDevice *device; MtGpu *gpu; MtMemory *memory; } Device;

static Device devices[256];
static unsigned device_count;
static void *mtml;
static MtLibrary *session;
static _Atomic unsigned users; // calls of nvmlInit not yet shut down

// MTML does not promise to be thread-safe. A fork waits for the lock, so that the child never
// inherits it from a thread that the child does not have.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(lock, unlock, unlock); }

// CALL calls MTML when the lock is already held, and ASK takes the lock first. Both return an NVML status.
#define CALL(name, ...) ({ \
    __typeof__(name) *function = (__typeof__(name) *)dlsym(mtml, #name); \
    function ? translate(function(__VA_ARGS__)) : NOT_SUPPORTED; })
#define ASK(name, ...) ({ \
    lock(); \
    Status answer = users ? CALL(name, __VA_ARGS__) : UNINITIALIZED; \
    unlock(); \
    answer; })
#define TRY(call) do { Status tried = (call); if (tried != SUCCESS) return tried; } while (0)

static Status ready(bool arguments_valid) {
    return !users ? UNINITIALIZED : arguments_valid ? SUCCESS : INVALID_ARGUMENT;
}

static Status usable(const Device *dev, bool arguments_valid) {
    uintptr_t offset = (uintptr_t)dev - (uintptr_t)devices;
    TRY(ready(arguments_valid && offset < device_count * sizeof(Device) && offset % sizeof(Device) == 0));
    return dev->status;
}

static Status open_device(unsigned index, Device *dev) {
    TRY(CALL(mtmlLibraryInitDeviceByIndex, session, index, &dev->device));
    TRY(CALL(mtmlDeviceInitGpu, dev->device, &dev->gpu));
    return CALL(mtmlDeviceInitMemory, dev->device, &dev->memory);
}

static Status open_devices(void) {
    unsigned count;
    TRY(CALL(mtmlLibraryCountDevice, session, &count));
    if (count > LENGTH(devices)) return NO_MEMORY;
    for (device_count = 0; device_count < count; device_count++)
        devices[device_count].status = open_device(device_count, &devices[device_count]);
    return SUCCESS;
}

static Status start(void) {
    mtml = dlopen("libmtml.so", RTLD_LAZY | RTLD_LOCAL);
    if (!mtml) return DRIVER_NOT_LOADED; // MTML comes with the driver
    Status status = CALL(mtmlLibraryInit, &session);
    if (status == SUCCESS && (status = open_devices()) != SUCCESS) CALL(mtmlLibraryShutDown, session);
    if (status != SUCCESS) dlclose(mtml);
    return status;
}

static Status stop(void) {
    Status status = CALL(mtmlLibraryShutDown, session);
    dlclose(mtml);
    return status;
}

// The library.

Status nvmlInit_v2(void) {
    lock();
    Status status = users ? SUCCESS : start();
    if (status == SUCCESS) users++;
    unlock();
    return status;
}

Status nvmlInitWithFlags(unsigned flags __attribute__((unused))) { return nvmlInit_v2(); }

Status nvmlShutdown(void) {
    lock();
    Status status = !users ? UNINITIALIZED : --users ? SUCCESS : stop();
    unlock();
    return status;
}

Status nvmlSystemGetDriverVersion(char *text, unsigned size) {
    MtSystem *system;
    TRY(ready(text));
    TRY(ASK(mtmlLibraryInitSystem, session, &system));
    return ASK(mtmlSystemGetDriverVersion, system, text, size);
}

Status nvmlSystemGetNVMLVersion(char *text, unsigned size) {
    TRY(ready(text));
    return ASK(mtmlLibraryGetVersion, session, text, size);
}

// Identity.

#define FORWARD_NUMBER(name, mtml_name, unit) \
    Status name(Device *dev, unsigned *number) { \
        TRY(usable(dev, number)); \
        return ASK(mtml_name, dev->unit, number); \
    }
#define FORWARD_TEXT(name, mtml_name) \
    Status name(Device *dev, char *text, unsigned size) { \
        TRY(usable(dev, text)); \
        return ASK(mtml_name, dev->device, text, size); \
    }
#define FORWARD_PCI(name, field) \
    Status name(Device *dev, unsigned *number) { \
        MtPciInfo pci; \
        TRY(usable(dev, number)); \
        TRY(ASK(mtmlDeviceGetPciInfo, dev->device, &pci)); \
        *number = pci.field; \
        return SUCCESS; \
    }

FORWARD_TEXT(nvmlDeviceGetName, mtmlDeviceGetName)
FORWARD_TEXT(nvmlDeviceGetUUID, mtmlDeviceGetUUID)
FORWARD_TEXT(nvmlDeviceGetVbiosVersion, mtmlDeviceGetMtBiosVersion)
FORWARD_NUMBER(nvmlDeviceGetNumGpuCores, mtmlDeviceCountGpuCores, device)
FORWARD_NUMBER(nvmlDeviceGetMemoryBusWidth, mtmlMemoryGetBusWidth, memory)
FORWARD_PCI(nvmlDeviceGetCurrPcieLinkGeneration, generation)
FORWARD_PCI(nvmlDeviceGetMaxPcieLinkGeneration, max_generation)
FORWARD_PCI(nvmlDeviceGetCurrPcieLinkWidth, lanes)
FORWARD_PCI(nvmlDeviceGetMaxPcieLinkWidth, max_lanes)

Status nvmlDeviceGetIndex(Device *dev, unsigned *index) {
    TRY(usable(dev, index));
    *index = dev - devices;
    return SUCCESS;
}

Status nvmlDeviceGetSerial(Device *dev, char *text, unsigned size) {
    TRY(usable(dev, text));
    return ASK(mtmlDeviceGetSerialNumber, dev->device, size, text);
}

// NVIDIA's minor numbers start at 0, and render nodes at 128.
Status nvmlDeviceGetMinorNumber(Device *dev, unsigned *minor) {
    char path[64];
    unsigned node;
    TRY(usable(dev, minor));
    TRY(ASK(mtmlDeviceGetRenderPath, dev->device, path, sizeof path));
    if (sscanf(path, "/dev/dri/renderD%u", &node) != 1) return NOT_SUPPORTED;
    *minor = node - 128;
    return SUCCESS;
}

static Status pci_info(MtDevice *device, PciInfo *info) {
    MtPciInfo pci;
    TRY(ASK(mtmlDeviceGetPciInfo, device, &pci));
    const char *dot = strrchr(pci.address, '.');
    char function = dot ? dot[1] : '0';
    *info = (PciInfo){"", pci.domain, pci.bus, pci.device, pci.id, pci.subsystem_id, ""};
    snprintf(info->bus_id, sizeof info->bus_id, "%08X:%02X:%02X.%c", pci.domain, pci.bus, pci.device, function);
    memcpy(info->legacy_bus_id, info->bus_id + 4, sizeof "0000:00:00.0");
    return SUCCESS;
}

Status nvmlDeviceGetPciInfo_v3(Device *dev, PciInfo *info) {
    TRY(usable(dev, info));
    return pci_info(dev->device, info);
}

// Discovery.

Status nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(ready(count));
    *count = device_count;
    return SUCCESS;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **dev) {
    TRY(ready(dev && index < device_count));
    TRY(devices[index].status);
    *dev = &devices[index];
    return SUCCESS;
}

Status nvmlDeviceGetHandleByUUID(const char *uuid, Device **dev) {
    TRY(ready(uuid && dev));
    if (strncmp(uuid, "GPU-", 4) == 0) uuid += 4;
    for (unsigned i = 0; i < device_count; i++) {
        char own[96];
        if (nvmlDeviceGetUUID(&devices[i], own, sizeof own) == SUCCESS && strcasecmp(own, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(i, dev);
    }
    return NOT_FOUND;
}

Status nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, Device **dev) {
    unsigned domain, bus, device;
    TRY(ready(bus_id && dev));
    if (sscanf(bus_id, "%x:%x:%x", &domain, &bus, &device) != 3) {
        domain = 0;
        if (sscanf(bus_id, "%x:%x", &bus, &device) != 2) return INVALID_ARGUMENT;
    }
    for (unsigned i = 0; i < device_count; i++) {
        PciInfo own;
        if (nvmlDeviceGetPciInfo_v3(&devices[i], &own) != SUCCESS) continue;
        if (own.domain == domain && own.bus == bus && own.device == device) return nvmlDeviceGetHandleByIndex_v2(i, dev);
    }
    return NOT_FOUND;
}

// Load and health.

FORWARD_NUMBER(nvmlDeviceGetPowerUsage, mtmlDeviceGetPowerUsage, device)
FORWARD_NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, mtmlMemoryGetRetiredPagesPendingStatus, memory)

Status nvmlDeviceGetMemoryInfo(Device *dev, Memory *memory) {
    TRY(usable(dev, memory));
    TRY(ASK(mtmlMemoryGetTotal, dev->memory, &memory->total));
    TRY(ASK(mtmlMemoryGetUsed, dev->memory, &memory->used));
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

Status nvmlDeviceGetMemoryInfo_v2(Device *dev, MemoryV2 *memory) {
    Memory v1;
    TRY(usable(dev, memory));
    if (memory->version != STRUCT_VERSION(MemoryV2, 2)) return STRUCT_VERSION_MISMATCH;
    TRY(nvmlDeviceGetMemoryInfo(dev, &v1));
    *memory = (MemoryV2){.version = memory->version, .total = v1.total, .free = v1.free, .used = v1.used};
    return SUCCESS;
}

Status nvmlDeviceGetUtilizationRates(Device *dev, Utilization *percent) {
    TRY(usable(dev, percent));
    TRY(ASK(mtmlGpuGetUtilization, dev->gpu, &percent->gpu));
    return ASK(mtmlMemoryGetUtilization, dev->memory, &percent->memory);
}

Status nvmlDeviceGetClockInfo(Device *dev, unsigned clock, unsigned *mhz) {
    TRY(usable(dev, mhz && clock <= CLOCK_VIDEO));
    if (clock == CLOCK_VIDEO) return NOT_SUPPORTED;
    return clock == CLOCK_MEMORY ? ASK(mtmlMemoryGetClock, dev->memory, mhz) : ASK(mtmlGpuGetClock, dev->gpu, mhz);
}

Status nvmlDeviceGetMaxClockInfo(Device *dev, unsigned clock, unsigned *mhz) {
    TRY(usable(dev, mhz && clock <= CLOCK_VIDEO));
    if (clock == CLOCK_VIDEO) return NOT_SUPPORTED;
    return clock == CLOCK_MEMORY ? ASK(mtmlMemoryGetMaxClock, dev->memory, mhz) : ASK(mtmlGpuGetMaxClock, dev->gpu, mhz);
}

Status nvmlDeviceGetTemperature(Device *dev, unsigned sensor, int *celsius) {
    TRY(usable(dev, celsius && sensor == SENSOR_GPU));
    return ASK(mtmlGpuGetTemperature, dev->gpu, celsius);
}

Status nvmlDeviceGetTemperatureV(Device *dev, Temperature *temperature) {
    TRY(usable(dev, temperature));
    if (temperature->version != STRUCT_VERSION(Temperature, 1)) return STRUCT_VERSION_MISMATCH;
    return nvmlDeviceGetTemperature(dev, temperature->sensor, &temperature->celsius);
}

Status nvmlDeviceGetEccMode(Device *dev, unsigned *current, unsigned *pending) {
    TRY(usable(dev, current && pending));
    return ASK(mtmlMemoryGetEccMode, dev->memory, current, pending);
}

Status nvmlDeviceGetTotalEccErrors(Device *dev, unsigned kind, unsigned counter, uint64_t *count) {
    TRY(usable(dev, count));
    return ASK(mtmlMemoryGetEccErrorCounter, dev->memory, kind, counter, MT_LOCATION_DRAM, count);
}

// Links.

static Status link_spec(Device *dev, unsigned link, bool arguments_valid, MtLinkSpec *spec) {
    TRY(usable(dev, arguments_valid));
    TRY(ASK(mtmlDeviceGetMtLinkSpec, dev->device, spec));
    return link < spec->ports ? SUCCESS : INVALID_ARGUMENT;
}

// NVML has no state for a downgraded link. Reporting it as inactive lets health checks see it.
Status nvmlDeviceGetNvLinkState(Device *dev, unsigned link, unsigned *active) {
    MtLinkSpec spec;
    unsigned state;
    TRY(link_spec(dev, link, active, &spec));
    TRY(ASK(mtmlDeviceGetMtLinkState, dev->device, link, &state));
    *active = state == MT_LINK_UP;
    return SUCCESS;
}

Status nvmlDeviceGetNvLinkVersion(Device *dev, unsigned link, unsigned *version) {
    MtLinkSpec spec;
    TRY(link_spec(dev, link, version, &spec));
    *version = spec.version;
    return SUCCESS;
}

Status nvmlDeviceGetNvLinkCapability(Device *dev, unsigned link, unsigned capability, unsigned *present) {
    MtLinkSpec spec;
    TRY(link_spec(dev, link, present && capability <= LINK_CAP_VALID, &spec));
    switch (capability) {
    case LINK_CAP_P2P: return ASK(mtmlDeviceGetMtLinkCapStatus, dev->device, link, MT_LINK_CAP_ACCESS, present);
    case LINK_CAP_P2P_ATOMICS: return ASK(mtmlDeviceGetMtLinkCapStatus, dev->device, link, MT_LINK_CAP_ATOMICS, present);
    case LINK_CAP_VALID: *present = true; return SUCCESS;
    default: return NOT_SUPPORTED;
    }
}

Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Device *dev, unsigned link, PciInfo *info) {
    MtLinkSpec spec;
    MtDevice *remote;
    TRY(link_spec(dev, link, info, &spec));
    TRY(ASK(mtmlDeviceGetMtLinkRemoteDevice, dev->device, link, &remote));
    return pci_info(remote, info);
}

Status nvmlDeviceGetNvLinkRemoteDeviceType(Device *dev, unsigned link, unsigned *type) {
    PciInfo remote;
    TRY(usable(dev, type));
    TRY(nvmlDeviceGetNvLinkRemotePciInfo_v2(dev, link, &remote));
    *type = REMOTE_GPU;
    return SUCCESS;
}

static Status read_field(Device *dev, Field *field) {
    MtLinkSpec spec;
    if (field->id != FIELD_LINK_SPEED && field->id != FIELD_LINK_COUNT) return NOT_SUPPORTED;
    TRY(ASK(mtmlDeviceGetMtLinkSpec, dev->device, &spec));
    field->type = VALUE_UNSIGNED;
    field->value = field->id == FIELD_LINK_COUNT ? spec.ports : spec.gb_per_s * 1000;
    return SUCCESS;
}

Status nvmlDeviceGetFieldValues(Device *dev, int count, Field *fields) {
    TRY(usable(dev, fields));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    for (int i = 0; i < count; i++) {
        fields[i].time_us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
        fields[i].latency_us = 0;
        fields[i].status = read_field(dev, &fields[i]);
    }
    return SUCCESS;
}

// Topology.

// link_status is OK only where a link is seen to be up: being on one GPU, or having a cable, is not enough.
static Status link_status(Device *from, Device *to, unsigned *status) {
    PciInfo peer, remote;
    MtLinkSpec spec;
    TRY(pci_info(to->device, &peer));
    Status has_links = ASK(mtmlDeviceGetMtLinkSpec, from->device, &spec);
    if (has_links == NOT_SUPPORTED) spec.ports = 0;
    else TRY(has_links);

    *status = P2P_NOT_SUPPORTED;
    for (unsigned link = 0, active; link < spec.ports; link++) {
        TRY(nvmlDeviceGetNvLinkState(from, link, &active));
        // A container may hide the GPU at the far end, which is then not the peer.
        bool seen = active && nvmlDeviceGetNvLinkRemotePciInfo_v2(from, link, &remote) == SUCCESS;
        if (seen && strcmp(remote.bus_id, peer.bus_id) == 0) *status = P2P_OK;
    }
    return SUCCESS;
}

Status nvmlDeviceGetP2PStatus(Device *from, Device *to, unsigned index, unsigned *status) {
    TRY(usable(from, status));
    TRY(usable(to, index <= P2P_PCI));
    if (index == P2P_NVLINK) return link_status(from, to, status);
    if (index != P2P_READ && index != P2P_WRITE) return NOT_SUPPORTED;
    TRY(ASK(mtmlDeviceGetP2PStatus, from->device, to->device, index, status));
    if (*status > P2P_GPU_NOT_SUPPORTED) *status = P2P_UNKNOWN; // the two libraries' numbers agree only up to this one
    return SUCCESS;
}

Status nvmlDeviceGetTopologyCommonAncestor(Device *a, Device *b, unsigned *level) {
    TRY(usable(a, level));
    TRY(usable(b, true));
    TRY(ASK(mtmlDeviceGetTopologyLevel, a->device, b->device, level));
    *level *= 10;
    return SUCCESS;
}

// A count of 0 asks only for the number.
Status nvmlDeviceGetTopologyNearestGpus(Device *dev, unsigned level, unsigned *count, Device **nearest) {
    TRY(usable(dev, count && (nearest || *count == 0)));
    unsigned room = *count, found = 0, ancestor;
    for (Device *other = devices; other < devices + device_count; other++) {
        if (other == dev || other->status != SUCCESS) continue;
        TRY(nvmlDeviceGetTopologyCommonAncestor(dev, other, &ancestor));
        if (ancestor > level) continue;
        if (found < room) nearest[found] = other;
        found++;
    }
    *count = found;
    return room == 0 || found <= room ? SUCCESS : INSUFFICIENT_SIZE;
}

Status nvmlDeviceGetCpuAffinityWithinScope(Device *dev, unsigned words, unsigned long *mask, unsigned scope) {
    TRY(usable(dev, words && mask));
    return scope == SCOPE_NODE ? ASK(mtmlDeviceGetCpuAffinityWithinNode, dev->device, words, mask) : NOT_SUPPORTED;
}

Status nvmlDeviceGetCpuAffinity(Device *dev, unsigned words, unsigned long *mask) {
    return nvmlDeviceGetCpuAffinityWithinScope(dev, words, mask, SCOPE_NODE);
}

Status nvmlDeviceGetMemoryAffinity(Device *dev, unsigned words, unsigned long *mask, unsigned scope) {
    TRY(usable(dev, words && mask));
    return scope == SCOPE_NODE ? ASK(mtmlDeviceGetMemoryAffinityWithinNode, dev->device, words, mask) : NOT_SUPPORTED;
}

// Older names of calls that have not changed.

#define ALIAS(name, target) __typeof__(target) name __attribute__((alias(#target)));

ALIAS(nvmlInit, nvmlInit_v2)
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)

// Monitoring programs commonly make these calls, and MTML cannot answer them. An empty list or a zero would be wrong.

#define UNANSWERABLE(name) Status name(void) { return users ? NOT_SUPPORTED : UNINITIALIZED; }

UNANSWERABLE(nvmlSystemGetCudaDriverVersion)
UNANSWERABLE(nvmlSystemGetCudaDriverVersion_v2)
UNANSWERABLE(nvmlDeviceGetBAR1MemoryInfo)
UNANSWERABLE(nvmlDeviceGetComputeMode)
UNANSWERABLE(nvmlDeviceGetComputeRunningProcesses_v3)
UNANSWERABLE(nvmlDeviceGetCudaComputeCapability)
UNANSWERABLE(nvmlDeviceGetCurrentClocksEventReasons)
UNANSWERABLE(nvmlDeviceGetCurrentClocksThrottleReasons)
UNANSWERABLE(nvmlDeviceGetEnforcedPowerLimit)
UNANSWERABLE(nvmlDeviceGetGraphicsRunningProcesses_v3)
UNANSWERABLE(nvmlDeviceGetMigMode)
UNANSWERABLE(nvmlDeviceGetNumaNodeId)
UNANSWERABLE(nvmlDeviceGetPcieThroughput)
UNANSWERABLE(nvmlDeviceGetPerformanceState)
UNANSWERABLE(nvmlDeviceGetPowerManagementLimit)
UNANSWERABLE(nvmlDeviceGetProcessUtilization)
UNANSWERABLE(nvmlDeviceGetRemappedRows)
