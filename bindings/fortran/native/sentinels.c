/* Defines the blocks that hold the sentinels, and finds the other copies of them.
 *
 * Every executable or library that declares a common block also defines it. The loader usually makes them all use one
 * definition. It does not for a library that is opened with RTLD_LOCAL or RTLD_DEEPBIND, that is linked with
 * -Bsymbolic, or that hides its symbols. So when an argument lies in the static data of a loaded object, we look once
 * for the blocks among that object's symbols. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "binding.h"

/* They are aligned as strictly as a compiler aligns its own copy. */
#define DEFINE_BLOCK(block, bytes) _Alignas(64) char block[bytes];
BLOCKS(DEFINE_BLOCK)

#define NAME(block, bytes) #block,
#define ADDRESS(block, bytes) block,
#define SIZE(block, bytes) bytes,
static const char *const names[] = {BLOCKS(NAME)}, *const blocks[] = {BLOCKS(ADDRESS)};
static const size_t sizes[] = {BLOCKS(SIZE)};
enum { BLOCK_COUNT = sizeof names / sizeof *names };

/* An executable or a library in memory. */
typedef struct {
    /* The range of its writable segments. */
    uintptr_t start, end;
    struct dl_phdr_info info;
    bool is_searched;
    /* Once it is searched: its copy of each block, or null. */
    const char *copies[BLOCK_COUNT];
} Object;

/* The loaded objects, in order of address. */
typedef struct {
    Object *objects;
    size_t count;
    /* The number of objects that had been loaded or unloaded when the list was made. */
    unsigned long long changes;
} Objects;

/* Stands in for the end of the loader's list while that is unknown, so that every address is looked up. */
static const struct link_map endless = {.l_next = (struct link_map *)&endless};
struct LoadedAtFirst loaded_at_first = {.last = &endless};

/* Guards `known`. The loader is never called under it, because a library's constructor may call MPI. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Objects known;

/* `_dl_find_object`, which glibc has had since 2.35. It takes no lock, and fails for an address outside all objects. */
static int (*find_object)(const void *address, void *result);

static int count_changes(struct dl_phdr_info *info, size_t size, void *changes) {
    *(unsigned long long *)changes = info->dlpi_adds + info->dlpi_subs;
    return 1;
}

static int append(struct dl_phdr_info *info, size_t size, void *data) {
    Objects *list = data;
    Object object = {.start = UINTPTR_MAX, .info = *info};
    for (const Elf64_Phdr *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (start < object.start) object.start = start;
        if (start + segment->p_memsz > object.end) object.end = start + segment->p_memsz;
    }
    count_changes(info, size, &list->changes);
    if (!object.end) return 0;
    list->objects = reallocate(list->objects, (list->count + 1) * sizeof object);
    list->objects[list->count++] = object;
    return 0;
}

static bool holds(const Object *object, const void *address) {
    return object->start <= (uintptr_t)address && (uintptr_t)address < object->end;
}

static int by_start(const void *a, const void *b) {
    const Object *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

static int by_range(const void *address, const void *object) {
    return holds(object, address) ? 0 : (uintptr_t)address < ((const Object *)object)->start ? -1 : 1;
}

static Object *object_at(const Objects *list, const void *address) {
    return bsearch(address, list->objects, list->count, sizeof(Object), by_range);
}

static Objects list_objects(void) {
    Objects list = {0};
    dl_iterate_phdr(append, &list);
    qsort(list.objects, list.count, sizeof(Object), by_start);
    return list;
}

/* Returns whether the object has a copy that is not the one that this library sees. */
static bool search(Object *object) {
    find_symbols(&object->info, names, object->copies, BLOCK_COUNT);
    bool has_its_own = false;
    for (int i = 0; i < BLOCK_COUNT; i++) {
        if (!holds(object, object->copies[i])) object->copies[i] = NULL;
        has_its_own |= object->copies[i] && object->copies[i] != blocks[i];
    }
    object->is_searched = true;
    return has_its_own;
}

/* The index of the block that holds the address, given where each block is, or -1. */
static int block_at(const char *const *places, const void *address) {
    for (int i = 0; i < BLOCK_COUNT; i++)
        if (places[i] && (uintptr_t)address - (uintptr_t)places[i] < sizes[i]) return i;
    return -1;
}

/* Takes the lock, with `known` up to date. */
static void lock_known(void) {
    unsigned long long changes;
    dl_iterate_phdr(count_changes, &changes);
    pthread_mutex_lock(&lock);
    if (known.changes >= changes) return;
    pthread_mutex_unlock(&lock);
    Objects list = list_objects();
    pthread_mutex_lock(&lock);
    if (known.changes >= list.changes) {
        free(list.objects);
        return;
    }
    free(known.objects);
    known = list;
}

const void *find_canonical(const void *address) {
    /* More room than any glibc's `struct dl_find_object` takes. */
    uintptr_t unused[32];
    if ((find_object && find_object(address, unused) != 0) || block_at(blocks, address) >= 0) return address;
    lock_known();
    Object *object = object_at(&known, address), searched;
    if (object && !object->is_searched) {
        unsigned long long changes = known.changes;
        searched = *object;
        pthread_mutex_unlock(&lock);
        search(&searched);
        pthread_mutex_lock(&lock);
        if (known.changes == changes) *object = searched;
        object = &searched;
    }
    int block = object ? block_at(object->copies, address) : -1;
    if (block >= 0) address = blocks[block] + ((const char *)address - object->copies[block]);
    pthread_mutex_unlock(&lock);
    return address;
}

/* The last object in the loader's list. It is never unloaded, so its `l_next` can always be read. */
static const struct link_map *pin_last(void) {
    struct link_map *map;
    void *handle = dlopen(NULL, RTLD_LAZY);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) return &endless;
    while (map->l_next) map = map->l_next;
    return dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD) ? map : &endless;
}

/* Lets `canonical` pass over the stack, the heap and the executable's data in a process that opens no library. */
__attribute__((constructor)) static void note_loaded_objects(void) {
    const struct link_map *last = pin_last();
    Objects list = list_objects();
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (Object *object = list.objects; object < list.objects + list.count; object++) {
        bool is_executable = !object->info.dlpi_name[0], is_seen = false;
        for (int i = 0; i < BLOCK_COUNT; i++) is_seen |= holds(object, blocks[i]);
        if (is_executable && (is_seen || !search(object))) continue;
        if (object->start < start) start = object->start;
        end = object->end;
    }
    free(list.objects);
    find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
    /* The program must not find an error that was ours. */
    dlerror();
    loaded_at_first = (struct LoadedAtFirst){last, start, end - start};
}
