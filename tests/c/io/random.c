/* Random views, memory layouts and hints, held against a model of the file. Bytes that belong to no rank
   must keep their value, and reads must stop at the end of the file. */

#include "files.h"

enum { ROUNDS = 36, LONGEST = 6000, UNTOUCHED = 0xee };

/* Every rank draws the same numbers. */
static int draw(int limit) {
    static unsigned long long state = 1;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % limit;
}

static void one_round(MPI_File file, int round) {
    static unsigned char model[LONGEST], found[LONGEST + 1], memory[2 * LONGEST];
    static int places[LONGEST];
    int total = 1 + draw(LONGEST), longest = 1 + draw(round % 2 ? 4 : 300), mine = 0;
    int holes = draw(2), step = 1 + draw(2), form = draw(4), cut = draw(3) ? total : draw(total);
    char number[16];
    sprintf(number, "%d", 200 + draw(3000));
    hint(file, "cb_buffer_size", number);
    sprintf(number, "%d", 1 + draw(ranks));
    hint(file, "cb_nodes", number);

    memset(model, UNTOUCHED, total);
    CHECK_OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    CHECK_OK(MPI_File_write_at_all(file, 0, model, rank ? 0 : total, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK_OK(MPI_File_set_size(file, total));
    for (int at = 0, idle = draw(2 * ranks); at < total;) {
        int owner = draw(ranks + holes);
        for (int left = 1 + draw(longest); left-- && at < total; at++) {
            if (owner != ranks && owner != idle) model[at] = draw(200);
            if (owner == rank && owner != idle) memory[mine * step] = model[at], places[mine++] = at;
        }
    }
    MPI_Datatype filetype, spaced = every(1, step, MPI_BYTE);
    MPI_Type_create_indexed_block(mine, 1, places, MPI_BYTE, &filetype);
    MPI_Type_commit(&filetype);
    view(file, 0, MPI_BYTE, filetype);

    MPI_Status statuses[2];
    MPI_Request requests[2];
    int half = form == 1 ? mine / 2 : mine, counted;
    unsigned char *rest = memory + half * step;
    if (form == 0) {
        CHECK_OK(MPI_File_write_at(file, 0, memory, mine, spaced, statuses));
    } else if (form == 1) {
        CHECK_OK(MPI_File_iwrite_all(file, memory, half, spaced, &requests[0]));
        CHECK_OK(MPI_File_iwrite_all(file, rest, mine - half, spaced, &requests[1]));
        CHECK_OK(MPI_Waitall(2, requests, statuses));
    } else {
        CHECK_OK(MPI_File_write_at_all(file, 0, memory, mine, spaced, statuses));
    }
    CHECK_EQ(count_of(statuses, MPI_BYTE), half);
    CHECK_EQ(contents("random", found, sizeof found), total);
    for (int at = 0; at < total; at++) CHECK_EQ(found[at], model[at]);

    CHECK_OK(MPI_File_set_size(file, cut));
    memset(memory, UNTOUCHED, sizeof memory);
    CHECK_OK((form ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, memory, mine, spaced, statuses));
    for (counted = 0; counted < mine && places[counted] < cut;) counted++;
    CHECK_EQ(count_of(statuses, MPI_BYTE), counted);
    for (int i = 0; i < 2 * LONGEST; i++)
        CHECK_EQ(memory[i], i % step || i / step >= counted ? UNTOUCHED : model[places[i / step]]);
    MPI_Type_free(&spaced);
}

int main(int argc, char **argv) {
    start(argc, argv);
    MPI_File file = open_file("random", NEW_FILE);
    for (int round = 0; round < ROUNDS; round++) one_round(file, round);
    CHECK_OK(MPI_File_close(&file));
    MPI_Finalize();
}
