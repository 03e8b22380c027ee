// Runs our own algorithm or a composition, or switches MPICH's, for the calls that match a table.
//
// Ranks that choose differently deadlock. So they agree once, in MPI_Init, on whether the selector
// is on, and each later choice depends only on what MPI requires to be equal on every rank.
#include "selector.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../algorithms/window.h"
#include "../intercept/life_cycle.h"
#include "files.h"
#include "program_mpi.h"
#include "roll_call.h"
#include "standing.h"

#define COORDINATES_VARIABLE "MPIR_CVAR_COORDINATES_FILE"

// Where ranks have different reasons, the last in this list is reported.
enum reason {
    NONE,
    FILES_DIFFER,
    UNKNOWN_CVAR,
    NO_COORDINATES,
    OTHER_START_UP,
    OTHER_LIBRARY,
    OTHER_VERSION,
    DAMAGED_TABLE,
    NO_TABLE,
    THREADS,
    ABSENT,
};

static const char *const REASONS[] = {
    [FILES_DIFFER] = "the table or the coordinates differ between nodes; give all the same files",
    [UNKNOWN_CVAR] = "this MPICH cannot switch a CVAR in the table; search again with this library",
    [NO_COORDINATES] = COORDINATES_VARIABLE " does not list this job's ranks on every node; "
                       "use `tuner env` in this allocation",
    [OTHER_START_UP] = "a tree type or reorder CVAR is not what was tuned; use `tuner env`",
    [OTHER_LIBRARY] = "the program's MPI is not the library that was tuned; search again with it",
    [OTHER_VERSION] = "its table is from another version of the tuner; export the run again",
    [DAMAGED_TABLE] = "the table in " TABLE_VARIABLE " is damaged; export the run again",
    [NO_TABLE] = TABLE_VARIABLE " does not name a readable file on every node; use `tuner env`",
    [THREADS] = "CVARs cannot be switched under MPI_THREAD_MULTIPLE; "
                "for mpi4py, set MPI4PY_RC_THREAD_LEVEL=serialized",
    [ABSENT] = "some ranks have not loaded it; give all this LD_PRELOAD, and every node its files",
};

bool selector_watches[COLLECTIVES];

static enum { UNPREPARED, PREPARED, OFF, ON } state;
static bool on_tuned_library;
static struct coordinates coordinates;
static struct table table;
static int saved_values[MAX_SETTINGS];

static void warn(enum reason reason) {
    fprintf(stderr, "mpi-tuner selector is off: %s\n", REASONS[reason]);
}

// Start-up

static bool user_forces_a_tree(void) {
    static const char *const names[] = {"MPIR_CVAR_BCAST_INTRA_ALGORITHM",
                                        "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM",
                                        "MPIR_CVAR_IREDUCE_INTRA_ALGORITHM", NULL};
    for (const char *const *name = names; *name; name++)
        if (getenv(*name) && strstr(getenv(*name), "tree")) return true;
    return false;
}

void before_init(void) {
    if (state != UNPREPARED) return;  // a profiler's MPI_Init comes back through PMPI_Init
    state = PREPARED;
    on_tuned_library = bind_tuned_library();
    if (on_tuned_library) begin_signing_in();
    coordinates = read_coordinates(getenv(COORDINATES_VARIABLE));
    // MPI_Init aborts on a file that is missing or too short. Under a forced tree that is the
    // better end, since ranks with and without coordinates would build different trees and hang.
    if ((!coordinates.ranks || coordinates.ranks < ranks_from_launcher()) && !user_forces_a_tree())
        unsetenv(COORDINATES_VARIABLE);
}

// Takes this rank's number in `leader`, and replaces it with the lowest on the node.
static int ranks_on_this_node(int *leader) {
    MPI_Comm node;
    int ranks;
    mpi.Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    mpi.Comm_size(node, &ranks);
    mpi.Allreduce(MPI_IN_PLACE, leader, 1, MPI_INT, MPI_MIN, node);
    mpi.Comm_free(&node);
    return ranks;
}

static bool equal_on_every_rank(uint64_t value) {
    uint64_t bits[] = {value, ~value};
    mpi.Allreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
    return !(bits[0] & bits[1]);
}

