// Passing a message through a rank's steps, chunk by chunk.
#pragma once
#include "communicator.h"

// One of the program's buffers, as contiguous elements.
struct side {
    char *start;     // NULL if this rank has none
    int blocks;      // 1, or one for each rank in the order of the ranks
    bool is_staged;  // whether the steps must work on a copy of each chunk
};

struct stream {
    struct side sides[2];              // INPUT and OUTPUT
    int64_t elements, chunk_elements;  // of one block, or of the message
    int element_bytes;
    bool may_be_on_gpu;
    MPI_Datatype type;  // these two count only in a reduction
    MPI_Op op;
};

// Returns MPI's error code. After an error, MPI may still use the stream's buffers.
int run_program(const struct communicator *own, const struct route *route,
                const struct stream *stream);
