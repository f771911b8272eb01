/* Reduction kernels for the floating types that Rust lacks. They follow the rules of rmpi-datatype's
 * operators: arrays are packed and may have any alignment, and `out` may be either input. */

#include <float.h>
#include <stddef.h>
#include <string.h>

#ifdef __x86_64__
typedef __float128 quad;
#else
typedef long double quad;
#endif

#define WIDTH 16
_Static_assert(sizeof(long double) == WIDTH && sizeof(quad) == WIDTH, "both types must take 16 bytes");

typedef void kernel(const char *left, const char *right, char *out, size_t len);

struct kernels {
    kernel *sum, *prod, *min, *max, *complex_prod, *min_loc, *max_loc;
};

/* Defines a kernel whose body combines the `step` bytes at `left` and `right`, which start with a and b. */
#define KERNEL(name, type, suffix, step, ...)                                                               \
    static void name##_##suffix(const char *left, const char *right, char *out, size_t len) {               \
        for (; len > 0; left += (step), right += (step), out += (step), len -= (step)) {                    \
            type a = name##_load(left), b = name##_load(right);                                             \
            __VA_ARGS__;                                                                                    \
        }                                                                                                   \
    }

/* A NaN beats any number, and of two zeros the one that is `negative` wins. */
#define EXTREME(beats, negative)                                                                            \
    (a != a || b != b ? a + b : a == b ? (!!__builtin_signbit((double)a) == negative ? a : b) : a beats b ? a : b)

/* A NaN beats any number, and ties go to the lesser index. */
#define LOCATE(beats)                                                                                       \
    int i, j;                                                                                               \
    memcpy(&i, left + WIDTH, sizeof i);                                                                     \
    memcpy(&j, right + WIDTH, sizeof j);                                                                    \
    int left_wins = (a != a) != (b != b) ? a != a : a != a || a == b ? i < j : a beats b;                   \
    memmove(out, left_wins ? left : right, WIDTH + sizeof(int))

/* Only the first `used` bytes hold the value. The rest are zeroed, so that equal results have equal bytes. */
#define KERNELS(name, type, used)                                                                           \
    static type name##_load(const char *at) {                                                               \
        type value;                                                                                         \
        memcpy(&value, at, WIDTH);                                                                          \
        return value;                                                                                       \
    }                                                                                                       \
    static void name##_store(char *at, type value) {                                                        \
        memset(at, 0, WIDTH);                                                                               \
        memcpy(at, &value, used);                                                                           \
    }                                                                                                       \
    KERNEL(name, type, sum, WIDTH, name##_store(out, a + b))                                                \
    KERNEL(name, type, prod, WIDTH, name##_store(out, a * b))                                               \
    KERNEL(name, type, min, WIDTH, name##_store(out, EXTREME(<, 1)))                                        \
    KERNEL(name, type, max, WIDTH, name##_store(out, EXTREME(>, 0)))                                        \
    KERNEL(name, type, complex_prod, 2 * WIDTH,                                                             \
           type ai = name##_load(left + WIDTH), bi = name##_load(right + WIDTH);                            \
           name##_store(out, a * b - ai * bi); name##_store(out + WIDTH, a * bi + ai * b))                  \
    KERNEL(name, type, min_loc, WIDTH + sizeof(int), LOCATE(<))                                             \
    KERNEL(name, type, max_loc, WIDTH + sizeof(int), LOCATE(>))                                             \
    const struct kernels rmpi_##name##_kernels = {                                                          \
        name##_sum, name##_prod, name##_min, name##_max, name##_complex_prod, name##_min_loc, name##_max_loc};

KERNELS(long_double, long double, LDBL_MANT_DIG == 64 ? 10 : WIDTH)
KERNELS(quad, quad, WIDTH)
