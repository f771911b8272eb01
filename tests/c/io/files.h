/* What the tests of files share. Each program works in the directory that its first argument names. */

#ifndef FILES_H
#define FILES_H

#include <fcntl.h>
#include <unistd.h>

#include "check.h"

#define NEW_FILE (MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE)

static int rank, ranks;

static inline void start(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD);
    ranks = size_of(MPI_COMM_WORLD);
    CHECK(argc > 1 && chdir(argv[1]) == 0);
}

static inline MPI_File open_file(const char *name, int mode) {
    MPI_File file;
    CHECK_OK(MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file));
    return file;
}

static inline void hint(MPI_File file, const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    CHECK_OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info);
}

static inline int count_of(MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* `block` elements in every `period`. */
static inline MPI_Datatype every(int block, int period, MPI_Datatype element) {
    MPI_Datatype run, type;
    MPI_Aint lb, extent;
    MPI_Type_get_extent(element, &lb, &extent);
    MPI_Type_contiguous(block, element, &run);
    MPI_Type_create_resized(run, 0, period * extent, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&run);
    return type;
}

/* Sets a view, and frees its filetype. */
static inline void view(MPI_File file, MPI_Offset at, MPI_Datatype etype, MPI_Datatype filetype) {
    CHECK_OK(MPI_File_set_view(file, at, etype, filetype, "native", MPI_INFO_NULL));
    MPI_Type_free(&filetype);
}

/* Reads a file without MPI-IO, between two barriers. */
static inline long contents(const char *name, void *bytes, size_t room) {
    MPI_Barrier(MPI_COMM_WORLD);
    int descriptor = open(name, O_RDONLY);
    long length = read(descriptor, bytes, room);
    close(descriptor);
    MPI_Barrier(MPI_COMM_WORLD);
    return length;
}

#endif
