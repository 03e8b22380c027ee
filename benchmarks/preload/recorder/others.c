// The MPI functions that take time but are no collectives. They are only timed, all in one sum. So
// their arguments are passed on as plain words, which serves for handles, integers and pointers.
#include "../intercept/entry_points.h"
#include "recorder.h"

#define WORDS_1(T) T a
#define WORDS_2(T) WORDS_1(T), T b
#define WORDS_3(T) WORDS_2(T), T c
#define WORDS_4(T) WORDS_3(T), T d
#define WORDS_5(T) WORDS_4(T), T e
#define WORDS_6(T) WORDS_5(T), T f
#define WORDS_7(T) WORDS_6(T), T g
#define WORDS_8(T) WORDS_7(T), T h
#define WORDS_9(T) WORDS_8(T), T i
#define WORDS_10(T) WORDS_9(T), T j
#define WORDS_12(T) WORDS_10(T), T k, T l

#define TIME(call, ...)              \
    if (!begin_other()) return call; \
    int error = call;                \
    end_other();                     \
    return error

#define OTHER(name, words)                                                  \
    ONE_FORM(MPI_##name, (WORDS_##words(int64_t)), (WORDS_##words()), TIME) \
    ONE_FORM(PMPI_##name, (WORDS_##words(int64_t)), (WORDS_##words()), TIME)

// Also defines the large-count form. `fits` tells whether its counts suit the plain one.
#define COUNTED_AS(name, words, fits) \
    BOTH_FORMS(name, (WORDS_##words(int64_t)), (WORDS_##words(int64_t)), (WORDS_##words()), fits, TIME)
#define COUNTED(name, words, fits) \
    COUNTED_AS(MPI_##name, words, fits) COUNTED_AS(PMPI_##name, words, fits)

COUNTED(Send, 6, FITS(b))
COUNTED(Bsend, 6, FITS(b))
COUNTED(Rsend, 6, FITS(b))
COUNTED(Ssend, 6, FITS(b))
COUNTED(Isend, 7, FITS(b))
COUNTED(Issend, 7, FITS(b))
COUNTED(Recv, 7, FITS(b))
COUNTED(Irecv, 7, FITS(b))
COUNTED(Mrecv, 5, FITS(b))
COUNTED(Sendrecv, 12, FITS(b) && FITS(g))
COUNTED(Sendrecv_replace, 9, FITS(b))
OTHER(Probe, 4)
OTHER(Iprobe, 5)
OTHER(Mprobe, 5)
OTHER(Improbe, 6)
OTHER(Start, 1)
OTHER(Startall, 2)

OTHER(Comm_dup, 2)
OTHER(Comm_split, 4)
OTHER(Comm_split_type, 5)
OTHER(Comm_create, 3)
OTHER(Comm_create_group, 4)
OTHER(Cart_create, 6)
OTHER(Cart_sub, 3)
OTHER(Dist_graph_create, 9)
OTHER(Dist_graph_create_adjacent, 10)

COUNTED(Put, 8, FITS(b) && FITS(f))
COUNTED(Get, 8, FITS(b) && FITS(f))
COUNTED(Accumulate, 9, FITS(b) && FITS(f))
COUNTED(Get_accumulate, 12, FITS(b) && FITS(e) && FITS(i))
COUNTED(Win_create, 6, FITS(c))
COUNTED(Win_allocate, 6, FITS(b))
OTHER(Fetch_and_op, 7)
OTHER(Win_free, 1)
OTHER(Win_fence, 2)
OTHER(Win_lock, 4)
OTHER(Win_unlock, 2)
OTHER(Win_unlock_all, 1)
OTHER(Win_flush, 2)
OTHER(Win_flush_all, 1)
OTHER(Win_flush_local, 2)
OTHER(Win_start, 3)
OTHER(Win_complete, 1)
OTHER(Win_wait, 1)

COUNTED(File_read, 5, FITS(c))
COUNTED(File_read_all, 5, FITS(c))
COUNTED(File_read_at, 6, FITS(d))
COUNTED(File_read_at_all, 6, FITS(d))
COUNTED(File_write, 5, FITS(c))
COUNTED(File_write_all, 5, FITS(c))
COUNTED(File_write_at, 6, FITS(d))
COUNTED(File_write_at_all, 6, FITS(d))
OTHER(File_open, 5)
OTHER(File_close, 1)
OTHER(File_sync, 1)
