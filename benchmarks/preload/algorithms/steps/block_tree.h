// A gather or a scatter through nested units.
#pragma once
#include "hierarchy.h"

// All the units must be trees, with their root set. Blocks lie in the order of the members.
void write_block_tree(struct writer *writer, const struct unit *all);
