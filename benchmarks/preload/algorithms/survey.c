#include "survey.h"

#include <stdlib.h>

enum { MOST_SURVEYS = 4 };

struct kept_team {
    struct kept_team *next;
    struct team team;
};

static MPI_Group world_group;
static const struct place *places;
static struct survey *surveys[MOST_SURVEYS];  // the latest used comes first

static void discard(struct survey *survey) {
    for (struct kept_team *kept = survey ? survey->teams : NULL, *next; kept; kept = next) {
        next = kept->next;
        free(kept->team.prepared);
        free(kept);
    }
    free(survey);
}

void start_surveys(const struct place *world_places) {
    places = world_places;
    pmpi.Comm_group(MPI_COMM_WORLD, &world_group);
}

void stop_surveys(void) {
    pmpi.Group_free(&world_group);
    for (int i = 0; i < MOST_SURVEYS; i++) discard(surveys[i]), surveys[i] = NULL;
}

static struct survey *take_survey(const struct communicator *own) {
    int size = own->size;
    struct survey *survey = malloc(sizeof *survey + size * (sizeof(struct member) + 2 * sizeof(int)));
    if (!survey) return NULL;
    struct member *members = (void *)(survey + 1);
    int *member_of = (void *)(members + size), *world_rank_of = member_of + size;
    *survey = (struct survey){own->serial, size, 0, 0, 0, members, member_of, world_rank_of, NULL};

    MPI_Group group;
    for (int rank = 0; rank < size; rank++) member_of[rank] = rank;
    pmpi.Comm_group(own->comm, &group);
    pmpi.Group_translate_ranks(group, size, member_of, world_group, world_rank_of);
    pmpi.Group_free(&group);
    for (int rank = 0; rank < size; rank++) {
        if (world_rank_of[rank] == MPI_UNDEFINED) return survey;
        members[rank] = (struct member){places[world_rank_of[rank]], rank};
        survey->hash = survey->hash * 31 + world_rank_of[rank] + 1;
    }
    sort_members(members, size);
    for (int i = 0, on_node = 0; i < size; i++) {
        member_of[members[i].rank] = i;
        if (!i || level_before(members + i)) survey->nodes++, on_node = 0;
        if (++on_node > survey->ppn) survey->ppn = on_node;
    }
    return survey;
}

struct survey *survey_of(const struct communicator *own) {
    int at = 0;
    while (at < MOST_SURVEYS - 1 && surveys[at] && surveys[at]->serial != own->serial) at++;
    struct survey *survey = surveys[at];
    if (!survey || survey->serial != own->serial) discard(survey), survey = take_survey(own);
    for (; at; at--) surveys[at] = surveys[at - 1];
    return surveys[0] = survey;
}

struct team *team_of(struct survey *survey, enum pattern pattern, const struct scheme *scheme) {
    struct kept_team *kept = survey->teams;
    while (kept && !(kept->team.pattern == pattern && have_same_steps(&kept->team.scheme, scheme)))
        kept = kept->next;
    if (kept) return &kept->team;
    if (!(kept = malloc(sizeof *kept))) return NULL;
    *kept =
        (struct kept_team){survey->teams, {*scheme, pattern, survey->members, survey->size, NULL}};
    survey->teams = kept;
    return &kept->team;
}
