// Switches MPICH's algorithm for the calls that match a table, and for those calls alone.
//
// Ranks that choose differently deadlock. So they agree once, in MPI_Init, on whether the selector
// is on, and each later choice depends only on what MPI requires to be equal on every rank.
#include "selector.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../intercept/life_cycle.h"
#include "files.h"
#include "program_mpi.h"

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
};

static const char *const REASONS[] = {
    [FILES_DIFFER] = "the table or the coordinates differ between nodes; give all the same files",
    [UNKNOWN_CVAR] = "this MPICH cannot switch a CVAR in the table; search again with this library",
    [NO_COORDINATES] = COORDINATES_VARIABLE " does not list this job's ranks on every node; "
                       "use `tuner env` in this allocation",
    [OTHER_START_UP] = "a tree type or reorder CVAR is not what was tuned; use `tuner env`",
    [OTHER_LIBRARY] = "the program's MPI is not the MPICH that was tuned; search again with it",
    [OTHER_VERSION] = "its table is from another version of the tuner; export the run again",
    [DAMAGED_TABLE] = "the table in " TABLE_VARIABLE " is damaged; export the run again",
    [NO_TABLE] = TABLE_VARIABLE " does not name a readable file on every node; use `tuner env`",
    [THREADS] = "CVARs cannot be switched under MPI_THREAD_MULTIPLE; "
                "for mpi4py, set MPI4PY_RC_THREAD_LEVEL=serialized",
};

static enum { UNPREPARED, PREPARED, OFF, ON } state;
static bool on_tuned_mpich;
static struct coordinates coordinates;
static struct table table;
static int congruence_key;
static int saved_values[MAX_SETTINGS];

enum { RECENT_COMMS = 256 };
static struct recent_comm {
    MPI_Comm comm;
    bool is_congruent;
} recent_comms[RECENT_COMMS];

static struct recent_comm *slot_of(MPI_Comm comm) {
    return &recent_comms[(unsigned)comm % RECENT_COMMS];
}

// MPICH gives a freed communicator's handle to the next one.
static int forget_comm(MPI_Comm comm, int key, void *answer, void *extra) {
    (void)key, (void)answer, (void)extra;
    *slot_of(comm) = (struct recent_comm){0};
    return MPI_SUCCESS;
}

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
    on_tuned_mpich = bind_tuned_mpich();
    coordinates = read_coordinates(getenv(COORDINATES_VARIABLE));
    // MPI_Init aborts on a file that is missing or too short. Under a forced tree that is the
    // better end, since ranks with and without coordinates would build different trees and hang.
    if ((!coordinates.ranks || coordinates.ranks < ranks_from_launcher()) && !user_forces_a_tree())
        unsetenv(COORDINATES_VARIABLE);
}

static int ranks_on_this_node(void) {
    MPI_Comm node;
    int ranks;
    mpi.Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    mpi.Comm_size(node, &ranks);
    mpi.Comm_free(&node);
    return ranks;
}

static bool equal_on_every_rank(uint64_t value) {
    uint64_t bits[] = {value, ~value};
    mpi.Allreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
    return !(bits[0] & bits[1]);
}

static bool has_rules(void) {
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        if (table.rule_counts[collective]) return true;
    return false;
}

static bool open_settings(struct rule *rule) {
    for (struct setting *s = rule->settings; s < rule->settings + rule->setting_count; s++)
        if (!(s->tool_handle = open_integer_cvar(s->cvar))) return false;
    return true;
}

