// Lets a test see the calls of a mock's functions, and make them fail.
//
// MOCK_FAULT is a function's name, a status, and how many calls succeed before all others give it.
// MOCK_HOLD names a step that makes the file MOCK_GATE, and then waits until that has been removed.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION 0
#endif

static _Atomic int is_held;

static void destroy_statics(void) {
    if (!is_held) return;
    fprintf(stderr, "the library's statics were destroyed during a call\n");
    abort();
}

// The first time, the step makes statics that it needs until it ends, as a library's first use does.
static void hold(const char *step) {
    static _Atomic int times;
    const char *held = getenv("MOCK_HOLD"), *gate = getenv("MOCK_GATE");
    if (!held || strcmp(held, step) || times++) return;
    is_held = 1;
    atexit(destroy_statics);
    fclose(fopen(gate, "w"));
    while (!access(gate, F_OK)) usleep(1000);
    is_held = 0;
}

static int fault(const char *function, _Atomic int *calls) {
    const char *setting = getenv("MOCK_FAULT");
    char name[64];
    int status, spared = 0, call = (*calls)++;
    if (call == 0) fprintf(stderr, "called %s of %d\n", function, VERSION);
    hold(function);
    if (!setting || sscanf(setting, "%63s %d %d", name, &status, &spared) < 2) return 0;
    if (strcmp(name, function) || call < spared) return 0;
    fprintf(stderr, "%s failed\n", function);
    return status;
}

// The status of the function that it stands in.
#define FAULT ({ static _Atomic int calls; fault(__func__, &calls); })
