// What each preloaded library defines. A profiler's MPI_Init comes back through PMPI_Init, so each
// may be called twice.
#pragma once

void before_init(void);
void after_init(void);  // only if MPI has started
void before_finalize(void);
