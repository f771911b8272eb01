# shellcheck shell=bash disable=SC2154
# The part of scripts/install that installs the compiler wrappers and the files for pkg-config.

install_commands() {
    sed "s/@VERSION@/$version/" bindings/c/wrappers/mpicc | put 755 "$prefix/bin/mpicc"
    sed "s/@VERSION@/$version/" bindings/c/wrappers/rmpi.pc | put 644 "$prefix/lib/pkgconfig/rmpi.pc"
    for name in mpicxx mpic++; do ln -sf mpicc "$prefix/bin/$name"; done
    for name in mpi mpi-c mpi-cxx; do ln -sf rmpi.pc "$prefix/lib/pkgconfig/$name.pc"; done
}
