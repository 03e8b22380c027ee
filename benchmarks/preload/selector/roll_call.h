// Learning whether every rank has loaded this library. A collective call cannot tell, since a rank
// without the library never makes it. So each rank signs in with the launcher while MPI starts.
#pragma once
#include <stdbool.h>

#define SIGNATURE_KEY "mpi-tuner-selector"

// Call these around MPI_Init. The second says whether the launcher took this rank's signature,
// which it does for all ranks that have the selector or for none.
void begin_signing_in(void);
bool end_signing_in(void);

bool has_signed_in(int rank);

// Gives all ranks that have signed in the same answer, and sends nothing to the others.
bool have_all_signed_in(void);
