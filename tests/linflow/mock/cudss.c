// cuDSS of VERSION, which is 100 times its major number plus its minor. It computes nothing.

#include "faults.h"

int cudssGetProperty(int property, int *value) {
    *value = property == 0 ? VERSION / 100 : VERSION % 100;
    return 0;
}

int cudssCreate(void **handle) { return FAULT; }
