/* Reads where an array's elements lie from its descriptor.
 *
 * gfortran computes a stride in bytes from a field called `span`. It leaves that field unset when it assigns the result
 * of RESHAPE, PACK, MATMUL or a similar intrinsic to an allocatable that is no TARGET, so the field then holds zero or
 * whatever was on the stack. A pointer to a component does need it. So strides are checked before they are used. */

#include "binding.h"

/* A section that covers more bytes is checked against the address space, which costs a system call. */
enum { WIDE_SECTION = 1 << 20 };

/* The `type` of a `class(*)` array in a Descriptor, and that of any polymorphic object in a CDescriptor. */
enum { TYPE_VOID = 10, CFI_TYPE_OTHER = -1 };

/* Returns whether the array has dimensions to read. One that is not allocated or associated has only its null base. */
static bool init_layout(Layout *layout, char *base, size_t element_size) {
    layout->base = base;
    layout->rank = 0;
    layout->run = layout->bytes = base ? element_size : 0;
    layout->flaw = NULL;
    return base;
}

static void add_dimension(Layout *layout, int64_t extent, int64_t stride) {
    /* The extent of an array of assumed size is negative. Like an empty array, it has no gaps. */
    layout->bytes *= extent > 0 ? extent : 0;
    if (layout->bytes == 0) {
        layout->rank = 0;
    } else if (layout->rank == 0 && stride == layout->run) {
        layout->run *= extent;
    } else if (extent > 1) {
        layout->extents[layout->rank] = extent;
        layout->strides[layout->rank++] = stride;
    }
}

/* Whether a layout with gaps cannot be true: its elements overlap, or lie outside the array's memory. */
static bool has_false_strides(const Layout *layout, int64_t element_size) {
    __int128 base = (uintptr_t)layout->base, low = base, high = base + layout->run;
    for (int d = 0; d < layout->rank; d++) {
        int64_t stride = layout->strides[d];
        if (-element_size < stride && stride < element_size) return true;
        *(stride < 0 ? &low : &high) += (__int128)(layout->extents[d] - 1) * stride;
    }
    if (low < 0 || high > INTPTR_MAX) return true;
    if (high - low > WIDE_SECTION && !is_mapped(low, high)) return true;
    size_t capacity = proven_capacity(layout->base, layout->bytes);
    return capacity && (low < base || high > base + capacity);
}

static void lay_out_with(const Descriptor *array, Layout *layout, size_t element_size, uint64_t span) {
    if (!init_layout(layout, array->base, element_size)) return;
    for (int d = 0; d < array->rank; d++)
        add_dimension(layout, array->dimensions[d].upper - array->dimensions[d].lower + 1,
                      (int64_t)(array->dimensions[d].stride * span));
}

void lay_out(const Descriptor *array, Layout *layout) {
    int64_t size = array->element_size;
    /* For `class(*)`, gfortran gives the size of a pointer, and only the span is that of an element. */
    if (array->type == TYPE_VOID && array->rank > 0 && array->span > 0) size = array->span;
    /* A span that is set is the size of an element, or of the larger object that each element is a part of. */
    if (array->rank > 0 && array->span > size) {
        lay_out_with(array, layout, size, array->span);
        if (layout->rank == 0 || !has_false_strides(layout, size)) return;
    }
    lay_out_with(array, layout, size, size);
}

/* Whether the strides are those of an array without gaps, times some span. */
static bool has_even_steps(const Layout *layout) {
    for (int d = 1; d < layout->rank; d++)
        if ((uint64_t)layout->strides[d] != (uint64_t)layout->strides[d - 1] * layout->extents[d - 1]) return false;
    return true;
}

/* For a polymorphic object, gfortran gives the size of its own record of the object: an address or a descriptor, the
 * dynamic type and, for `class(*)`, a length. For a scalar it also gives that record's address. */
static bool is_polymorphic(const CDescriptor *array) {
    if (array->type != CFI_TYPE_OTHER) return false;
    size_t data = array->rank ? sizeof(Descriptor) + array->rank * sizeof array->dimensions[0] : sizeof(void *);
    return array->element_size == data + sizeof(void *) || array->element_size == data + 2 * sizeof(void *);
}

void lay_out_c(const CDescriptor *array, Layout *layout) {
    if (!init_layout(layout, array->base, array->element_size)) return;
    if (is_polymorphic(array)) {
        layout->flaw = "is polymorphic, which gfortran describes wrongly in this call. Pass it inside SELECT TYPE";
        return;
    }
    for (int d = 0; d < array->rank; d++)
        add_dimension(layout, array->dimensions[d].extent, array->dimensions[d].stride);
    if (layout->rank == 0 || !has_false_strides(layout, array->element_size)) return;
    /* This descriptor has no strides in elements to fall back on. It describes all or part of an allocatable, and
     * only the whole one is known to have no gaps. */
    if (!has_even_steps(layout) || !stated_capacity(layout->base, layout->bytes))
        layout->flaw = "has invalid strides. gfortran passes those for part of an allocatable that was assigned from "
                       "RESHAPE, PACK or a similar intrinsic. Declare the allocatable with TARGET";
    layout->rank = 0;
    layout->run = layout->bytes;
}
