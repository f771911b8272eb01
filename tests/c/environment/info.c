/* Info objects, which work before MPI_Init too, and the queries that return one. */
#include "check.h"

static const char *value_of(MPI_Info info, const char *key) {
    static char value[MPI_MAX_INFO_VAL + 1];
    int length = sizeof value, flag;
    CHECK_OK(MPI_Info_get_string(info, key, &length, value, &flag));
    return flag ? value : "(none)";
}

static void pairs(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY] = "kept";
    int length = 0, flag;
    MPI_Info_create(&info);
    MPI_Info_set(info, "b", "first");
    MPI_Info_set(info, "a", " caf\xe9 ");
    MPI_Info_set(info, "b", "second");
    MPI_Info_get_string(info, "b", &length, text, &flag);
    CHECK(flag && length == 7 && !strcmp(text, "kept"));
    length = 4;
    MPI_Info_get_string(info, "b", &length, text, &flag);
    CHECK(length == 7 && !strcmp(text, "sec"));
    MPI_Info_get(info, "b", 4, text, &flag);
    CHECK_STR(text, "seco");
    MPI_Info_get_valuelen(info, "B", &length, &flag);
    CHECK(!flag && length == 7);
    MPI_Info_get_valuelen(info, "b", &length, &flag);
    CHECK(flag && length == 6);

    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "b");
    CHECK_STR(value_of(info, "b"), "(none)");
    MPI_Info_free(&info);
    CHECK(info == MPI_INFO_NULL);
    MPI_Info_get_nkeys(copy, &length);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(length == 2 && !strcmp(text, "b"));
    CHECK_STR(value_of(copy, "a"), " caf\xe9 ");
    MPI_Info_free(&copy);
}

static void limits(void) {
    MPI_Info info, environment = MPI_INFO_ENV;
    char text[MPI_MAX_INFO_VAL + 2] = {0};
    memset(text, 'x', MPI_MAX_INFO_VAL + 1);
    const char *end = text + MPI_MAX_INFO_VAL + 1;
    MPI_Info_create(&info);
    CHECK_CLASS(MPI_Info_set(info, "key", text), MPI_ERR_INFO_VALUE);
    CHECK_CLASS(MPI_Info_set(info, end - MPI_MAX_INFO_KEY, "value"), MPI_ERR_INFO_KEY);
    CHECK_CLASS(MPI_Info_set(info, "", "value"), MPI_ERR_INFO_KEY);
    CHECK_OK(MPI_Info_set(info, end - MPI_MAX_INFO_KEY + 1, text + 1));
    CHECK_STR(value_of(info, end - MPI_MAX_INFO_KEY + 1), text + 1);
    CHECK_ERROR(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY, "absent");
    CHECK_CLASS(MPI_Info_get_nthkey(info, 1, text), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Info_set(MPI_INFO_NULL, "key", "value"), MPI_ERR_INFO);
    CHECK_CLASS(MPI_Info_free(&environment), MPI_ERR_INFO);
    MPI_Info_free(&info);
}

static void abi(void) {
    int major, minor, yes, no, known;
    MPI_Info info;
    MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI_VERSION
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
#else
    CHECK(major == -1 && minor == -1);
#endif
    MPI_Abi_get_info(&info);
    CHECK_EQ(atoi(value_of(info, "mpi_count_size")), sizeof(MPI_Count));
    MPI_Info_free(&info);
    MPI_Abi_get_fortran_info(&info);
    CHECK_STR(value_of(info, "mpi_double_precision_size"), "8");
    CHECK_STR(value_of(info, "mpi_integer4_supported"), "true");
    CHECK_CLASS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
    MPI_Abi_get_fortran_booleans(sizeof yes, &yes, &no, &known);
    CHECK(known && yes == 1 && no == 0);

    CHECK(MPI_Info_fromint(MPI_Info_toint(info)) == info && MPI_Info_toint(info) >= 4096);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(MPI_DOUBLE_INT)) == MPI_DOUBLE_INT);
    CHECK_EQ(MPI_Comm_toint(MPI_COMM_WORLD), (size_t)MPI_COMM_WORLD);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    MPI_Info early;
    pairs();
    MPI_Info_create_env(argc, argv, &early);
    CHECK_STR(value_of(early, "command"), argv[0]);
    MPI_Init(&argc, &argv);
    int keys_before, keys_after;
    MPI_Info_get_nkeys(early, &keys_before);
    MPI_Info_free(&early);
    MPI_Info_create_env(argc, argv, &early);
    MPI_Info_get_nkeys(early, &keys_after);
    CHECK_EQ(keys_after, keys_before);
    CHECK_EQ(atoi(value_of(early, "maxprocs")), size_of(MPI_COMM_WORLD));
    MPI_Info_free(&early);
    return_errors();
    CHECK_EQ(atoi(value_of(MPI_INFO_ENV, "maxprocs")), size_of(MPI_COMM_WORLD));
    CHECK_STR(value_of(MPI_INFO_ENV, "thread_level"), "MPI_THREAD_SINGLE");
    limits();
    abi();
    MPI_Finalize();
    pairs();
    return 0;
}
