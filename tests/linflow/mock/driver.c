// A driver whose memory is the host's, and whose kernels do nothing.
//
// MOCK_VERSION is its version, and MOCK_CARDS lists its GPUs' architectures.

#include <stdint.h>

#include "faults.h"

enum { MAJOR = 75, MINOR = 76, MULTIPROCESSORS = 16, SHARED_BYTES = 97, POOLS = 115 };

// A GPU's architecture, or 0 past the last.
static int architecture(int gpu) {
    char *rest = getenv("MOCK_CARDS");
    while (gpu-- > 0) strtol(rest, &rest, 10);
    return strtol(rest, NULL, 10);
}

int cuInit(unsigned flags) { return FAULT; }

int cuDriverGetVersion(int *version) {
    *version = atoi(getenv("MOCK_VERSION"));
    return 0;
}

int cuDeviceGetCount(int *count) {
    for (*count = 0; architecture(*count);) ++*count;
    return 0;
}

int cuDeviceGet(int *gpu, int ordinal) {
    *gpu = ordinal;
    return 0;
}

int cuDeviceGetAttribute(int *value, int name, int gpu) {
    switch (name) {
        case MAJOR: *value = architecture(gpu) / 10; break;
        case MINOR: *value = architecture(gpu) % 10; break;
        case MULTIPROCESSORS: *value = 132; break;
        case SHARED_BYTES: *value = 227 << 10; break;
        default: *value = name != POOLS;
    }
    return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int gpu) {
    *bytes = (size_t)8 << 30;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int gpu) { return FAULT; }

int cuStreamCreateWithPriority(intptr_t *stream, unsigned flags, int priority) {
    static _Atomic intptr_t streams;
    *stream = ++streams;
    return 0;
}

int cuEventQuery(void *event) { return FAULT; }
int cuLaunchKernel(void *function) { return FAULT; }
int cuLaunchCooperativeKernel(void *function) { return FAULT; }

// MOCK_CLUSTERS is how many fit, and is otherwise one.
int cuOccupancyMaxActiveClusters(int *clusters) {
    *clusters = atoi(getenv("MOCK_CLUSTERS") ?: "1");
    return FAULT;
}

int cuMemAlloc_v2(void **address, size_t bytes) { return posix_memalign(address, 256, bytes) ? 2 : 0; }
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) { return cuMemAlloc_v2(address, bytes); }

int cuMemFree_v2(void *address) {
    free(address);
    return 0;
}

int cuMemFreeHost(void *address) { return cuMemFree_v2(address); }
