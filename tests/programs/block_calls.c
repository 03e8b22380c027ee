// Gather, scatter and alltoallv from every root, in place or not, with nonsense in each argument
// that MPI ignores. Rank 0 prints "finished" if the job gets to its end with every result right.
//
//     block_calls [valid-types] [one-layout]
//
// `valid-types` passes MPI_DATATYPE_NULL, and not an invalid handle, where a type is ignored.
// `one-layout` gives all buffers of a call the same datatype.
#include <stdio.h>
#include <unistd.h>

#include "awkward_data.h"

enum { SECONDS = 100, NO_COUNT = -7 };
static const int SIZES_WORDS[] = {0, 6, 258, 4098};  // each is a whole count of every layout
static void *const NO_BUFFER = (void *)8;

static MPI_Datatype no_type;  // 0, which is no handle in any library
static bool has_one_layout;
static MPI_Comm comm;
static int rank, ranks, turn, wrong_results;

// A buffer of words that are numbered across all ranks, so that one in the wrong place shows.
struct side {
    const struct layout *layout;
    unsigned *words;
    int count;  // of one block
};

static int count_of(struct side side, int words) { return count_for(side.layout, words); }

static struct side new_side(int choice, int block_words, int blocks) {
    struct side side = {.layout = &layouts[(turn + choice * !has_one_layout) % (INTERLEAVED + 1)]};
    side.count = count_of(side, block_words);
    side.words = new_buffer(side.layout, side.count * blocks, SUM, 0, 0);
    return side;
}

static void fill(struct side side, int block, int words, int number) {
    for (int i = 0, each = side.layout->words; i < words; i++)
        side.words[position(side.layout, block * side.count + i / each, i % each)] =
            contribution(number, i);
}

static void expect_and_free(const char *call, struct side found, struct side right, int blocks) {
    if (memcmp(found.words, right.words, buffer_bytes(found.layout, found.count * blocks))) {
        printf("wrong: %s of %d %s, rank %d\n", call, found.count, found.layout->name, rank);
        wrong_results++;
    }
    free(found.words);
    free(right.words);
}

// Returns the root's buffer with these blocks in it, or nonsense on another rank.
static struct side all_blocks(int root, int words, int first, int stop) {
    if (rank != root) return (struct side){NULL, NO_BUFFER, turn % 2 * NO_COUNT};
    struct side side = new_side(rank + 1, words, ranks);
    for (int block = first; block < stop; block++) fill(side, block, words, block);
    return side;
}

static struct side own_block(bool in_place, int words, bool is_filled) {
    if (in_place) return (struct side){NULL, MPI_IN_PLACE, turn % 2 * NO_COUNT};
    struct side side = new_side(rank, words, 1);
    fill(side, 0, words * is_filled, rank);
    return side;
}

#define ARGUMENTS(side) side.words, side.count, side.layout ? side.layout->type : no_type

static void check_gather(int root, bool in_place, int words) {
    struct side in = own_block(in_place, words, true);
    struct side out = all_blocks(root, words, rank, rank + in_place);
    MPI_Gather(ARGUMENTS(in), ARGUMENTS(out), root, comm);
    if (!in_place) expect_and_free("gather's input", in, own_block(false, words, true), 1);
    if (rank == root) expect_and_free("gather", out, all_blocks(root, words, 0, ranks), ranks);
}

static void check_scatter(int root, bool in_place, int words) {
    struct side in = all_blocks(root, words, 0, ranks), out = own_block(in_place, words, false);
    MPI_Scatter(ARGUMENTS(in), ARGUMENTS(out), root, comm);
    if (!in_place) expect_and_free("scatter", out, own_block(false, words, true), 1);
    if (rank == root) expect_and_free("scatter's input", in, all_blocks(root, words, 0, ranks), ranks);
}

