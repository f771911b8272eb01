//! Spawned jobs. Each is this program again, which runs the same test and finds that it has parents.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use rmpi::ErrorKind::{InvalidArgument, Spawn};
use rmpi::op::Sum;
use rmpi::{Comm, Program, Result, Root};

use crate::assert_fails;
use crate::jobs::{self, enter_folder, same_test};

#[rmpi::test(ranks = 2)]
fn parents_and_children_work_together_and_part(world: &Comm) -> Result<()> {
    let (_folder, is_child) = (enter_folder(), rmpi::parent()?.is_some());
    let programs = if world.rank() == 1 { vec![same_test().ranks(3)] } else { vec![] };
    let inter = rmpi::parent()?.map_or_else(|| world.spawn(&programs, 1), Ok)?;
    assert_eq!((inter.size(), inter.remote_size()), if is_child { (3, 2) } else { (2, 3) });
    assert_eq!(inter.all_reduce(world.rank() + 1, Sum)?, if is_child { 3 } else { 6 });

    let all = inter.merge(is_child)?;
    assert_eq!(all.all_gather(is_child)?, [false, false, true, true, true]);
    all.disconnect()?;
    if is_child {
        assert_fails(rmpi::parent()?.unwrap().disconnect(), InvalidArgument, "other clones");
    }
    inter.disconnect()?;
    assert!(rmpi::parent()?.is_none());
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn each_program_gets_its_own_arguments_and_surroundings(world: &Comm) -> Result<()> {
    if let Some(parents) = rmpi::parent()? {
        let variable = |name| env::var_os(name).unwrap_or_default();
        let facts =
            [env::args_os().next_back().unwrap(), variable("TEXT"), env::current_dir().unwrap().into()];
        return parents.send_serde(&facts, 0, 0);
    }
    let folder = enter_folder();
    let (argument, text) = ("a b; $HOME * 'c'", OsStr::from_bytes(b"one\nTWO=\xff, $3"));
    let directory = folder.path().canonicalize().unwrap().join(OsStr::from_bytes(b"caf\xe9 au lait"));
    fs::create_dir(&directory).and(fs::create_dir(folder.path().join("sub"))).unwrap();
    std::os::unix::fs::symlink(env::current_exe().unwrap(), folder.path().join("sub/worker")).unwrap();
    let programs = [
        same_test().arg(argument).env("TEXT", text).current_dir(&directory).hosts("localhost"),
        Program::new("worker")
            .search_path(folder.path().join("sub"))
            .args(env::args_os().skip(1))
            .arg("second")
            .ranks(2),
    ];
    let children = world.spawn(&programs, 0)?;
    let facts = |rank| children.recv_serde::<[OsString; 3]>(rank, 0);
    assert_eq!(facts(0)?, [argument.as_ref(), text, directory.as_os_str()]);
    for rank in [1, 2] {
        assert_eq!(facts(rank)?, ["second".as_ref(), "".as_ref(), env::current_dir().unwrap().as_os_str()]);
    }
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn the_hints_for_c_programs_reach_the_child(world: &Comm) -> Result<()> {
    if rmpi::parent()?.is_none() {
        let _folder = enter_folder();
        let program = same_test().appnum(41).initial_error_handler("MPI_ERRORS_RETURN");
        return world.spawn(&[program], 0)?.barrier();
    }
    assert_eq!(env::var("RMPI_INITIAL_ERRHANDLER").unwrap(), "mpi_errors_return");
    // This program's copy of the runtime has no job if the C library's runs it.
    if world.as_raw::<usize>().is_err() {
        assert_eq!(rmpi_rt::runtime::process::get()?.job().appnum, 41);
    }
    rmpi::parent()?.unwrap().barrier()
}

#[rmpi::test(ranks = 2)]
fn a_spawn_that_fails_does_so_on_every_rank(world: &Comm) -> Result<()> {
    let _folder = enter_folder();
    let fails = |program, kind, text| assert_fails(world.spawn(&[program], 0), kind, text);
    fails(Program::new("/no/such/program"), Spawn, "/no/such/program");
    fails(Program::new("true"), Spawn, "true ended without calling MPI_Init");
    fails(Program::new("true").arg("a\0b"), InvalidArgument, "zero byte");
    fails(Program::new(""), InvalidArgument, "the command is empty");
    fails(Program::new("true").ranks(0), InvalidArgument, "0 ranks");
    fails(Program::new("true").ranks(1 << 32), InvalidArgument, "4294967296");
    fails(Program::new("true").env("A=B", "C"), InvalidArgument, "\"A=B\" is no name");
    fails(Program::new("true").initial_error_handler("shrug"), InvalidArgument, "\"shrug\"");
    assert_fails(world.spawn(&[], 0), InvalidArgument, "at least one command");
    for root in [2, usize::MAX] {
        let root = if world.rank() == 1 { root } else { 0 };
        assert_eq!(world.spawn(&[Program::new("true")], root).unwrap_err().kind(), InvalidArgument);
    }
    world.barrier()
}

#[rmpi::test(ranks = 1)]
#[should_panic(expected = "the child gives up")]
fn a_panic_in_a_child_ends_its_parents(world: &Comm) -> Result<()> {
    assert!(rmpi::parent()?.is_none(), "the child gives up");
    let folder = enter_folder();
    let children = world.spawn(&[same_test()], 0);
    drop(folder);
    children?.recv(0, 0)
}

#[test]
fn a_process_that_was_started_by_itself_can_spawn() -> Result<()> {
    if jobs::role().is_none() {
        jobs::run_alone(
            "spawning::a_process_that_was_started_by_itself_can_spawn",
            "any",
            jobs::folder().path(),
        );
        return Ok(());
    }
    assert!(rmpi::parent().is_err() && rmpi::comm_self().is_err());
    let world = rmpi::init()?.world();
    match rmpi::parent()? {
        Some(parents) => parents.gather(world.rank() + 5, Root::Remote(0)).map(drop),
        None => {
            let children = rmpi::comm_self()?.spawn(&[same_test().ranks(2)], 0)?;
            children.gather(0_usize, Root::This).map(|all| assert_eq!(all.unwrap(), [5, 6]))
        }
    }
}
