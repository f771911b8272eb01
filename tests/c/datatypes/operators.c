/* MPI_Reduce_local: every operator on every C type, at many counts and alignments, against C's arithmetic. */

#include "check.h"
#include <complex.h>
#include <math.h>
#include <stdint.h>

enum { MOST = 700 };

/* Reduces `count` values that start `shift` values past a cache line, and checks them and their neighbours. */
#define SWEEP(T, type, op, expected)                                                                        \
    for (int count = 0; count < MOST - 8; count += count < 70 ? 1 : 103) {                                  \
        _Alignas(64) static T in[MOST], inout[MOST];                                                        \
        int shift = count % 7 + 1;                                                                          \
        for (int i = 0; i < MOST; i++) in[i] = VALUE(T, i), inout[i] = VALUE(T, i / 3 + count);             \
        CHECK_OK(MPI_Reduce_local(in + 1, inout + shift, count, type, op));                                 \
        for (int i = 0; i <= shift + count; i++) {                                                          \
            T a = VALUE(T, i - shift + 1), b = VALUE(T, i / 3 + count);                                     \
            if (inout[i] != (i < shift || i == shift + count ? b : (T)(expected)))                          \
                FAIL("%s on %d of %s is wrong at %d", #op, count, #type, i - shift);                        \
        }                                                                                                   \
    }

#define ORDERED(T, type)                                                                                    \
    SWEEP(T, type, MPI_MIN, a < b ? a : b)                                                                  \
    SWEEP(T, type, MPI_MAX, a > b ? a : b)

#define LOGICAL(T, type)                                                                                    \
    SWEEP(T, type, MPI_LAND, a && b)                                                                        \
    SWEEP(T, type, MPI_LOR, a || b)                                                                         \
    SWEEP(T, type, MPI_LXOR, !a != !b)

#define BITWISE(T, type)                                                                                    \
    SWEEP(T, type, MPI_BAND, a & b)                                                                         \
    SWEEP(T, type, MPI_BOR, a | b)                                                                          \
    SWEEP(T, type, MPI_BXOR, a ^ b)

#define INTEGER(T, type)                                                                                    \
    SWEEP(T, type, MPI_SUM, (uint64_t)a + (uint64_t)b)                                                      \
    SWEEP(T, type, MPI_PROD, (uint64_t)a * (uint64_t)b)                                                     \
    ORDERED(T, type) LOGICAL(T, type) BITWISE(T, type)

#define ARITHMETIC(T, type)                                                                                 \
    SWEEP(T, type, MPI_SUM, a + b)                                                                          \
    SWEEP(T, type, MPI_PROD, a * b)

/* Zero, all ones, 200, or any bits. */
static uint64_t bits(int i) { return i % 4 == 0 ? 0 : i % 5 == 0 ? UINT64_MAX : i % 7 == 0 ? 200 : i * 0x9e3779b97f4a7c15; }

static void integers(void) {
#define VALUE(T, i) ((T)bits(i))
    INTEGER(int8_t, MPI_INT8_T) INTEGER(int16_t, MPI_INT16_T) INTEGER(int32_t, MPI_INT32_T) INTEGER(int64_t, MPI_INT64_T)
    INTEGER(uint8_t, MPI_UINT8_T) INTEGER(uint16_t, MPI_UINT16_T) INTEGER(uint32_t, MPI_UINT32_T) INTEGER(uint64_t, MPI_UINT64_T)
    ORDERED(char, MPI_CHAR) ORDERED(signed char, MPI_SIGNED_CHAR) ORDERED(unsigned char, MPI_UNSIGNED_CHAR)
    ORDERED(short, MPI_SHORT) ORDERED(unsigned short, MPI_UNSIGNED_SHORT) ORDERED(int, MPI_INT) ORDERED(unsigned, MPI_UNSIGNED)
    ORDERED(long, MPI_LONG) ORDERED(unsigned long, MPI_UNSIGNED_LONG) ORDERED(long long, MPI_LONG_LONG)
    ORDERED(unsigned long long, MPI_UNSIGNED_LONG_LONG) ORDERED(MPI_Aint, MPI_AINT) ORDERED(int, MPI_INTEGER)
    LOGICAL(_Bool, MPI_C_BOOL) LOGICAL(int, MPI_LOGICAL) BITWISE(uint8_t, MPI_BYTE)
    LOGICAL(MPI_Aint, MPI_AINT) LOGICAL(MPI_Offset, MPI_OFFSET) LOGICAL(MPI_Count, MPI_COUNT)
#undef VALUE
}

static void floats(void) {
#define VALUE(T, i) ((T)((i) % 23 - 11) / 4)
    ARITHMETIC(float, MPI_FLOAT) ARITHMETIC(double, MPI_DOUBLE) ARITHMETIC(long double, MPI_LONG_DOUBLE)
    ORDERED(float, MPI_FLOAT) ORDERED(double, MPI_DOUBLE) ORDERED(long double, MPI_LONG_DOUBLE)
#ifdef __x86_64__
    ARITHMETIC(__float128, MPI_REAL16) ORDERED(__float128, MPI_REAL16)
#else
    ARITHMETIC(long double, MPI_REAL16) ORDERED(long double, MPI_REAL16)
#endif
#undef VALUE
#define VALUE(T, i) ((T)((i) % 23 - 11 + (i) % 5 * I))
    ARITHMETIC(float complex, MPI_C_FLOAT_COMPLEX) ARITHMETIC(double complex, MPI_C_DOUBLE_COMPLEX)
    ARITHMETIC(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
#undef VALUE
}

#define NAN_WINS(T, type, op, zero_is_negative)                                                             \
    {                                                                                                       \
        T in[] = {NAN, 1, 0.0, -0.0}, inout[] = {1, NAN, -0.0, 0.0};                                        \
        CHECK_OK(MPI_Reduce_local(in, inout, 4, type, op));                                                 \
        CHECK(isnan(inout[0]) && isnan(inout[1]));                                                          \
        CHECK(!!signbit(inout[2]) == zero_is_negative && !!signbit(inout[3]) == zero_is_negative);          \
    }

/* The padding of the pairs must survive. */
#define LOCATED(T, type, op, beats)                                                                         \
    {                                                                                                       \
        static struct { T value; int index; } in[MOST], inout[MOST];                                        \
        memset(inout, 0x5a, sizeof inout);                                                                  \
        for (int i = 0; i < MOST; i++) in[i].value = i % 3, in[i].index = i % 7, inout[i].value = 1, inout[i].index = 3; \
        CHECK_OK(MPI_Reduce_local(in, inout, MOST, type, op));                                              \
        for (int i = 0; i < MOST; i++) {                                                                    \
            int wins = i % 3 beats 1 || (i % 3 == 1 && i % 7 < 3);                                          \
            CHECK(inout[i].value == (wins ? i % 3 : 1) && inout[i].index == (wins ? i % 7 : 3));            \
            CHECK(sizeof(T) == 4 || ((char *)&inout[i])[sizeof(T) == 2 ? 2 : sizeof *inout - 1] == 0x5a);   \
        }                                                                                                   \
    }

static void extremes(void) {
#define BOTH(T, type) NAN_WINS(T, type, MPI_MIN, 1) NAN_WINS(T, type, MPI_MAX, 0)
    BOTH(float, MPI_FLOAT) BOTH(double, MPI_DOUBLE) BOTH(long double, MPI_LONG_DOUBLE)
#define PAIR(T, type) LOCATED(T, type, MPI_MINLOC, <) LOCATED(T, type, MPI_MAXLOC, >)
    PAIR(short, MPI_SHORT_INT) PAIR(int, MPI_2INT) PAIR(long, MPI_LONG_INT) PAIR(float, MPI_FLOAT_INT)
    PAIR(double, MPI_DOUBLE_INT) PAIR(long double, MPI_LONG_DOUBLE_INT)
}

static MPI_Datatype every_other;

static void subtract(void *in, void *inout, int *count, MPI_Datatype *type) {
    CHECK(*type == every_other);
    for (int i = 0; i < 2 * *count; i += 2) ((int *)inout)[i] = ((int *)in)[i] - ((int *)inout)[i];
}

static void add_length(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)in, (void)type;
    *(long *)inout += *count;
}

static void add_large_length(void *in, void *inout, MPI_Count *count, MPI_Datatype *type) {
    (void)in, (void)type;
    *(long *)inout = *count;
}

static void user_operators(void) {
    int in[] = {10, 20, 30}, inout[] = {1, 2, 3}, commutes;
    MPI_Op op;
    MPI_Type_create_resized(MPI_INT, 0, 8, &every_other);
    MPI_Type_commit(&every_other);
    CHECK_OK(MPI_Op_create(subtract, 0, &op));
    CHECK_OK(MPI_Op_commutative(op, &commutes));
    CHECK_OK(MPI_Reduce_local(in, inout, 2, every_other, op));
    CHECK(!commutes && inout[0] == 9 && inout[1] == 2 && inout[2] == 27);
    CHECK_OK(MPI_Op_free(&op));
    CHECK(op == MPI_OP_NULL);

    /* With an extent of 0, a huge count needs no memory. */
    MPI_Datatype stacked;
    MPI_Type_create_resized(MPI_LONG, 0, 0, &stacked);
    MPI_Type_commit(&stacked);
    for (int large = 0; large < 2; large++) {
        long unused = 0, total = 0;
        CHECK_OK(large ? MPI_Op_create_c(add_large_length, 1, &op) : MPI_Op_create(add_length, 1, &op));
        CHECK_OK(MPI_Reduce_local_c(&unused, &total, 5000000000, stacked, op));
        CHECK_EQ(total, 5000000000);
        MPI_Op_free(&op);
    }
    MPI_Type_free(&stacked);
}

static void forbidden(void) {
    struct { MPI_Op op; MPI_Datatype type; } all[] = {
        {MPI_SUM, MPI_BYTE}, {MPI_SUM, MPI_C_BOOL}, {MPI_SUM, MPI_2INT}, {MPI_MAX, MPI_WCHAR},
        {MPI_MAX, MPI_C_DOUBLE_COMPLEX}, {MPI_BAND, MPI_FLOAT}, {MPI_BOR, MPI_PACKED}, {MPI_LAND, MPI_DOUBLE},
        {MPI_LOR, MPI_INTEGER}, {MPI_MINLOC, MPI_INT}, {MPI_REPLACE, MPI_INT}, {MPI_NO_OP, MPI_INT},
        {MPI_OP_NULL, MPI_INT}, {MPI_SUM, every_other},
    };
    double in[2] = {1, 1}, inout[2] = {2, 2};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        CHECK_CLASS(MPI_Reduce_local(in, inout, 1, all[i].type, all[i].op), MPI_ERR_OP);
    CHECK_ERROR(MPI_Reduce_local(in, inout, 0, MPI_FLOAT, MPI_BXOR), MPI_ERR_OP, "MPI_BXOR is not defined on MPI_FLOAT");
    CHECK_CLASS(MPI_Reduce_local(in, inout, -1, MPI_INT, MPI_SUM), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Reduce_local_c(in, inout, INT64_MAX / 2, MPI_INT, MPI_SUM), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Reduce_local(MPI_IN_PLACE, inout, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Reduce_local(inout, inout, 2, MPI_DOUBLE, MPI_SUM), MPI_ERR_BUFFER, "the same memory");
    CHECK_OK(MPI_Reduce_local(NULL, NULL, 0, MPI_DOUBLE, MPI_SUM));
    CHECK_CLASS(MPI_Op_free(&all[0].op), MPI_ERR_OP);
    CHECK(inout[0] == 2 && inout[1] == 2);
}

int main(void) {
    MPI_Init(NULL, NULL);
    return_errors();
    integers();
    floats();
    extremes();
    user_operators();
    forbidden();
    return MPI_Finalize();
}
