/* Looks up variables among the symbols of one loaded executable or library. */

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "binding.h"

typedef struct {
    const char *bytes;
    size_t size;
} File;

/* The `count` items of `size` bytes at `offset`, or null if the file ends before they do. */
static const void *part(File file, uint64_t offset, uint64_t count, size_t size) {
    return offset <= file.size && count <= (file.size - offset) / size ? file.bytes + offset : NULL;
}

/* Whether this is the file that was loaded, and not one that has replaced it. The bytes that are compared hold the
 * sizes of the segments, and the build ID if there is one. */
static bool is_loaded(File file, const struct dl_phdr_info *object) {
    enum { COMPARED = 1024 };
    for (const Elf64_Phdr *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || segment->p_offset != 0) continue;
        size_t length = segment->p_filesz < COMPARED ? segment->p_filesz : COMPARED;
        return sizeof(Elf64_Ehdr) <= length && length <= file.size &&
               memcmp(file.bytes, (const char *)object->dlpi_addr + segment->p_vaddr, length) == 0;
    }
    return false;
}

/* Reads the symbol table that the linker left for debuggers. A stripped file has none. */
static void find_hidden(File file, uintptr_t base, const char *const *names, const char **found, int count) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file.bytes;
    const Elf64_Shdr *sections = part(file, header->e_shoff, header->e_shnum, sizeof *sections);
    for (int s = 0; sections && s < header->e_shnum; s++) {
        if (sections[s].sh_type != SHT_SYMTAB || sections[s].sh_link >= header->e_shnum) continue;
        const Elf64_Shdr *strings = &sections[sections[s].sh_link];
        size_t length = sections[s].sh_size / sizeof(Elf64_Sym);
        const Elf64_Sym *symbols = part(file, sections[s].sh_offset, length, sizeof *symbols);
        const char *text = part(file, strings->sh_offset, strings->sh_size, 1);
        if (!symbols || !text || !strings->sh_size || text[strings->sh_size - 1]) continue;
        for (const Elf64_Sym *symbol = symbols; symbol < symbols + length; symbol++) {
            bool is_variable = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_shndx != SHN_UNDEF;
            if (!is_variable || symbol->st_name >= strings->sh_size) continue;
            for (int i = 0; i < count; i++)
                if (strcmp(text + symbol->st_name, names[i]) == 0) found[i] = (const char *)base + symbol->st_value;
        }
    }
}

void find_symbols(const struct dl_phdr_info *object, const char *const *names, const char **found, int count) {
    bool is_executable = !object->dlpi_name[0];
    void *handle = dlopen(is_executable ? NULL : object->dlpi_name, RTLD_LAZY | RTLD_NOLOAD);
    for (int i = 0; i < count; i++) found[i] = handle ? dlsym(handle, names[i]) : NULL;
    if (handle) dlclose(handle);
    /* The program must not find an error that was ours. */
    dlerror();

    int descriptor = open(is_executable ? "/proc/self/exe" : object->dlpi_name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    struct stat facts;
    void *bytes = fstat(descriptor, &facts) == 0 ? mmap(NULL, facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0)
                                                 : MAP_FAILED;
    close(descriptor);
    if (bytes == MAP_FAILED) return;
    File file = {bytes, facts.st_size};
    if (is_loaded(file, object)) find_hidden(file, object->dlpi_addr, names, found, count);
    munmap(bytes, file.size);
}
