/* Reads the library's performance variables. */

#ifndef PVAR_H
#define PVAR_H

#include "check.h"

static MPI_T_pvar_session session;

static inline void open_pvar_session(void) {
    int provided;
    CHECK_EQ(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided), MPI_SUCCESS);
    CHECK_EQ(MPI_T_pvar_session_create(&session), MPI_SUCCESS);
}

static inline MPI_T_pvar_handle variable(const char *name, int class) {
    MPI_T_pvar_handle handle;
    int index, count;
    CHECK_EQ(MPI_T_pvar_get_index(name, class, &index), MPI_SUCCESS);
    CHECK_EQ(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count), MPI_SUCCESS);
    return handle;
}

static inline unsigned long long value_of(MPI_T_pvar_handle handle) {
    unsigned long long value;
    CHECK_EQ(MPI_T_pvar_read(session, handle, &value), MPI_SUCCESS);
    return value;
}

#endif
