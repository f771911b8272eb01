/* Every constructor's bounds and contents, names, the predefined types, and bad arguments. */

#include "check.h"
#include <limits.h>
#include <stddef.h>
#include <wchar.h>

#define INTS(...) ((int[]){__VA_ARGS__})
#define AINTS(...) ((MPI_Aint[]){__VA_ARGS__})
#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})

/* Size, bounds, combiner and arguments in one line, which frees the type. */
static const char *describe(MPI_Datatype *type, int wanted_combiner) {
    static char text[512];
    MPI_Count size, lb, extent, true_lb, true_extent, ints, aints, counts, types, large[32];
    int combiner, integers[32];
    MPI_Aint addresses[32];
    MPI_Datatype parts[32];
    CHECK_OK(MPI_Type_size_c(*type, &size));
    CHECK_OK(MPI_Type_get_extent_c(*type, &lb, &extent));
    CHECK_OK(MPI_Type_get_true_extent_x(*type, &true_lb, &true_extent));
    CHECK_OK(MPI_Type_get_envelope_c(*type, &ints, &aints, &counts, &types, &combiner));
    CHECK_EQ(combiner, wanted_combiner);
    CHECK_OK(MPI_Type_get_contents_c(*type, ints, aints, counts, types, integers, addresses, large, parts));
    char *at = text + sprintf(text, "%ld in %ld+%ld, true %ld+%ld:", (long)size, (long)lb, (long)extent,
                              (long)true_lb, (long)true_extent);
    for (int i = 0; i < ints; i++) at += sprintf(at, " i%d", integers[i]);
    for (int i = 0; i < aints; i++) at += sprintf(at, " a%ld", (long)addresses[i]);
    for (int i = 0; i < counts; i++) at += sprintf(at, " c%ld", (long)large[i]);
    for (int i = 0, length; i < types; i++, at += length) {
        *at++ = ' ';
        CHECK_OK(MPI_Type_get_name(parts[i], at, &length));
    }
    CHECK_OK(MPI_Type_free(type));
    CHECK(*type == MPI_DATATYPE_NULL);
    return text;
}

static MPI_Datatype made;

