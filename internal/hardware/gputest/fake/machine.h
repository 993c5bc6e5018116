// The machine that both fake libraries describe, read from the file that ALOFT_FAKE_GPUS names.
// GPUs are numbered in the order of their lines, and ports in the order in which they are added.
//
//   gpu BUS PATH          a GPU on a bus (hex); PATH is node.hostbridge.switch.bridge
//   mesh FIRST LAST N     N links between each two of these GPUs
//   switch FIRST LAST N   N links from each of these GPUs to a switch
//   down GPU PORT         this link is down, at both ends
//   downgraded GPU PORT   this link runs below its speed, at both ends
//   lost GPU              the GPU has fallen off the bus, and its links are down
//   set GPU NAME VALUE    one of the settings in struct Gpu
//   driver STATE          stopped or mismatched: initialisation fails

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 16, MAX_PORTS = 36, SWITCH = -1 };
enum LinkState { DOWN, UP, DOWNGRADED };
enum Driver { RUNNING, STOPPED, MISMATCHED };

typedef struct { int peer, peer_port; enum LinkState state; } Port;

#define SETTINGS(X) \
    X(lanes) X(ecc_supported) X(uncorrected) X(retirement_pending) X(remap_pending) X(remap_failed) \
    X(throttling) X(p2p_write) X(clocks_forbidden) X(sag_mhz)
#define DECLARE(name) unsigned name;

typedef struct {
    unsigned index, bus, path[4], port_count, set_core_mhz, set_memory_mhz;
    Port ports[MAX_PORTS];
    bool lost;
    SETTINGS(DECLARE)
} Gpu;

static struct { enum Driver driver; unsigned count; Gpu gpus[MAX_GPUS]; } machine;

// Readings differ from each other and from GPU to GPU, so that a mixed-up call or offset shows.
#define CORES 4096
#define BUS_BITS 640
#define TOTAL_BYTES (80ULL << 30)
#define USED_BYTES(gpu) ((5ULL + (gpu)->index) << 30)
#define CORE_MHZ(gpu) ((gpu)->set_core_mhz ? (gpu)->set_core_mhz : 1500 + (gpu)->index)
#define MAX_CORE_MHZ 1980
#define MEMORY_MHZ(gpu) ((gpu)->set_memory_mhz ? (gpu)->set_memory_mhz : 2500 + (gpu)->index)
#define MAX_MEMORY_MHZ 2619
#define CORE_PERCENT(gpu) (70 + (gpu)->index)
#define MEMORY_PERCENT(gpu) (20 + (gpu)->index)
#define CELSIUS(gpu) (40 + (gpu)->index)
#define MILLIWATTS(gpu) (300000 + (gpu)->index)
#define CORRECTED(gpu) (10 + (gpu)->index)
#define GENERATION 4
#define MAX_GENERATION 5
#define MAX_LANES 16
#define UUID_FORMAT "c0ffee%02x-1111-2222-3333-444455556666" // of the bus

static void connect_gpus(Gpu *a, Gpu *b) {
    a->ports[a->port_count] = (Port){b->index, b->port_count, UP};
    b->ports[b->port_count++] = (Port){a->index, a->port_count++, UP};
}

static void set_link(Gpu *gpu, unsigned port, enum LinkState state) {
    Port *near = &gpu->ports[port];
    near->state = state;
    if (near->peer != SWITCH) machine.gpus[near->peer].ports[near->peer_port].state = state;
}

static bool apply(const char *line) {
    Gpu *gpus = machine.gpus, gpu = {.index = machine.count, .lanes = MAX_LANES, .ecc_supported = true};
    unsigned a, b, n, *p = gpu.path;
    char word[32];
    if (sscanf(line, " gpu %x %u.%u.%u.%u", &gpu.bus, p, p + 1, p + 2, p + 3) == 5) {
        gpus[machine.count++] = gpu;
    } else if (sscanf(line, " mesh %u %u %u", &a, &b, &n) == 3) {
        for (unsigned i = a; i <= b; i++)
            for (unsigned j = i + 1; j <= b; j++)
                for (unsigned k = 0; k < n; k++) connect_gpus(&gpus[i], &gpus[j]);
    } else if (sscanf(line, " switch %u %u %u", &a, &b, &n) == 3) {
        for (unsigned i = a; i <= b; i++)
            for (unsigned k = 0; k < n; k++) gpus[i].ports[gpus[i].port_count++] = (Port){SWITCH, 0, UP};
    } else if (sscanf(line, " down %u %u", &a, &n) == 2) {
        set_link(&gpus[a], n, DOWN);
    } else if (sscanf(line, " downgraded %u %u", &a, &n) == 2) {
        set_link(&gpus[a], n, DOWNGRADED);
    } else if (sscanf(line, " lost %u", &a) == 1) {
        gpus[a].lost = true;
        for (n = 0; n < gpus[a].port_count; n++) set_link(&gpus[a], n, DOWN);
    } else if (sscanf(line, " set %u %31s %u", &a, word, &n) == 3) {
#define ASSIGN(name) if (strcmp(word, #name) == 0) { gpus[a].name = n; return true; }
        SETTINGS(ASSIGN)
        return false;
    } else if (sscanf(line, " driver %31s", word) == 1) {
        machine.driver = strcmp(word, "stopped") == 0 ? STOPPED : MISMATCHED;
    } else {
        return sscanf(line, "%31s", word) != 1;
    }
    return true;
}

static void load_machine(void) {
    const char *path = getenv("ALOFT_FAKE_GPUS");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) {
        perror("ALOFT_FAKE_GPUS");
        abort();
    }
    memset(&machine, 0, sizeof machine);
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (apply(line)) continue;
        fprintf(stderr, "%s: cannot read %s", path, line);
        abort();
    }
    fclose(file);
}

// distance is 1 for two GPUs behind one bridge, and 5 for two on different NUMA nodes.
static unsigned distance(const Gpu *a, const Gpu *b) {
    unsigned shared = 0;
    while (shared < 4 && a->path[shared] == b->path[shared]) shared++;
    return 5 - shared;
}

// Node 0 has CPUs 0-31 and 64-95, and node 1 the rest of 128.
static void cpu_mask(const Gpu *gpu, unsigned words, unsigned long *mask) {
    for (unsigned i = 0; i < words; i++) mask[i] = i < 2 ? 0xFFFFFFFFUL << 32 * gpu->path[0] : 0;
}

static void node_mask(const Gpu *gpu, unsigned words, unsigned long *mask) {
    for (unsigned i = 0; i < words; i++) mask[i] = i == 0 ? 1UL << gpu->path[0] : 0;
}
