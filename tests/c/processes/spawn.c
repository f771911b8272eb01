/* Spawns copies of itself. The first argument is the role. */

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "talk.h"

static char *self;

static MPI_Comm spawn(MPI_Comm comm, int ranks, char *role, MPI_Info info) {
    MPI_Comm children;
    int codes[4] = {-1, -1, -1, -1}, is_root = rank_in(comm) == size_of(comm) - 1;
    CHECK_OK(MPI_Comm_spawn(is_root ? self : NULL, (char *[]){role, NULL}, is_root ? ranks : -1, info,
                            size_of(comm) - 1, comm, &children, codes));
    CHECK(remote_size(children) == ranks && codes[ranks - 1] == MPI_SUCCESS && codes[ranks] == -1);
    return children;
}

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    CHECK(found);
    return *value;
}

static void talk_and_part(MPI_Comm inter, int high) {
    talk(inter, high);
    CHECK_OK(MPI_Comm_disconnect(&inter));
}

static void *spawn_a_leaf(void *unused) {
    talk_and_part(spawn(MPI_COMM_SELF, 1, "leaf", MPI_INFO_NULL), 0);
    return unused;
}

static void several_programs(void) {
    MPI_Info infos[2] = {MPI_INFO_NULL};
    MPI_Comm children;
    char folder[1024];
    snprintf(folder, sizeof folder, "/nowhere:%.*s", (int)(strrchr(self, '/') - self), self);
    MPI_Info_create(&infos[1]);
    MPI_Info_set(infos[1], "wdir", "/usr");
    MPI_Info_set(infos[1], "path", folder);
    MPI_Info_set(infos[1], "env", "FIRST=1\nSECOND=a b");
    char **arguments[2] = {(char *[]){"program", NULL}, (char *[]){"program", "it's $x : *", "", NULL}};
    CHECK_OK(MPI_Comm_spawn_multiple(2, (char *[]){self, strrchr(self, '/') + 1}, arguments, (int[]){2, 1}, infos,
                                     0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE));
    MPI_Bcast((int[]){attribute(MPI_UNIVERSE_SIZE)}, 1, MPI_INT, rank_in(children) ? MPI_PROC_NULL : MPI_ROOT, children);
    /* They stay connected, so the two jobs end together. */
    MPI_Comm_free(&children);
}

static void one_of_several(MPI_Comm parent, int argc, char **argv) {
    char here[1024];
    int second = rank_in(MPI_COMM_WORLD) == 2, universe;
    MPI_Bcast(&universe, 1, MPI_INT, 0, parent);
    int family = remote_size(parent) + 3;
    CHECK_EQ(attribute(MPI_UNIVERSE_SIZE), universe < family ? family : universe);
    CHECK_EQ(attribute(MPI_APPNUM), second);
    CHECK_EQ(argc, second ? 4 : 2);
    CHECK_EQ(strcmp(getcwd(here, sizeof here), "/usr") == 0, second);
    if (!second) return;
    CHECK_STR(argv[2], "it's $x : *");
    CHECK_STR(getenv("SECOND"), "a b");
}

/* Two jobs that only their common parent knows meet through it. */
static void siblings(MPI_Comm parent, int is_second) {
    MPI_Comm first_family, both;
    if (is_second) {
        CHECK_OK(MPI_Intercomm_create(MPI_COMM_WORLD, 0, parent, 0, 7, &both));
    } else {
        MPI_Comm second = MPI_COMM_NULL, first = parent;
        if (parent == MPI_COMM_NULL) {
            MPI_Info info;
            MPI_Info_create(&info);
            MPI_Info_set(info, "env", "RMPI_CHECKSUM=1");
            first = spawn(MPI_COMM_WORLD, 2, "first", MPI_INFO_NULL);
            if (rank_in(MPI_COMM_WORLD) == 0) second = spawn(MPI_COMM_SELF, 2, "second", info);
        }
        MPI_Intercomm_merge(first, parent != MPI_COMM_NULL, &first_family);
        CHECK_OK(MPI_Intercomm_create(first_family, 0, second, 0, 7, &both));
    }
    talk(both, is_second);
}

/* Once a window and a file are freed, the children can end before their parents. A message that nobody waited
   for before the disconnection still arrives. */
