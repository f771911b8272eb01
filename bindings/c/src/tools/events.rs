//! Events and their source.

use std::sync::Arc;

use rmpi_rt::tools::mpi_t::queries::{self, SOURCES, at};
use rmpi_rt::tools::mpi_t::{self, Safety, ToolError};

use super::{Result, TOOLS, get, put, put_description, put_optional, put_text, verbosity_number};
use crate::abi::{self, Handle};
use crate::callbacks::{
    MPI_T_event_cb_function, MPI_T_event_dropped_cb_function, MPI_T_event_free_cb_function,
};
use crate::kind::{self, Hints, Pointer, Read};
use crate::objects::Info;

/// In the order of [`Safety`].
const LEVELS: [(i32, Safety); 4] = [
    (abi::MPI_T_CB_REQUIRE_NONE, Safety::None),
    (abi::MPI_T_CB_REQUIRE_MPI_RESTRICTED, Safety::Restricted),
    (abi::MPI_T_CB_REQUIRE_THREAD_SAFE, Safety::Threads),
    (abi::MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE, Safety::Signals),
];

fn level(number: i32) -> Result<Safety> {
    LEVELS.iter().find(|row| row.0 == number).map(|row| row.1).ok_or(ToolError::Invalid)
}

fn number(level: Safety) -> i32 {
    LEVELS[level as usize].0
}

/// No hint affects an event, so those in use are always none.
fn put_hints(output: Pointer) -> Result {
    if output.is_null() {
        return Ok(());
    }
    put(output, kind::register(Arc::new(Info::new())).or(Err(ToolError::Memory))?)
}

fn check_hints(info: Handle) -> Result {
    Hints::read(info, "").map(drop).or(Err(ToolError::Invalid))
}

pub fn source_info(
    index: i32,
    name: Pointer,
    name_len: Pointer,
    desc: Pointer,
    desc_len: Pointer,
    ordering: Pointer,
    ticks_per_second: Pointer,
    max_ticks: Pointer,
    info: Pointer,
) -> Result {
    let [title, description] = at(SOURCES, index)?;
    put_text(name, name_len, title);
    put_text(desc, desc_len, description);
    // Threads may overtake each other between the clock and the callback.
    put_optional(ordering, abi::MPI_T_SOURCE_UNORDERED);
    put_optional(ticks_per_second, mpi_t::TICKS_PER_SECOND);
    put_optional(max_ticks, i64::MAX);
    put_hints(info)
}

pub fn info(
    index: i32,
    name: Pointer,
    name_len: Pointer,
    verbosity: Pointer,
    datatypes: Pointer,
    displacements: Pointer,
    count: Pointer,
    enumtype: Pointer,
    info: Pointer,
    desc: Pointer,
    desc_len: Pointer,
    bind: Pointer,
) -> Result {
    let event = queries::event_info(index)?;
    put_description(event.metadata, name, name_len, desc, desc_len);
    put_optional(verbosity, verbosity_number(event.verbosity));
    for element in 0..event.elements.min(get(count).unwrap_or(0_i32).max(0) as usize) {
        let within =
            |array: Pointer, size| if array.is_null() { array } else { array.wrapping_add(element * size) };
        put_optional(within(datatypes, size_of::<Handle>()), kind::handle(abi::MPI_COUNT));
        put_optional(within(displacements, size_of::<usize>()), element * size_of::<i64>());
    }
    put_optional(count, event.elements as i32);
    put_optional(enumtype, event.enumeration);
    put_optional(bind, abi::MPI_T_BIND_NO_OBJECT);
    put_hints(info)
}

pub fn alloc(index: i32, info: Handle, registration: Pointer) -> Result {
    TOOLS.event_alloc(index, |handle| check_hints(info).and_then(|()| put(registration, handle)))
}

pub fn free(handle: Pointer, user_data: Pointer, function: Option<MPI_T_event_free_cb_function>) -> Result {
    let (handle, user_data) = (handle.addr(), user_data.expose_provenance());
    let on_free = function.map(|function| -> Box<dyn FnOnce(Safety) + Send> {
        // SAFETY: the program passed a function with this signature, and keeps `user_data` valid until it has run.
        Box::new(move |level| unsafe { function(handle, number(level), user_data) })
    });
    TOOLS.event_free(handle, on_free)
}

pub fn set_callback(
    handle: Pointer,
    safety: i32,
    info: Handle,
    user_data: Pointer,
    function: Option<MPI_T_event_cb_function>,
) -> Result {
    set_hints(handle, safety, info)?;
    let handle = handle.addr();
    let callback = function.map(|function| {
        // SAFETY: the program registered a function with this signature, and rt calls it only where the safety level
        // for which it was registered suffices.
        move |instance, level, user_data| unsafe { function(instance, handle, number(level), user_data) }
    });
    TOOLS.event_set_callback(handle, level(safety)?, user_data.expose_provenance(), callback)
}

pub fn set_dropped(handle: Pointer, function: Option<MPI_T_event_dropped_cb_function>) -> Result {
    let handle = handle.addr();
    let handler = function.map(|function| {
        // SAFETY: the program registered a function with this signature, and `user_data` is a pointer that it gave.
        move |count, level, user_data| unsafe { function(count, handle, 0, number(level), user_data) }
    });
    TOOLS.event_set_dropped(handle, handler)
}

pub fn set_hints(handle: Pointer, safety: i32, info: Handle) -> Result {
    TOOLS.ensure_registration(handle.addr()).and(level(safety)).and(check_hints(info))
}

pub fn hints(handle: Pointer, safety: i32, info: Pointer) -> Result {
    TOOLS.ensure_registration(handle.addr()).and(level(safety)).and_then(|_| put_hints(info))
}