// One rank exchanges whole blocks with all, and the others little or nothing.
static void check_alltoallv(int busy, bool in_place, int words) {
    int in_choice = in_place ? rank : rank + 1;
    struct side in = new_side(in_choice, words, ranks), out = new_side(rank, words, ranks);
    struct side right = new_side(rank, words, ranks);
    int in_counts[ranks], in_offsets[ranks], counts[ranks], offsets[ranks];
    for (int peer = 0; peer < ranks; peer++) {
        int share = rank == busy || peer == busy || !words ? words : (rank + peer) % 2 * 6;
        fill(in_place ? out : in, peer, share, rank * ranks + peer);
        fill(right, peer, share, peer * ranks + rank);
        in_counts[peer] = count_of(in, share), in_offsets[peer] = peer * in.count;
        counts[peer] = count_of(out, share), offsets[peer] = peer * out.count;
    }
    MPI_Datatype type = out.layout->type;
    if (in_place) MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, no_type, out.words, counts, offsets, type, comm);
    else MPI_Alltoallv(in.words, in_counts, in_offsets, in.layout->type, out.words, counts, offsets, type, comm);
    expect_and_free("alltoallv", out, right, ranks);
    free(in.words);
}

static void check_split(int colour, int key, int size_count) {
    MPI_Comm_split(MPI_COMM_WORLD, colour, key, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    turn = 0;
    for (int root = 0; root < ranks; root++)
        for (int i = 0; i < 2 * size_count; i++, turn += 1 + i % 2) {
            check_gather(root, i % 2 && rank == root, SIZES_WORDS[i / 2]);
            check_scatter(root, i % 2 && rank == root, SIZES_WORDS[i / 2]);
            check_alltoallv(root, i % 2, SIZES_WORDS[i / 2]);
        }
    MPI_Comm_free(&comm);
}

// The world's first two ranks face the rest. Rank 0 is the root, and rank 1 takes no part.
static void check_between_groups(int world_rank, int world_ranks) {
    MPI_Comm group;
    bool faces_the_root = world_rank > 1;
    MPI_Comm_split(MPI_COMM_WORLD, faces_the_root, 0, &group);
    MPI_Intercomm_create(group, 0, MPI_COMM_WORLD, faces_the_root ? 0 : 2, 0, &comm);
    int all[world_ranks], back = world_rank;
    if (faces_the_root) {
        MPI_Gather(&world_rank, 1, MPI_INT, NO_BUFFER, NO_COUNT, no_type, 0, comm);
        MPI_Scatter(NO_BUFFER, NO_COUNT, no_type, (back = 0, &back), 1, MPI_INT, 0, comm);
    } else if (world_rank == 0) {
        MPI_Gather(NO_BUFFER, 0, no_type, all, 1, MPI_INT, MPI_ROOT, comm);
        MPI_Scatter(all, 1, MPI_INT, NO_BUFFER, 0, no_type, MPI_ROOT, comm);
    } else {
        MPI_Gather(NO_BUFFER, 0, no_type, NO_BUFFER, 0, no_type, MPI_PROC_NULL, comm);
        MPI_Scatter(NO_BUFFER, 0, no_type, NO_BUFFER, 0, no_type, MPI_PROC_NULL, comm);
    }
    wrong_results += back != world_rank;
    MPI_Comm_free(&comm);
    MPI_Comm_free(&group);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    alarm(SECONDS);
    for (char **word = argv + 1; *word; word++) {
        if (!strcmp(*word, "valid-types")) no_type = MPI_DATATYPE_NULL;
        has_one_layout |= !strcmp(*word, "one-layout");
    }
    int world_rank, world_ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_ranks);
    create_types_and_operations();

    check_split(0, 0, sizeof SIZES_WORDS / sizeof *SIZES_WORDS);
    check_split(0, world_rank % 2, 3);  // a node's ranks are not neighbours
    check_split(world_rank == 0, -world_rank, 2);
    if (world_ranks > 2) check_between_groups(world_rank, world_ranks);

    MPI_Allreduce(MPI_IN_PLACE, &wrong_results, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (world_rank == 0 && !wrong_results) puts("finished");
    for (int i = PLAIN + 1; i < LAYOUTS; i++) MPI_Type_free(&layouts[i].type);
    MPI_Finalize();
    return wrong_results > 0;
}
