// The file that a job leaves in the folder that FOLDER_VARIABLE names. __init__.py reads it.
#pragma once

// Collective over the world: adds up all ranks' rows, and has the first rank write them.
void write_recording(const char *thread_level);

// For an MPI whose handles are unknown, so that its ranks cannot agree on a writer.
void write_refusal(void);
