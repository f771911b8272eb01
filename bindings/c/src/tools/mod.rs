//! The chapter on the tool interface: its state, its conventions, and its categories and enumerations.
//!
//! Its functions get the caller's pointers as they are. Each is null or points to what the standard says.

#![allow(clippy::too_many_arguments, reason = "the functions have the standard's parameters")]

mod events;
mod variables;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rmpi_rt::tools::mpi_t::{self, CATEGORIES, CVARS, Cvar, EVENTS, Instance, Metadata, PVARS, PvarHandle};

use crate::abi;
use crate::kind::{Pointer, Text, raw_string};

entry_points!("tools");

/// The error is an `MPI_T_ERR_` code.
type Result<T = ()> = std::result::Result<T, i32>;

/// `MPI_T_PVAR_ALL_HANDLES`.
const ALL_HANDLES: usize = 1;
/// Programs built for MPICH read it from the library.
#[cfg(feature = "mpich-abi")]
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = ALL_HANDLES;
/// The enumeration of the first control variable. Those of the others, then those of the events, follow.
const FIRST_ENUM: usize = 0x100;
/// Handles count up from here, and none is used twice.
const FIRST_HANDLE: usize = 0x1000;

/// What each kind of handle names.
#[derive(Default)]
struct Handles {
    controls: BTreeMap<usize, &'static Cvar>,
    sessions: BTreeMap<usize, BTreeMap<usize, PvarHandle>>,
    registrations: BTreeMap<usize, events::Registration>,
    instances: BTreeMap<usize, Instance>,
}

struct State {
    /// Initialisations that have not been finalised.
    users: usize,
    last_handle: usize,
    handles: Option<Handles>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State { users: 0, last_handle: FIRST_HANDLE, handles: None });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// No callback may run inside `work`.
fn with_handles<T>(work: impl FnOnce(&mut Handles) -> Result<T>) -> Result<T> {
    work(state().handles.as_mut().ok_or(abi::MPI_T_ERR_NOT_INITIALIZED)?)
}

fn new_handle() -> usize {
    let mut state = state();
    state.last_handle += 1;
    state.last_handle
}

fn code(result: Result) -> i32 {
    result.err().unwrap_or(abi::MPI_SUCCESS)
}

fn run(body: impl FnOnce() -> Result) -> i32 {
    code(with_handles(|_| Ok(())).and_then(|()| body()))
}

fn init(required: i32, provided: Pointer) -> Result {
    let level = match required {
        abi::MPI_THREAD_MULTIPLE if !mpi_t::admit_threads() => abi::MPI_THREAD_SERIALIZED,
        abi::MPI_THREAD_SINGLE
        | abi::MPI_THREAD_FUNNELED
        | abi::MPI_THREAD_SERIALIZED
        | abi::MPI_THREAD_MULTIPLE => required,
        _ => return Err(abi::MPI_T_ERR_INVALID),
    };
    put(provided, level)?;
    let mut state = state();
    state.users += 1;
    state.handles.get_or_insert_default();
    Ok(())
}

fn finalize() -> Result {
    let mut state = state();
    state.users = state.users.checked_sub(1).ok_or(abi::MPI_T_ERR_NOT_INITIALIZED)?;
    let handles = if state.users == 0 { state.handles.take() } else { None };
    // A registration may run a callback as it ends.
    drop(state);
    drop(handles);
    Ok(())
}

fn get<T>(place: Pointer) -> Result<T> {
    // SAFETY: see the module.
    (!place.is_null()).then(|| unsafe { place.cast::<T>().read_unaligned() }).ok_or(abi::MPI_T_ERR_INVALID)
}

fn put<T>(place: Pointer, value: T) -> Result {
    // SAFETY: see the module.
    let write = || unsafe { place.cast::<T>().write_unaligned(value) };
    (!place.is_null()).then(write).ok_or(abi::MPI_T_ERR_INVALID)
}

/// Writes an output that the caller may do without.
fn offer<T>(place: Pointer, value: T) {
    put(place, value).ok();
}

