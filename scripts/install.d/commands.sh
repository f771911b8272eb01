# shellcheck shell=bash disable=SC2154
# The part of scripts/install that installs the compiler wrappers, the files for pkg-config, and rmpi-info.

install_commands() {
    sed "s/@VERSION@/$version/" bindings/c/wrappers/mpicc | put 755 "$prefix/bin/mpicc"
    sed "s/@VERSION@/$version/" bindings/c/wrappers/rmpi.pc | put 644 "$prefix/lib/pkgconfig/rmpi.pc"
    for name in mpicxx mpic++; do ln -sf mpicc "$prefix/bin/$name"; done
    for name in mpi mpi-c mpi-cxx; do ln -sf rmpi.pc "$prefix/lib/pkgconfig/$name.pc"; done

    awk -f bindings/c/info/settings.awk docs/variables.md >"$staging/settings.inc"
    # An RPATH, unlike a RUNPATH, wins over another MPI's libmpi_abi.so.1 on LD_LIBRARY_PATH.
    "${CC:-cc}" -std=gnu11 -Wall -Wextra -I "$prefix/include" -I "$staging" bindings/c/info/main.c \
        -o "$staging/rmpi-info" "$prefix/lib/libmpi_abi.so.1" -Wl,--disable-new-dtags,-rpath,\$ORIGIN/../lib
    put 755 "$prefix/bin/rmpi-info" <"$staging/rmpi-info"
}
