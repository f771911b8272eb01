//! What the `rmpirun` command does with its arguments.

use std::io::{self, Write};
use std::{env, ffi::OsStr, fs, process::ExitCode};

use rmpi_control::agent_protocol::Failure;
use rmpi_control::spawn_protocol::SPAWN_FLAG;
use rmpi_control::stacks::CRASH_FLAG;

use crate::{agent, cli, host, logging, manuals, plan, redirect, root, spawned, stacks, sys};

/// Runs `rmpirun` with this process's arguments. It forks, so no other thread may have been started.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let log_filter = env::var_os(rmpi_control::log::VARIABLE);
    let outcome = if arguments == [host::AGENT_FLAG] {
        agent::run()
    } else if arguments == [SPAWN_FLAG] {
        logging::start(log_filter.as_deref(), "spawned rmpirun").and_then(|()| spawned::run())
    } else if arguments == [CRASH_FLAG] {
        stacks::crash::print_parent().map(|()| 0).map_err(Failure::from)
    } else if let [flag, argv @ ..] = &arguments[..]
        && redirect::EXEC_FLAGS.iter().any(|exec| flag == exec)
    {
        Err(redirect::exec(argv))
    } else if let [flag, share] = &arguments[..]
        && flag == manuals::MANUALS_FLAG
    {
        manuals::write(share.as_ref()).map(|()| 0).map_err(Failure::from)
    } else {
        let logging = logging::start(log_filter.as_deref(), "rmpirun");
        cli::parse(arguments).and_then(|job| {
            // Only now, so that `--help` works whatever the filter is.
            logging?;
            for notice in &job.notices {
                let _ = writeln!(io::stderr(), "rmpirun: {notice}");
            }
            preview(&job)?;
            if job.dry_run {
                Ok(0)
            } else {
                let (pid, signals) = (std::process::id(), sys::supervisor::split()?);
                // Only now, since whoever reads it may send a signal at once.
                job.report_pid.as_deref().map_or(Ok(()), |target| report_pid(pid, target))?;
                Ok(root::launch(job, signals)?.map_or(0, |failure| failure.code))
            }
        })
    };
    logging::flush();
    ExitCode::from(outcome.unwrap_or_else(|failure| {
        let _ = writeln!(io::stderr(), "{failure}");
        failure.code
    }))
}

fn report_pid(pid: u32, target: &OsStr) -> Result<(), Failure> {
    let written = match target.to_str() {
        Some("-") => writeln!(io::stdout(), "{pid}"),
        Some("+") => writeln!(io::stderr(), "{pid}"),
        _ => fs::write(target, format!("{pid}\n")),
    };
    written.map_err(|error| Failure::new(1, format!("--report-pid {}: {error}", target.display())))
}

fn preview(job: &plan::Job) -> Result<(), Failure> {
    match io::stdout().write_all(job.preview.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
