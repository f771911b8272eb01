/* The memory and the errors of one call. */

#include <stdio.h>
#include <stdlib.h>

#include "binding.h"

struct Block {
    struct Block *next;
    char bytes[];
};

void *allocate(size_t bytes) { return reallocate(NULL, bytes); }

void *reallocate(void *memory, size_t bytes) {
    memory = realloc(memory, bytes);
    if (!memory) {
        fprintf(stderr, "rmpi: %zu bytes could not be allocated for the arguments of a Fortran call\n", bytes);
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
        abort();
    }
    return memory;
}

void *scratch(Call *call, size_t bytes) {
    struct Block *block = allocate(sizeof *block + bytes);
    block->next = call->blocks;
    call->blocks = block;
    return block->bytes;
}

void refuse(Call *call, int class, const char *argument, const char *cause) {
    char message[MPI_MAX_ERROR_STRING];
    snprintf(message, sizeof message, "%s: %s %s", call->name, argument, cause);
    if (PMPI_Add_error_code(class, &call->error) == MPI_SUCCESS) PMPI_Add_error_string(call->error, message);
    else call->error = class;
}

void call_release(Call *call) {
    copies_end(call);
    for (int i = 0; i < call->datatype_count; i++) PMPI_Type_free(&call->datatypes[i]);
    for (struct Block *block = call->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
}
