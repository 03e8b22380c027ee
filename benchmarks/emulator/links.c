// When data arrives. A segment flows through all links of its path at once, at its fair share of
// the tightest, and arrives one latency after its last byte has left.
#include "emulator.h"

enum { UP, DOWN, DIRECTIONS };
enum { LINKS_PER_LEVEL = DIRECTIONS * MAX_RANKS, MAX_PATH = DIRECTIONS * GLOBAL };

// Anything this short is the transport's acknowledgement: it costs a latency and nothing else.
enum { ACKNOWLEDGEMENT_BYTES = 16 };

typedef struct {
    Transmitter *transmitter;
    int hops, links[MAX_PATH];
} Flow;

int level_between(int rank, int other_rank) {
    const int32_t *place = table->settings.place[rank], *other = table->settings.place[other_rank];
    int level = NODE;
    while (level < GLOBAL && place[level] != other[level]) level++;
    return level;
}

static double latency_between(int rank, int other_rank) {
    return table->settings.level[level_between(rank, other_rank)].latency;
}

static Segment *segment_at(SegmentNumber number) {
    Stream *stream = &table->streams[(number - 1) / SEGMENTS_PER_STREAM];
    return &stream->ring[(number - 1) % SEGMENTS_PER_STREAM];
}

static Flow flow_between(int source, int target) {
    const int32_t *from = table->settings.place[source], *to = table->settings.place[target];
    Flow flow = {.transmitter = &table->transmitters[source]};
    int top = level_between(source, target);
    if (top == NODE) flow.links[flow.hops++] = from[NODE];
    for (int level = SWITCH; level <= top; level++) {
        flow.links[flow.hops++] = level * LINKS_PER_LEVEL + UP * MAX_RANKS + from[level - 1];
        flow.links[flow.hops++] = level * LINKS_PER_LEVEL + DOWN * MAX_RANKS + to[level - 1];
    }
    return flow;
}

static double capacity_of(int link) {
    return table->settings.level[link / LINKS_PER_LEVEL].bytes_per_us;
}

static double unshared_bytes_per_us(int source, int target) {
    Flow flow = flow_between(source, target);
    double rate = INFINITY;
    for (int hop = 0; hop < flow.hops; hop++) rate = fmin(rate, capacity_of(flow.links[hop]));
    return rate;
}

// Max-min fairness: the flow with the smallest share takes it, and the others divide what is left.
static void share_links(void) {
    Flow flows[MAX_RANKS];
    double spare[LEVELS * LINKS_PER_LEVEL];
    uint8_t users[LEVELS * LINKS_PER_LEVEL] = {0};
    int count = 0;
    for (int rank = 0; rank < table->settings.ranks; rank++) {
        const Transmitter *transmitter = &table->transmitters[rank];
        if (!transmitter->first || transmitter->starts_at > table->advanced_to) continue;
        Flow flow = flows[count++] = flow_between(rank, segment_at(transmitter->first)->target);
        for (int hop = 0; hop < flow.hops; hop++) {
            spare[flow.links[hop]] = capacity_of(flow.links[hop]);
            users[flow.links[hop]]++;
        }
    }
    while (count) {
        int tightest = 0;
        double share = INFINITY;
        for (int i = 0; i < count; i++) {
            for (int hop = 0; hop < flows[i].hops; hop++) {
                double offered = spare[flows[i].links[hop]] / users[flows[i].links[hop]];
                if (offered < share) share = offered, tightest = i;
            }
        }
        Flow flow = flows[tightest];
        flows[tightest] = flows[--count];
        flow.transmitter->bytes_per_us = share;
        for (int hop = 0; hop < flow.hops; hop++) {
            spare[flow.links[hop]] -= share;
            users[flow.links[hop]]--;
        }
    }
}

static void load_first_segment(Transmitter *transmitter) {
    const Segment *segment = segment_at(transmitter->first);
    transmitter->starts_at = fmax(segment->ready_at, table->advanced_to);
    transmitter->bytes_left = segment->length;
    transmitter->bytes_per_us = 0;
}

// When the transmitter next starts or finishes a segment.
static double next_change(const Transmitter *transmitter) {
    if (!transmitter->first) return INFINITY;
    if (!transmitter->bytes_per_us) return transmitter->starts_at;
    return table->advanced_to + transmitter->bytes_left / transmitter->bytes_per_us;
}

