/* rmpi-info: prints what this install has, and what it would use on this host.
 *
 * It keeps no list of its own. The ABIs come from the install's files, the transports and the instruction level from
 * the library's control variables, and the settings from docs/variables.md by way of settings.awk. */
#define _GNU_SOURCE

#include <err.h>
#include <glob.h>
#include <libgen.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LABEL "%-27s "

static const char USAGE[] = "usage: rmpi-info [--help | --version]\n"
                            "\n"
                            "Prints rmpi's version, the ABIs of this install, its transports, the instruction level\n"
                            "that it uses on this processor, and its settings with their values and defaults.\n";

static const struct setting {
    const char *name, *default_value;
} SETTINGS[] = {
#include "settings.inc"
};

/* A control variable whose value is an item of an enumeration. */
struct choice {
    MPI_T_enum items;
    int count, chosen;
};

static struct choice read_choice(const char *name) {
    struct choice choice;
    MPI_T_cvar_handle handle;
    int index, elements;
    if (MPI_T_cvar_get_index(name, &index) ||
        MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, &choice.items, NULL, NULL, NULL, NULL) ||
        MPI_T_enum_get_info(choice.items, &choice.count, NULL, NULL) ||
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &elements))
        errx(1, "the library has no control variable %s, so it is not of this install", name);
    if (MPI_T_cvar_read(handle, &choice.chosen)) {
        /* A setting is malformed. MPI_T has only an error code, but MPI_Init exits with the name and the value. */
        MPI_Init(NULL, NULL);
        errx(1, "cannot read the control variable %s", name);
    }
    MPI_T_cvar_handle_free(&handle);
    return choice;
}

static void print_item(struct choice choice, int index) {
    char word[MPI_MAX_OBJECT_NAME];
    int value, length = sizeof word;
    if (MPI_T_enum_get_item(choice.items, index, &value, word, &length)) errx(1, "cannot read an enumeration");
    fputs(word, stdout);
}

/* Prints a line with the ABI's name and its libraries, which are the files that match `pattern`. */
static void print_abi(const char *name, const char *pattern) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found)) return;
    printf("  %-25s", name);
    for (size_t i = 0; i < found.gl_pathc; i++) printf(" %s", strrchr(found.gl_pathv[i], '/') + 1);
    putchar('\n');
    globfree(&found);
}

/* The working directory is the install's prefix. Every ABI but the standard one has a folder lib/NAME-abi. */
static void print_abis(void) {
    puts("\nABIs");
    print_abi("standard", "lib/libmpi*_abi.so.*");
    glob_t folders;
    if (glob("lib/*-abi", 0, NULL, &folders)) return;
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        char *folder = folders.gl_pathv[i], *pattern;
        if (asprintf(&pattern, "%s/libmpi*.so.*", folder) < 0) err(1, "cannot list %s", folder);
        *strrchr(folder, '-') = '\0';
        print_abi(basename(folder), pattern);
        free(pattern);
    }
    globfree(&folders);
}

static void print_settings(void) {
    printf("\n" LABEL "%-16s %s\n", "Settings", "value", "default");
    for (size_t i = 0; i < sizeof SETTINGS / sizeof *SETTINGS; i++) {
        const char *value = getenv(SETTINGS[i].name);
        printf("  %-25s %-16s %s\n", SETTINGS[i].name, value && *value ? value : "-", SETTINGS[i].default_value);
    }
}

static void print_report(void) {
    int provided;
    if (MPI_T_init_thread(MPI_THREAD_SINGLE, &provided)) errx(1, "cannot start MPI's tool interface");
    struct choice transport = read_choice("local_transport"), level = read_choice("instruction_level");

    char *program = realpath("/proc/self/exe", NULL);
    if (!program) err(1, "cannot resolve /proc/self/exe");
    const char *prefix = dirname(dirname(program));
    if (chdir(prefix)) err(1, "cannot enter %s", prefix);

    int major, minor;
    MPI_Get_version(&major, &minor);
    printf(LABEL "%s\n", "Version", RMPI_VERSION);
    printf(LABEL "%d.%d\n", "MPI standard", major, minor);
    printf(LABEL "%s\n", "Prefix", prefix);
    printf(LABEL, "Transports");
    for (int i = 0; i < transport.count; i++) {
        if (i) putchar(' ');
        print_item(transport, i);
    }
    printf("\n" LABEL, "Transport within a host");
    print_item(transport, transport.chosen);
    printf("\n" LABEL, "Instruction level");
    print_item(level, level.chosen);
    putchar('\n');
    print_abis();
    print_settings();
    free(program);
    MPI_T_finalize();
}

int main(int argc, char **argv) {
    if (argc > 2) errx(2, "unexpected argument %s. See rmpi-info --help", argv[2]);
    if (argc < 2) print_report();
    else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) fputs(USAGE, stdout);
    else if (!strcmp(argv[1], "--version") || !strcmp(argv[1], "-V")) puts("rmpi-info " RMPI_VERSION);
    else errx(2, "unexpected argument %s. See rmpi-info --help", argv[1]);
    if (fflush(stdout)) err(1, "cannot write to standard output");
    return 0;
}
