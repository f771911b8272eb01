//! Both sides of `MPI_Comm_spawn`: the parents accept at a port, and their children connect in `MPI_Init`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rmpi_control::dpm::Port;
use rmpi_control::rank_protocol::{ERRHANDLER_VARIABLE, ERRHANDLERS};
use rmpi_control::spawn_protocol::Program;

use super::launch::Launch;
use super::{FOREVER, connect_groups, connect_to_port, run_blocking, socket_link};
use crate::base::info::Info;
use crate::base::lock::hold;
use crate::comm::{self, Comm, LeaderLink};
use crate::object::errhandler;
use crate::runtime::process;
use crate::{Class, Rank, Result, ensure, error};

/// One program to spawn.
pub struct Command<'a> {
    /// Its name, then its arguments.
    pub argv: Vec<OsString>,
    /// How many copies run.
    pub ranks: i32,
    /// Its hints.
    pub info: &'a Info,
}

/// How a spawn went. All processes start, or none.
pub struct Spawned {
    /// How many the root asked for.
    pub asked: usize,
    /// The intercommunicator with them.
    pub comm: Result<Arc<Comm>>,
}

impl Spawned {
    /// The error class of each process that was asked for, or `None` for one that has started.
    pub fn errcodes(&self) -> impl Iterator<Item = Option<Class>> {
        std::iter::repeat_n(self.comm.is_err().then_some(Class::Spawn), self.asked)
    }
}

impl Command<'_> {
    fn program(self) -> Result<Program> {
        let Command { argv, ranks, info } = self;
        ensure!(ranks > 0, Arg, "maxprocs is {ranks}, but must be at least 1");
        let hint = |key| info.bytes(key).ok().flatten().filter(|value| !value.is_empty());
        let variables = hint("env").unwrap_or_default();
        let variables = variables.split(|&byte| byte == b'\n').filter(|word| !word.is_empty());
        let mut variables = Vec::from_iter(variables.map(|word| OsString::from_vec(word.into())));
        variables.extend(info.get(errhandler::INITIAL_KEY).as_deref().map(errhandler_variable).transpose()?);
        let appnum = info.get("appnum").map(|text| {
            let number = text.trim().parse::<i32>().map(i32::cast_unsigned);
            number.map_err(|_| error!(InfoValue, "appnum is {text:?}, which is no integer"))
        });
        Ok(Program {
            argv,
            ranks: ranks as u32,
            hosts: info.get("host").filter(|hosts| !hosts.is_empty()),
            directory: hint("wdir").map(OsString::from_vec),
            path: hint("path").map(OsString::from_vec),
            variables,
            appnum: appnum.transpose()?,
        })
    }
}

/// The word among a [`Program`]'s variables that gives it the initial error handler of this name.
pub fn errhandler_variable(name: &str) -> Result<OsString> {
    let position = errhandler::position(name, errhandler::INITIAL_KEY, Class::InfoValue)?;
    Ok(format!("{ERRHANDLER_VARIABLE}={}", ERRHANDLERS[position]).into())
}

/// Starts the job, and waits until its first process calls.
fn start(programs: Vec<Program>) -> Result<LeaderLink<'static>> {
    let job = process::get()?.job();
    let wide = job.spawn_context.has_other_hosts || programs.iter().any(|program| program.hosts.is_some());
    let port = Port::open(job.address, wide).map_err(|cause| error!(Spawn, "cannot open a port: {cause}"))?;
    let port = Arc::new(port);
    let launch = Launch::start(job, programs, &port)?;
    let socket = run_blocking(|| port.accept());
    port.close();
    Ok(socket_link(launch.finish_connecting(socket)?, Class::Spawn))
}

/// `MPI_Comm_spawn` and `MPI_Comm_spawn_multiple`. The commands are asked for only at the root.
pub fn spawn<'a>(comm: &Comm, root: Rank, commands: impl FnOnce() -> Result<Vec<Command<'a>>>) -> Spawned {
    spawn_programs(comm, root, || commands()?.into_iter().map(Command::program).collect())
}

/// As [`spawn`], for a language that needs no hints to describe a program. Each has at least one rank.
pub fn spawn_programs(comm: &Comm, root: Rank, programs: impl FnOnce() -> Result<Vec<Program>>) -> Spawned {
    let mut asked = 0;
    let children = connect_groups(comm, root, || {
        let programs = programs()?;
        ensure!(!programs.is_empty(), Arg, "count is 0, but there must be at least one command");
        let is_named = |program: &Program| program.argv.first().is_some_and(|name| !name.is_empty());
        ensure!(programs.iter().all(is_named), Arg, "the command is empty");
        asked = programs.iter().map(|program| program.ranks as usize).sum();
        start(programs)
    });
    let asked = match &children {
        Ok(children) => children.remote_group().map_or(0, |group| group.size()),
        Err(error) if error.class() == Class::Spawn && comm.size() == 1 => asked,
        Err(error) if error.class() == Class::Spawn => {
            comm.coll().allgather(asked).map_or(0, |all| all[root.0 as usize])
        }
        Err(_) => 0,
    };
    Spawned { asked, comm: children }
}

static PARENT: OnceLock<Weak<Comm>> = OnceLock::new();
/// Keeps that communicator until the program asks for it.
static UNCLAIMED: Mutex<Option<Arc<Comm>>> = Mutex::new(None);

/// Connects the world to its parents, if it was spawned.
pub(crate) fn connect_to_parents() -> Result<()> {
    let Some((_, port)) = &process::get()?.job().spawn_context.parents else { return Ok(()) };
    let parent = connect_groups(comm::world()?, Rank(0), || connect_to_port(port, FOREVER))?;
    parent.set_name(b"MPI_COMM_PARENT");
    PARENT.get_or_init(|| Arc::downgrade(&parent));
    *hold(&UNCLAIMED) = Some(parent);
    Ok(())
}

/// The intercommunicator with the parents, unless there are none or the program has let go of it. `is_held`
/// says whether the program still has what an earlier call returned.
pub fn parent(is_held: impl FnOnce(&Comm) -> bool) -> Option<Arc<Comm>> {
    let unclaimed = hold(&UNCLAIMED).take().filter(|parent| parent.is_connected());
    unclaimed.or_else(|| PARENT.get()?.upgrade().filter(|parent| is_held(parent)))
}

/// The same until it is disconnected, for a language without handles. It leaves [`parent`] its first answer.
pub fn connected_parent() -> Option<Arc<Comm>> {
    PARENT.get()?.upgrade().filter(|parent| parent.is_connected())
}

/// Whether this is the communicator that [`parent`] returns.
pub fn is_parent(comm: &Comm) -> bool {
    PARENT.get().is_some_and(|parent| std::ptr::eq(parent.as_ptr(), comm))
}
