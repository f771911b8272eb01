# shellcheck shell=bash disable=SC2154
# The part of scripts/install that builds the C library of each ABI.

# Links the static library just built as the shared library $1. rustc cannot export the MPI_ aliases itself.
link() {
    local strip=()
    [ "$profile" = dev ] || strip=("-Wl,--strip-debug")
    generated=$(reported 'build-script-executed.*#rmpi-c@' out_dir)
    "${CC:-cc}" -shared -o "$staging/new" -Wl,-soname,"${1##*/}" -Wl,--version-script=bindings/c/native/exports.map \
        -Wl,--gc-sections,-Bsymbolic-functions,-z,defs,-z,now,-z,nodelete,-z,noexecstack "${strip[@]}" \
        "$generated/aliases.ld" -Wl,--whole-archive "$(reported '"staticlib"' filenames)" -Wl,--no-whole-archive \
        -lpthread -ldl -lm
    mv -f "$staging/new" "$1"
}

# Builds and installs the library of the ABI $1. The build also makes the launcher.
install_c() {
    local features=()
    [ "$1" = standard ] || features=(--features "rmpi-c-archive/$1-abi")
    # Naming the launcher every time keeps the dependencies' features, and so their builds, the same.
    build -p rmpi-c-archive -p rmpi-launcher ${target:+--target "$target"} "${features[@]}"
    case $1 in
    standard)
        link "$prefix/lib/libmpi_abi.so.1"
        ln -sf libmpi_abi.so.1 "$prefix/lib/libmpi_abi.so"
        put 644 "$prefix/include/mpi.h" <"$generated/mpi.h"
        put 644 "$prefix/include/mpi-ext.h" <"$generated/mpi-ext.h"
        ;;
    mpich)
        mkdir -p "$prefix/lib/mpich-abi"
        link "$prefix/lib/mpich-abi/libmpi.so.12"
        ln -sf libmpi.so.12 "$prefix/lib/mpich-abi/libmpich.so.12"
        ln -sf libmpi.so.12 "$prefix/lib/mpich-abi/librmpi_mpich.so"
        # A C++ program that keeps to MPICH's C interface imports nothing from this library.
        link_stub "$prefix/lib/mpich-abi/libmpicxx.so.12" libmpi.so.12
        ln -sf libmpicxx.so.12 "$prefix/lib/mpich-abi/libmpichcxx.so.12"
        ;;
    openmpi)
        mkdir -p "$prefix/lib/openmpi-abi"
        link "$prefix/lib/openmpi-abi/libmpi.so.40"
        link_stub "$prefix/lib/openmpi-abi/libmpi_cxx.so.40" libmpi.so.40 bindings/c/cxx/openmpi.c
        ;;
    esac
}
