//! The chapter on one-sided communication.

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::object::errhandler::Owner;
use rmpi_rt::object::keyval;
use rmpi_rt::rma::arguments::{atomic_count, reads_origin};
use rmpi_rt::rma::assertions::AssertionBits;
use rmpi_rt::rma::{Flavor, LockType, Target, Win};
use rmpi_rt::{Rank, Result, error};

use crate::kind::{Address, Data, InOut, Pointer};
use crate::objects::{Datatype, Op};
use crate::{abi, attributes, errors};

entry_points!("windows");

const ASSERTIONS: AssertionBits = AssertionBits {
    nocheck: abi::MPI_MODE_NOCHECK,
    nostore: abi::MPI_MODE_NOSTORE,
    noput: abi::MPI_MODE_NOPUT,
    noprecede: abi::MPI_MODE_NOPRECEDE,
    nosucceed: abi::MPI_MODE_NOSUCCEED,
};

/// A target may have to do arithmetic on long doubles before it has named any operator itself.
fn with_wide_floats(create: impl FnOnce() -> Result<Win>) -> Result<Win> {
    crate::operators::supply_wide_floats();
    create()
}

fn with_base(allocate: impl FnOnce() -> Result<Win>) -> Result<(Pointer, Win)> {
    with_wide_floats(allocate).map(|win| (win.local().base, win))
}

/// C gets each predefined attribute but the base as a pointer to its value.
fn get_attribute(win: &Win, keyval: i32, value: InOut<Pointer>) -> Result<bool> {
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

/// # Safety
/// The origin buffer must stay readable until the operation completes.
unsafe fn accumulate(origin: Data, target: Target, op: &Op, win: &Win) -> Result<()> {
    // SAFETY: MPI requires the program to keep the origin buffer readable until a synchronisation completes this.
    unsafe { win.accumulate((&origin.buffer()?, origin.datatype()?), target, op) }
}

/// # Safety
/// The origin buffer must stay readable, and the result buffer writable, until the operation completes.
unsafe fn get_accumulate(origin: Data, result: &Buffer, target: Target, op: &Op, win: &Win) -> Result<()> {
    let (origin, datatype) = if reads_origin(op) {
        (origin.buffer()?, &**origin.datatype()?)
    } else {
        (Buffer::EMPTY, target.datatype)
    };
    // SAFETY: MPI requires the program to leave both buffers to rmpi until a synchronisation completes this. Under
    // `MPI_NO_OP` the origin is empty.
    unsafe { win.get_accumulate((&origin, datatype), result, target, op) }
}

/// The address of one value, which may be anything if the target is `MPI_PROC_NULL`.
#[inline(always)]
fn value(address: Address, datatype: &Datatype, rank: Rank) -> Result<Pointer> {
    address.checked(atomic_count(rank), datatype)
}

/// # Safety
/// Each address that the call uses must hold one value of `datatype` until the operation completes.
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
    let origin = if reads_origin(op) { value(origin, datatype, rank)? } else { origin.pointer() };
    // SAFETY: MPI requires the program to keep one value at each address until a synchronisation completes this.
    // The origin is unchecked only under `MPI_NO_OP`, where rt does not read it.
    unsafe { win.fetch_and_op((origin, value(result, datatype, rank)?), datatype, (rank, disp), op) }
}

/// # Safety
/// Each of the three addresses must hold one value of `datatype` until the operation completes.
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
    // SAFETY: MPI requires the program to keep `origin` and `compare` readable, and `result` writable, until a
    // synchronisation completes this.
    unsafe { win.compare_and_swap((origin?, compare?, result?), datatype, (rank, disp)) }
}

fn lock_kind(lock_type: i32) -> Result<LockType> {
    match lock_type {
        abi::MPI_LOCK_SHARED => Ok(LockType::Shared),
        abi::MPI_LOCK_EXCLUSIVE => Ok(LockType::Exclusive),
        _ => Err(error!(Locktype, "lock_type is {lock_type}, not MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")),
    }
}
