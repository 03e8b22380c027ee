// The guard is loaded into every process of a job, so it does nothing until one of the export's
// variables is read. __init__.py writes the variables that describe the export.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))
#define LAYOUTS "MPI_TUNER_PIN_LAYOUTS"
#define COORDINATES "MPIR_CVAR_COORDINATES_FILE"

// Returns the real value of the variable whose name is these two parts, or NULL.
char *variable(const char *prefix, const char *name);

// Returns the value of a variable unless it is empty, or NULL.
char *setting(const char *prefix, const char *name);

// Returns the definition that follows ours in any loaded library, or NULL.
void *next_symbol(const char *name);

// Tells whether the executable holds this text, in its headers and symbols or else anywhere.
bool program_holds(const char *text, bool among_symbols);

// Tells whether this process's MPI can read the export. It does where there is no MPI.
bool library_fits(void);

// Tells whether the pins apply. Every rank of a world, and of those it spawns, must agree.
bool world_fits(void);

// Returns a coordinates file that suits a spawned world, or NULL in any other.
char *spawned_coordinates(void);
