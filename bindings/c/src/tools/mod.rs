//! The chapter on the tool interface: its conventions for pointers and strings, its categories and enumerations.
//!
//! Its functions get the program's pointers unchecked, since `MPI_T` has error codes of its own. They pass the
//! helpers here only those pointers, or elements of those arrays, and name the type that `mpi.h` declares.

#![allow(clippy::too_many_arguments, reason = "the functions have the standard's parameters")]

mod events;
mod variables;

use rmpi_rt::tools::mpi_t::queries::{self, List, SOURCES, Verbosity, at};
use rmpi_rt::tools::mpi_t::{self, CATEGORIES, Metadata, ToolError, ToolInterface, ToolResult as Result};

use crate::kind::{Pointer, Text, raw_string};
use crate::objects::CODES;
use crate::{abi, environment};

entry_points!("tools");

static TOOLS: ToolInterface = ToolInterface::new();

fn code(result: Result) -> i32 {
    result.map_or_else(|error| error.code(&CODES), |()| abi::MPI_SUCCESS)
}

fn run(body: impl FnOnce() -> Result) -> i32 {
    code(TOOLS.ensure_initialized().and_then(|()| body()))
}

fn init(required: i32, provided: Pointer) -> Result {
    let required = environment::level_from(required).ok_or(ToolError::Invalid)?;
    TOOLS.init(required, |level| put(provided, environment::level_number(level)))
}

fn get<T>(pointer: Pointer) -> Result<T> {
    // SAFETY: the pointer is not null, so MPI requires the program to have a `T` there, the type in `mpi.h`.
    (!pointer.is_null()).then(|| unsafe { pointer.cast::<T>().read_unaligned() }).ok_or(ToolError::Invalid)
}

fn put<T>(pointer: Pointer, value: T) -> Result {
    // SAFETY: it runs only for a pointer that is not null, where MPI requires the program to have room for a `T`.
    let write = || unsafe { pointer.cast::<T>().write_unaligned(value) };
    (!pointer.is_null()).then(write).ok_or(ToolError::Invalid)
}

/// Writes an output for which the program may pass a null pointer.
fn put_optional<T>(pointer: Pointer, value: T) {
    put(pointer, value).ok();
}

/// Writes as much of `text` as `len` has room for, and sets `len` to the room that all of it needs.
fn put_text(pointer: Pointer, len: Pointer, text: &str) {
    let Ok(room) = get::<i32>(len) else { return };
    // SAFETY: MPI requires the program's string to be null or to have the `room` bytes that it has stated.
    unsafe { Text::new(pointer, "") }.set(text.as_bytes(), room.max(0) as usize).ok();
    put_optional(len, text.len() as i32 + 1);
}

fn put_description(metadata: &Metadata, name: Pointer, name_len: Pointer, desc: Pointer, desc_len: Pointer) {
    put_text(name, name_len, metadata.name);
    put_text(desc, desc_len, metadata.description);
}

fn verbosity_number(verbosity: Verbosity) -> i32 {
    match verbosity {
        Verbosity::UserBasic => abi::MPI_T_VERBOSITY_USER_BASIC,
        Verbosity::TunerBasic => abi::MPI_T_VERBOSITY_TUNER_BASIC,
    }
}

fn get_name<'call>(name: Pointer) -> Result<&'call [u8]> {
    // SAFETY: MPI requires the program's `name` to be a C string for the call, and a null one is refused.
    unsafe { raw_string(name, "") }.or(Err(ToolError::Invalid))
}

fn get_index(list: List, name: Pointer, index: Pointer) -> Result {
    put(index, list.find(get_name(name)?)?)
}

fn category_members(list: List, category: i32, len: i32, indices: Pointer) -> Result {
    let mut members = list.in_category(category)?.into_iter().take(len.max(0) as usize).enumerate();
    members.try_for_each(|(nth, index)| put(indices.wrapping_add(nth * size_of::<i32>()), index))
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
    put_description(at(CATEGORIES, index)?, name, name_len, desc, desc_len);
    for (count, list) in [(cvars, List::Cvars), (pvars, List::Pvars), (subcategories, List::Categories)] {
        put_optional(count, list.in_category(index)?.len() as i32);
    }
    Ok(())
}

fn enum_info(handle: Pointer, count: Pointer, name: Pointer, name_len: Pointer) -> Result {
    let (title, items) = queries::enumeration(handle.addr())?;
    put_optional(count, items.len() as i32);
    put_text(name, name_len, title);
    Ok(())
}

fn enum_item(handle: Pointer, index: i32, value: Pointer, name: Pointer, name_len: Pointer) -> Result {
    put_text(name, name_len, at(queries::enumeration(handle.addr())?.1, index)?);
    put_optional(value, index);
    Ok(())
}
