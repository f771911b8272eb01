//! Sessions and process sets.

use std::sync::Arc;

use rmpi_rt::Result;
use rmpi_rt::base::info::Info;
use rmpi_rt::init::session;
use rmpi_rt::object::errhandler::{Errhandler, ErrhandlerCell, Owner};
use rmpi_rt::object::session::PROCESS_SETS;
use rmpi_rt::object::session::Session;
use rmpi_rt::runtime::request::Request;

use crate::kind::{InOut, Text};
use crate::{errors, p2p};

entry_points!("sessions");

fn init(info: &Info, errhandler: &Arc<Errhandler>) -> Result<Arc<Session>> {
    let cell = ErrhandlerCell::default();
    cell.set_for(Owner::Session, errhandler)?;
    session::init(info, cell)
}

/// A length of 0 asks for the length alone.
fn nth_process_set(session: &Session, number: i32, length: InOut<usize>, name: Text) -> Result<()> {
    let found = session.process_set(number)?;
    name.set(found.as_bytes(), length.get()?)?;
    length.set(found.len() + 1)
}
