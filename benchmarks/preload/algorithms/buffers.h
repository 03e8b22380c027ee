// The program's buffers: what may be assumed of them, and how to copy them where nothing may.
#pragma once
#include "communicator.h"

// Says whether the datatype is predefined and has no gaps.
bool is_plain(MPI_Datatype type);

// Says whether a GPU's runtime is loaded. If so, only MPI may touch the program's buffers.
bool may_use_a_gpu(void);

// Copies between any datatypes and any memory. Returns MPI's error code.
int convert(const struct communicator *own, const void *from, int count, MPI_Datatype type, void *to,
            int to_count, MPI_Datatype to_type);
