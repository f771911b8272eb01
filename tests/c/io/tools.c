/* The tool interface shows the job's settings, its queues and its file traffic. It needs two ranks, and
   its second argument is the transport. */

#include "files.h"

typedef unsigned long long Number;

static MPI_T_pvar_session session;

static MPI_T_cvar_handle control(const char *name, MPI_T_enum *choices) {
    MPI_T_cvar_handle handle;
    int index, count;
    CHECK_OK(MPI_T_cvar_get_index(name, &index));
    CHECK_OK(MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, choices, NULL, NULL, NULL, NULL));
    CHECK_OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    CHECK_EQ(count, 1);
    return handle;
}

static MPI_T_pvar_handle gauge(const char *name, int class) {
    MPI_T_pvar_handle handle;
    int index, count;
    CHECK_OK(MPI_T_pvar_get_index(name, class, &index));
    CHECK_OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    return handle;
}

static Number value_of(MPI_T_pvar_handle handle) {
    Number value;
    CHECK_OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void settings(const char *transport) {
    MPI_T_enum choices;
    MPI_T_cvar_handle handle = control("RMPI_TRANSPORT", &choices), stale = handle;
    char word[8];
    int chosen, value, length = sizeof word;
    CHECK_OK(MPI_T_cvar_read(handle, &chosen));
    CHECK_OK(MPI_T_enum_get_item(choices, chosen, &value, word, &length));
    CHECK_STR(word, transport);
    length = 5;
    CHECK_OK(MPI_T_enum_get_info(choices, &value, word, &length));
    CHECK(value == 3 && length == sizeof "RMPI_TRANSPORT" && !strcmp(word, "RMPI"));
    CHECK_ERROR(MPI_T_cvar_write(handle, &chosen), MPI_T_ERR_CVAR_SET_NEVER, "NEVER");
    CHECK_OK(MPI_T_cvar_handle_free(&handle));
    CHECK(handle == MPI_T_CVAR_HANDLE_NULL);
    CHECK_CLASS(MPI_T_cvar_read(stale, &chosen), MPI_T_ERR_INVALID_HANDLE);
    CHECK_CLASS(MPI_T_cvar_get_index("other", &value), MPI_T_ERR_INVALID_NAME);
    CHECK_CLASS(MPI_T_cvar_handle_alloc(-1, NULL, &handle, &value), MPI_T_ERR_INVALID_INDEX);
}

static void categories(void) {
    int count, totals[3];
    MPI_T_cvar_get_num(&totals[0]);
    MPI_T_pvar_get_num(&totals[1]);
    MPI_T_event_get_num(&totals[2]);
    CHECK_OK(MPI_T_category_get_num(&count));
    for (int category = 0; category < count; category++) {
        int sizes[3], indices[2] = {-1, -1};
        CHECK_OK(MPI_T_category_get_info(category, NULL, NULL, NULL, NULL, &sizes[0], &sizes[1], NULL));
        CHECK_OK(MPI_T_category_get_num_events(category, &sizes[2]));
        CHECK_OK(MPI_T_category_get_pvars(category, 1, indices));
        CHECK((indices[0] >= 0) == (sizes[1] > 0) && indices[1] == -1);
        for (int kind = 0; kind < 3; kind++) totals[kind] -= sizes[kind];
    }
    CHECK(!totals[0] && !totals[1] && !totals[2]);
}

static void queues(void) {
    MPI_T_pvar_handle posted = gauge("posted_queue_length", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle unexpected = gauge("unexpected_queue_length", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle bytes = gauge("unexpected_bytes", MPI_T_PVAR_CLASS_LEVEL);
    MPI_Request requests[20];
    MPI_Status statuses[20];
    int values[20];
    for (int i = 0; i < 20; i++) MPI_Irecv(&values[i], 1, MPI_INT, 0, 100 + i, MPI_COMM_SELF, &requests[i]);
    for (int tag = 0; tag < 3; tag++) MPI_Send(&tag, 1, MPI_INT, 0, tag, MPI_COMM_SELF);
    MPI_Probe(0, 2, MPI_COMM_SELF, statuses);
    CHECK(value_of(posted) == 20 && value_of(unexpected) == 3 && value_of(bytes) == 12);
    for (int i = 19; i >= 0; i--) {
        MPI_Ssend(&i, 1, MPI_INT, 0, 100 + i, MPI_COMM_SELF);
        CHECK_EQ(value_of(posted), i);
    }
    MPI_Waitall(20, requests, statuses);
    for (int tag = 0; tag < 3; tag++) MPI_Recv(values, 1, MPI_INT, 0, tag, MPI_COMM_SELF, statuses);
    CHECK_EQ(value_of(unexpected), 0);
    CHECK_CLASS(MPI_T_pvar_start(session, posted), MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK_CLASS(MPI_T_pvar_reset(session, posted), MPI_T_ERR_PVAR_NO_WRITE);
}

static struct { MPI_Count bytes, timestamp, dropped; int ended; } heard;

static void hear(MPI_T_event_instance event, MPI_T_event_registration listener, MPI_T_cb_safety safety, void *data) {
    MPI_Count elements[2], bytes;
    (void)listener;
    CHECK(data == &heard && safety == MPI_T_CB_REQUIRE_NONE);
    CHECK_OK(MPI_T_event_copy(event, elements));
    CHECK_OK(MPI_T_event_read(event, 0, &bytes));
    CHECK(bytes == elements[0] && elements[1] > 0);
    CHECK_OK(MPI_T_event_get_timestamp(event, &heard.timestamp));
    heard.bytes += bytes;
}

static void miss(MPI_Count count, MPI_T_event_registration listener, int source, MPI_T_cb_safety safety, void *data) {
    (void)listener, (void)source, (void)safety, (void)data;
    heard.dropped += count;
}

static void end(MPI_T_event_registration listener, MPI_T_cb_safety safety, void *data) {
    (void)listener, (void)safety;
    ++*(int *)data;
}

static void file_traffic(void) {
    static int values[1024];
    MPI_T_pvar_handle calls = gauge("file_write_calls", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle bytes = gauge("file_bytes_written", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_cvar_handle stripe = control("file_stripe_bytes", NULL);
    MPI_T_event_registration listener;
    MPI_Datatype types[2];
    MPI_Aint places[2];
    MPI_Count before, after;
    MPI_Request request;
    int index, count = 2;
    Number value;
    CHECK_CLASS(MPI_T_cvar_write(stripe, &(Number){0}), MPI_T_ERR_INVALID);
    CHECK_OK(MPI_T_cvar_write(stripe, &(Number){2048}));
    CHECK_OK(MPI_T_event_get_index("file_write", &index));
    CHECK_OK(MPI_T_event_get_info(index, NULL, NULL, NULL, types, places, &count, NULL, NULL, NULL, NULL, NULL));
    CHECK(count == 2 && types[1] == MPI_COUNT && places[1] == sizeof(MPI_Count));
    CHECK_OK(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &listener));
    CHECK_OK(MPI_T_event_register_callback(listener, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, &heard, hear));
    CHECK_OK(MPI_T_event_set_dropped_handler(listener, miss));

    MPI_File file = open_file("traffic", NEW_FILE);
    view(file, rank * 4, MPI_INT, every(1, 2, MPI_INT));
    CHECK_OK(MPI_T_source_get_timestamp(0, &before));
    for (int round = 0; round < 3; round++) {
        CHECK_OK((round == 1 ? MPI_T_pvar_start : MPI_T_pvar_stop)(session, MPI_T_PVAR_ALL_HANDLES));
        CHECK_OK(MPI_File_write_all(file, values, 1024, MPI_INT, MPI_STATUS_IGNORE));
    }
    CHECK_OK(MPI_T_source_get_timestamp(0, &after));
    CHECK(heard.bytes == 3 * sizeof values && before < heard.timestamp && heard.timestamp <= after);
    CHECK_EQ(value_of(calls), 2);
    CHECK_OK(MPI_T_pvar_readreset(session, bytes, &value));
    CHECK(value == sizeof values && value_of(bytes) == 0);
    CHECK_OK(MPI_T_pvar_write(session, calls, &(Number){9}));
    CHECK_EQ(value_of(calls), 9);

    /* This one completes inside another call, which is too much for the callback. */
    CHECK_OK(MPI_File_iwrite_all(file, values, 1024, MPI_INT, &request));
    CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK_OK(MPI_T_event_handle_free(listener, &heard.ended, end));
    CHECK_OK(MPI_File_write_all(file, values, 1024, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(heard.bytes == 3 * sizeof values && heard.dropped == 1 && heard.ended == 1);
    CHECK_OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    int number;
    CHECK_EQ(MPI_T_cvar_get_num(&number), MPI_T_ERR_NOT_INITIALIZED);
    CHECK_OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &number));
    settings(argv[2]);
    start(argc, argv);
    CHECK_OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &number));
    CHECK_EQ(number, MPI_THREAD_SERIALIZED);
    CHECK_OK(MPI_T_pvar_session_create(&session));
    categories();
    /* Rank 1 sends nothing until rank 0 has counted. */
    if (rank == 0) queues();
    MPI_Bcast(&number, 1, MPI_INT, 0, MPI_COMM_WORLD);
    file_traffic();
    CHECK_OK(MPI_T_finalize());
    MPI_Finalize();
    settings(argv[2]);
    CHECK_OK(MPI_T_pvar_session_free(&session));
    CHECK_CLASS(MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES), MPI_T_ERR_INVALID_SESSION);
    CHECK_OK(MPI_T_finalize());
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
}
