/* Contiguous copies of array sections. One lasts for its call, or for as long as the call's request. */

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "binding.h"

struct Copy {
    struct Copy *next;
    Layout layout;
    Copying copying;
    _Alignas(max_align_t) char bytes[];
};

/* The copies of one request. */
struct RequestCopies {
    struct RequestCopies *next;
    struct Copy *copies;
    int request;
    bool persistent, active;
};

struct RequestCopies *_Atomic kept;
/* Guards the list. An entry belongs to the one thread that may use its request. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Moves the runs of the first `rank` dimensions, and returns the end of their copy. */
static char *move(const Layout *layout, int rank, char *user, char *copy, bool inward) {
    for (int64_t i = 0; i < layout->extents[rank - 1]; i++, user += layout->strides[rank - 1]) {
        if (rank > 1) {
            copy = move(layout, rank - 1, user, copy, inward);
            continue;
        }
        if (inward) memcpy(copy, user, layout->run);
        /* The root of a broadcast may pass a constant, which cannot be written. */
        else if (memcmp(user, copy, layout->run) != 0) memcpy(user, copy, layout->run);
        copy += layout->run;
    }
    return copy;
}

static void refresh(struct Copy *copy) { move(&copy->layout, copy->layout.rank, copy->layout.base, copy->bytes, true); }

static void write_back(struct Copy *copy) {
    for (; copy; copy = copy->next) {
        if (copy->copying == COPY_BOTH) move(&copy->layout, copy->layout.rank, copy->layout.base, copy->bytes, false);
        if (copy->copying == COPY_COMM) *(int *)copy->layout.base = comm_c2f(*(Handle *)copy->bytes);
    }
}

static void discard(struct Copy *copy) {
    for (struct Copy *next; copy; copy = next) {
        next = copy->next;
        free(copy);
    }
}

void *copy_new(Call *call, const Layout *layout, Copying copying) {
    struct Copy *copy = allocate(sizeof *copy + layout->bytes);
    *copy = (struct Copy){call->copies, *layout, copying};
    call->copies = copy;
    refresh(copy);
    return copy->bytes;
}

Handle *deferred_comm(Call *call, int *variable) {
    struct Copy *copy = allocate(sizeof *copy + sizeof(Handle));
    *copy = (struct Copy){call->copies, {.base = (char *)variable}, COPY_COMM};
    call->copies = copy;
    *variable = comm_c2f(*(Handle *)copy->bytes = MPI_COMM_NULL);
    return (Handle *)copy->bytes;
}

void copies_end(Call *call) {
    write_back(call->copies);
    discard(call->copies);
}

void copies_keep(Call *call, int request, bool persistent) {
    int done = false;
    /* Requests that are complete from the start may share a handle. */
    if (!persistent) PMPI_Request_get_status(request_f2c(request), &done, MPI_STATUS_IGNORE);
    if (done) return;
    struct RequestCopies *entry = allocate(sizeof *entry);
    pthread_mutex_lock(&lock);
    *entry = (struct RequestCopies){kept, call->copies, request, persistent, !persistent};
    kept = entry;
    pthread_mutex_unlock(&lock);
    call->copies = NULL;
}

static struct RequestCopies *find(int request) {
    pthread_mutex_lock(&lock);
    struct RequestCopies *entry = kept;
    while (entry && entry->request != request) entry = entry->next;
    pthread_mutex_unlock(&lock);
    return entry;
}

static void drop(struct RequestCopies *entry) {
    pthread_mutex_lock(&lock);
    struct RequestCopies *before = kept;
    if (before == entry) {
        kept = entry->next;
    } else {
        while (before->next != entry) before = before->next;
        before->next = entry->next;
    }
    pthread_mutex_unlock(&lock);
    discard(entry->copies);
    free(entry);
}

void copies_start(const int *requests, int count) {
    for (int i = 0; i < count; i++) {
        struct RequestCopies *entry = find(requests[i]);
        if (!entry || entry->active) continue;
        for (struct Copy *copy = entry->copies; copy; copy = copy->next) refresh(copy);
        entry->active = true;
    }
}

void copies_complete(const int *requests, const Handle *now, int count) {
    for (int i = 0; i < count; i++) {
        struct RequestCopies *entry = find(requests[i]);
        if (!entry) continue;
        bool is_gone = now && now[i] == MPI_REQUEST_NULL;
        int done = is_gone;
        if (!done && entry->active) PMPI_Request_get_status(request_f2c(requests[i]), &done, MPI_STATUS_IGNORE);
        if (!done) continue;
        if (entry->active) write_back(entry->copies);
        entry->active = false;
        if (is_gone || !entry->persistent) drop(entry);
    }
}

void copies_forget(Call *call, int request) {
    copies_complete(&request, NULL, 1);
    struct RequestCopies *entry = find(request);
    if (entry && entry->active)
        refuse(call, MPI_ERR_REQUEST, "request",
               "is active, and works on a copy of an array section. Wait for it first");
    else if (entry) drop(entry);
}
