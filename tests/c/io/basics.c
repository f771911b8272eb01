/* Opening, sizes, hints, views, pointers, and every form of access. */

#include "files.h"

static MPI_Offset position(MPI_File file) {
    MPI_Offset offset;
    CHECK_OK(MPI_File_get_position(file, &offset));
    return offset;
}

static MPI_Offset length(MPI_File file) {
    MPI_Offset size;
    CHECK_OK(MPI_File_get_size(file, &size));
    return size;
}

static void properties(void) {
    MPI_File file = open_file("ufs:a b", NEW_FILE);
    int mode, size, flag;
    MPI_Group group;
    MPI_Info info;
    char value[32];
    CHECK(MPI_File_fromint(MPI_File_toint(file)) == file && MPI_File_f2c(MPI_File_c2f(file)) == file);
    MPI_Status status = {.MPI_TAG = 7}, copy;
    MPI_F08_status modern;
    MPI_Fint classic[MPI_F_STATUS_SIZE];
    MPI_Status_set_elements(&status, MPI_INT, 3);
    MPI_Status_c2f08(&status, &modern);
    MPI_Status_f082f(&modern, classic);
    CHECK(modern.MPI_TAG == 7 && classic[MPI_F_TAG] == 7);
    classic[MPI_F_TAG] = 8;
    MPI_Status_f2f08(classic, &modern);
    MPI_Status_f082c(&modern, &copy);
    CHECK(copy.MPI_TAG == 8 && count_of(&copy, MPI_INT) == 3);
    MPI_File_get_amode(file, &mode);
    CHECK_EQ(mode, NEW_FILE);
    MPI_File_get_group(file, &group);
    MPI_Group_size(group, &size);
    CHECK_EQ(size, ranks);
    MPI_Group_free(&group);
    hint(file, "cb_buffer_size", "4096");
    hint(file, "cb_buffer_size", "junk");
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, "cb_buffer_size", sizeof value - 1, value, &flag);
    CHECK(flag);
    CHECK_STR(value, "4096");
    MPI_Info_free(&info);

    CHECK_OK(MPI_File_preallocate(file, 100));
    CHECK_OK(MPI_File_preallocate(file, 50));
    CHECK_EQ(length(file), 100);
    CHECK_OK(MPI_File_set_size(file, 30));
    CHECK_OK(MPI_File_sync(file));
    CHECK_EQ(length(file), 30);
    MPI_File again = open_file("a b", MPI_MODE_WRONLY | MPI_MODE_APPEND);
    CHECK_EQ(position(again), 30);
    CHECK_OK(MPI_File_close(&again));

    CHECK(chdir("/") == 0);
    CHECK_OK(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
}

