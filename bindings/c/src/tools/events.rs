//! Events and their source.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rmpi_rt::tools::mpi_t::{self, CVARS, Callback, Dropped, EVENTS, EventRegistration, Instance, Safety};

use super::{FIRST_ENUM, Result, at, describe, get, new_handle, offer, offer_text, put, with_handles};
use crate::abi::{self, Handle};
use crate::callbacks::{
    MPI_T_event_cb_function, MPI_T_event_dropped_cb_function, MPI_T_event_free_cb_function,
};
use crate::kind::{self, Hints, Pointer, Read};
use crate::objects::Info;

/// The name and description of each.
pub const SOURCES: &[[&str; 2]] = &[["monotonic", "The clock of MPI_Wtime, in nanoseconds."]];

/// In the order of [`Safety`].
const LEVELS: [(i32, Safety); 4] = [
    (abi::MPI_T_CB_REQUIRE_NONE, Safety::None),
    (abi::MPI_T_CB_REQUIRE_MPI_RESTRICTED, Safety::Restricted),
    (abi::MPI_T_CB_REQUIRE_THREAD_SAFE, Safety::Threads),
    (abi::MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE, Safety::Signals),
];

#[derive(Clone)]
pub struct Registration {
    listener: Arc<EventRegistration>,
    /// That of the newest callback, which the handler of dropped events gets too.
    user_data: Arc<AtomicUsize>,
}

fn level(number: i32) -> Result<Safety> {
    LEVELS.iter().find(|row| row.0 == number).map(|row| row.1).ok_or(abi::MPI_T_ERR_INVALID)
}

fn number(level: Safety) -> i32 {
    LEVELS[level as usize].0
}

/// No hint affects an event, so those in use are always none.
fn offer_hints(place: Pointer) -> Result {
    if place.is_null() {
        return Ok(());
    }
    put(place, kind::register(Arc::new(Info::new())).or(Err(abi::MPI_T_ERR_MEMORY))?)
}

fn check_hints(info: Handle) -> Result {
    Hints::read(info, "").map(drop).or(Err(abi::MPI_T_ERR_INVALID))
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
    offer_text(name, name_len, title);
    offer_text(desc, desc_len, description);
    // Threads may overtake each other between the clock and the callback.
    offer(ordering, abi::MPI_T_SOURCE_UNORDERED);
    offer(ticks_per_second, mpi_t::TICKS_PER_SECOND);
    offer(max_ticks, i64::MAX);
    offer_hints(info)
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
    let event = at(EVENTS, index)?;
    describe(&event.metadata, name, name_len, desc, desc_len);
    offer(verbosity, abi::MPI_T_VERBOSITY_USER_BASIC);
    for element in 0..event.elements.len().min(get(count).unwrap_or(0_i32).max(0) as usize) {
        let slot =
            |array: Pointer, size| if array.is_null() { array } else { array.wrapping_add(element * size) };
        offer(slot(datatypes, size_of::<Handle>()), abi::MPI_COUNT as Handle);
        offer(slot(displacements, size_of::<usize>()), element * size_of::<i64>());
    }
    offer(count, event.elements.len() as i32);
    offer(enumtype, FIRST_ENUM + CVARS.len() + index as usize);
    offer(bind, abi::MPI_T_BIND_NO_OBJECT);
    offer_hints(info)
}

pub fn open(index: i32, info: Handle, place: Pointer) -> Result {
    at(EVENTS, index).and(check_hints(info))?;
    let handle = new_handle();
    put(place, handle)?;
    let registration =
        Registration { listener: EventRegistration::new(index as usize), user_data: Arc::default() };
    with_handles(|handles| Ok(handles.registrations.insert(handle, registration))).map(drop)
}

pub fn close(handle: Pointer, user_data: Pointer, function: Option<MPI_T_event_free_cb_function>) -> Result {
    let (handle, user_data) = (handle.addr(), user_data.expose_provenance());
    let registration =
        with_handles(|handles| handles.registrations.remove(&handle).ok_or(abi::MPI_T_ERR_INVALID_HANDLE))?;
    if let Some(function) = function {
        // SAFETY: the function is the user's.
        registration
            .listener
            .set_end(Box::new(move |level| unsafe { function(handle, number(level), user_data) }));
    }
    Ok(())
}

fn registration(handle: Pointer) -> Result<Registration> {
    with_handles(|handles| {
        handles.registrations.get(&handle.addr()).cloned().ok_or(abi::MPI_T_ERR_INVALID_HANDLE)
    })
}

pub fn set_callback(
    handle: Pointer,
    safety: i32,
    info: Handle,
    user_data: Pointer,
    function: Option<MPI_T_event_cb_function>,
) -> Result {
    let (registration, level) = (registration(handle)?, level(safety)?);
    let (handle, user_data) = (handle.addr(), user_data.expose_provenance());
    check_hints(info)?;
    let callback = |function: MPI_T_event_cb_function| -> Callback {
        registration.user_data.store(user_data, Relaxed);
        Arc::new(move |instance, level| {
            let lent = new_handle();
            if with_handles(|handles| Ok(handles.instances.insert(lent, instance))).is_ok() {
                // SAFETY: the function is the user's.
                unsafe { function(lent, handle, number(level), user_data) };
                with_handles(|handles| Ok(handles.instances.remove(&lent))).ok();
            }
        })
    };
    registration.listener.set_callback(level, function.map(callback));
    Ok(())
}

pub fn set_dropped(handle: Pointer, function: Option<MPI_T_event_dropped_cb_function>) -> Result {
    let (Registration { listener, user_data }, handle) = (registration(handle)?, handle.addr());
    listener.set_dropped(function.map(|function| -> Dropped {
        // SAFETY: the function is the user's.
        Arc::new(move |count, level| unsafe {
            function(count, handle, 0, number(level), user_data.load(Relaxed))
        })
    }));
    Ok(())
}

pub fn set_hints(handle: Pointer, safety: i32, info: Handle) -> Result {
    registration(handle).and(level(safety)).and(check_hints(info))
}

pub fn hints(handle: Pointer, safety: i32, place: Pointer) -> Result {
    registration(handle).and(level(safety)).and_then(|_| offer_hints(place))
}

pub fn instance(handle: Pointer) -> Result<Instance> {
    with_handles(|handles| {
        handles.instances.get(&handle.addr()).copied().ok_or(abi::MPI_T_ERR_INVALID_HANDLE)
    })
}