#define MAKES(combiner, wanted, function, ...)                                                              \
    do {                                                                                                    \
        CHECK_OK(MPI_Type_##function(__VA_ARGS__, &made));                                                  \
        const char *function = describe(&made, MPI_COMBINER_##combiner);                                    \
        CHECK_STR(function, wanted);                                                                        \
    } while (0)

static void constructors(void) {
    MPI_Datatype fields[] = {MPI_DOUBLE, MPI_CHAR};
    MAKES(DUP, "12 in 0+16, true 0+12: MPI_DOUBLE_INT", dup, MPI_DOUBLE_INT);
    MAKES(CONTIGUOUS, "0 in 0+0, true 0+0: i0 MPI_INT", contiguous, 0, MPI_INT);
    MAKES(CONTIGUOUS, "12 in 0+12, true 0+12: c3 MPI_INT", contiguous_c, 3, MPI_INT);
    MAKES(VECTOR, "24 in -32+40, true -32+40: i3 i2 i-4 MPI_INT", vector, 3, 2, -4, MPI_INT);
    MAKES(VECTOR, "6442450941 in 0+6442450941, true 0+6442450941: i3 i2147483647 i2147483647 MPI_BYTE", vector,
          3, INT_MAX, INT_MAX, MPI_BYTE);
    MAKES(HVECTOR, "8 in 0+24, true 0+24: i2 i1 a20 MPI_INT", create_hvector, 2, 1, 20, MPI_INT);
    MAKES(HVECTOR, "8 in 0+24, true 0+24: c2 c1 c20 MPI_INT", create_hvector_c, 2, 1, 20, MPI_INT);
    MAKES(HVECTOR, "8 in 0+24, true 0+24: i2 i1 a20 MPI_INT", hvector, 2, 1, 20, MPI_INT);
    MAKES(INDEXED, "8 in 20+8, true 20+8: i2 i0 i2 i-9 i5 MPI_INT", indexed, 2, INTS(0, 2), INTS(-9, 5), MPI_INT);
    MAKES(HINDEXED, "12 in 4+16, true 4+16: i2 i1 i2 a16 a4 MPI_INT", create_hindexed, 2, INTS(1, 2),
          AINTS(16, 4), MPI_INT);
    MAKES(HINDEXED, "0 in 0+0, true 0+0: i0 MPI_INT", hindexed, 0, NULL, NULL, MPI_INT);
    MAKES(INDEXED_BLOCK, "24 in 4+32, true 4+32: i2 i3 i1 i6 MPI_INT", create_indexed_block, 2, 3, INTS(1, 6),
          MPI_INT);
    MAKES(HINDEXED_BLOCK, "8 in 8+12, true 8+12: c2 c1 c8 c16 MPI_INT", create_hindexed_block_c, 2, 1,
          COUNTS(8, 16), MPI_INT);
    MAKES(STRUCT, "9 in 0+16, true 0+9: i2 i1 i1 a0 a8 MPI_DOUBLE MPI_CHAR", create_struct, 2, INTS(1, 1),
          AINTS(0, 8), fields);
    MAKES(RESIZED, "4 in -3+-9, true 0+4: a-3 a-9 MPI_INT", create_resized, MPI_INT, -3, -9);

    char wanted[200];
    sprintf(wanted, "24 in 0+80, true 28+32: i2 i4 i5 i2 i3 i1 i2 i%d MPI_INT", MPI_ORDER_C);
    MAKES(SUBARRAY, wanted, create_subarray, 2, INTS(4, 5), INTS(2, 3), INTS(1, 2), MPI_ORDER_C, MPI_INT);
    sprintf(wanted, "24 in 0+80, true 36+40: i2 i%d c4 c5 c2 c3 c1 c2 MPI_INT", MPI_ORDER_FORTRAN);
    MAKES(SUBARRAY, wanted, create_subarray_c, 2, COUNTS(4, 5), COUNTS(2, 3), COUNTS(1, 2), MPI_ORDER_FORTRAN,
          MPI_INT);
    sprintf(wanted, "12 in 0+28, true 4+20: i2 i1 i1 i7 i%d i%d i2 i%d MPI_INT", MPI_DISTRIBUTE_CYCLIC,
            MPI_DISTRIBUTE_DFLT_DARG, MPI_ORDER_C);
    MAKES(DARRAY, wanted, create_darray, 2, 1, 1, INTS(7), INTS(MPI_DISTRIBUTE_CYCLIC),
          INTS(MPI_DISTRIBUTE_DFLT_DARG), INTS(2), MPI_ORDER_C, MPI_INT);
}

static void parts_outlive_their_handles(void) {
    MPI_Datatype inner, outer, found;
    int count;
    MPI_Aint lb, ub;
    CHECK_OK(MPI_Type_create_resized(MPI_INT, -4, 13, &inner));
    CHECK_OK(MPI_Type_struct(1, INTS(2), AINTS(100), &inner, &outer));
    CHECK_OK(MPI_Type_free(&inner));
    CHECK_OK(MPI_Type_lb(outer, &lb));
    CHECK_OK(MPI_Type_ub(outer, &ub));
    CHECK(lb == 96 && ub == 122);
    CHECK_ERROR(MPI_Type_get_contents(outer, 1, 1, 1, &count, &lb, &found), MPI_ERR_ARG, "max_integers is 1");
    CHECK_OK(MPI_Type_get_contents(outer, 2, 1, 1, INTS(0, 0), &lb, &found));
    CHECK_OK(MPI_Type_free(&outer));
    CHECK_OK(MPI_Type_set_name(found, " halo  "));
    CHECK_OK(MPI_Type_contiguous(1, found, &made));
    CHECK_STR(strstr(describe(&made, MPI_COMBINER_CONTIGUOUS), "i1"), "i1  halo");
    CHECK_OK(MPI_Type_free(&found));
}

#define NAMED(type, c_type) {type, #type, sizeof(c_type)}

static void predefined(void) {
    struct { MPI_Datatype type; const char *name; MPI_Aint extent; } all[] = {
        NAMED(MPI_WCHAR, wchar_t), NAMED(MPI_LONG, long), NAMED(MPI_AINT, MPI_Aint), NAMED(MPI_C_BOOL, _Bool),
        NAMED(MPI_LONG_DOUBLE, long double), NAMED(MPI_C_LONG_DOUBLE_COMPLEX, long double _Complex),
        NAMED(MPI_SHORT_INT, struct { short v; int i; }),
        NAMED(MPI_LONG_DOUBLE_INT, struct { long double v; int i; }),
    };
    char name[MPI_MAX_OBJECT_NAME];
    int length, ints, aints, types, combiner;
    CHECK_OK(MPI_Type_get_name(MPI_DATATYPE_NULL, name, &length));
    CHECK_STR(name, "MPI_DATATYPE_NULL");
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        MPI_Aint extent;
        CHECK_OK(MPI_Type_extent(all[i].type, &extent));
        CHECK_EQ(extent, all[i].extent);
        CHECK_OK(MPI_Type_get_name(all[i].type, name, &length));
        CHECK_STR(name, all[i].name);
        CHECK_OK(MPI_Type_get_envelope(all[i].type, &ints, &aints, &types, &combiner));
        CHECK(combiner == MPI_COMBINER_NAMED && ints + aints + types == 0);
        CHECK_ERROR(MPI_Type_free(&all[i].type), MPI_ERR_TYPE, "predefined");
    }

    MPI_Datatype again;
    CHECK_OK(MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &made));
    CHECK(made == MPI_COMPLEX16);
    CHECK_CLASS(MPI_Type_match_size(MPI_TYPECLASS_REAL, 3, &made), MPI_ERR_ARG);
    CHECK_OK(MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &made));
    CHECK(made == MPI_DOUBLE_INT);
    CHECK_OK(MPI_Type_get_value_index(MPI_BYTE, MPI_FLOAT, &made));
    CHECK(made == MPI_DATATYPE_NULL);
    CHECK_OK(MPI_Type_create_f90_real(10, MPI_UNDEFINED, &made));
    CHECK_OK(MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again));
    CHECK_OK(MPI_Type_size(made, &length));
    CHECK_OK(MPI_Type_get_envelope(made, &ints, &aints, &types, &combiner));
    CHECK(made == again && length == 8 && ints == 2 && combiner == MPI_COMBINER_F90_REAL);
    CHECK_CLASS(MPI_Type_free(&made), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_create_f90_integer(39, &made), MPI_ERR_ARG);
}

