// The CUDA driver, NVRTC and NCCL of a machine with 8 Hopper cards. It computes nothing, and aborts
// when anything is used under the context of a card other than its own. These variables change it:
//   FAKE_DRIVER, FAKE_NVRTC   their versions, such as 13000
//   FAKE_CAPABILITY           that of the cards, such as 100
//   FAKE_SIGNAL               the first compile takes over this signal, as NVRTC does, and raises it
//   FAKE_ONLY_CARD            the one card that the process sees, as under a batch system
//   FAKE_FAILING_RANK         it fails to join NCCL, and the others wait for it
//   FAKE_BROKEN_NETWORK       steps hang until NCCL is aborted, and it reports a fault when asked
// The macros MAJOR and MINOR are the version of CUDA that the libraries come from.
#define _DEFAULT_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef uint64_t Handle;  // or a device address; the top bits say whose it is
enum { CARDS = 8, OWNER_SHIFT = 40 };

static _Thread_local Handle context;

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static Handle of_card(int card) { return (Handle)(card + 1) << OWNER_SHIFT; }
static int card_of(Handle handle) { return (int)(handle >> OWNER_SHIFT) - 1; }

static int check(const char* function, Handle handle) {
  if (context && card_of(handle) == card_of(context)) return 0;
  fprintf(stderr, "fake: %s uses card %d under the context of card %d\n", function, card_of(handle), card_of(context));
  exit(70);
}
#define OWN(handle) check(__func__, handle)

static int make(Handle* handle) { return OWN(*handle = context); }
#define SUCCEED(name) int name(void) { return 0; }
#define MAKE(name) int name(Handle* handle) { return make(handle); }
#define USE(name) int name(Handle handle) { return OWN(handle); }
#define USE_TWO(name) int name(Handle first, Handle second) { return OWN(first) | OWN(second); }

SUCCEED(cuInit) SUCCEED(cuDevicePrimaryCtxRelease_v2) SUCCEED(cuTensorMapEncodeTiled) SUCCEED(cuEventElapsedTime)
SUCCEED(nvrtcCreateProgram) SUCCEED(nvrtcDestroyProgram)
SUCCEED(nvrtcGetProgramLog) SUCCEED(nvrtcGetCUBIN) SUCCEED(ncclGroupStart) SUCCEED(ncclGroupEnd)
MAKE(cuMemAlloc_v2) MAKE(cuModuleLoadData) MAKE(cuModuleGetFunction) MAKE(cuEventCreate)
MAKE(cuGraphInstantiateWithFlags)
USE(cuModuleUnload) USE(cuFuncSetAttribute) USE(cuStreamSynchronize) USE(cuStreamDestroy_v2) USE(cuStreamBeginCapture_v2)
USE(cuEventDestroy_v2) USE(cuGraphDestroy) USE(cuGraphExecDestroy) USE(cuMemFree_v2)
USE(cuMemsetD8Async) USE(cuMemcpyHtoDAsync_v2)
USE_TWO(cuEventRecord) USE_TWO(cuStreamWaitEvent) USE_TWO(cuGraphUpload) USE_TWO(cuGraphLaunch)

static int nvrtc_version(void) { return setting("FAKE_NVRTC", 1000 * MAJOR + 10 * MINOR); }
int nvrtcVersion(int* major, int* minor) { return *major = nvrtc_version() / 1000, *minor = nvrtc_version() % 1000 / 10, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = nvrtc_version() < 12080 ? 2 : 3, 0; }
int nvrtcGetSupportedArchs(int* archs) { return memcpy(archs, (int[]){80, 90, 100}, sizeof(int) * (nvrtc_version() < 12080 ? 2 : 3)), 0; }

int nvrtcCompileProgram(void) {
  static atomic_flag begun;
  fprintf(stderr, "fake: NVRTC %d compiles\n", nvrtc_version());
  if (!getenv("FAKE_SIGNAL")) return 0;
  if (!atomic_flag_test_and_set(&begun)) signal(setting("FAKE_SIGNAL", 0), _exit), raise(setting("FAKE_SIGNAL", 0));
  return usleep(500000);
}
int nvrtcGetProgramLogSize(void*, size_t* size) { return *size = 1, 0; }
int nvrtcGetCUBINSize(void*, size_t* size) { return *size = 1, 0; }

