/* Derived types in messages between two ranks: partial receives, and types freed while in use. */

#include "check.h"
#include <stddef.h>

#define WORLD MPI_COMM_WORLD

struct record { char kind; double x[3]; int id; };

static MPI_Datatype record_type(void) {
    MPI_Aint at[] = {offsetof(struct record, kind), offsetof(struct record, x), offsetof(struct record, id)};
    MPI_Datatype type;
    MPI_Type_create_struct(3, (int[]){1, 3, 1}, at, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_INT}, &type);
    MPI_Type_commit(&type);
    return type;
}

static void partial_receive(int rank) {
    MPI_Datatype type = record_type();
    struct record records[2] = {{'a', {1, 2, 3}, 4}, {'b', {5, 6, 7}, 8}};
    if (rank == 0) {
        char packed[64];
        int position = 0;
        MPI_Pack(records, 2, type, packed, sizeof packed, &position, WORLD);
        CHECK_OK(MPI_Send(packed, 29 + 9, MPI_PACKED, 1, 0, WORLD));
    } else {
        MPI_Status status;
        MPI_Count large;
        int count;
        memset(records, 0, sizeof records);
        CHECK_OK(MPI_Recv(records, 2, type, 0, 0, WORLD, &status));
        CHECK(records[0].id == 4 && records[1].x[0] == 5 && records[1].x[1] == 0);
        CHECK_OK(MPI_Get_count(&status, type, &count));
        CHECK_EQ(count, MPI_UNDEFINED);
        CHECK_OK(MPI_Get_elements(&status, type, &count));
        CHECK_EQ(count, 7);

        CHECK_OK(MPI_Status_set_elements_x(&status, type, 5 * 3000000000));
        CHECK_OK(MPI_Get_count(&status, type, &count));
        CHECK_OK(MPI_Get_count_c(&status, type, &large));
        CHECK(count == MPI_UNDEFINED && large == 3000000000 && status.MPI_SOURCE == 0);
        CHECK_OK(MPI_Status_set_elements(&status, MPI_DOUBLE_INT, 3));
        CHECK_OK(MPI_Get_count(&status, MPI_BYTE, &count));
        CHECK_EQ(count, 20);
    }
    MPI_Type_free(&type);
}

/* Records pack to 29 bytes, so fragments end inside their fields. */
static void freed_while_in_use(int rank) {
    enum { N = 50000 };
    static struct record records[N];
    MPI_Datatype type = record_type();
    MPI_Request request;
    memset(records, rank, sizeof records);
    if (rank == 0) {
        for (int i = 0; i < N; i++) records[i].kind = 'k', records[i].x[2] = i, records[i].id = -i;
        CHECK_OK(MPI_Issend(records, N, type, 1, 1, WORLD, &request));
    } else {
        CHECK_OK(MPI_Irecv(records, N, type, 0, 1, WORLD, &request));
    }
    CHECK_OK(MPI_Type_free(&type));
    CHECK_OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    for (int i = 0; i < N; i++) {
        CHECK(records[i].kind == 'k' && records[i].x[0] == 0 && records[i].x[2] == i && records[i].id == -i);
        CHECK(((char *)&records[i])[1] == rank && ((char *)&records[i + 1])[-1] == rank);
    }
}

int main(void) {
    MPI_Init(NULL, NULL);
    return_errors();
    partial_receive(rank_in(WORLD));
    freed_while_in_use(rank_in(WORLD));
    return MPI_Finalize();
}
