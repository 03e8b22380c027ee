// Whether a communicator has been used enough to earn back the selector's set-up.
#pragma once
#include "program_mpi.h"

enum standing { UNPROVEN, PROVEN, LIKE_THE_WORLD };  // the last is proven, and has the world's ranks

// `at_once` lets every communicator's first call count as proof, for the tuner's own launches.
void start_counting(bool at_once, bool has_threads);

// For a call at a size that some rule covers. All ranks count the same calls, so they agree.
enum standing count_call(MPI_Comm comm, int64_t bytes);