static void pointers(void) {
    MPI_File file = open_file("pointers", NEW_FILE);
    MPI_Datatype etype, filetype;
    MPI_Offset at;
    MPI_Status status;
    char representation[MPI_MAX_DATAREP_STRING];
    int values[6] = {-1, -1, -1, -1, -1, -1}, size;
    /* The view shows the ints at bytes 8, 12, 28, 32, 48, 52 and so on. */
    view(file, 8, MPI_INT, every(2, 5, MPI_INT));
    CHECK_OK(MPI_File_get_view(file, &at, &etype, &filetype, representation));
    MPI_Type_size(filetype, &size);
    CHECK(at == 8 && etype == MPI_INT && size == 8);
    CHECK_STR(representation, "native");
    MPI_Type_free(&filetype);
    MPI_File_get_byte_offset(file, 3, &at);
    CHECK_EQ(at, 32);

    CHECK_OK(MPI_File_set_size(file, 40));
    CHECK_OK(MPI_File_seek(file, 0, MPI_SEEK_END));
    CHECK_EQ(position(file), 4);
    CHECK_OK(MPI_File_seek(file, -3, MPI_SEEK_CUR));
    CHECK_OK(MPI_File_read(file, values, 6, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 3 && values[2] == 0 && values[3] == -1);
    CHECK_EQ(position(file), 7);

    /* Offsets are 64 bits wide. */
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_OK(MPI_File_write_at_c(file, (1LL << 31) + rank, &rank, 1, MPI_INT, &status));
    CHECK_OK(MPI_File_read_at_c(file, (1LL << 31) + rank, values, 1, MPI_INT, &status));
    CHECK(values[0] == rank && length(file) > 20LL << 30);
    CHECK_OK(MPI_File_close(&file));
}

enum { FORMS = 14, EACH = 50 };

/* One access in each form. The pointer is at `at`, and the shared forms place the ranks in order. */
#define ACCESS(verb)                                                                                        \
    switch (form) {                                                                                         \
    case 0: CHECK_OK(MPI_File_##verb(ARGUMENTS, &status)); break;                                           \
    case 1: CHECK_OK(MPI_File_##verb##_all(ARGUMENTS, &status)); break;                                     \
    case 2: CHECK_OK(MPI_File_i##verb(ARGUMENTS, &request)); break;                                         \
    case 3: CHECK_OK(MPI_File_i##verb##_all_c(ARGUMENTS, &request)); break;                                 \
    case 4:                                                                                                 \
        CHECK_OK(MPI_File_##verb##_all_begin(ARGUMENTS));                                                   \
        CHECK_OK(MPI_File_##verb##_all_end(file, values, &status));                                         \
        break;                                                                                              \
    case 5: CHECK_OK(MPI_File_##verb##_at(ARGUMENTS_AT, &status)); break;                                   \
    case 6: CHECK_OK(MPI_File_##verb##_at_all_c(ARGUMENTS_AT, &status)); break;                             \
    case 7: CHECK_OK(MPI_File_i##verb##_at(ARGUMENTS_AT, &request)); break;                                 \
    case 8: CHECK_OK(MPI_File_i##verb##_at_all(ARGUMENTS_AT, &request)); break;                             \
    case 9:                                                                                                 \
        CHECK_OK(MPI_File_##verb##_at_all_begin(ARGUMENTS_AT));                                             \
        CHECK_OK(MPI_File_##verb##_at_all_end(file, values, &status));                                      \
        break;                                                                                              \
    case 10: CHECK_OK(MPI_File_##verb##_ordered(ARGUMENTS, &status)); break;                                \
    case 11:                                                                                                \
        CHECK_OK(MPI_File_##verb##_ordered_begin(ARGUMENTS));                                               \
        CHECK_OK(MPI_File_##verb##_ordered_end(file, values, &status));                                     \
        break;                                                                                              \
    default:                                                                                                \
        for (int turn = 0; turn < ranks; turn++, MPI_Barrier(MPI_COMM_WORLD))                               \
            if (turn == rank && form == 12) CHECK_OK(MPI_File_##verb##_shared(ARGUMENTS, &status));         \
            else if (turn == rank) CHECK_OK(MPI_File_i##verb##_shared(ARGUMENTS, &request));                \
    }
#define ARGUMENTS file, values, EACH, MPI_INT
#define ARGUMENTS_AT file, at, values, EACH, MPI_INT

static void forms(void) {
    MPI_File file = open_file("forms", NEW_FILE);
    int values[EACH], all[(FORMS + 1) * EACH * ranks];
    for (int form = 0; form < FORMS; form++) {
        int shares = form >= 10;
        MPI_Offset at = form * EACH * (shares ? ranks : 1);
        view(file, shares ? 0 : rank * 4, MPI_INT, every(1, shares ? 1 : ranks, MPI_INT));
        for (int reads = 0; reads < 2; reads++) {
            MPI_Status status;
            MPI_Request request = MPI_REQUEST_NULL;
            int first = form * EACH * ranks + (shares ? rank * EACH : rank), step = shares ? 1 : ranks;
            for (int i = 0; i < EACH; i++) values[i] = reads ? -1 : first + i * step;
            CHECK_OK(shares ? MPI_File_seek_shared(file, at, MPI_SEEK_SET) : MPI_File_seek(file, at, MPI_SEEK_SET));
            if (reads) ACCESS(read) else ACCESS(write)
            if (request != MPI_REQUEST_NULL) CHECK_OK(MPI_Wait(&request, &status));
            CHECK_EQ(count_of(&status, MPI_INT), EACH);
            for (int i = 0; i < EACH; i++) CHECK_EQ(values[i], first + i * step);
            CHECK_EQ(position(file), shares ? 0 : form < 5 ? at + EACH : at);
        }
    }
    CHECK_EQ(contents("forms", all, sizeof all), FORMS * EACH * ranks * sizeof(int));
    for (int i = 0; i < FORMS * EACH * ranks; i++) CHECK_EQ(all[i], i);
    CHECK_OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    start(argc, argv);
    pointers();
    forms();
    properties();
    MPI_Finalize();
}
