//! Programs that were built for another MPI run on rmpi, and other processes are unharmed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rmpi_tests::{Hosts, Outcome, Program, installed, run};

use super::peers::{LOAD_LATE, Peer};
use super::{assert_failed, rmpirun, shell, sorted_lines};

const THREE_RANKS: &str = "3 ranks sum to 3 on rmpi\n";

#[track_caller]
fn assert_prints(outcome: Outcome, expected: &str) {
    assert!(outcome.status.success() && outcome.stdout == expected && outcome.stderr.is_empty(), "{outcome}");
}

/// Runs a script that builds things in `folder`.
#[track_caller]
fn build_in(folder: &Path, script: &str) {
    run(Command::new("sh").args(["-ec", script]).arg(installed("")).current_dir(folder)).succeeded();
}

#[test]
fn the_mpich_abi_and_the_others_are_redirected_however_they_are_found() {
    let Some(peers) = Peer::all() else { return };
    for peer in peers {
        let (by_rpath, by_runpath) = (peer.program(&[]), peer.program(&["-Wl,--enable-new-dtags"]));
        assert_prints(by_rpath.job(3).run(), THREE_RANKS);
        assert_prints(by_runpath.job(3).run(), THREE_RANKS);
        assert_prints(by_rpath.job(3).flags(["--mpich-abi"]).run(), THREE_RANKS);
        assert_prints(
            run(shell("-n 3", "LD_LIBRARY_PATH=/opt LD_PRELOAD= $0; true").arg(by_rpath.path())),
            THREE_RANKS,
        );

        let unfound = peer.program_without_path(&[]);
        assert_prints(unfound.job(3).run(), THREE_RANKS);
        assert_prints(unfound.job(3).env("LD_LIBRARY_PATH", &peer.lib).run(), THREE_RANKS);

        // The linker records a library's soname, so this stub leaves an absolute path in what links it.
        let stub = format!("-Wl,-soname,{}", peer.lib.join(peer.soname).display());
        let stub = Program::build_with(Command::new("cc"), Path::new("/dev/null"), &["-shared", &stub]);
        let by_path = peer
            .compile("identify", &["-shared", "-fPIC", "-Wl,--no-as-needed", stub.path().to_str().unwrap()]);
        for library in [peer.library(&[]), by_path] {
            assert_prints(run(rmpirun("-n 3 python3 -c").arg(LOAD_LATE).arg(library.path())), THREE_RANKS);
        }
    }
}

/// mpi4py's wheel chooses its ABI in this way.
#[test]
fn a_probe_with_dlopen_finds_the_openmpi_abi_where_open_mpi_is() {
    let Some([_, openmpi, _]) = Peer::all() else { return };
    let probe = "import ctypes, sys
for name in sys.argv[1:]:
    try: library = ctypes.CDLL(name)
    except OSError: continue
    version = ctypes.create_string_buffer(8192)
    library.MPI_Get_library_version(version, ctypes.byref(ctypes.c_int()))
    print(version.value.split()[0].decode(), hasattr(library, 'ompi_mpi_comm_self'))
    break";
    let folder = tempfile::tempdir().unwrap();
    let probe = |names: &str| {
        let mut command = rmpirun("-n 1 -x LD_LIBRARY_PATH=. python3 -c");
        run(command.arg(probe).args(names.split(' ')).current_dir(&folder))
    };
    assert_prints(probe("./libmpi.so ./libmpi.so.12 ./libmpi.so.40 libmpi.so.12"), "rmpi False\n");
    for name in ["libmpi.so.40", "libmpi.so"] {
        symlink(openmpi.lib.join(openmpi.soname), folder.path().join(name)).unwrap();
        assert_prints(probe("./libmpi.so ./libmpi.so.12 ./libmpi.so.40"), "rmpi True\n");
    }
    assert_prints(probe("libmpi.so"), "rmpi True\n");
}

