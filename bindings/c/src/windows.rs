//! The chapter on one-sided communication.

use rmpi_datatype::Operator;
use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::object::errhandler::Owner;
use rmpi_rt::rma::{Flavor, LockType, Target, Win};
use rmpi_rt::{Rank, Result, ensure, error};

use crate::kind::{Address, Data, Held, Place, Pointer};
use crate::objects::{Datatype, Op};
use crate::{abi, attributes, errors};

entry_points!("windows");

const FOR_POST: i32 = abi::MPI_MODE_NOSTORE | abi::MPI_MODE_NOPUT;
const FOR_FENCE: i32 = FOR_POST | abi::MPI_MODE_NOPRECEDE | abi::MPI_MODE_NOSUCCEED;

/// A target may have to do arithmetic on long doubles before it has named any operator itself.
fn exposed(create: impl FnOnce() -> Result<Win>) -> Result<Win> {
    rmpi_rt::object::op::supply_wide_floats(crate::operators::wide_floats);
    create()
}

fn with_base(allocate: impl FnOnce() -> Result<Win>) -> Result<(Pointer, Win)> {
    exposed(allocate).map(|win| (win.local().base, win))
}

fn free(win: Held<Win>) -> Result<()> {
    Win::free(&win)?;
    win.release();
    Ok(())
}

/// Every window has the predefined attributes. All but the base are pointers to their values.
fn get_attribute(win: &Win, keyval: i32, value: Place<Pointer>) -> Result<bool> {
    let int = |value: &i32| std::ptr::from_ref(value).cast_mut().cast();
    let pointer = match keyval {
        abi::MPI_WIN_BASE => win.local().base,
        abi::MPI_WIN_SIZE => (&raw const win.local().size).cast_mut().cast(),
        abi::MPI_WIN_DISP_UNIT => int(win.unit_as_int()),
        abi::MPI_WIN_MODEL => int(&abi::MPI_WIN_UNIFIED),
        abi::MPI_WIN_CREATE_FLAVOR => int(match win.flavor() {
            Flavor::Create => &abi::MPI_WIN_FLAVOR_CREATE,
            Flavor::Allocate => &abi::MPI_WIN_FLAVOR_ALLOCATE,
            Flavor::Dynamic => &abi::MPI_WIN_FLAVOR_DYNAMIC,
            Flavor::Shared => &abi::MPI_WIN_FLAVOR_SHARED,
        }),
        _ => return attributes::get(Owner::Win, &win.attributes, keyval, value),
    };
    value.set(pointer).map(|()| true)
}

#[inline(always)]
fn target(rank: Rank, disp: isize, count: usize, datatype: &Datatype) -> Target<'_> {
    Target { rank, disp, count, datatype }
}

unsafe fn accumulate(origin: Data, target: Target, op: &Op, win: &Win) -> Result<()> {
    // SAFETY: the caller vouches for its buffer.
    unsafe { win.accumulate((&origin.buffer()?, origin.datatype()?), target, op) }
}

unsafe fn get_accumulate(origin: Data, result: &Buffer, target: Target, op: &Op, win: &Win) -> Result<()> {
    let (origin, datatype) = match op.operator() {
        Some(Operator::NoOp) => (Buffer::EMPTY, target.datatype),
        _ => (origin.buffer()?, &**origin.datatype()?),
    };
    // SAFETY: the caller vouches for its buffers.
    unsafe { win.get_accumulate((&origin, datatype), result, target, op) }
}

/// The address of one value, which may be anything if the target is `MPI_PROC_NULL`.
#[inline(always)]
fn value(address: Address, datatype: &Datatype, rank: Rank) -> Result<Pointer> {
    address.checked((rank != Rank::NULL).into(), datatype)
}

#[inline(always)]
unsafe fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: &Datatype,
    rank: Rank,
    disp: isize,
    op: &Op,
    win: &Win,
) -> Result<()> {
    let origin =
        if op.operator() == Some(Operator::NoOp) { origin.pointer() } else { value(origin, datatype, rank)? };
    // SAFETY: the caller vouches for its buffers.
    unsafe { win.fetch_and_op((origin, value(result, datatype, rank)?), datatype, (rank, disp), op) }
}

unsafe fn compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: &Datatype,
    rank: Rank,
    disp: isize,
    win: &Win,
) -> Result<()> {
    let [origin, compare, result] = [origin, compare, result].map(|address| value(address, datatype, rank));
    // SAFETY: the caller vouches for its buffers.
    unsafe { win.compare_and_swap((origin?, compare?, result?), datatype, (rank, disp)) }
}

/// Whether `wanted` is among the assertions, all of which must be `allowed`.
fn asserted(assert: i32, allowed: i32, wanted: i32) -> Result<bool> {
    let foreign = assert & !allowed;
    ensure!(
        foreign == 0,
        Assert,
        "assert is {assert}, and its bits {foreign:#x} are no assertion of this call"
    );
    Ok(assert & wanted != 0)
}

/// Whether `MPI_MODE_NOCHECK` is asserted, in a call that also allows `others`.
fn unchecked(assert: i32, others: i32) -> Result<bool> {
    asserted(assert, others | abi::MPI_MODE_NOCHECK, abi::MPI_MODE_NOCHECK)
}

fn lock_kind(lock_type: i32) -> Result<LockType> {
    match lock_type {
        abi::MPI_LOCK_SHARED => Ok(LockType::Shared),
        abi::MPI_LOCK_EXCLUSIVE => Ok(LockType::Exclusive),
        _ => Err(error!(Locktype, "lock_type is {lock_type}, not MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")),
    }
}
