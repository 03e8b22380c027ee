// Short messages within a node, through an MPI shared-memory window. They skip MPI's matching and
// its requests, which take most of such a message's time.
#pragma once

// A sender may be so many messages ahead of a receiver. It waits with any more.
enum { MAILBOX_CELLS = 4, NO_MAILBOX = -1 };

// The longest message. It is the same on all of a node's ranks, and 0 if they have no window.
extern int window_bytes;

// Both are collective over the world, between start_own and stop_own. A job with threads has none.
void open_window(void);
void close_window(void);

// Returns the mailbox for a rank of the world, or NO_MAILBOX.
int mailbox_for(int world_rank);

// Waits for room, which is to be filled and then posted.
char *next_room(int mailbox);
void post(int mailbox, int tag);

// Waits for the oldest message with this tag, which is to be read and then discarded.
const char *next_message(int mailbox, int tag);
void discard_message(int mailbox, const char *message);
