/* usage: parent rdma|copied|killed [VARIABLE=VALUE]. One rank spawns another, with that variable, and takes a large
 * message from it. It must come by RDMA or not, or else the child is killed while the parent waits for a second one. */

#include <signal.h>

#include "p2p/pattern.h"
#include "pvar.h"

enum { BYTES = MIB };

int main(int argc, char **argv) {
    int killed = !strcmp(argv[1], "killed");
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Ssend(filled(BYTES, 1), BYTES, MPI_BYTE, 0, 0, other);
        if (killed) raise(SIGKILL);
    } else {
        unsigned char *data = malloc(BYTES);
        MPI_Info info;
        MPI_Info_create(&info);
        if (argc > 2) MPI_Info_set(info, "env", argv[2]);
        open_pvar_session();
        MPI_T_pvar_handle bytes_read = variable("rdma_bytes_read", MPI_T_PVAR_CLASS_AGGREGATE);
        MPI_T_pvar_start(session, bytes_read);
        MPI_Comm_spawn(argv[0], (char *[]){argv[1], NULL}, 1, info, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
        for (int i = 0; i <= killed; i++) MPI_Recv(data, BYTES, MPI_BYTE, 0, 0, other, MPI_STATUS_IGNORE);
        CHECK_FILLED(data, BYTES, 1);
        CHECK_EQ(value_of(bytes_read), strcmp(argv[1], "rdma") ? 0 : BYTES);
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
