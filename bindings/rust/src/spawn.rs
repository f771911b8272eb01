//! Starting further processes.

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rmpi_dispatch::functions::dpm;
use rmpi_dispatch::functions::tools::Span;
use rmpi_rt::{Rank, ensure};

use crate::envelope::{ToRank, int};
use crate::handle::Communicator;
use crate::process::attach;
use crate::{Comm, InterComm, Result};

/// A program for [`Comm::spawn`], and how to run it. Its text reaches the program as it is, through no shell.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program {
    argv: Vec<OsString>,
    ranks: usize,
    hosts: Option<String>,
    directory: Option<OsString>,
    path: Option<OsString>,
    variables: Vec<(OsString, OsString)>,
    appnum: Option<usize>,
    error_handler: Option<String>,
}

impl Program {
    /// One rank of the program with this path, or with this name in `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Program {
        Program {
            argv: vec![program.as_ref().into()],
            ranks: 1,
            hosts: None,
            directory: None,
            path: None,
            variables: Vec::new(),
            appnum: None,
            error_handler: None,
        }
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Program {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Program {
        self.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// How many copies run.
    pub fn ranks(self, ranks: usize) -> Program {
        Program { ranks, ..self }
    }

    /// Where they run, as `rmpirun --host` takes it. By default they fill the free slots of the job's hosts.
    pub fn hosts(self, hosts: &str) -> Program {
        Program { hosts: Some(hosts.into()), ..self }
    }

    /// The working directory. The default is the root's.
    pub fn current_dir(self, directory: impl AsRef<OsStr>) -> Program {
        Program { directory: Some(directory.as_ref().into()), ..self }
    }

    /// Folders in which the program is looked for before `PATH`, separated by `:`.
    pub fn search_path(self, folders: impl AsRef<OsStr>) -> Program {
        Program { path: Some(folders.as_ref().into()), ..self }
    }

    /// Sets a variable. The rest of the environment is the root's.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Program {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// For a program in C or Fortran, its `MPI_APPNUM`. The default is its index among the programs.
    pub fn appnum(self, appnum: usize) -> Program {
        Program { appnum: Some(appnum), ..self }
    }

    /// For a program in C or Fortran, its initial error handler, such as `mpi_errors_return`.
    pub fn initial_error_handler(self, name: &str) -> Program {
        Program { error_handler: Some(name.into()), ..self }
    }

    fn checked(&self) -> rmpi_rt::Result<dpm::Program> {
        let Program { argv, ranks, hosts, directory, path, variables, appnum, error_handler } = self.clone();
        ensure!(ranks > 0, Arg, "{} is to have 0 ranks, but needs at least 1", argv[0].display());
        let assignment = |(mut word, value): (OsString, OsString)| {
            let is_name = !word.is_empty() && !word.as_encoded_bytes().contains(&b'=');
            ensure!(is_name, Arg, "{word:?} is no name for a variable");
            word.extend([OsStr::new("="), &value]);
            Ok(word)
        };
        let error_handler = error_handler.as_deref().map(rmpi_rt::dpm::errhandler_variable);
        let variables =
            variables.into_iter().map(assignment).chain(error_handler).collect::<Result<Vec<_>, _>>()?;
        for text in argv.iter().chain(&variables).chain(&directory).chain(&path) {
            ensure!(
                !text.as_encoded_bytes().contains(&0),
                Arg,
                "{text:?} has a zero byte, which no program can be given"
            );
        }
        let number = |value, what| int(value, what).map(i32::cast_unsigned).map_err(|error| error.0);
        let appnum = appnum.map(|appnum| number(appnum, "appnum")).transpose()?;
        Ok(dpm::Program {
            argv,
            ranks: number(ranks, "number of ranks")?,
            hosts,
            directory,
            path,
            variables,
            appnum,
        })
    }
}

/// # Spawning
impl Comm {
    /// Starts a job of the root's `programs`, whose ranks are numbered in that order, and waits until they have called
    /// [`init`](crate::init). They get the other end of the result from [`parent`]. All ranks call this.
    ///
    /// ```no_run
    /// use rmpi::{Program, Root};
    ///
    /// let world = rmpi::init()?.world();
    /// if let Some(parents) = rmpi::parent()? {
    ///     parents.reduce(1, rmpi::op::Sum, Root::Remote(0))?;
    /// } else {
    ///     let workers = world.spawn(&[Program::new(std::env::current_exe()?).ranks(4)], 0)?;
    ///     let root = if world.rank() == 0 { Root::This } else { Root::Local };
    ///     println!("{:?}", workers.reduce(0, rmpi::op::Sum, root)?);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// All processes start, or none. The root runs `rmpirun` for them: the one that started its own job, or else the one
    /// on `PATH`, as in a [test](macro@crate::test). It does not exit until they have, and if one fails, so does this job.
    pub fn spawn(&self, programs: &[Program], root: usize) -> Result<InterComm> {
        let _span = Span::enter("spawn");
        let programs = programs.iter().map(Program::checked).collect();
        InterComm::new(dpm::spawn(self.shared(), programs, self.constructor_root(root)?)?)
    }

    /// The root of a constructor. If it is too large, this makes the call fail on the other ranks too.
    pub(crate) fn constructor_root(&self, root: usize) -> Result<Rank> {
        self.or_fail_constructor(root.to_rank())
    }
}

/// The intercommunicator with the ranks that have [spawned](Comm::spawn) this job, or `None` if none have, or it has
/// been [disconnected](InterComm::disconnect). It is an error if [`try_world`](crate::try_world) is one.
pub fn parent() -> Result<Option<InterComm>> {
    // All results are clones of one another, so that none can be used once another is disconnected.
    static LAST: Mutex<Weak<Communicator>> = Mutex::new(Weak::new());
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(parent) = dpm::parent()? else { return Ok(None) };
    attach()?;
    let comm = last.upgrade().map_or_else(|| Comm::new(parent), Comm);
    *last = Arc::downgrade(&comm.0);
    InterComm::wrap(comm).map(Some)
}
