//! Control and performance variables.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_rt::tools::mpi_t::{CVARS, Cvar, PVARS, Pvar, PvarHandle};

use super::{ALL_HANDLES, FIRST_ENUM, Result, at, describe, find, get, new_handle, offer, put, with_handles};
use crate::abi::{self, Handle};
use crate::kind::Pointer;

const NULL: usize = 0;

pub fn control_info(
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
    let (metadata, setting) = at(CVARS, index)?;
    describe(metadata, name, name_len, desc, desc_len);
    let (level, kind, enumeration) = match setting {
        Cvar::Choice(..) => (abi::MPI_T_VERBOSITY_USER_BASIC, abi::MPI_INT, FIRST_ENUM + index as usize),
        _ => (abi::MPI_T_VERBOSITY_TUNER_BASIC, abi::MPI_UNSIGNED_LONG_LONG, NULL),
    };
    offer(verbosity, level);
    offer(datatype, kind as Handle);
    offer(enumtype, enumeration);
    offer(bind, abi::MPI_T_BIND_NO_OBJECT);
    let reach = match setting {
        Cvar::Choice(..) => abi::MPI_T_SCOPE_READONLY,
        Cvar::Constant(_) => abi::MPI_T_SCOPE_CONSTANT,
        Cvar::Adjustable(..) => abi::MPI_T_SCOPE_LOCAL,
    };
    offer(scope, reach);
    Ok(())
}

pub fn open_control(index: i32, place: Pointer, count: Pointer) -> Result {
    let (setting, handle) = (&at(CVARS, index)?.1, new_handle());
    put(count, 1).and_then(|()| put(place, handle))?;
    with_handles(|handles| Ok(handles.controls.insert(handle, setting))).map(drop)
}

pub fn close_control(place: Pointer) -> Result {
    with_handles(|handles| handles.controls.remove(&get(place)?).ok_or(abi::MPI_T_ERR_INVALID_HANDLE))?;
    put(place, NULL)
}

fn control(handle: Pointer) -> Result<&'static Cvar> {
    with_handles(|handles| handles.controls.get(&handle.addr()).copied().ok_or(abi::MPI_T_ERR_INVALID_HANDLE))
}

pub fn read_control(handle: Pointer, buffer: Pointer) -> Result {
    let setting = control(handle)?;
    let value = setting.get().ok_or(abi::MPI_T_ERR_INVALID)?;
    if matches!(setting, Cvar::Choice(..)) { put(buffer, value as i32) } else { put(buffer, value) }
}

pub fn write_control(handle: Pointer, buffer: Pointer) -> Result {
    let Cvar::Adjustable(place, limit) = control(handle)? else {
        return Err(abi::MPI_T_ERR_CVAR_SET_NEVER);
    };
    let value = get(buffer)?;
    (1..=*limit).contains(&value).then(|| place.store(value, Relaxed)).ok_or(abi::MPI_T_ERR_INVALID)
}

fn class(pvar: &Pvar) -> i32 {
    match pvar {
        Pvar::Level(_) => abi::MPI_T_PVAR_CLASS_LEVEL,
        Pvar::Counter(_) => abi::MPI_T_PVAR_CLASS_COUNTER,
        Pvar::Aggregate(_) => abi::MPI_T_PVAR_CLASS_AGGREGATE,
    }
}

pub fn find_measure(name: Pointer, wanted: i32, place: Pointer) -> Result {
    let index = find(super::measures(), name)?;
    if class(&at(PVARS, index)?.1) == wanted { put(place, index) } else { Err(abi::MPI_T_ERR_INVALID_NAME) }
}

pub fn measure_info(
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
    let (metadata, pvar) = at(PVARS, index)?;
    describe(metadata, name, name_len, desc, desc_len);
    offer(verbosity, abi::MPI_T_VERBOSITY_USER_BASIC);
    offer(var_class, class(pvar));
    offer(datatype, abi::MPI_UNSIGNED_LONG_LONG as Handle);
    offer(enumtype, NULL);
    offer(bind, abi::MPI_T_BIND_NO_OBJECT);
    let is_sum = PvarHandle::new(pvar).is_sum();
    offer(readonly, i32::from(!is_sum));
    offer(continuous, i32::from(!is_sum));
    offer(atomic, i32::from(is_sum));
    Ok(())
}

