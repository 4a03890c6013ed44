/* A hundred rounds of dlopen, work and dlclose, of a plug-in that brings the library with it. */
#include "host.h"

#include <dlfcn.h>

static uint64_t load_work_unload(const char *path) {
    uint64_t (*work)(void);
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin)
        FAIL("%s", dlerror());
    void *symbol = dlsym(plugin, "run_workload");
    CHECK(symbol != NULL);
    memcpy(&work, &symbol, sizeof work);
    uint64_t result = work();
    CHECK(dlerror() == NULL);
    CHECK(dlclose(plugin) == 0);
    return result;
}

/* At exit, a leak checker would miss the parent's workers, which own some memory. */
static void end_at_once(void) { _Exit(EXIT_SUCCESS); }

int main(int count, char **arguments) {
    CHECK(count == 2 && dlsym(RTLD_DEFAULT, "ac_version") == NULL);
    dlerror();
    CHECK(setenv("AC_NUM_THREADS", "3", 1) == 0);
    uint64_t expected = load_work_unload(arguments[1]);
    for (int round = 1; round < 100; round++)
        CHECK(load_work_unload(arguments[1]) == expected);
    CHECK(await_idle_workers(2).count == 2);
    in_child(end_at_once); /* runs the library's fork handler, which must still be there */
    return 0;
}
