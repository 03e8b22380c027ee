// Linux may give connections to different listeners the same port of origin. With this preloaded,
// a rank's next connection leaves from the port that NEXT_PORT names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netinet/in.h>
#include <stdlib.h>

int bind(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t size) {
    __typeof__(&bind) real_bind = (__typeof__(&bind))dlsym(RTLD_NEXT, "bind");
    const char *port = getenv("NEXT_PORT");
    if (!port) return real_bind(descriptor, address, size);
    struct sockaddr_in origin = *address.__sockaddr_in__;
    origin.sin_port = htons(atoi(port));
    unsetenv("NEXT_PORT");
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    return real_bind(descriptor, &origin, sizeof origin);
}
