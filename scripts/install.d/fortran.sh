# shellcheck shell=bash disable=SC2154
# The part of scripts/install that builds the Fortran interface of each ABI.

# The ABIs that get a Fortran interface.
declare -A has_fortran

# Compiles the Fortran interface for the ABI $1. A second call waits for the first, and repeats it only if it failed.
compile_fortran() {
    local flags=(-O2)
    [ "$profile" = release ] || flags=(-O0 -g1)
    bindings/fortran/build "$generator" "$1" "$objects/$1" "${flags[@]}" 8>&-
}

# Waits for the Fortran interface for the ABI $1, and links it as the shared library $2 against the C library $3.
link_fortran() {
    # `wait` would fail if the shell had given the job's process id to a later one.
    compile_fortran "$1"
    compiled=$objects/$1
    "${CC:-cc}" -shared -o "$staging/new" -Wl,-soname,"${2##*/}" -Wl,--version-script=bindings/fortran/native/exports.map \
        -Wl,-z,defs,-z,nodelete,-z,noexecstack,-rpath,\$ORIGIN "$compiled"/*.o "$3" -lpthread -ldl
    mv -f "$staging/new" "$2"
}

# Starts on the ABIs that the arguments name, alongside cargo.
start_fortran() {
    build -p rmpi-fortran
    generator=$(reported '"name":"rmpi-fortran"' executable)
    objects=${generator%/*}/fortran${target:+-$target}
    for abi; do
        if [ "$abi" != standard ] || command -v "${FC:-gfortran}" >/dev/null; then
            has_fortran[$abi]=yes
            compile_fortran "$abi" &
        fi
    done
}

# Installs what start_fortran began, once the C libraries are in place.
finish_fortran() {
    if [ "${has_fortran[standard]-}" ]; then
        link_fortran standard "$prefix/lib/libmpifort_abi.so.1" "$prefix/lib/libmpi_abi.so.1"
        ln -sf libmpifort_abi.so.1 "$prefix/lib/libmpifort_abi.so"
        for name in mpif{,-ext}.h mpi{,_f08}{,_ext}.mod rmpi_base.mod; do
            put 644 "$prefix/include/$name" <"$compiled/$name"
        done
        for name in mpifort mpif90 mpif77; do ln -sf mpicc "$prefix/bin/$name"; done
        sed "s/@VERSION@/$version/" bindings/c/wrappers/rmpi-fort.pc | put 644 "$prefix/lib/pkgconfig/rmpi-fort.pc"
        ln -sf rmpi-fort.pc "$prefix/lib/pkgconfig/mpi-fort.pc"
    else
        echo "scripts/install: ${FC:-gfortran} is not on PATH, so mpifort, mpif.h and the modules are left out" >&2
    fi

    if [ "${has_fortran[mpich]-}" ]; then
        link_fortran mpich "$prefix/lib/mpich-abi/libmpifort.so.12" "$prefix/lib/mpich-abi/libmpi.so.12"
        for name in libmpichfort.so.12 librmpi_mpifort.so; do ln -sf libmpifort.so.12 "$prefix/lib/mpich-abi/$name"; done
    fi

    if [ "${has_fortran[openmpi]-}" ]; then
        # One library serves all three interfaces, because they share attributes and sentinels.
        local folder=$prefix/lib/openmpi-abi
        link_fortran openmpi "$folder/libmpi_mpifh.so.40" "$folder/libmpi.so.40"
        for name in usempif08 usempi_ignore_tkr; do link_stub "$folder/libmpi_$name.so.40" libmpi_mpifh.so.40; done
    fi
}
