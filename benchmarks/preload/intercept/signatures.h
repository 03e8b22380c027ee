// The collectives' parameters, and whether a large-count call's arguments fit the plain form.
#pragma once

#define FITS(count) (count == (int)count)

#define BCAST_PARAMETERS(Count) void *buffer, Count count, handle type, int root, handle comm
#define BCAST_ARGUMENTS buffer, count, type, root, comm
#define BCAST_FITS FITS(count)

// Also of Reduce_scatter_block, Scan and Exscan.
#define ALLREDUCE_PARAMETERS(Count) \
    const void *in, void *out, Count count, handle type, handle op, handle comm
#define ALLREDUCE_ARGUMENTS in, out, count, type, op, comm
#define ALLREDUCE_FITS FITS(count)

#define REDUCE_PARAMETERS(Count) \
    const void *in, void *out, Count count, handle type, handle op, int root, handle comm
#define REDUCE_ARGUMENTS in, out, count, type, op, root, comm
#define REDUCE_FITS FITS(count)

// Also of Alltoall. `count` and `type` are of the receiving side, which MPI_IN_PLACE leaves valid.
#define ALLGATHER_PARAMETERS(Count) \
    const void *in, Count in_count, handle in_type, void *out, Count count, handle type, handle comm
#define ALLGATHER_ARGUMENTS in, in_count, in_type, out, count, type, comm
#define ALLGATHER_FITS FITS(in_count) && FITS(count)

// Also of Scatter.
#define GATHER_PARAMETERS(Count)                                                         \
    const void *in, Count in_count, handle in_type, void *out, Count count, handle type, \
        int root, handle comm
#define GATHER_ARGUMENTS in, in_count, in_type, out, count, type, root, comm
#define GATHER_FITS FITS(in_count) && FITS(count)

// The rest take arrays of counts.
#define BLOCKS_FIT(counts, offsets, peers) (NARROW(counts, peers(comm)) && NARROW(offsets, peers(comm)))

#define REDUCE_SCATTER_PARAMETERS(Count) \
    const void *in, void *out, const Count *counts, handle type, handle op, handle comm
#define REDUCE_SCATTER_ARGUMENTS in, out, (const void *)counts, type, op, comm
#define REDUCE_SCATTER_FITS NARROW(counts, local_ranks(comm))

#define ALLGATHERV_PARAMETERS(Count)                                                \
    const void *in, Count in_count, handle in_type, void *out, const Count *counts, \
        const void *offsets, handle type, handle comm
#define ALLGATHERV_ARGUMENTS in, in_count, in_type, out, (const void *)counts, offsets, type, comm
#define ALLGATHERV_FITS FITS(in_count) && BLOCKS_FIT(counts, offsets, remote_ranks)

#define GATHERV_PARAMETERS(Count)                                                   \
    const void *in, Count in_count, handle in_type, void *out, const Count *counts, \
        const void *offsets, handle type, int root, handle comm
#define GATHERV_ARGUMENTS \
    in, in_count, in_type, out, (const void *)counts, offsets, type, root, comm
#define GATHERV_FITS ALLGATHERV_FITS

#define SCATTERV_PARAMETERS(Count)                                                             \
    const void *in, const Count *in_counts, const void *in_offsets, handle in_type, void *out, \
        Count count, handle type, int root, handle comm
#define SCATTERV_ARGUMENTS \
    in, (const void *)in_counts, in_offsets, in_type, out, count, type, root, comm
#define SCATTERV_FITS FITS(count) && BLOCKS_FIT(in_counts, in_offsets, remote_ranks)

#define ALLTOALLV_PARAMETERS(Count)                                                           \
    const void *in, const void *in_counts, const void *in_offsets, handle in_type, void *out, \
        const Count *counts, const void *offsets, handle type, handle comm
#define ALLTOALLV_ARGUMENTS \
    in, in_counts, in_offsets, in_type, out, (const void *)counts, offsets, type, comm
#define ALLTOALLV_FITS \
    BLOCKS_FIT(in_counts, in_offsets, remote_ranks) && BLOCKS_FIT(counts, offsets, remote_ranks)

#define ALLTOALLW_PARAMETERS(Count)                                                      \
    const void *in, const void *in_counts, const void *in_offsets, const void *in_types, \
        void *out, const Count *counts, const void *offsets, const void *types, handle comm
#define ALLTOALLW_ARGUMENTS \
    in, in_counts, in_offsets, in_types, out, (const void *)counts, offsets, types, comm
#define ALLTOALLW_FITS ALLTOALLV_FITS

// These differ from the above only in the length of their arrays.
#define NEIGHBOR_ALLGATHERV_PARAMETERS ALLGATHERV_PARAMETERS
#define NEIGHBOR_ALLGATHERV_ARGUMENTS ALLGATHERV_ARGUMENTS
#define NEIGHBOR_ALLGATHERV_FITS FITS(in_count) && BLOCKS_FIT(counts, offsets, in_neighbours)

#define NEIGHBOR_ALLTOALLV_PARAMETERS ALLTOALLV_PARAMETERS
#define NEIGHBOR_ALLTOALLV_ARGUMENTS ALLTOALLV_ARGUMENTS
#define NEIGHBOR_ALLTOALLV_FITS \
    BLOCKS_FIT(in_counts, in_offsets, out_neighbours) && BLOCKS_FIT(counts, offsets, in_neighbours)

// Its offsets are as wide as addresses in both forms.
#define NEIGHBOR_ALLTOALLW_PARAMETERS ALLTOALLW_PARAMETERS
#define NEIGHBOR_ALLTOALLW_ARGUMENTS ALLTOALLW_ARGUMENTS
#define NEIGHBOR_ALLTOALLW_FITS NARROW(in_counts, out_neighbours(comm)) && NARROW(counts, in_neighbours(comm))