static void finish_first_segment(int rank) {
    Transmitter *transmitter = &table->transmitters[rank];
    Segment *segment = segment_at(transmitter->first);
    segment->arrives_at = table->advanced_to + latency_between(rank, segment->target);
    transmitter->first = segment->next;
    if (transmitter->first) load_first_segment(transmitter);
}

void advance_links(double end) {
    while (table->advanced_to < end) {
        int changing = -1;
        double until = end;
        for (int rank = 0; rank < table->settings.ranks; rank++) {
            double change = next_change(&table->transmitters[rank]);
            if (change < until) until = change, changing = rank;
        }
        for (int rank = 0; rank < table->settings.ranks; rank++) {
            Transmitter *transmitter = &table->transmitters[rank];
            double moved = transmitter->bytes_per_us * (until - table->advanced_to);
            transmitter->bytes_left = fmax(0, transmitter->bytes_left - moved);
        }
        table->advanced_to = until;
        if (changing < 0) return;
        if (table->transmitters[changing].bytes_per_us) finish_first_segment(changing);
        share_links();
    }
}

bool has_room_for(const Stream *stream, int64_t length) {
    int64_t in_flight = stream->segments_sent - stream->segments_arrived;
    return in_flight + length / SEGMENT_BYTES < SEGMENTS_PER_STREAM;
}

static void enqueue(Transmitter *transmitter, SegmentNumber number) {
    if (transmitter->first) {
        segment_at(transmitter->last)->next = number;
    } else {
        transmitter->first = number;
        load_first_segment(transmitter);
    }
    transmitter->last = number;
}

// Queues bytes for sending. The latency is end to end, so the overhead delays only later messages.
void transmit(Stream *stream, int64_t length, bool starts_message) {
    Transmitter *transmitter = &table->transmitters[stream->source];
    bool acknowledges = starts_message && length <= ACKNOWLEDGEMENT_BYTES;
    double ready_at = table->advanced_to;
    if (starts_message && !acknowledges) {
        ready_at = fmax(ready_at, transmitter->overhead_ends_at);
        transmitter->overhead_ends_at = ready_at + table->settings.send_overhead;
    }
    for (; length > 0; length -= SEGMENT_BYTES) {
        int slot = stream->segments_sent++ % SEGMENTS_PER_STREAM;
        Segment *segment = &stream->ring[slot];
        *segment = (Segment){.ready_at = ready_at,
                             .arrives_at = INFINITY,
                             .length = length < SEGMENT_BYTES ? length : SEGMENT_BYTES,
                             .target = stream->target};
        if (acknowledges)
            segment->arrives_at = ready_at + latency_between(stream->source, stream->target);
        else
            enqueue(transmitter, (stream - table->streams) * SEGMENTS_PER_STREAM + slot + 1);
    }
}

bool collect_arrivals(Stream *stream) {
    int64_t before = stream->segments_arrived;
    for (; stream->segments_arrived < stream->segments_sent; stream->segments_arrived++) {
        const Segment *segment = &stream->ring[stream->segments_arrived % SEGMENTS_PER_STREAM];
        if (segment->arrives_at > table->advanced_to) break;
        stream->bytes_arrived += segment->length;
    }
    return stream->segments_arrived > before;
}

// When the stream's next segment can arrive: exact once it has left. Until then it assumes empty
// links, so that a receiver who sleeps this long is never late, whatever other ranks do meanwhile.
double earliest_arrival(const Stream *stream) {
    if (stream->segments_arrived == stream->segments_sent) return INFINITY;
    const Segment *segment = &stream->ring[stream->segments_arrived % SEGMENTS_PER_STREAM];
    if (isfinite(segment->arrives_at)) return segment->arrives_at;
    const Transmitter *transmitter = &table->transmitters[stream->source];
    const Segment *first = segment_at(transmitter->first);
    double left_at = fmax(table->advanced_to, transmitter->starts_at) +
                     transmitter->bytes_left / unshared_bytes_per_us(stream->source, first->target);
    if (segment != first)
        left_at = fmax(left_at, segment->ready_at) +
                  segment->length / unshared_bytes_per_us(stream->source, stream->target);
    return left_at + latency_between(stream->source, stream->target);
}
