//! Ports, at which jobs that were started apart meet, and their published names.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rmpi_dispatch::functions::dpm;
use rmpi_dispatch::functions::tools::Span;

use crate::{Comm, Error, InterComm, Result};

/// Where other jobs can [`connect`](Comm::connect) to this process, from any host. Dropping it closes it, and withdraws
/// the names under which it is published.
///
/// ```no_run
/// // The server
/// let world = rmpi::init()?.world();
/// let mut port = (world.rank() == 0).then(rmpi::Port::open).transpose()?;
/// if let Some(port) = &mut port {
///     port.publish("ocean")?;
/// }
/// let client = world.accept(port.as_ref(), 0)?;
/// client.disconnect()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// ```no_run
/// // The client
/// let world = rmpi::init()?.world();
/// let server = world.connect(&rmpi::PortName::lookup("ocean")?, 0)?;
/// server.disconnect()?;
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Debug)]
pub struct Port {
    name: PortName,
    services: Vec<String>,
}

/// The name of a [`Port`]: one line of text, which `Display` prints and `parse` reads.
///
/// Whoever has it can connect, so treat it as a password. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PortName(String);

impl Port {
    /// Opens a port. MPI must have been started, or a [`Session`](crate::Session) opened.
    pub fn open() -> Result<Port> {
        let _span = Span::enter("Port::open");
        Ok(Port { name: PortName(dpm::open_port()?), services: Vec::new() })
    }

    /// All that a client needs.
    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// Lets this user's jobs [look its name up](PortName::lookup). A job, with those that it spawns, has one port for a
    /// `service`.
    ///
    /// The name goes to a file in `~/.cache/rmpi/names`, or in the folder that `RMPI_NAME_DIR` names.
    pub fn publish(&mut self, service: &str) -> Result<()> {
        let _span = Span::enter("Port::publish");
        dpm::publish(service, &self.name.0)?;
        self.services.push(service.into());
        Ok(())
    }

    /// Undoes [`publish`](Self::publish).
    pub fn unpublish(&mut self, service: &str) -> Result<()> {
        let _span = Span::enter("Port::unpublish");
        dpm::unpublish(service, &self.name.0)?;
        self.services.retain(|other| other != service);
        Ok(())
    }
}

/// These calls fail if the end of MPI has done their work.
impl Drop for Port {
    fn drop(&mut self) {
        self.services.iter().for_each(|service| drop(dpm::unpublish(service, &self.name.0)));
        drop(dpm::close_port(&self.name.0));
    }
}

impl PortName {
    /// The port that is [published](Port::publish) for a service, by this job or else by just one other. It does not
    /// wait: if there is none yet, the error is [`NotFound`](crate::ErrorKind::NotFound).
    pub fn lookup(service: &str) -> Result<PortName> {
        let _span = Span::enter("PortName::lookup");
        dpm::lookup(service)?.parse()
    }
}

/// It ignores what a file may add around the name: blanks, line ends and a byte-order mark.
impl FromStr for PortName {
    type Err = Error;

    fn from_str(text: &str) -> Result<PortName> {
        let name = text.trim_start_matches('\u{feff}').trim();
        rmpi_rt::dpm::check_port_name(name)?;
        Ok(PortName(name.into()))
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortName").finish_non_exhaustive()
    }
}

/// The name as the root must give it.
fn required(name: Option<&PortName>) -> rmpi_rt::Result<&str> {
    name.map(|name| &*name.0).ok_or_else(|| rmpi_rt::error!(Arg, "the root has given None as the port"))
}

/// # Ports
///
/// All ranks call these, with the same root. Only the root's port counts, so the others may give `None`.
impl Comm {
    /// Waits for a client at a [`Port`] of the root's, and returns the intercommunicator with its ranks.
    pub fn accept<'a>(&self, port: impl Into<Option<&'a Port>>, root: usize) -> Result<InterComm> {
        let _span = Span::enter("accept");
        let name = required(port.into().map(Port::name));
        InterComm::new(dpm::accept(self.shared(), name, self.constructor_root(root)?)?)
    }

    /// Returns the intercommunicator with the ranks that [`accept`](Self::accept) at a port. It fails if none have within
    /// 120 seconds, or as many as `RMPI_CONNECT_TIMEOUT` says.
    pub fn connect<'a>(&self, port: impl Into<Option<&'a PortName>>, root: usize) -> Result<InterComm> {
        let _span = Span::enter("connect");
        InterComm::new(dpm::connect(
            self.shared(),
            required(port.into()),
            None,
            self.constructor_root(root)?,
        )?)
    }

    /// As [`connect`](Self::connect), with the root's own time limit.
    pub fn connect_timeout<'a>(
        &self,
        port: impl Into<Option<&'a PortName>>,
        root: usize,
        timeout: Duration,
    ) -> Result<InterComm> {
        let _span = Span::enter("connect_timeout");
        // The hint takes 0 for no limit, and `Duration::MAX` would be rounded out of range.
        let timeout = timeout.clamp(Duration::from_micros(1), Duration::from_secs(u32::MAX.into()));
        let (name, seconds) = (required(port.into()), timeout.as_secs_f64().to_string());
        InterComm::new(dpm::connect(self.shared(), name, Some(&seconds), self.constructor_root(root)?)?)
    }
}
