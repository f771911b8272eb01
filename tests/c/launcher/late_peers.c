/* usage: late_peers WHEN. After MPI_Finalize, each rank talks to others for the first time, through a session that it has
 * opened "before" or "after" that call. */

#include "check.h"

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Init(NULL, NULL);
    if (strcmp(argv[1], "before") == 0) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Finalize();
    if (session == MPI_SESSION_NULL) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group all;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Comm_create_from_group(all, "late", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    int count = 1;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(count, size_of(comm));
    MPI_Comm_disconnect(&comm);
    MPI_Group_free(&all);
    MPI_Session_finalize(&session);
}
