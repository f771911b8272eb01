/* Ports, names and sockets, within one job or between a server and its clients. */

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "talk.h"

static void find(const char *service, char *port) {
    while (MPI_Lookup_name(service, MPI_INFO_NULL, port) != MPI_SUCCESS) usleep(10000);
}

static void within_one_job(void) {
    char port[MPI_MAX_PORT_NAME] = "", found[MPI_MAX_PORT_NAME];
    int rank = rank_in(MPI_COMM_WORLD), serves = rank == 0;
    MPI_Comm side, inter;
    MPI_Info hasty;
    MPI_Comm_split(MPI_COMM_WORLD, serves, 0, &side);
    MPI_Info_create(&hasty);
    MPI_Info_set(hasty, "timeout", "0.1");
    CHECK_ERROR(MPI_Lookup_name("a/../b", MPI_INFO_NULL, found), MPI_ERR_NAME, "a/../b");
    MPI_Barrier(MPI_COMM_WORLD);
    if (serves) {
        CHECK_OK(MPI_Open_port(MPI_INFO_NULL, port));
        CHECK(strlen(port) < 256);
        CHECK_OK(MPI_Publish_name("a/../b", MPI_INFO_NULL, port));
        CHECK_CLASS(MPI_Publish_name("a/../b", MPI_INFO_NULL, port), MPI_ERR_SERVICE);
        MPI_Barrier(MPI_COMM_WORLD);
        /* A client that has given up is still in the queue, and one with a wrong key comes next. */
        CHECK_OK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, side, &inter));
        CHECK_CLASS(MPI_Unpublish_name("a/../b", MPI_INFO_NULL, "another"), MPI_ERR_SERVICE);
        CHECK_OK(MPI_Unpublish_name("a/../b", MPI_INFO_NULL, port));
        CHECK_OK(MPI_Close_port(port));
        CHECK_CLASS(MPI_Close_port(port), MPI_ERR_PORT);
        CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, side, &(MPI_Comm){0}), MPI_ERR_PORT);
    } else {
        find("a/../b", port);
        CHECK_ERROR(MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, side, &inter), MPI_ERR_PORT, "MPI_Open_port");
        CHECK_ERROR(MPI_Comm_connect(port, hasty, 0, side, &inter), MPI_ERR_PORT, "nobody accepted");
        MPI_Barrier(MPI_COMM_WORLD);
        strcpy(found, port);
        found[10] = found[10] == '0' ? '1' : '0';
        CHECK_ERROR(MPI_Comm_connect(found, MPI_INFO_NULL, 0, side, &inter), MPI_ERR_PORT, "key");
        CHECK_OK(MPI_Comm_connect(rank == 2 ? port : NULL, MPI_INFO_NULL, 1, side, &inter));
    }
    talk(inter, !serves);
    CHECK_OK(MPI_Comm_disconnect(&inter));
    CHECK_ERROR(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter), MPI_ERR_PORT, "closed");
    CHECK_CLASS(MPI_Lookup_name("a/../b", MPI_INFO_NULL, found), MPI_ERR_NAME);
    CHECK_CLASS(MPI_Comm_join(STDOUT_FILENO, &inter), MPI_ERR_ARG);
}

/* Rank 0 of each job joins the other, and the socket carries on as before. */
static void join(int serves, const char *folder) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (serves) {
        CHECK(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0);
        fd = accept(fd, NULL, NULL);
        unlink(address.sun_path);
    } else {
        while (connect(fd, (struct sockaddr *)&address, sizeof address)) usleep(10000);
    }
    MPI_Comm inter;
    char letter = 0;
    CHECK_OK(MPI_Comm_join(fd, &inter));
    CHECK(write(fd, "x", 1) == 1 && read(fd, &letter, 1) == 1 && letter == 'x');
    talk(inter, !serves);
    CHECK_OK(MPI_Comm_disconnect(&inter));
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    MPI_Init(NULL, NULL);
    return_errors();
    int is_root = rank_in(MPI_COMM_WORLD) == 0;
    if (argc == 1) {
        within_one_job();
    } else if (!strcmp(argv[1], "server")) {
        if (is_root) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("ocean", MPI_INFO_NULL, port);
        for (int client = 0; client < 2; client++) {
            CHECK_OK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
            talk(inter, 0);
            MPI_Barrier(inter);
            CHECK_OK(MPI_Comm_disconnect(&inter));
            if (is_root) join(1, getenv("RMPI_NAME_DIR"));
        }
    } else {
        if (is_root) find("ocean", port);
        CHECK_OK(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
        talk(inter, 1);
        if (!strcmp(argv[1], "dying-client")) _exit(3);
        MPI_Barrier(inter);
        CHECK_OK(MPI_Comm_disconnect(&inter));
        if (is_root) join(0, getenv("RMPI_NAME_DIR"));
    }
    return MPI_Finalize();
}
