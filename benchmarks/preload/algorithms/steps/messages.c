// The messages of all members, for algorithms/hierarchical/steps.py to read.
#include <stdio.h>
#include <stdlib.h>

#include "steps.h"

// A target of -1 stands for no message: the source reduces in this round.
struct message {
    int round, turn;     // `turn` counts the source's earlier messages in the round
    int source, target;  // ranks
    double start, end;   // of its span
};

static double value_of(struct fraction fraction) { return (double)fraction.above / fraction.below; }

static void list_program(FILE *list, const struct program *program, const struct member *members,
                         int self) {
    int turn = 0, reducing_round = -1;
    for (int i = 0; i < program->step_count; i++) {
        const struct step *step = program->steps + i;
        bool is_sent = step->action == SEND;
        if (i && step[-1].round != step->round) turn = 0;
        if (!is_sent && (step->action != COMBINE || step->round == reducing_round)) continue;
        if (!is_sent) reducing_round = step->round;
        struct message message = {step->round, turn, members[self].rank,
                                  is_sent ? members[step->peer].rank : -1,
                                  value_of(step->span.start), value_of(step->span.end)};
        fwrite(&message, sizeof message, 1, list);
        turn += is_sent;
    }
}

// Sets `messages`, to be freed. Returns false if the scheme does not suit, or without memory.
bool list_messages(char **messages, size_t *bytes, const char *name, const char *modes, int radix,
                   enum pattern pattern, struct member *members, int size, int root_rank) {
    struct team team = {scheme_of(name, modes, radix, 0), pattern, members, size, NULL};
    FILE *list = open_memstream(messages, bytes);
    if (!list) return false;
    sort_members(members, size);
    int root = 0;
    while (root < size && members[root].rank != root_rank) root++;
    bool is_whole = root < size && suits(&team.scheme, pattern);
    for (int self = 0; self < size && is_whole; self++) {
        struct program program;
        is_whole = write_program(&program, &team, self, root);
        list_program(list, &program, members, self);
        free_program(&program);
    }
    free(team.prepared);
    is_whole &= !ferror(list);
    return !fclose(list) && is_whole;
}