#[test]
fn the_mpich_abi_and_the_others_meet_on_remote_hosts_and_in_spawned_jobs() {
    let (Some(peers), Some(hosts)) = (Peer::all(), Hosts::start(2)) else { return };
    let [mpich, openmpi, standard] = peers.map(|peer| peer.program(&[]));
    let mut command = rmpirun("-H node1:1,node2:4 -n 1");
    command
        .arg(mpich.path())
        .args([":", "-n", "1"])
        .arg(openmpi.path())
        .args([":", "-n", "1"])
        .arg(standard.path());
    assert_prints(run(&mut hosts.enter(1, &command)), THREE_RANKS);

    let spawned = hosts.passes(&mpich.job(3).arg(openmpi.path()), &[1, 4]);
    assert_eq!(sorted_lines(&spawned.stdout), ["2 ranks sum to 1 on rmpi", THREE_RANKS.trim_end()]);
}

#[test]
fn tools_and_address_sanitizer_work_with_the_mpich_abi_and_the_others() {
    let Some(peers) = Peer::all() else { return };
    for peer in peers {
        let tool = peer.compile("tool", &["-shared", "-fPIC"]);
        let preload = format!("LD_PRELOAD={}", tool.path().display());
        let outcome = peer.program(&[]).job(3).flags(["-x", &preload]).passes();
        let saw = "the tool saw MPI_Allreduce";
        assert_eq!(sorted_lines(&outcome.stdout), [THREE_RANKS.trim_end(), saw, saw, saw]);
        assert_prints(peer.program(&["-fsanitize=address"]).job(3).run(), THREE_RANKS);
    }
}

#[test]
fn exec_redirects_the_mpich_abi_and_the_others_with_no_launcher() {
    let Some(peers) = Peer::all() else { return };
    let programs = peers.map(|peer| peer.program(&[]));
    for program in &programs {
        assert_prints(run(rmpirun("--exec").arg(program.path())), "1 ranks sum to 0 on rmpi\n");
    }
    let spawned = run(rmpirun("--exec").arg(programs[1].path()).arg(programs[0].path())).succeeded();
    assert_eq!(sorted_lines(&spawned.stdout), ["1 ranks sum to 0 on rmpi", "2 ranks sum to 1 on rmpi"]);
}

#[test]
fn exec_passes_on_arguments_and_the_exit_status() {
    let outcome = run(rmpirun("--exec -- sh -c").args(["echo \"$0\" $1 $RMPI_SIZE; exit 7", "a  b", ":"]));
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(7), "a  b :\n"));
    assert_failed(&run(&mut rmpirun("--exec no-such-program")), 127, "cannot start no-such-program");
    assert_failed(&run(&mut rmpirun("--exec")), 2, "needs a program");
    assert_failed(&run(&mut rmpirun("-n 2 --exec true")), 2, "takes no other option");
    assert_failed(&run(&mut rmpirun("--exec -n 2 true")), 2, "takes no other option");
}

#[test]
fn a_moved_install_redirects_the_openmpi_abi_and_leaves_the_other_libraries_of_its_folder() {
    let Some([_, openmpi, _]) = Peer::all() else { return };
    let prefix = tempfile::Builder::new().prefix("my rmpi $HOME").tempdir().unwrap();
    let script = r#"mkdir bin lib; cp "$0/bin/rmpirun" bin; cp -a "$0/lib/rmpi" lib; ln -s "$0/lib/openmpi-abi" lib
                    echo 'not a library' | tee lib/libm.so.6 > lib/libmpi.so.40"#;
    build_in(prefix.path(), script);
    let mut command = Command::new(prefix.path().join("bin/rmpirun"));
    assert_prints(
        run(command.args(["-n", "3"]).arg(openmpi.program(&["-Wl,--no-as-needed"]).path())),
        THREE_RANKS,
    );
}

#[test]
fn the_old_flag_leaves_our_own_programs_alone() {
    assert_prints(Program::c("launcher/identify").job(3).flags(["--mpich-abi"]).run(), THREE_RANKS);
}

