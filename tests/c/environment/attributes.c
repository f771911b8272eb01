/* Attributes on communicators and datatypes, their callbacks, and the predefined ones. */
#include "check.h"

static char deleted[16];
static MPI_Comm owner;
static int refusal = MPI_SUCCESS;

/* Values point into a string, and a copy is the next letter. */
static int copy_next(MPI_Comm comm, int keyval, void *state, void *value, void *copy, int *flag) {
    (void)keyval;
    CHECK(comm == owner && state == &owner);
    *(char **)copy = (char *)value + 1;
    *flag = 1;
    return refusal;
}

static int note(MPI_Comm comm, int keyval, void *value, void *state) {
    (void)keyval, (void)state;
    CHECK(comm == owner);
    CHECK_OK(MPI_Barrier(comm));
    if (refusal == MPI_SUCCESS) strncat(deleted, value, 1);
    return refusal;
}

static int note_type(MPI_Datatype type, int keyval, void *value, void *state) {
    (void)keyval;
    CHECK(type == *(MPI_Datatype *)state);
    strncat(deleted, value, 1);
    return MPI_SUCCESS;
}

static void expect_deleted(const char *letters) {
    CHECK_STR(deleted, letters);
    deleted[0] = 0;
}

static char letter(MPI_Comm comm, int keyval) {
    char *value;
    int flag;
    CHECK_OK(MPI_Comm_get_attr(comm, keyval, &value, &flag));
    return flag ? *value : '-';
}

static int predefined(int keyval) {
    int *value, flag;
    CHECK_OK(MPI_Attr_get(MPI_COMM_WORLD, keyval, &value, &flag));
    CHECK(flag);
    return *value;
}

static void on_communicators(void) {
    int next, same, none;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(copy_next, note, &next, &owner);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note, &same, NULL);
    MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, &none, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    owner = comm;
    MPI_Comm_set_attr(comm, next, "x");
    MPI_Comm_set_attr(comm, next, "ab");
    expect_deleted("x");
    MPI_Comm_set_attr(comm, same, "s");
    MPI_Attr_put(comm, none, "n");
    MPI_Comm_dup(comm, &copy);
    CHECK(letter(copy, next) == 'b' && letter(copy, same) == 's' && letter(copy, none) == '-');
    owner = copy;
    MPI_Comm_free(&copy);
    expect_deleted("sb");

    owner = comm;
    refusal = MPI_ERR_QUOTA;
    CHECK_EQ(MPI_Comm_dup(comm, &copy), MPI_ERR_QUOTA);
    CHECK_EQ(MPI_Comm_delete_attr(comm, next), MPI_ERR_QUOTA);
    CHECK_EQ(MPI_Comm_free(&comm), MPI_ERR_QUOTA);
    CHECK(comm == owner && letter(comm, next) == 'a');
    refusal = MPI_SUCCESS;

    /* A freed key lasts as long as its attributes. */
    int number = next;
    MPI_Comm_free_keyval(&next);
    CHECK(next == MPI_KEYVAL_INVALID && letter(comm, number) == 'a');
    CHECK_OK(MPI_Comm_free(&comm));
    expect_deleted("sa");
    CHECK_CLASS(MPI_Comm_set_attr(MPI_COMM_WORLD, number, NULL), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Type_set_attr(MPI_INT, same, NULL), MPI_ERR_KEYVAL);
}

static void on_datatypes(void) {
    int keyval, flag;
    char *value;
    MPI_Datatype type, copy, expected;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, note_type, &keyval, &expected);
    MPI_Type_set_attr(MPI_INT, keyval, "i");
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_contiguous(2, type, &copy);
    MPI_Type_get_attr(copy, keyval, &value, &flag);
    CHECK(!flag);
    MPI_Type_free(&copy);
    MPI_Type_get_attr(type, keyval, &value, &flag);
    CHECK(flag && *value == 'i');
    expected = type;
    MPI_Type_free(&type);
    expected = MPI_INT;
    MPI_Type_delete_attr(MPI_INT, keyval);
    expect_deleted("ii");
    MPI_Type_free_keyval(&keyval);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return_errors();
    CHECK(predefined(MPI_TAG_UB) == 2147483647 && predefined(MPI_APPNUM) == 0);
    CHECK(predefined(MPI_IO) == MPI_ANY_SOURCE && predefined(MPI_HOST) == MPI_PROC_NULL);
    CHECK(predefined(MPI_WTIME_IS_GLOBAL) && predefined(MPI_UNIVERSE_SIZE) >= size_of(MPI_COMM_WORLD));
    CHECK_CLASS(MPI_Comm_set_attr(MPI_COMM_WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
    on_communicators();
    on_datatypes();

    /* MPI_Finalize deletes these newest first, while MPI still works. */
    for (int i = 0; i < 3; i++) {
        int keyval;
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note, &keyval, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, keyval, &"123"[i]);
        MPI_Comm_free_keyval(&keyval);
    }
    owner = MPI_COMM_SELF;
    MPI_Finalize();
    expect_deleted("321");
    return 0;
}