static void share(MPI_Comm inter, int is_child) {
    enum { LONG = 1 << 23 };
    static int message[LONG];
    MPI_Comm all;
    MPI_Win window;
    MPI_File file;
    MPI_Request request;
    MPI_Intercomm_merge(inter, is_child, &all);
    int rank = rank_in(all), size = size_of(all), *cell, pid = getpid(), seen = -1;
    CHECK_OK(MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, all, &cell, &window));
    MPI_Win_fence(0, window);
    MPI_Put(&pid, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    int previous = *cell;
    CHECK_OK(MPI_Win_free(&window));
    char name[1024];
    snprintf(name, sizeof name, "%s.data", self);
    CHECK_OK(MPI_File_open(all, name, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    CHECK_OK(MPI_File_write_at_all(file, rank * sizeof(int), &pid, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_File_sync(file);
    MPI_Barrier(all);
    CHECK_OK(MPI_File_read_at_all(file, (rank + size - 1) % size * sizeof(int), &seen, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(seen, previous);
    CHECK_OK(MPI_File_close(&file));
    CHECK_OK(MPI_Comm_disconnect(&inter));

    message[LONG - 1] = rank;
    if (rank == size - 1) MPI_Isend(message, LONG, MPI_INT, 0, 0, all, &request), MPI_Request_free(&request);
    if (rank == 0) MPI_Irecv(message, LONG, MPI_INT, size - 1, 0, all, &request);
    CHECK_OK(MPI_Comm_disconnect(&all));
    if (rank > 0) return;
    while (kill(previous, 0) == 0) usleep(10000);
    CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_EQ(message[LONG - 1], size - 1);
}

static void refusals(void) {
    MPI_Comm children, world = MPI_COMM_WORLD;
    int codes[2] = {0, 0};
    CHECK_ERROR(MPI_Comm_spawn("./no-such-program", NULL, 2, MPI_INFO_NULL, 0, world, &children, codes),
                MPI_ERR_SPAWN, "no-such-program");
    CHECK(codes[0] == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN);
    CHECK_ERROR(MPI_Comm_spawn("true", NULL, 1, MPI_INFO_NULL, 0, world, &children, codes), MPI_ERR_SPAWN,
                "without calling MPI_Init");
    CHECK_ERROR(MPI_Comm_spawn(self, NULL, 0, MPI_INFO_NULL, 0, world, &children, codes), MPI_ERR_ARG, "maxprocs");
    CHECK_CLASS(MPI_Comm_spawn(self, NULL, 1, MPI_INFO_NULL, 9, world, &children, codes), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Comm_disconnect(&world), MPI_ERR_COMM);
}

int main(int argc, char **argv) {
    char *role = argv[1], host[MPI_MAX_PROCESSOR_NAME];
    int provided, length;
    MPI_Comm parent, again, world = MPI_COMM_WORLD;
    self = argv[0];
#define IS(name) !strcmp(role, name)
    /* The jobs differ in their number of lanes. */
    int threaded = IS("first") || IS("middle") || IS("threads");
    MPI_Init_thread(NULL, NULL, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    return_errors();
    MPI_Comm_get_parent(&parent);
    MPI_Comm_get_parent(&again);
    CHECK(parent == again);
    MPI_Get_processor_name(host, &length);

    if (IS("family")) {
        refusals();
        talk_and_part(spawn(world, 2, "middle", MPI_INFO_NULL), 0);
        several_programs();
    } else if (IS("middle")) {
        talk_and_part(spawn(world, 1, "leaf", MPI_INFO_NULL), 0);
        talk_and_part(parent, 1);
    } else if (IS("leaf")) {
        talk_and_part(parent, 1);
        MPI_Comm_get_parent(&again);
        CHECK(again == MPI_COMM_NULL);
        MPI_Finalize();
        usleep(400000);
        printf("leaf outlives its parents on %s\n", host);
        return 0;
    } else if (IS("program")) {
        one_of_several(parent, argc, argv);
    } else if (IS("siblings") || IS("first") || IS("second")) {
        siblings(parent, IS("second"));
    } else if (IS("threads")) {
        pthread_t threads[3];
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, spawn_a_leaf, NULL);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    } else if (IS("share")) {
        share(parent == MPI_COMM_NULL ? spawn(world, 2, role, MPI_INFO_NULL) : parent, parent != MPI_COMM_NULL);
    } else if (IS("place")) {
        MPI_Info info;
        MPI_Info_create(&info);
        if (argc > 2) MPI_Info_set(info, "host", argv[2]);
        talk_and_part(spawn(world, 3, "leaf", info), 0);
    } else if (parent == MPI_COMM_NULL) {
        /* One of the two sides fails, while the other waits for it. */
        MPI_Comm children = spawn(world, 2, role, MPI_INFO_NULL);
        if (IS("parent-dies")) raise(SIGKILL);
        if (IS("child-fails-late"))
            MPI_Comm_disconnect(&children);
        else
            MPI_Barrier(children);
    } else if (IS("child-fails-late")) {
        MPI_Comm_disconnect(&parent);
        MPI_Finalize();
        return 9;
    } else {
        if (IS("child-aborts") && rank_in(world) == 1) MPI_Abort(world, 42);
        pause();
    }
    return MPI_Finalize();
}
