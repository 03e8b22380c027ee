// Each of Open MPI's ranks listens on the first free port of IPv4, and then on that of IPv6. With
// this preloaded into two ranks, each one's second port has the number of the other's first.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int bind(int descriptor, __CONST_SOCKADDR_ARG address, socklen_t size) {
    __typeof__(&bind) real_bind = (__typeof__(&bind))dlsym(RTLD_NEXT, "bind");
    const char *rank = getenv("PMIX_RANK");
    int family = address.__sockaddr__->sa_family;
    if (!rank || (family != AF_INET && family != AF_INET6) || !address.__sockaddr_in__->sin_port)
        return real_bind(descriptor, address, size);
    struct sockaddr_in6 own;
    memcpy(&own, address.__sockaddr__, size);
    own.sin6_port = htons(2000 + (atoi(rank) ^ (family == AF_INET6)));
    if (family == AF_INET6) usleep(500000);
    return real_bind(descriptor, &own, size);
}
