// Making a collective of the library's own other collectives. algorithms/compositions.py lists them.
#pragma once
#include "selector.h"

struct composition;

// Returns NULL unless the collective has a composition of this name.
const struct composition *composition_named(enum collective collective, const char *name);

// Returns the composition for a communicator of this layout, or NULL.
typedef const struct composition *composer(enum collective collective, int64_t bytes, int nodes, int ppn);

// Answers as `run_own` does, and needs `start_own` too.
bool run_composed(enum collective collective, const struct call *call, int64_t bytes, composer *choose,
                  int *error);
