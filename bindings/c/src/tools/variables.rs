//! Control and performance variables.

use rmpi_rt::tools::mpi_t::queries::{self, PvarClass, Scope};
use rmpi_rt::tools::mpi_t::{CvarValue, ToolError};

use super::{Result, TOOLS, get, get_name, put, put_description, put_optional, verbosity_number};
use crate::kind::Pointer;
use crate::{abi, kind};

const NULL: usize = 0;

/// In the order of [`PvarClass`].
const CLASSES: [(i32, PvarClass); 3] = [
    (abi::MPI_T_PVAR_CLASS_LEVEL, PvarClass::Level),
    (abi::MPI_T_PVAR_CLASS_COUNTER, PvarClass::Counter),
    (abi::MPI_T_PVAR_CLASS_AGGREGATE, PvarClass::Aggregate),
];

/// Writes the outputs of a new handle. Every variable has one element.
fn put_handle(output: Pointer, count: Pointer) -> impl FnOnce(usize) -> Result {
    move |handle| put(count, 1).and_then(|()| put(output, handle))
}

/// A handle, or `None` for `MPI_T_PVAR_ALL_HANDLES`.
pub fn one_or_all(handle: Pointer) -> Option<usize> {
    Some(handle.addr()).filter(|&handle| handle != abi::ALL_HANDLES)
}

pub fn cvar_info(
    index: i32,
    name: Pointer,
    name_len: Pointer,
    verbosity: Pointer,
    datatype: Pointer,
    enumtype: Pointer,
    desc: Pointer,
    desc_len: Pointer,
    bind: Pointer,
    scope: Pointer,
) -> Result {
    let info = queries::cvar_info(index)?;
    put_description(info.metadata, name, name_len, desc, desc_len);
    put_optional(verbosity, verbosity_number(info.verbosity));
    put_optional(
        datatype,
        kind::handle(info.enumeration.map_or(abi::MPI_UNSIGNED_LONG_LONG, |_| abi::MPI_INT)),
    );
    put_optional(enumtype, info.enumeration.unwrap_or(NULL));
    put_optional(bind, abi::MPI_T_BIND_NO_OBJECT);
    let number = match info.scope {
        Scope::Readonly => abi::MPI_T_SCOPE_READONLY,
        Scope::Constant => abi::MPI_T_SCOPE_CONSTANT,
        Scope::Local => abi::MPI_T_SCOPE_LOCAL,
    };
    put_optional(scope, number);
    Ok(())
}

pub fn cvar_alloc(index: i32, handle: Pointer, count: Pointer) -> Result {
    TOOLS.cvar_alloc(index, put_handle(handle, count))
}

pub fn cvar_free(handle: Pointer) -> Result {
    TOOLS.cvar_free(get(handle)?)?;
    put(handle, NULL)
}

pub fn cvar_read(handle: Pointer, buffer: Pointer) -> Result {
    match TOOLS.cvar_read(handle.addr())? {
        CvarValue::Item(item) => put(buffer, item),
        CvarValue::Number(number) => put(buffer, number),
    }
}

pub fn pvar_index(name: Pointer, class: i32, index: Pointer) -> Result {
    let class = CLASSES.iter().find(|row| row.0 == class).map(|row| row.1);
    put(index, queries::find_pvar(get_name(name)?, class)?)
}

pub fn pvar_info(
    index: i32,
    name: Pointer,
    name_len: Pointer,
    verbosity: Pointer,
    var_class: Pointer,
    datatype: Pointer,
    enumtype: Pointer,
    desc: Pointer,
    desc_len: Pointer,
    bind: Pointer,
    readonly: Pointer,
    continuous: Pointer,
    atomic: Pointer,
) -> Result {
    let info = queries::pvar_info(index)?;
    put_description(info.metadata, name, name_len, desc, desc_len);
    put_optional(verbosity, verbosity_number(info.verbosity));
    put_optional(var_class, CLASSES[info.class as usize].0);
    put_optional(datatype, kind::handle(abi::MPI_UNSIGNED_LONG_LONG));
    put_optional(enumtype, NULL);
    put_optional(bind, abi::MPI_T_BIND_NO_OBJECT);
    put_optional(readonly, i32::from(info.readonly));
    put_optional(continuous, i32::from(info.continuous));
    put_optional(atomic, i32::from(info.atomic));
    Ok(())
}

pub fn session_free(session: Pointer) -> Result {
    TOOLS.session_free(get(session)?)?;
    put(session, NULL)
}

pub fn pvar_alloc(session: Pointer, index: i32, handle: Pointer, count: Pointer) -> Result {
    TOOLS.pvar_alloc(session.addr(), index, put_handle(handle, count))
}

pub fn pvar_free(session: Pointer, handle: Pointer) -> Result {
    TOOLS.pvar_free(session.addr(), || get(handle))?;
    put(handle, NULL)
}

pub fn pvar_readreset(session: Pointer, handle: Pointer, buffer: Pointer) -> Result {
    // The value must not be reset if there is nowhere to put it.
    if buffer.is_null() {
        return Err(ToolError::Invalid);
    }
    put(buffer, TOOLS.pvar_replace(session.addr(), handle.addr(), || Ok(0))?)
}
