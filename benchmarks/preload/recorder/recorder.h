// What the intercepted calls tell the recorder. No MPI type appears here, since the program's MPI
// may not be the one that this was compiled for.
#pragma once
#include <stdbool.h>

#include "../intercept/next.h"

// The wait and test functions take an array of requests, and set those that complete to null.
struct waiting;

// Returns false if nothing is being recorded, or if this thread is already in a recorded call.
// After true, make the call and then use one of the two functions below.
bool begin_call(void);
void end_failed_call(void);
// `name` is a literal. `request` is NULL unless the call is non-blocking.
void end_call(const char *name, int64_t bytes, handle comm, const void *request);

// Does the same for a call that is no collective. Collectives that it makes still count as such.
bool begin_other(void);
void end_other(void);

// Returns NULL if none of the requests is a collective's. Otherwise `end_wait` must follow.
struct waiting *begin_wait(int count, const void *requests);
void end_wait(struct waiting *waiting, const void *requests);

// These work out the size of a call that has succeeded.
int64_t bytes_of(int64_t count, handle type);
int ranks_of(handle comm);  // 0 between two groups
bool is_in_place(const void *buffer);
handle type_at(const void *types, int index);
