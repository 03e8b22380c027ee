// Memory that a call borrows. It is kept for the next call, so a repeated one allocates nothing.
#pragma once
#include <stddef.h>

enum { ALIGNMENT = 64 };

static inline size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// Returns NULL without memory. Threads may borrow at once.
void *borrow(size_t bytes);
void give_back(void *memory);
void free_scratch(void);
