# shellcheck shell=bash
# Checks that every kind of package must pass. They run in a folder that has a copy of tests/cmake as `project`.
# So does each script beside this file, whose arguments are the install and the folder of the packages made from it.

trap 'echo "$0: this failed, at line $LINENO: $BASH_COMMAND" >&2' ERR
set -E

# Fails unless the prefix $2 has each program, header and library of the install $1.
holds_all_of() {
    (cd "$1" && find bin include lib ! -type d -print0) | (cd "$2" && xargs -0 ls -L -- >/dev/null)
}

# Fails unless the program $1 loads the library of the prefix $2, and adds up three ranks under the mpiexec on PATH.
sums_on() {
    ldd "$1" | grep -F "$2/lib/libmpi_abi.so.1"
    mpiexec -n 3 --timeout 60 "$1" | grep -x '3 ranks sum to 3'
}

# Fails unless the commands on PATH are those of the prefix $1, and build working programs, directly and for CMake.
builds_on() {
    rmpi-info | sed -n 's/^Prefix *//p' | grep -Fx "$1"
    mpicc project/sum.c -o sum
    sums_on ./sum "$1"
    cmake --log-level=warning -S project -B build
    cmake --build build
    for language in c cxx fortran; do sums_on "build/$language" "$1"; done
}
