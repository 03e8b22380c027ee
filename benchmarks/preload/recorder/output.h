// The file that each rank keeps in the folder that FOLDER_VARIABLE names. __init__.py reads it.
#pragma once
#include <stdbool.h>

// Writes the file, and has a thread renew it, since a job may be killed at any time. Returns false if
// this rank cannot write there.
bool start_output(const char *thread_level);

// Writes the file for the last time. Only the first ending counts: MPICH's MPI_Abort may return.
enum ending { RUNNING, CUT_SHORT, FINISHED };
void end_output(enum ending how);

// Writes the path of an MPI that cannot be recorded, since its handles are unknown.
void write_refusal(void);
