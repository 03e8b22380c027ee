// Makes the calls named on its command line, and reports the tree that MPICH dumped for each.
//
//     probe init|single|serialized|multiple|session|session-after [CALL:BYTES:COMM:OP]...
//
// Run it with MPIR_CVAR_COLL_TREE_DUMP=1 in an empty folder. Rank N prints dump N.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)right)[i] += ((int *)left)[i];
}

static MPI_Comm open_session(MPI_Session *session) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "probe", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static MPI_Comm start(const char *how, MPI_Session *session) {
    if (!strcmp(how, "session")) return open_session(session);
    int provided, level = !strcmp(how, "multiple")     ? MPI_THREAD_MULTIPLE
                          : !strcmp(how, "serialized") ? MPI_THREAD_SERIALIZED
                                                       : MPI_THREAD_SINGLE;
    if (!strcmp(how, "init")) MPI_Init(NULL, NULL);
    else MPI_Init_thread(NULL, NULL, level, &provided);
    if (strcmp(how, "session-after")) return MPI_COMM_WORLD;
    MPI_Comm comm = open_session(session);
    MPI_Finalize();
    return comm;
}

static void call(const char *name, int *data, int count, MPI_Op op, MPI_Comm comm) {
    int *out = data + count;
    MPI_Request request = MPI_REQUEST_NULL;
    if (!strcmp(name, "bcast")) MPI_Bcast(data, count, MPI_INT, 0, comm);
    if (!strcmp(name, "bcast_c")) MPI_Bcast_c(data, count, MPI_INT, 0, comm);
    if (!strcmp(name, "allreduce")) MPI_Allreduce(data, out, count, MPI_INT, op, comm);
    if (!strcmp(name, "allreduce_c")) MPI_Allreduce_c(data, out, count, MPI_INT, op, comm);
    if (!strcmp(name, "reduce")) MPI_Reduce(data, out, count, MPI_INT, op, 0, comm);
    if (!strcmp(name, "reduce_c")) MPI_Reduce_c(data, out, count, MPI_INT, op, 0, comm);
    if (!strcmp(name, "ireduce")) MPI_Ireduce(data, out, count, MPI_INT, op, 0, comm, &request);
    if (!strcmp(name, "ireduce_c")) MPI_Ireduce_c(data, out, count, MPI_INT, op, 0, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void probe(const char *request, MPI_Comm world) {
    char name[16], comm_name[16], op_name[16], path[32], dump[512] = "null\n";
    int bytes, rank, world_rank;
    if (sscanf(request, "%15[^:]:%d:%15[^:]:%15s", name, &bytes, comm_name, op_name) != 4) abort();
    MPI_Comm comm = world;
    MPI_Comm_rank(world, &world_rank);
    if (!strcmp(comm_name, "dup")) MPI_Comm_dup(world, &comm);
    if (!strcmp(comm_name, "reversed")) MPI_Comm_split(world, 0, -world_rank, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Op op = MPI_SUM;
    if (strcmp(op_name, "sum")) MPI_Op_create(add, !strcmp(op_name, "commutative"), &op);

    int *data = calloc(2, bytes);
    snprintf(path, sizeof path, "colltree%d.json", rank);
    MPI_Barrier(world);
    remove(path);
    MPI_Barrier(world);
    call(name, data, bytes / sizeof(int), op, comm);
    MPI_Barrier(world);  // a leader's dump bears its rank among the leaders, so another reads it
    FILE *file = fopen(path, "r");
    if (file && (!fgets(dump, sizeof dump, file) || fclose(file))) abort();
    printf("probe %s %s", request, dump);
    fflush(stdout);
    free(data);
    if (comm != world) MPI_Comm_free(&comm);
}

int main(int argc, char **argv) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Comm world = start(argv[1], &session);
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);  // whole lines, so that ranks do not mix theirs
    for (int i = 2; i < argc; i++) probe(argv[i], world);
    if (session == MPI_SESSION_NULL) return MPI_Finalize();
    MPI_Comm_free(&world);
    return MPI_Session_finalize(&session);
}
