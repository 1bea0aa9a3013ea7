// NVRTC, cuBLAS, cuSOLVER and cuFFT in one, of CUDA's major VERSION. They compute nothing.

#include <dlfcn.h>

#include "faults.h"

// CUDA 13 has dropped sm_70, and an early CUDA 12 has no sm_120.
static const int ARCHITECTURES[] = {VERSION == 12 ? 70 : 120, 75, 90};

int nvrtcVersion(int *major, int *minor) {
    *major = VERSION, *minor = 99;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = sizeof ARCHITECTURES / sizeof *ARCHITECTURES;
    return 0;
}

int nvrtcGetSupportedArchs(int *list) {
    memcpy(list, ARCHITECTURES, sizeof ARCHITECTURES);
    return 0;
}

__attribute__((constructor)) static void load(void) { hold("load"); }

int nvrtcCreateProgram(char **program, const char *text, const char *name) {
    *program = strdup(name);
    return 0;
}

// As NVRTC does, it opens its builtins by their name alone.
int nvrtcCompileProgram(char *program) {
    hold(program);
    char builtins[64];
    sprintf(builtins, "libnvrtc-builtins.so.%d.99", VERSION);
    return dlopen(builtins, RTLD_NOW) ? FAULT : 7;
}

int cublasLtCreate(void **handle) { return FAULT; }
int cublasCreate_v2(void **handle) { return FAULT; }
int cusolverDnCreate(void **handle) { return FAULT; }

// A workspace of eight bytes for each element.
int cusolverDnXgetrf_bufferSize(void *handle, void *params, long m, long n, int type, void *a, long lda, int compute_type,
                                size_t *device_bytes, size_t *host_bytes) {
    *device_bytes = m * n * sizeof(double), *host_bytes = 0;
    return 0;
}

int cufftCreate(int *plan) { return FAULT; }

// A work area of 16 bytes for each element of a column.
int cufftMakePlanMany64(int plan, int rank, long *lengths, long *in_layout, long in_step, long in_distance,
                        long *out_layout, long out_step, long out_distance, int kind, long count, size_t *work_bytes) {
    *work_bytes = 16 * lengths[0];
    return 0;
}