static int highest(int value) {
    mpi.Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static bool has_any(const int counts[COLLECTIVES]) {
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        if (counts[collective]) return true;
    return false;
}

static bool has_own_rules(void) { return table.allows_trials || has_any(table.own_rule_counts); }

static bool has_rules(void) { return has_own_rules() || has_any(table.rule_counts); }

static void watch_collectives(void) {
    for (enum collective c = 0; c < COLLECTIVES; c++)
        selector_watches[c] = state == ON && (table.rule_counts[c] || table.own_rule_counts[c]);
}

static bool needs_window(void) {
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        for (int i = 0; i < table.own_rule_counts[collective]; i++) {
            const struct algorithm *algorithm = table.own_rules[collective][i].scheme.algorithm;
            if (algorithm && algorithm->uses_window) return true;
        }
    return table.allows_trials;
}

// The coordinates name no nodes, so each rank tells its own. It sends its whole place, since Open
// MPI's HAN gathers wrongly into a datatype with gaps.
static void start_own_algorithms(int rank, int leader, bool has_threads) {
    struct place own = coordinates.places[rank];
    own.node = leader;
    mpi.Allgather(&own, sizeof own, MPI_BYTE, coordinates.places, sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    start_own(coordinates.places, has_threads);
    if (needs_window() && !has_threads) open_window();
}

static bool open_settings(struct rule *rule) {
    for (struct setting *s = rule->settings; s < rule->settings + rule->setting_count; s++)
        if (!(s->tool_handle = open_integer_cvar(s->cvar))) return false;
    return true;
}

// Returns what keeps the selector off on this rank. A ppn of 0 matches no rule.
static enum reason load_rules(int ranks, int ppn, int level) {
    switch (read_table(getenv(TABLE_VARIABLE), ppn ? ranks / ppn : 0, ppn, &table)) {
    case TABLE_MISSING: return NO_TABLE;
    case TABLE_DAMAGED: return DAMAGED_TABLE;
    case TABLE_OF_OTHER_VERSION: return OTHER_VERSION;
    case TABLE_READ: break;
    }
    if (strcmp(table.release, TUNED_RELEASE)) return OTHER_LIBRARY;
    if (level == MPI_THREAD_MULTIPLE && !has_own_rules()) return THREADS;
    if (!has_rules()) return NONE;
    table.needs_coordinates |= has_own_rules();
    if (table.needs_coordinates && coordinates.ranks != ranks) return NO_COORDINATES;
    if (level == MPI_THREAD_MULTIPLE || !has_any(table.rule_counts)) return NONE;

    // The first caller sets MPI_T's thread level, and a tool in the program may need the highest.
    if (mpi.T_init_thread(MPI_THREAD_MULTIPLE, &level)) return UNKNOWN_CVAR;
    for (int i = 0; i < table.expectation_count; i++)
        if (!cvar_has_value(table.expectations[i].cvar, table.expectations[i].value))
            return OTHER_START_UP;
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        for (int i = 0; i < table.rule_counts[collective]; i++)
            if (!open_settings(&table.rules[collective][i])) return UNKNOWN_CVAR;
    return NONE;
}

void after_init(void) {
    if (state != PREPARED) return;
    state = OFF;
    if (!on_tuned_library) {
        if (launcher_calls_us_first()) warn(OTHER_LIBRARY);
        return;
    }
    int rank, ranks, level;
    mpi.Comm_rank(MPI_COMM_WORLD, &rank);
    // A launcher that takes no signatures is trusted to have started all ranks alike.
    if (end_signing_in() && !have_all_signed_in()) {
        if (rank == 0 || !has_signed_in(rank - 1)) warn(ABSENT);
        return;
    }
    // Every rank makes the same collective calls from here on, whatever it has found.
    mpi.Comm_size(MPI_COMM_WORLD, &ranks);
    mpi.Query_thread(&level);
    int leader = rank, ppn = ranks_on_this_node(&leader);
    int reason = load_rules(ranks, equal_on_every_rank(ppn) ? ppn : 0, level);
    uint64_t coordinates_sum = table.needs_coordinates ? coordinates.checksum : 0;
    if (!equal_on_every_rank(coordinates_sum << 32 | table.checksum) && !reason)
        reason = FILES_DIFFER;
    reason = highest(reason);

    if (reason && rank == 0) warn(reason);
    if (reason || !has_rules() || ranks == 1) return;
    bool has_threads = has_own_rules() && highest(level) == MPI_THREAD_MULTIPLE;
    if (has_threads && has_any(table.rule_counts)) {
        if (rank == 0) fprintf(stderr, "mpi-tuner selector has no trees: %s\n", REASONS[THREADS]);
        memset(table.rule_counts, 0, sizeof table.rule_counts);
    }
    if (has_own_rules()) start_own_algorithms(rank, leader, has_threads);
    start_counting(highest(table.allows_trials || getenv(AT_ONCE_VARIABLE)), has_threads);
    state = ON;
    watch_collectives();
}

void before_finalize(void) {
    if (state == ON && has_own_rules()) close_window(), stop_own();
    state = OFF;
    watch_collectives();
}

// Each call

// Ranks may pass different user operations to one call, and MPICH's trees mishandle some of the
// datatypes that those allow. Built-in ones are commutative and the same everywhere.
static bool is_built_in(MPI_Op op) {
    return op == MPI_SUM || op == MPI_MAX || op == MPI_MIN || op == MPI_PROD || op == MPI_LAND ||
           op == MPI_BAND || op == MPI_LOR || op == MPI_BOR || op == MPI_LXOR || op == MPI_BXOR ||
           op == MPI_MINLOC || op == MPI_MAXLOC;
}

static const struct own_rule *own_rule_for(enum collective collective, int64_t bytes, int nodes, int ppn) {
    const struct own_rule *rule = table.own_rules[collective];
    for (int left = table.own_rule_counts[collective]; left; left--, rule++)
        if (rule->min_bytes <= bytes && bytes <= rule->max_bytes && covers_layout(rule, nodes, ppn))
            return rule;
    return NULL;
}

static const struct scheme *own_scheme(enum pattern pattern, int64_t bytes, int nodes, int ppn) {
    const struct own_rule *rule = own_rule_for((enum collective)pattern, bytes, nodes, ppn);
    return rule && !rule->composition ? &rule->scheme : NULL;
}

static const struct composition *composition(enum collective collective, int64_t bytes, int nodes, int ppn) {
    const struct own_rule *rule = own_rule_for(collective, bytes, nodes, ppn);
    return rule ? rule->composition : NULL;
}

// Checks the size alone, before anything is looked up on the communicator.
static bool has_size(enum collective collective, int64_t bytes, bool is_composed) {
    const struct own_rule *rule = table.own_rules[collective];
    for (int left = table.own_rule_counts[collective]; left; left--, rule++)
        if (rule->min_bytes <= bytes && bytes <= rule->max_bytes && is_composed == !!rule->composition)
            return true;
    return false;
}

static const struct rule *rule_for(enum collective collective, int64_t bytes) {
    const struct rule *rule = table.rules[collective];
    for (int left = table.rule_counts[collective]; left; left--, rule++)
        if (rule->min_bytes <= bytes && bytes <= rule->max_bytes) return rule;
    return NULL;
}

// Leaves a gather's or a scatter's `count` and `type` with arguments that MPI does not ignore on
// this rank. Returns false between two groups, where some ranks have none.
static bool find_block(enum collective collective, struct call *call) {
    int is_inter;
    if (mpi.Comm_test_inter((MPI_Comm)call->comm, &is_inter) || is_inter) return false;
    if ((collective == GATHER ? call->in : call->out) == MPI_IN_PLACE)
        call->count = call->root_count, call->type = call->root_type;
    return true;
}

bool selector_run(enum collective collective, struct call *call, const struct rule **found,
                  int *error) {
    if (is_reduction(collective) && !is_built_in((MPI_Op)call->op)) return false;
    // A bad argument is left for the call itself to report, on its own communicator.
    MPI_Comm comm = (MPI_Comm)call->comm;
    if (comm == MPI_COMM_NULL) return false;
    if ((collective == GATHER || collective == SCATTER) && !find_block(collective, call)) return false;
    MPI_Datatype type = (MPI_Datatype)call->type;
    if (type == MPI_DATATYPE_NULL) return false;
    int shares = 1;  // uneven ones count as their mean
    if (call->shares && !mpi.Comm_size(comm, &shares)) call->count = shares_before(call, shares);
    if (call->count <= 0) return false;

    // Counts and datatypes may differ between the ranks of a broadcast; their product may not.
    MPI_Count type_bytes;
    int64_t bytes;
    if (mpi.Type_size_x(type, &type_bytes)) return false;
    if (__builtin_mul_overflow(call->count, type_bytes, &bytes)) return false;
    if (call->shares) bytes /= shares;
    if (bytes == 0) return false;

    bool may_be_own = has_size(collective, bytes, false);
    bool may_be_composed = has_size(collective, bytes, true);
    const struct rule *rule = rule_for(collective, bytes);
    if (!may_be_own && !may_be_composed && !rule) return false;
    enum standing standing = count_call(comm, bytes);
    if (standing == UNPROVEN) return false;
    if (may_be_composed && run_composed(collective, call, bytes, composition, error)) return true;
    if (may_be_own && run_own((enum pattern)collective, call, bytes, own_scheme, error))
        return true;
    if (standing == LIKE_THE_WORLD) *found = rule;
    return false;
}

bool selector_try(const char *name, const char *modes, int radix, int chunk_bytes) {
    if (state != ON || !table.allows_trials) return false;
    static struct own_rule trials[COLLECTIVES];
    for (enum collective c = 0; c < COLLECTIVES; c++) {
        trials[c] = (struct own_rule){.max_bytes = INT64_MAX, .max_nodes = INT_MAX};
        table.own_rules[c] = trials + c;
        table.own_rule_counts[c] = name_choice(trials + c, c, name, modes, radix, chunk_bytes);
    }
    watch_collectives();
    return has_any(table.own_rule_counts);
}

// The old values are read at each call, since the program may set them through MPI_T as well.
void selector_apply(const struct rule *rule) {
    for (int i = 0; i < rule->setting_count; i++) {
        mpi.T_cvar_read(rule->settings[i].tool_handle, &saved_values[i]);
        mpi.T_cvar_write(rule->settings[i].tool_handle, &rule->settings[i].value);
    }
}

void selector_restore(const struct rule *rule) {
    for (int i = 0; i < rule->setting_count; i++)
        mpi.T_cvar_write(rule->settings[i].tool_handle, &saved_values[i]);
}
