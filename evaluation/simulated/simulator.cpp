// Is preloaded into SimGrid, to charge for sums and to queue messages as a network card does.
#include "simulator.h"

#include <dlfcn.h>
#include <smpi/smpi.h>

#include <algorithm>
#include <map>
#include <simgrid/kernel/resource/Model.hpp>
#include <simgrid/kernel/resource/NetworkModelIntf.hpp>
#include <simgrid/s4u.hpp>

using namespace simgrid::s4u;

struct simulator simulator;

// Only payloads are copied in pieces as large as this.
static const size_t LEAST_PAYLOAD_BYTES = 8192;

extern "C" void *memcpy(void *to, const void *from, size_t bytes) noexcept {
    static const auto copy = (decltype(&memcpy))dlsym(RTLD_NEXT, "memmove");
    if (simulator.skips_payloads && bytes >= LEAST_PAYLOAD_BYTES) return to;
    return copy(to, from, bytes);
}

// This stands in for SMPI's Op::apply. With an operation of the program's own instead of MPI_SUM,
// the stock selectors would avoid their best algorithms.
#define APPLY "_ZNK7simgrid4smpi2Op5applyEPKvPvPKiPNS0_8DatatypeE"
void sum(const void *, const double *, double *, const int *, MPI_Datatype) __asm__(APPLY);

void sum(const void *op, const double *from, double *onto, const int *count, MPI_Datatype type) {
    static const auto apply = (decltype(&sum))dlsym(RTLD_NEXT, APPLY);
    if (type != MPI_DOUBLE || !simulator.skips_payloads) apply(op, from, onto, count, type);
    if (type == MPI_DOUBLE)
        this_actor::sleep_for(*count * sizeof(double) * simulator.seconds_per_summed_byte);
}

// To split the world by node, SMPI sends an integer between every two ranks, which takes minutes on
// a thousand. Timed calls carry doubles, and are left as they are.
#define ALLGATHER(name) "_ZN7simgrid4smpi" name "EPKviPNS0_8DatatypeEPviS4_PNS0_4CommE"
typedef int allgather(const void *, int, MPI_Datatype, void *, int, MPI_Datatype, MPI_Comm);
allgather ring __asm__(ALLGATHER("15allgather__ring")), bruck __asm__(ALLGATHER("16allgather__bruck"));

int ring(const void *in, int in_count, MPI_Datatype in_type, void *out, int count, MPI_Datatype type,
         MPI_Comm comm) {
    static const auto real = (allgather *)dlsym(RTLD_NEXT, ALLGATHER("15allgather__ring"));
    return (type == MPI_INT ? bruck : real)(in, in_count, in_type, out, count, type, comm);
}

// SimGrid would share a link among all posted messages, and a pipeline's chunks would all arrive at
// its end. So a message's latency is stretched by the time that it waits for its first link.
static double stretch(double bytes, const Host *, const Host *, const std::vector<Link *> &route,
                      const std::unordered_set<NetZone *> &) {
    static std::map<const Link *, double> busy_until;
    double now = Engine::get_clock(), latency = 0;
    for (const Link *link : route) latency += link->get_latency();
    double leaves = std::max(now, busy_until[route[0]]);
    busy_until[route[0]] = leaves + bytes / route[0]->get_bandwidth();
    return (leaves - now + latency) / latency;
}

void queue_messages(void) {
    Engine::get_instance()->get_netzone_root()->get_network_model()->set_lat_factor_cb(stretch);
}
