// Passing a message through a rank's steps, chunk by chunk.
#pragma once
#include "communicator.h"

struct stream {
    const char *in;  // of each chunk in turn, the span that INPUT holds
    char *out;       // and the span that OUTPUT holds; the two do not overlap
    int64_t elements, chunk_elements;
    int element_bytes;
    MPI_Datatype type;  // these two count only in a reduction
    MPI_Op op;
};

// MPI's error code. After an error, MPI may still use the stream's buffers.
int run_program(const struct communicator *own, const struct route *route, const struct stream *stream);
