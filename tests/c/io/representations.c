/* external32, and a representation of the program's own. */

#include <stddef.h>

#include "files.h"

static void external32(void) {
    MPI_File file = open_file("external", NEW_FILE);
    MPI_Datatype pair, record;
    MPI_Aint extent;
    MPI_Status status;
    unsigned char bytes[64];
    long longs[4] = {1, -2, 3, 7}, huge = 1L << 40;
    /* A long takes 4 bytes there, so the stride is 8 bytes and the extent 12. */
    MPI_Type_vector(2, 1, 2, MPI_LONG, &pair);
    MPI_Type_commit(&pair);
    CHECK_OK(MPI_File_set_view(file, 0, MPI_LONG, pair, "external32", MPI_INFO_NULL));
    CHECK_OK(MPI_File_get_type_extent(file, pair, &extent));
    CHECK_EQ(extent, 12);
    CHECK_OK(MPI_File_write_all(file, longs, rank ? 0 : 3, MPI_LONG, &status));
    CHECK_EQ(count_of(&status, MPI_LONG), rank ? 0 : 3);
    CHECK_CLASS(MPI_File_write_at(file, 0, &huge, 1, MPI_LONG, &status), MPI_ERR_CONVERSION);
    CHECK_EQ(contents("external", bytes, sizeof bytes), 16);
    CHECK(!memcmp(bytes, "\0\0\0\1\0\0\0\0\xff\xff\xff\xfe\0\0\0\3", 16));
    memset(longs, 0, 3 * sizeof(long));
    CHECK_OK(MPI_File_read_at_all(file, 0, longs, 4, MPI_LONG, &status));
    CHECK(count_of(&status, MPI_LONG) == 3 && longs[1] == -2 && longs[2] == 3 && longs[3] == 7);

    /* The file ends inside the second record's second value. */
    struct record { short a; long b; double c; } records[2] = {{1, 2, 3.5}, {4, 5, 6.5}}, back[2] = {{0}};
    MPI_Aint places[] = {offsetof(struct record, a), offsetof(struct record, b), offsetof(struct record, c)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, places, (MPI_Datatype[]){MPI_SHORT, MPI_LONG, MPI_DOUBLE}, &record);
    MPI_Type_commit(&record);
    CHECK_OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL));
    CHECK_OK(MPI_File_write_all(file, records, rank ? 0 : 2, record, &status));
    CHECK_OK(MPI_File_set_size(file, 14 + 5));
    CHECK_OK(MPI_File_read_at(file, 0, back, 2, record, &status));
    int elements;
    MPI_Get_elements(&status, record, &elements);
    CHECK(elements == 4 && back[0].b == 2 && back[0].c == 3.5 && back[1].a == 4 && back[1].b == 0);
    CHECK_OK(MPI_File_close(&file));
}

/* An int is stored as one letter. */
static int letter_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    (void)state;
    *extent = 1;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int from_letters(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    CHECK(type == MPI_INT);
    for (int i = 0; i < count; i++) ((int *)user)[at + i] = ((char *)file)[i] - *(char *)state;
    return MPI_SUCCESS;
}

static int to_letters(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    CHECK(type == MPI_INT);
    for (int i = 0; i < count; i++) {
        if (((int *)user)[at + i] >= 26) return MPI_ERR_OTHER;
        ((char *)file)[i] = *(char *)state + ((int *)user)[at + i];
    }
    return MPI_SUCCESS;
}

static void letters(void) {
    CHECK_OK(MPI_Register_datarep("letters", from_letters, to_letters, letter_extent, "a"));
    CHECK_OK(MPI_Register_datarep_c("raw", MPI_CONVERSION_FN_NULL_C, MPI_CONVERSION_FN_NULL_C, letter_extent, NULL));
    CHECK_CLASS(MPI_Register_datarep("letters", NULL, NULL, letter_extent, NULL), MPI_ERR_DUP_DATAREP);
    CHECK_CLASS(MPI_Register_datarep("native", NULL, NULL, letter_extent, NULL), MPI_ERR_DUP_DATAREP);

    MPI_File file = open_file("letters", NEW_FILE);
    MPI_Datatype column;
    MPI_Status status;
    int values[4] = {rank, ranks + rank, 2 * ranks + rank, 26}, back[4] = {0};
    char text[32] = "";
    MPI_Type_create_subarray(2, (int[]){3, ranks}, (int[]){3, 1}, (int[]){0, rank}, MPI_ORDER_C, MPI_INT, &column);
    MPI_Type_commit(&column);
    CHECK_OK(MPI_File_set_view(file, 0, MPI_INT, column, "letters", MPI_INFO_NULL));
    CHECK_CLASS(MPI_File_write_all(file, values, 4, MPI_INT, &status), MPI_ERR_CONVERSION);
    CHECK_OK(MPI_File_write_all(file, values, 3, MPI_INT, &status));
    CHECK_EQ(contents("letters", text, sizeof text), 3 * ranks);
    CHECK(!strncmp(text, "abcdefghijklmnopqrstuvwxyz", 3 * ranks));
    CHECK_OK(MPI_File_read_at(file, 0, back, 4, MPI_INT, &status));
    CHECK(count_of(&status, MPI_INT) == 3 && !memcmp(back, values, 3 * sizeof(int)) && back[3] == 0);

    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_FLOAT, MPI_FLOAT, "letters", MPI_INFO_NULL), MPI_ERR_CONVERSION, "MPI_FLOAT");
    CHECK_OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "raw", MPI_INFO_NULL));
    CHECK_ERROR(MPI_File_read(file, back, 1, MPI_INT, &status), MPI_ERR_CONVERSION, "no conversion function");
    CHECK_OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    start(argc, argv);
    external32();
    letters();
    MPI_Finalize();
}
