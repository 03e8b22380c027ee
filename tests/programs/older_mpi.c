// Stands for an MPI with pointer handles and no large-count calls.
#include <stdio.h>

int MPI_Bcast(void *buffer, int count, void *type, int root, void *comm) {
    printf("%p %d %p %d %p\n", buffer, count, type, root, comm);
    return fflush(stdout);
}
