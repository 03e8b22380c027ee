// How many items a collective's arrays of counts have. Each is 0 for an invalid communicator.
#pragma once
#include "next.h"

int local_ranks(handle comm);
int remote_ranks(handle comm);  // the other group's, if there are two
int in_neighbours(handle comm);
int out_neighbours(handle comm);
