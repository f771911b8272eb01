# shellcheck shell=bash
# Builds programs for Arm that this machine's rmpirun can start.

export RMPI_CC=aarch64-linux-gnu-gcc RMPI_CXX=aarch64-linux-gnu-g++ RMPI_FC=aarch64-linux-gnu-gfortran

# Turns the Arm program $1 into a script that emulates it, and that keeps its name so that it can spawn itself. The
# program loses the loader's auditor that rmpirun sets, which is for this machine. $2 may name one for Arm.
emulate() {
    local emulator=(qemu-aarch64 -U LD_AUDIT ${2:+-E "LD_AUDIT=$2"} -0 "$1" "$1.arm")
    mv -- "$1" "$1.arm"
    printf '#!/bin/bash\nexec %s "$@"\n' "${emulator[*]@Q}" >"$1"
    chmod +x -- "$1"
}