#[test]
fn the_users_auditor_runs_and_ours_is_listed_once() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"printf %s 'int dprintf(int, const char *, ...);
                          unsigned la_version(unsigned version) { dprintf(1, "audited\n"); return version; }' |
                    cc -shared -fPIC -x c - -o mine.so"#;
    build_in(folder.path(), script);
    let auditors = |flags: &str| {
        let flags = format!("-n 1 {flags} -x LD_AUDIT=/old/lib/rmpi/$PLATFORM/redirect.so:./mine.so");
        run(rmpirun(&flags).args(["printenv", "LD_AUDIT"]).current_dir(&folder))
    };
    let on = auditors("").succeeded().stdout;
    let ours = on.strip_prefix("audited\n./mine.so:").expect(&on);
    assert!(
        ours.starts_with(installed("lib").canonicalize().unwrap().to_str().unwrap()) && !ours.contains(':'),
        "{on}"
    );
    assert_prints(auditors("--no-redirect"), "audited\n./mine.so\n");
    assert_prints(auditors("-x RMPI_REDIRECT=Off"), "audited\n./mine.so\n");
    assert_failed(&auditors("-x RMPI_REDIRECT=maybe"), 2, "RMPI_REDIRECT is \"maybe\"");
    assert_prints(run(&mut shell("-n 1 --no-redirect", "echo ${LD_AUDIT-unset}")), "unset\n");
}

/// An auditor leaves a program's libraries under 2 KiB of it.
#[test]
fn a_program_may_have_much_static_thread_local_storage() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        for name in a b; do
            echo "__thread char ${name}_bytes[50000] = {1}; int $name(void) { return ${name}_bytes[0]; }" |
                cc -shared -fPIC -ftls-model=initial-exec -x c - -o lib$name.so
        done
        printf %s 'int a(void), b(void), printf(const char *, ...); char *getenv(const char *);
              int main(int count, char **words) {
                  return !printf("%d %d %s %s %.23s\n", a() + b(), count, words[0], words[1], getenv("GLIBC_TUNABLES"));
              }' | cc -x c - -x none ./liba.so ./libb.so -o program"#;
    build_in(folder.path(), script);
    let mut command = rmpirun("-n 1 -x GLIBC_TUNABLES=glibc.malloc.perturb=17 ./program");
    assert_prints(
        run(command.arg("a  b").current_dir(&folder)),
        "2 2 ./program a  b glibc.malloc.perturb=17\n",
    );
}

/// If its storage came from `malloc`, it would call itself without end.
#[test]
fn a_preloaded_malloc_may_have_thread_local_storage() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"for size in 1 50000; do
        echo "void *__libc_malloc(unsigned long); __thread int calls[$size];
              void *malloc(unsigned long size) { calls[0]++; return __libc_malloc(size); }" |
            cc -shared -fPIC -x c - -o count$size.so
        done"#;
    build_in(folder.path(), script);
    let program = Program::c("launcher/identify");
    for tool in ["count1.so", "count50000.so"] {
        let preload = format!("LD_PRELOAD={}", folder.path().join(tool).display());
        assert_prints(program.job(3).flags(["-x", &preload]).run(), THREE_RANKS);
    }
}

#[test]
fn valgrind_gets_suppressions_before_the_users_options() {
    let options = run(&mut rmpirun("-n 1 -x VALGRIND_OPTS=-q printenv VALGRIND_OPTS")).succeeded().stdout;
    let file = options.strip_prefix("--suppressions=").and_then(|rest| rest.strip_suffix(" -q\n"));
    let has_no_file = options == "--run-libc-freeres=no -q\n";
    assert!(has_no_file || fs::read_to_string(file.unwrap()).unwrap().contains("Memcheck:Free"), "{options}");
}

#[test]
fn the_auditor_compiles_cleanly_and_needs_no_library() {
    let mut compiler = Command::new("sh");
    compiler.args(["-c", "cc -D_GNU_SOURCE -Wall -Wextra -Werror -fsyntax-only *.c"]);
    run(compiler.current_dir(rmpi_tests::repository("launcher/redirect"))).succeeded();
    let listing = run(Command::new("readelf").arg("-d").arg(installed("lib/rmpi/redirect.so"))).succeeded();
    assert!(listing.stdout.contains("(SYMTAB)") && !listing.stdout.contains("(NEEDED)"), "{listing}");
    if cfg!(target_arch = "x86_64") {
        assert!(fs::read(installed("lib/rmpi/i686/redirect.so")).unwrap().starts_with(b"\x7fELF\x01"));
    }
}
