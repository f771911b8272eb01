# shellcheck shell=bash
# Chooses the compilers for a build for another processor. The scripts that install and package share this.

# Exits unless rmpi can be built for the Rust target $1.
check_target() {
    case $1 in
    aarch64-unknown-linux-gnu | x86_64-unknown-linux-gnu) ;;
    *) echo "$0: the target is $1, but must be aarch64-unknown-linux-gnu or x86_64-unknown-linux-gnu" >&2 && exit 2 ;;
    esac
}

# Sets CC, FC and cargo's linker for the Rust target $1, where the user has not. Exits if they are for another.
use_target() {
    local machine=${1%%-*} compiler linker
    check_target "$1"
    [ "$machine" = "$(uname -m)" ] || export CC=${CC:-$machine-linux-gnu-gcc} FC=${FC:-$machine-linux-gnu-gfortran}
    for compiler in "${CC:-cc}" "${FC:-gfortran}"; do
        if command -v "$compiler" >/dev/null && [[ $("$compiler" -dumpmachine) != "$machine"-* ]]; then
            echo "$0: $compiler does not compile for $machine. Set CC and FC to compilers that do, or unset them." >&2
            exit 1
        fi
    done
    linker=CARGO_TARGET_${machine^^}_UNKNOWN_LINUX_GNU_LINKER
    export "$linker=${!linker:-${CC:-cc}}"
    # The tools that the build runs are for this machine.
    unset CARGO_BUILD_TARGET
}
