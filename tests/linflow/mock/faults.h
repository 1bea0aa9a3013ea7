// Lets a test see the calls of a mock's functions, and make them fail.
//
// MOCK_FAULT is a function's name, a status, and how many calls succeed before all others give it.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef VERSION
#define VERSION 0
#endif

static int fault(const char *function, _Atomic int *calls) {
    const char *setting = getenv("MOCK_FAULT");
    char name[64];
    int status, spared = 0, call = (*calls)++;
    if (call == 0) fprintf(stderr, "called %s of %d\n", function, VERSION);
    if (!setting || sscanf(setting, "%63s %d %d", name, &status, &spared) < 2) return 0;
    return !strcmp(name, function) && call >= spared ? status : 0;
}

// The status of the function that it stands in.
#define FAULT ({ static _Atomic int calls; fault(__func__, &calls); })
