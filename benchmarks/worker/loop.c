// Times a batch of MPI calls, each from an agreed instant. See loop.py, which passes everything in:
// this file needs no mpi.h, and knows no collective.
#include <stdint.h>
#include <time.h>

// Every argument of a collective is a pointer, a count or a handle, and so fits a word. The C
// calling conventions of Linux let a function ignore the words after its last argument.
typedef intptr_t word;
typedef int (*collective)(word, word, word, word, word, word, word, word, word, word);
typedef int (*completion)(word request, word status);

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// `wait` is null for a blocking call. The times written are relative to each call's instant.
void time_calls(collective call, const word *w, completion wait, word request, word status,
                double first_s, double period_s, int calls, double *started_s, double *finished_s) {
    for (int i = 0; i < calls; i++) {
        double due_s = first_s + i * period_s, began_s;
        while ((began_s = now_s()) < due_s) continue;
        call(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9]);
        if (wait) wait(request, status);
        finished_s[i] = now_s() - due_s;
        started_s[i] = began_s - due_s;
    }
}