/// Writes as much of `text` as `len` has room for, and sets `len` to the room that all of it needs.
fn offer_text(place: Pointer, len: Pointer, text: &str) {
    let Ok(room) = get::<i32>(len) else { return };
    // SAFETY: see the module.
    unsafe { Text::new(place, "") }.set(text.as_bytes(), room.max(0) as usize).ok();
    offer(len, text.len() as i32 + 1);
}

fn describe(metadata: &Metadata, name: Pointer, name_len: Pointer, desc: Pointer, desc_len: Pointer) {
    offer_text(name, name_len, metadata.name);
    offer_text(desc, desc_len, metadata.description);
}

fn at<T>(list: &[T], index: i32) -> Result<&T> {
    list.get(index as usize).ok_or(abi::MPI_T_ERR_INVALID_INDEX)
}

trait MetadataList: Iterator<Item = &'static Metadata> {}
impl<T: Iterator<Item = &'static Metadata>> MetadataList for T {}

fn categories() -> impl MetadataList {
    CATEGORIES.iter()
}

fn controls() -> impl MetadataList {
    CVARS.iter().map(|row| &row.0)
}

fn measures() -> impl MetadataList {
    PVARS.iter().map(|row| &row.0)
}

fn event_labels() -> impl MetadataList {
    EVENTS.iter().map(|event| &event.metadata)
}

fn find(mut list: impl MetadataList, name: Pointer) -> Result<i32> {
    // SAFETY: see the module.
    let name = unsafe { raw_string(name, "") }.or(Err(abi::MPI_T_ERR_INVALID))?;
    let index = list.position(|metadata| metadata.name.as_bytes() == name);
    index.map(|index| index as i32).ok_or(abi::MPI_T_ERR_INVALID_NAME)
}

fn members(list: impl MetadataList, category: i32) -> Result<Vec<i32>> {
    at(CATEGORIES, category)?;
    Ok((0..).zip(list).filter(|row| row.1.category == category as usize).map(|row| row.0).collect())
}

fn list(list: impl MetadataList, category: i32, len: i32, indices: Pointer) -> Result {
    let mut rows = members(list, category)?.into_iter().take(len.max(0) as usize).enumerate();
    rows.try_for_each(|(place, index)| put(indices.wrapping_add(place * size_of::<i32>()), index))
}

fn category_info(
    index: i32,
    name: Pointer,
    name_len: Pointer,
    desc: Pointer,
    desc_len: Pointer,
    cvars: Pointer,
    pvars: Pointer,
    subcategories: Pointer,
) -> Result {
    describe(at(CATEGORIES, index)?, name, name_len, desc, desc_len);
    offer(cvars, members(controls(), index)?.len() as i32);
    offer(pvars, members(measures(), index)?.len() as i32);
    offer(subcategories, 0);
    Ok(())
}

/// The name and the items of an enumeration. An item's value is its place.
fn enumeration(handle: Pointer) -> Result<(&'static str, &'static [&'static str])> {
    let index = handle.addr().wrapping_sub(FIRST_ENUM);
    let found = match CVARS.get(index) {
        Some((metadata, Cvar::Choice(words, _))) => Some((metadata.name, *words)),
        Some(_) => None,
        None => EVENTS.get(index - CVARS.len()).map(|event| (event.metadata.name, &event.elements[..])),
    };
    found.ok_or(abi::MPI_T_ERR_INVALID_HANDLE)
}

fn enum_info(handle: Pointer, count: Pointer, name: Pointer, name_len: Pointer) -> Result {
    let (title, items) = enumeration(handle)?;
    offer(count, items.len() as i32);
    offer_text(name, name_len, title);
    Ok(())
}

fn enum_item(handle: Pointer, index: i32, value: Pointer, name: Pointer, name_len: Pointer) -> Result {
    offer_text(name, name_len, at(enumeration(handle)?.1, index)?);
    offer(value, index);
    Ok(())
}