// What stands in the way on this rank. A ppn of 0 matches no rule.
static enum reason load_rules(int ranks, int ppn) {
    int level;
    mpi.Query_thread(&level);
    if (level == MPI_THREAD_MULTIPLE) return THREADS;
    switch (read_table(getenv(TABLE_VARIABLE), ppn ? ranks / ppn : 0, ppn, &table)) {
    case TABLE_MISSING: return NO_TABLE;
    case TABLE_DAMAGED: return DAMAGED_TABLE;
    case TABLE_OF_OTHER_VERSION: return OTHER_VERSION;
    case TABLE_READ: break;
    }
    if (strcmp(table.release, TUNED_RELEASE)) return OTHER_LIBRARY;
    if (!has_rules()) return NONE;
    if (table.needs_coordinates && coordinates.ranks != ranks) return NO_COORDINATES;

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
    if (!on_tuned_mpich) {
        if (launcher_calls_us_first()) warn(OTHER_LIBRARY);
        return;
    }
    // Every rank makes the same collective calls from here on, whatever it has found.
    int rank, ranks, ppn = ranks_on_this_node();
    mpi.Comm_rank(MPI_COMM_WORLD, &rank);
    mpi.Comm_size(MPI_COMM_WORLD, &ranks);
    int reason = load_rules(ranks, equal_on_every_rank(ppn) ? ppn : 0);
    uint64_t coordinates_sum = table.needs_coordinates ? coordinates.checksum : 0;
    if (!equal_on_every_rank(coordinates_sum << 32 | table.checksum) && !reason)
        reason = FILES_DIFFER;
    mpi.Allreduce(MPI_IN_PLACE, &reason, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);

    if (reason && rank == 0) warn(reason);
    if (reason || !has_rules() || ranks == 1) return;
    mpi.Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget_comm, &congruence_key, NULL);
    state = ON;
}

void before_finalize(void) { state = OFF; }

// Each call

// Ranks may pass different user operations to one call, and MPICH's trees mishandle some of the
// datatypes that those allow. Built-in ones are commutative and the same everywhere.
static bool is_built_in(MPI_Op op) {
    return op == MPI_SUM || op == MPI_MAX || op == MPI_MIN || op == MPI_PROD || op == MPI_LAND ||
           op == MPI_BAND || op == MPI_LOR || op == MPI_BOR || op == MPI_LXOR || op == MPI_BXOR ||
           op == MPI_MINLOC || op == MPI_MAXLOC;
}

// Comparing groups takes long, so the answer is kept on the communicator. Even fetching that costs
// more than the rest of a call that passes through, so recent answers are at hand too.
static bool is_congruent_with_world(MPI_Comm comm) {
    if (comm == MPI_COMM_WORLD) return true;
    struct recent_comm *recent = slot_of(comm);
    if (recent->comm == comm) return recent->is_congruent;
    void *answer;
    int known, relation;
    if (comm == MPI_COMM_NULL || mpi.Comm_get_attr(comm, congruence_key, &answer, &known))
        return false;
    if (!known) {
        mpi.Comm_compare(comm, MPI_COMM_WORLD, &relation);
        answer = relation == MPI_CONGRUENT ? &table : NULL;
        mpi.Comm_set_attr(comm, congruence_key, answer);
    }
    *recent = (struct recent_comm){comm, answer};
    return answer;
}

const struct rule *selector_find(enum collective collective, int64_t count, handle type, handle op,
                                 handle comm) {
    if (state != ON || !table.rule_counts[collective]) return NULL;
    if (collective != BCAST && !is_built_in((MPI_Op)op)) return NULL;
    // A bad argument is left for the call itself to report, on its own communicator.
    if (count <= 0 || (MPI_Datatype)type == MPI_DATATYPE_NULL) return NULL;
    if (!is_congruent_with_world((MPI_Comm)comm)) return NULL;

    // Counts and datatypes may differ between the ranks of a broadcast; their product may not.
    MPI_Count type_bytes;
    int64_t bytes;
    if (mpi.Type_size_c((MPI_Datatype)type, &type_bytes)) return NULL;
    if (__builtin_mul_overflow(count, type_bytes, &bytes) || bytes == 0) return NULL;

    const struct rule *rule = table.rules[collective];
    for (int left = table.rule_counts[collective]; left; left--, rule++)
        if (rule->min_bytes <= bytes && bytes <= rule->max_bytes) return rule;
    return NULL;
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
