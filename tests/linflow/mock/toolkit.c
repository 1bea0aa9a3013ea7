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

// As NVRTC does, it opens its builtins by their name alone.
int nvrtcCompileProgram(void *program) {
    char builtins[64];
    sprintf(builtins, "libnvrtc-builtins.so.%d.99", VERSION);
    return dlopen(builtins, RTLD_NOW) ? FAULT : 7;
}

int cublasLtCreate(void **handle) { return FAULT; }
int cublasCreate_v2(void **handle) { return FAULT; }
int cusolverDnCreate(void **handle) { return FAULT; }
int cufftCreate(int *plan) { return FAULT; }
