/* Starting and ending MPI at the level that the argument names, the queries, and misuse of the order. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

static void check_state(int started, int ended) {
    int flag, major, minor, length;
    MPI_Initialized(&flag);
    CHECK_EQ(flag, started);
    MPI_Finalized(&flag);
    CHECK_EQ(flag, ended);
    MPI_Get_version(&major, &minor);
    CHECK(major == MPI_VERSION && minor == MPI_SUBVERSION);
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &length);
    CHECK(strncmp(version, "rmpi ", 5) == 0 && length == (int)strlen(version));
}

static void *ask_if_main(void *flag) {
    MPI_Is_thread_main(flag);
    return NULL;
}

static void check_threads(int level) {
    int found, flag;
    MPI_Query_thread(&found);
    CHECK_EQ(found, level);
    ask_if_main(&flag);
    CHECK(flag);
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, ask_if_main, &flag) && !pthread_join(thread, NULL) && !flag);
}

static void check_machine(void) {
    char name[MPI_MAX_PROCESSOR_NAME], host[256];
    int length;
    MPI_Get_processor_name(name, &length);
    gethostname(host, sizeof host);
    CHECK_STR(name, host);
    CHECK_EQ(length, strlen(host));
    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.0019 && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
    CHECK_OK(MPI_Pcontrol(1, "ignored", 2.5));
}

static void check_memory(void) {
    char *memory;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    CHECK_OK(MPI_Alloc_mem(100, info, &memory));
    CHECK_EQ((size_t)memory % 65536, 0);
    memset(memory, 1, 100);
    CHECK_OK(MPI_Free_mem(memory));
    CHECK_OK(MPI_Alloc_mem(0, MPI_INFO_NULL, &memory));
    CHECK_OK(MPI_Free_mem(memory));
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "48");
    CHECK_ERROR(MPI_Alloc_mem(1, info, &memory), MPI_ERR_INFO_VALUE, "48");
    CHECK_ERROR(MPI_Alloc_mem(-5, MPI_INFO_NULL, &memory), MPI_ERR_ARG, "-5");
    CHECK_CLASS(MPI_Alloc_mem((MPI_Aint)1 << 62, MPI_INFO_NULL, &memory), MPI_ERR_NO_MEM);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
    const char *mode = argc > 1 ? argv[1] : "0";
    int level = levels[atoi(mode)], provided;
    check_state(0, 0);
    if (!strcmp(mode, "early")) rank_in(MPI_COMM_WORLD);
    MPI_Init_thread(NULL, NULL, level, &provided);
    CHECK_EQ(provided, level);
    check_state(1, 0);
    if (!strcmp(mode, "abort") && rank_in(MPI_COMM_WORLD) == 1) {
        printf("last words");
        MPI_Abort(MPI_COMM_WORLD, 42);
    }
    return_errors();
    CHECK_ERROR(MPI_Init(&argc, &argv), MPI_ERR_OTHER, "only once");
    check_threads(level);
    check_machine();
    check_memory();
    MPI_Finalize();
    check_state(1, 1);
    if (!strcmp(mode, "late")) rank_in(MPI_COMM_WORLD);
    if (!strcmp(mode, "twice")) MPI_Finalize();
    return 0;
}
