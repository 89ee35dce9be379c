/* host MODE NAME...: opens libNAME.so in turn, and has each use the objects of each. Run it on two ranks.
 * MODE holds "global" or "local", and "now" or "lazy". The first part starts MPI before the next is opened. */
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "part.h"

int main(int argc, char **argv) {
    int mode = (strstr(argv[1], "global") ? RTLD_GLOBAL : RTLD_LOCAL) | (strstr(argv[1], "now") ? RTLD_NOW : RTLD_LAZY);
    int count = argc - 2;
    const struct part *parts[count];
    for (int i = 0; i < count; i++) {
        char path[100];
        int size = 0, flag = 0;
        snprintf(path, sizeof path, "./lib%s.so", argv[2 + i]);
        void *library = dlopen(path, mode);
        if (!library) return puts(dlerror()), 1;
        parts[i] = dlsym(library, argv[2 + i]);
        if (i == 0) parts[i]->start();
        parts[i]->size(&size), parts[i]->is_started(&flag);
        assert(size == 2 && flag);
    }
    for (int maker = 0; maker < count; maker++)
        for (int user = 0; user < count; user++) {
            struct handles handles;
            parts[maker]->make(&handles), parts[user]->use(&handles), parts[maker]->check();
        }
    parts[count - 1]->finish();
}
