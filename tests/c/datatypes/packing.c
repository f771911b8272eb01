/* MPI_Pack, MPI_Unpack and their external32 forms. */

#define _GNU_SOURCE
#include "check.h"
#include <float.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static void every_other_double(void) {
    enum { N = 200000 };
    static double spread[2 * N], packed[N];
    MPI_Datatype types[2];
    int counts[] = {1, N};
    MPI_Type_vector(N, 1, 2, MPI_DOUBLE, &types[0]);
    MPI_Type_create_resized(MPI_DOUBLE, 0, 2 * sizeof(double), &types[1]);
    for (int t = 0; t < 2; t++) {
        int size, position = 0;
        for (int i = 0; i < 2 * N; i++) spread[i] = i + t;
        CHECK_ERROR(MPI_Pack(spread, 1, types[t], packed, sizeof packed, &position, WORLD), MPI_ERR_TYPE, "commit");
        CHECK_OK(MPI_Type_commit(&types[t]));
        CHECK_OK(MPI_Pack_size(counts[t], types[t], WORLD, &size));
        CHECK_OK(MPI_Pack(spread, counts[t], types[t], packed, size, &position, WORLD));
        CHECK(size == sizeof packed && position == size);
        for (int i = 0; i < N; i++) CHECK(packed[i] == 2 * i + t);
        memset(spread, 0, sizeof spread);
        position = 0;
        CHECK_OK(MPI_Unpack(packed, size, &position, spread, counts[t], types[t], WORLD));
        for (int i = 0; i < 2 * N; i++) CHECK(spread[i] == (i % 2 ? 0 : i + t));
        MPI_Type_free(&types[t]);
    }
}

static void absolute_addresses(void) {
    static double far = 2.5;
    int near = 7, position = 0;
    char packed[12];
    MPI_Aint at[2];
    MPI_Datatype type;
    MPI_Get_address(&near, &at[0]);
    MPI_Address(&far, &at[1]);
    CHECK_EQ(MPI_Aint_add(at[0], MPI_Aint_diff(at[1], at[0])), at[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, at, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    CHECK_OK(MPI_Pack(MPI_BOTTOM, 1, type, packed, sizeof packed, &position, WORLD));
    far = near = position = 0;
    CHECK_OK(MPI_Unpack(packed, sizeof packed, &position, MPI_BOTTOM, 1, type, WORLD));
    CHECK(near == 7 && far == 2.5);
    MPI_Type_free(&type);
}

static void short_buffers_are_untouched(void) {
    int values[3] = {1, 2, 3}, position = 2;
    char packed[16] = {0};
    CHECK_ERROR(MPI_Pack(values, 3, MPI_INT, packed, 13, &position, WORLD), MPI_ERR_TRUNCATE, "12 bytes");
    CHECK_ERROR(MPI_Unpack(packed, 13, &position, values, 3, MPI_INT, WORLD), MPI_ERR_TRUNCATE, "only 11");
    CHECK(position == 2 && values[0] == 1 && memcmp(packed, (char[16]){0}, 16) == 0);
    CHECK_CLASS(MPI_Pack(values, 0, MPI_INT, packed, 1, &position, WORLD), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Pack(NULL, 1, MPI_INT, packed, 16, &position, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Pack(values, 1, MPI_INT, NULL, 16, &position, WORLD), MPI_ERR_BUFFER);
}

static void external32(void) {
    enum { N = 2000, SIZE = 2 + 4 + 8 + 16 };
    static struct record { short s; long l; float _Complex z; long double q; } in[N], out[N];
    static unsigned char packed[N * SIZE];
    static const unsigned char first[SIZE] = {1, 2, 0xff, 0xff, 0xff, 0xfe, 0x3f, 0x80, 0, 0, 0, 0, 0, 0, 0xc0, 0, 0x80};
    const long double specials[] = {-3, 0, LDBL_MAX, LDBL_MIN / 8, __builtin_infl()};
    for (int i = 0; i < N; i++) in[i] = (struct record){0x102 + i, i - 2, 1 + i, i < 5 ? specials[i] : 1.0L / i};
    MPI_Aint at[] = {offsetof(struct record, s), offsetof(struct record, l), offsetof(struct record, z),
                     offsetof(struct record, q)}, size, position = 0;
    MPI_Datatype type, fields[] = {MPI_SHORT, MPI_LONG, MPI_C_FLOAT_COMPLEX, MPI_LONG_DOUBLE};
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, at, fields, &type);
    MPI_Type_commit(&type);
    CHECK_OK(MPI_Pack_external_size("external32", N, type, &size));
    CHECK_OK(MPI_Pack_external("external32", in, N, type, packed, size, &position));
    CHECK(size == sizeof packed && position == size && memcmp(packed, first, SIZE) == 0);
    position = 0;
    CHECK_OK(MPI_Unpack_external("external32", packed, size, &position, out, N, type));
    for (int i = 0; i < N; i++)
        CHECK(out[i].s == in[i].s && out[i].l == in[i].l && out[i].z == in[i].z && out[i].q == in[i].q);

    /* The quadruple just below 2 rounds to the nearest long double. */
    memset(packed, 0xff, 16);
    packed[0] = 0x3f;
    position = 0;
    CHECK_OK(MPI_Unpack_external("external32", packed, 16, &position, &out->q, 1, MPI_LONG_DOUBLE));
    CHECK(out->q == (LDBL_MANT_DIG == 64 ? 2 : 2 - LDBL_EPSILON));

    in->l = 1L << 31;
    position = 0;
    CHECK_ERROR(MPI_Pack_external("external32", in, 1, type, packed, size, &position), MPI_ERR_CONVERSION, "2147483648");
    CHECK_CLASS(MPI_Pack_external("external32", out, 1, type, packed, SIZE - 1, &position), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Pack_external_size("native", 1, type, &size), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_Type_free(&type);
}

/* 4 GiB that are all one small piece of memory, then a piece of their own. */
static char *aliased(size_t piece) {
    int file = memfd_create("piece", 0);
    char *start = mmap(NULL, (4L << 30) + piece, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(start != MAP_FAILED && ftruncate(file, piece) == 0);
    for (char *at = start; at < start + (4L << 30); at += piece)
        CHECK(mmap(at, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) == at);
    close(file);
    return start;
}

static void one_block_past_4_gib(void) {
    MPI_Count block = (4L << 30) + 5, position = 0;
    char *user = aliased(1 << 20), *packed = aliased(1 << 20);
    MPI_Datatype type;
    strcpy(user + (4L << 30), "block-tail");
    MPI_Type_indexed_c(2, (MPI_Count[]){block, 5}, (MPI_Count[]){0, block + 1}, MPI_CHAR, &type);
    MPI_Type_commit(&type);
    CHECK_OK(MPI_Pack_c(user, 1, type, packed, block + 5, &position, WORLD));
    CHECK_EQ(position, block + 5);
    CHECK_STR(packed + (4L << 30), "blocktail");
    MPI_Type_free(&type);
}

int main(void) {
    MPI_Init(NULL, NULL);
    return_errors();
    every_other_double();
    absolute_addresses();
    short_buffers_are_untouched();
    external32();
    one_block_past_4_gib();
    return MPI_Finalize();
}