pub fn open_session(place: Pointer) -> Result {
    let handle = new_handle();
    put(place, handle)?;
    with_handles(|handles| Ok(handles.sessions.insert(handle, BTreeMap::new()))).map(drop)
}

pub fn close_session(place: Pointer) -> Result {
    with_handles(|handles| handles.sessions.remove(&get(place)?).ok_or(abi::MPI_T_ERR_INVALID_SESSION))?;
    put(place, NULL)
}

fn in_session(session: Pointer, work: impl FnOnce(&mut BTreeMap<usize, PvarHandle>) -> Result) -> Result {
    with_handles(|handles| {
        work(handles.sessions.get_mut(&session.addr()).ok_or(abi::MPI_T_ERR_INVALID_SESSION)?)
    })
}

fn with_pvar_handle(
    session: Pointer,
    handle: Pointer,
    work: impl FnOnce(&mut PvarHandle) -> Result,
) -> Result {
    in_session(session, |gauges| work(gauges.get_mut(&handle.addr()).ok_or(abi::MPI_T_ERR_INVALID_HANDLE)?))
}

/// Changes one sum, or all of a session's. `refusal` is the error for a level.
fn with_sums(session: Pointer, handle: Pointer, refusal: i32, work: impl Fn(&mut PvarHandle)) -> Result {
    if handle.addr() != ALL_HANDLES {
        return with_pvar_handle(session, handle, |pvar_handle| {
            pvar_handle.is_sum().then(|| work(pvar_handle)).ok_or(refusal)
        });
    }
    in_session(session, |gauges| {
        gauges.values_mut().filter(|pvar_handle| pvar_handle.is_sum()).for_each(work);
        Ok(())
    })
}

pub fn open_gauge(session: Pointer, index: i32, place: Pointer, count: Pointer) -> Result {
    let handle = new_handle();
    in_session(session, |gauges| {
        let pvar_handle = PvarHandle::new(&at(PVARS, index)?.1);
        put(count, 1).and_then(|()| put(place, handle))?;
        gauges.insert(handle, pvar_handle);
        Ok(())
    })
}

pub fn close_gauge(session: Pointer, place: Pointer) -> Result {
    in_session(session, |gauges| {
        gauges.remove(&get(place)?).ok_or(abi::MPI_T_ERR_INVALID_HANDLE)?;
        put(place, NULL)
    })
}

pub fn run_gauges(session: Pointer, handle: Pointer, running: bool) -> Result {
    with_sums(session, handle, abi::MPI_T_ERR_PVAR_NO_STARTSTOP, |pvar_handle| pvar_handle.run(running))
}

pub fn reset_gauges(session: Pointer, handle: Pointer) -> Result {
    with_sums(session, handle, abi::MPI_T_ERR_PVAR_NO_WRITE, |pvar_handle| _ = pvar_handle.replace(0))
}

pub fn read_gauge(session: Pointer, handle: Pointer, buffer: Pointer) -> Result {
    with_pvar_handle(session, handle, |pvar_handle| put(buffer, pvar_handle.read()))
}

fn replace(pvar_handle: &mut PvarHandle, value: u64) -> Result<u64> {
    pvar_handle.is_sum().then(|| pvar_handle.replace(value)).ok_or(abi::MPI_T_ERR_PVAR_NO_WRITE)
}

pub fn take_gauge(session: Pointer, handle: Pointer, buffer: Pointer) -> Result {
    if buffer.is_null() {
        return Err(abi::MPI_T_ERR_INVALID);
    }
    with_pvar_handle(session, handle, |pvar_handle| put(buffer, replace(pvar_handle, 0)?))
}

pub fn write_gauge(session: Pointer, handle: Pointer, buffer: Pointer) -> Result {
    with_pvar_handle(session, handle, |pvar_handle| replace(pvar_handle, get(buffer)?).map(drop))
}
