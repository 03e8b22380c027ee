// Signing in over PMIx, for Open MPI: the signature joins the addresses that a rank publishes.
#include "roll_call.h"
#include "../intercept/unlinked_mpi.h"

#ifdef OPEN_MPI
#include <stdio.h>
#include <stdlib.h>

// As the PMIx standard lays them out. Open MPI may bring PMIx without its headers.
enum { PMIX_BOOL = 1, PMIX_INT = 6, PMIX_GLOBAL = 3 };

struct process {
    char job[256];
    uint32_t rank;
};

struct value {
    uint16_t type;
    union {
        bool flag;
        int number;
        void *widest[3];
    };
};

struct info {
    char key[512];
    uint32_t flags;
    struct value value;
};

static int (*put)(uint8_t scope, const char *key, struct value *);
static int (*get)(const struct process *, const char *key, const struct info *, size_t,
                  struct value **);
static bool is_signed;

#define SIGN_BEFORE_COMMIT(prefix)                                                            \
    EXPORT int prefix##Commit(void) {                                                         \
        put = find_next_symbol(#prefix "Put");                                                \
        get = find_next_symbol(#prefix "Get");                                                \
        if (!is_signed)                                                                       \
            is_signed = !put(PMIX_GLOBAL, SIGNATURE_KEY, &(struct value){PMIX_BOOL, {true}}); \
        return NEXT(prefix##Commit)();                                                        \
    }

SIGN_BEFORE_COMMIT(PMIx_)
SIGN_BEFORE_COMMIT(OPAL_MCA_PMIX3X_PMIx_)  // the copy within Open MPI 4

void begin_signing_in(void) {}

bool end_signing_in(void) { return is_signed && getenv("PMIX_NAMESPACE"); }

// A node's cache may lack a remote rank's keys, so that rank's node is asked. Where the key is
// missing, PMIx 3 waits for it until the timeout.
bool has_signed_in(int rank) {
    static const struct info how[] = {{"pmix.get.refresh", .value = {PMIX_BOOL, {.flag = true}}},
                                      {"pmix.timeout", .value = {PMIX_INT, {.number = 10}}}};
    struct process process = {.rank = rank};
    struct value *value = NULL;
    snprintf(process.job, sizeof process.job, "%s", getenv("PMIX_NAMESPACE"));
    bool is_there = !get(&process, SIGNATURE_KEY, how, 2, &value);
    free(value);
    return is_there;
}
#endif
