# shellcheck shell=bash disable=SC2154
# The part of scripts/install that installs the launcher.

# Takes rmpirun from the last build.
install_launcher() {
    put 755 "$prefix/bin/rmpirun" <"$(reported '"name":"rmpirun"' executable)"
    "$prefix/bin/rmpirun" --internal-manuals "$prefix/share"
    for name in mpirun mpiexec; do ln -sf rmpirun "$prefix/bin/$name"; done
}