static void bad_arguments(void) {
    MPI_Datatype big, deeper;
    int size, ignored;
    CHECK_ERROR(MPI_Type_contiguous(-1, MPI_INT, &made), MPI_ERR_COUNT, "-1");
    CHECK_ERROR(MPI_Type_vector(1, -2, 1, MPI_INT, &made), MPI_ERR_ARG, "-2");
    CHECK_CLASS(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &made), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Type_indexed(2, INTS(1, -1), INTS(0, 1), MPI_INT, &made), MPI_ERR_ARG, "index 1");
    CHECK_ERROR(MPI_Type_create_subarray(1, INTS(4), INTS(3), INTS(2), MPI_ORDER_C, MPI_INT, &made), MPI_ERR_ARG,
                "3 elements from index 2");
    CHECK_ERROR(MPI_Type_create_darray(3, 0, 1, INTS(4), INTS(MPI_DISTRIBUTE_BLOCK), INTS(2), INTS(2),
                                       MPI_ORDER_C, MPI_INT, &made), MPI_ERR_ARG, "3 processes");

    CHECK_OK(MPI_Type_contiguous_c(1L << 40, MPI_INT, &big));
    CHECK_OK(MPI_Type_size(big, &size));
    CHECK_EQ(size, MPI_UNDEFINED);
    CHECK_ERROR(MPI_Type_get_envelope(big, &size, &ignored, &ignored, &ignored), MPI_ERR_TYPE, "_c");
    CHECK_ERROR(MPI_Type_contiguous(INT_MAX, big, &made), MPI_ERR_COUNT, "exceeds");

    int depth = 1;
    for (; depth < 10000 && MPI_Type_dup(big, &deeper) == MPI_SUCCESS; depth++, big = deeper) MPI_Type_free(&big);
    CHECK_EQ(depth, 512);
    CHECK_ERROR(MPI_Type_contiguous(1, big, &made), MPI_ERR_TYPE, "512 levels");
    CHECK_OK(MPI_Type_free(&big));
}

int main(void) {
    MPI_Init(NULL, NULL);
    return_errors();
    constructors();
    parts_outlive_their_handles();
    predefined();
    bad_arguments();
    return MPI_Finalize();
}