size_t cublasLtGetCudartVersion(void) { return 1000 * MAJOR + 10 * MINOR; }

int cuDriverGetVersion(int* version) { return *version = setting("FAKE_DRIVER", 13000), 0; }
int cuDeviceGetCount(int* count) { return *count = getenv("FAKE_ONLY_CARD") ? 1 : CARDS, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = setting("FAKE_ONLY_CARD", ordinal), ordinal >= CARDS; }
int cuDeviceGetName(char* name) { return strcpy(name, "Fake"), 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return *uuid = device, 0; }
int cuDeviceGetPCIBusId(char* id, int size, int device) { return snprintf(id, size, "0000:f%d:00.0", device), 0; }
int cuDeviceGetAttribute(int* value, int id) {
  return *value = id == 16 ? 132 : id == 75 ? setting("FAKE_CAPABILITY", 90) / 10 : id == 97 ? 227 << 10 : 0, 0;
}
int cuDevicePrimaryCtxRetain(Handle* made, int device) { return *made = of_card(device), fprintf(stderr, "fake: context on card %d\n", device), 0; }
int cuCtxSetCurrent(Handle current) { return context = current, 0; }

int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = 80ul << 30, 0; }
int cuMemHostAlloc(void** start, size_t bytes) { return !(*start = calloc(1, bytes)); }
int cuMemFreeHost(void* start) { return free(start), 0; }
int cuMemcpyDtoHAsync_v2(void*, Handle from, size_t, Handle stream) { return OWN(from) | OWN(stream); }
int cuStreamCreate(Handle* stream) { return fprintf(stderr, "fake: stream on card %d\n", card_of(context)), make(stream); }
int cuStreamEndCapture(Handle stream, Handle* graph) { return OWN(stream) | make(graph); }

struct Launch {
  unsigned shape[7];
  Handle stream;
};
int cuLaunchKernelEx(const struct Launch* launch, Handle function) { return OWN(launch->stream) | OWN(function); }

struct Id {
  char bytes[128];
};
#define TEXT(macro) QUOTE(macro)
#define QUOTE(word) #word
const char banner[] = "NCCL version 2.27.3+cuda" TEXT(MAJOR) "." TEXT(MINOR);
const char* ncclGetErrorString(void) { return "fake failure"; }
const char* ncclGetLastError(void) { return getenv("FAKE_FAILING_RANK") ? "no room for a segment\n" : ""; }
int ncclGetUniqueId(struct Id* id) { return memset(id, 7, sizeof *id), 0; }

int ncclCommInitRank(Handle* communicator, int ranks, struct Id id, int rank) {
  fprintf(stderr, "fake: rank %d of %d on card %d, with %s\n", rank, ranks, card_of(context), banner);
  if (setting("FAKE_FAILING_RANK", -1) == rank) return 2;
  while (getenv("FAKE_FAILING_RANK")) pause();
  return id.bytes[0] != 7 || id.bytes[127] != 7 || make(communicator);
}

int ncclCommSplit(Handle whole, int group, int rank, Handle* part) {
  fprintf(stderr, "fake: rank %d in group %d\n", rank, group);
  return OWN(whole) | make(part);
}

static _Atomic int hanging, aborted;
int ncclCommGetAsyncError(Handle, int* status) { return *status = hanging ? 6 : 0, 0; }
int ncclCommAbort(Handle communicator) { return atomic_store(&aborted, 1), OWN(communicator); }
int cuEventSynchronize(Handle event) {
  for (; getenv("FAKE_BROKEN_NETWORK") && !aborted; usleep(1000)) hanging = 1;
  return OWN(event);
}

int ncclAllReduce(Handle in, Handle out, size_t, int, int, Handle communicator, Handle stream) {
  return OWN(in) | OWN(out) | OWN(communicator) | OWN(stream);
}
int ncclSend(Handle from, size_t, int, int, Handle communicator, Handle stream) { return OWN(from) | OWN(communicator) | OWN(stream); }
int ncclRecv(Handle to, size_t, int, int, Handle communicator, Handle stream) { return OWN(to) | OWN(communicator) | OWN(stream); }
