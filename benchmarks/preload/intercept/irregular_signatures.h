// As signatures.h, for the collectives that take arrays of counts. Those never fit the plain form.
#pragma once

#define REDUCE_SCATTER_PARAMETERS(Count) \
    const void *in, void *out, const Count *counts, handle type, handle op, handle comm
#define REDUCE_SCATTER_ARGUMENTS in, out, (const void *)counts, type, op, comm
#define REDUCE_SCATTER_FITS 0

#define ALLGATHERV_PARAMETERS(Count)                                                \
    const void *in, Count in_count, handle in_type, void *out, const Count *counts, \
        const void *offsets, handle type, handle comm
#define ALLGATHERV_ARGUMENTS in, in_count, in_type, out, (const void *)counts, offsets, type, comm
#define ALLGATHERV_FITS 0

#define GATHERV_PARAMETERS(Count)                                                   \
    const void *in, Count in_count, handle in_type, void *out, const Count *counts, \
        const void *offsets, handle type, int root, handle comm
#define GATHERV_ARGUMENTS \
    in, in_count, in_type, out, (const void *)counts, offsets, type, root, comm
#define GATHERV_FITS 0

#define SCATTERV_PARAMETERS(Count)                                                             \
    const void *in, const Count *in_counts, const void *in_offsets, handle in_type, void *out, \
        Count count, handle type, int root, handle comm
#define SCATTERV_ARGUMENTS \
    in, (const void *)in_counts, in_offsets, in_type, out, count, type, root, comm
#define SCATTERV_FITS 0

#define ALLTOALLV_PARAMETERS(Count)                                                           \
    const void *in, const void *in_counts, const void *in_offsets, handle in_type, void *out, \
        const Count *counts, const void *offsets, handle type, handle comm
#define ALLTOALLV_ARGUMENTS \
    in, in_counts, in_offsets, in_type, out, (const void *)counts, offsets, type, comm
#define ALLTOALLV_FITS 0

#define ALLTOALLW_PARAMETERS(Count)                                                      \
    const void *in, const void *in_counts, const void *in_offsets, const void *in_types, \
        void *out, const Count *counts, const void *offsets, const void *types, handle comm
#define ALLTOALLW_ARGUMENTS \
    in, in_counts, in_offsets, in_types, out, (const void *)counts, offsets, types, comm
#define ALLTOALLW_FITS 0
