#define _GNU_SOURCE
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "program_mpi.h"
#include "shapes.h"
#include "tally.h"

enum { NAME_BYTES = 32, MAX_NAMES = 128 };

struct sent_row {
    char name[NAME_BYTES];  // its address means nothing to another rank
    struct row row;
};

// One address for each name. The reader adds up rows that still differ only in that.
static const char *interned(const char *name) {
    static char names[MAX_NAMES][NAME_BYTES];
    int i = 0;
    while (names[i][0] && strcmp(names[i], name)) i++;
    return strcpy(names[i], name);
}

static void send_rows(int parent, MPI_Comm comm) {
    struct sent_row *sent = resized(NULL, rows_in_use * sizeof *sent);
    int count = 0;
    for (struct row *row = rows; row < rows + row_slots; row++) {
        if (!row->kind.name) continue;
        sent[count] = (struct sent_row){.row = *row};
        strcpy(sent[count++].name, row->kind.name);
    }
    mpi.Send(&count, 1, MPI_INT, parent, 0, comm);
    mpi.Send(sent, count * sizeof *sent, MPI_BYTE, parent, 0, comm);
    free(sent);
}

static void receive_rows(int child, MPI_Comm comm) {
    int count;
    mpi.Recv(&count, 1, MPI_INT, child, 0, comm, MPI_STATUS_IGNORE);
    struct sent_row *sent = resized(NULL, count * sizeof *sent);
    mpi.Recv(sent, count * sizeof *sent, MPI_BYTE, child, 0, comm, MPI_STATUS_IGNORE);
    for (struct sent_row *each = sent; each < sent + count; each++) {
        each->row.kind.name = interned(each->name);
        tally(each->row.kind, each->row.calls, each->row.time);
    }
    free(sent);
}

// Up a binomial tree. True on the rank that ends up with all.
static bool merge_rows(void) {
    MPI_Comm comm;
    int rank, ranks, step = 1;
    mpi.Comm_dup(MPI_COMM_WORLD, &comm);
    mpi.Comm_rank(comm, &rank);
    mpi.Comm_size(comm, &ranks);
    for (; step < ranks && !(rank & step); step *= 2)
        if (rank + step < ranks) receive_rows(rank + step, comm);
    if (rank) send_rows(rank - step, comm);
    mpi.Comm_free(&comm);
    return rank == 0;
}

// A script may launch many jobs, and a job may spawn more, so each takes a name of its own.
static bool write_rows(const char *folder, const char *thread_level) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/job-XXXXXX", folder);
    int descriptor = mkstemp(path);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!file) return false;
    struct shape job = shape_of(MPI_COMM_WORLD);
    fprintf(file, "%d %d %s %s%c", job.ranks, job.nodes, thread_level, program_mpi_path(), 0);
    for (struct row *row = rows; row < rows + row_slots; row++)
        if (row->kind.name)
            fprintf(file, "%s %" PRId64 " %d %d %" PRId64 " %" PRId64 "\n", row->kind.name,
                    row->kind.bytes, row->kind.ranks, row->kind.nodes, row->calls, row->time);
    fputs("end", file);
    return !fclose(file);
}

void write_recording(const char *thread_level) {
    const char *folder = getenv(FOLDER_VARIABLE) ?: "";
    if (merge_rows() && *folder && !write_rows(folder, thread_level))
        fprintf(stderr, "mpi-tuner recorder: rank 0 cannot write in %s: %s\n", folder,
                strerror(errno));
}

void write_refusal(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/other-mpi", getenv(FOLDER_VARIABLE));
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (descriptor < 0) return;
    dprintf(descriptor, "%s", program_mpi_path());
    close(descriptor);
}
