//! The chapter on attributes and their keys.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rmpi_rt::Result;
use rmpi_rt::init::abi::{AttributeValue, CommAttribute};
use rmpi_rt::object::attr::Attributes;
use rmpi_rt::object::errhandler::Owner;
use rmpi_rt::object::keyval::{self, DeleteFn, OnCopy};

use crate::abi;
use crate::callbacks::{MPI_Copy_function, MPI_Delete_function};
use crate::kind::{InOut, Integer, Pointer, handle};
use crate::objects::{ABI, Comm};

entry_points!("attributes");

/// `MPI_COMM_DUP_FN` and its relatives in the standard ABI, where they are no functions.
const DUP_FN: usize = 1;

const PREDEFINED: &[(i32, CommAttribute)] = &[
    (abi::MPI_TAG_UB, CommAttribute::TagUb),
    (abi::MPI_HOST, CommAttribute::Host),
    (abi::MPI_IO, CommAttribute::Io),
    (abi::MPI_WTIME_IS_GLOBAL, CommAttribute::WtimeIsGlobal),
    (abi::MPI_APPNUM, CommAttribute::Appnum),
    (abi::MPI_UNIVERSE_SIZE, CommAttribute::UniverseSize),
    (abi::MPI_LASTUSEDCODE, CommAttribute::LastUsedCode),
    #[cfg(not(feature = "mpich-abi"))]
    (abi::MPIX_FT, CommAttribute::FaultTolerant),
];

pub fn create(
    owner: Owner,
    copy: Option<MPI_Copy_function>,
    delete: Option<MPI_Delete_function>,
    state: Pointer,
) -> Result<i32> {
    let state = state as usize;
    let on_copy = match copy {
        None => OnCopy::Omit,
        Some(function) if function as usize == DUP_FN => OnCopy::Duplicate,
        Some(function) => OnCopy::Call(Box::new(move |object, keyval, value| {
            let (mut copy, mut flag) = (0, 0);
            // SAFETY: the program registered a function with the signature of a copy callback, whose outputs here
            // are locals.
            let code = unsafe { function(handle(object), keyval, state, value, &mut copy, &mut flag) };
            (code, (flag != 0).then_some(copy))
        })),
    };
    let on_delete = delete.map(|function| -> DeleteFn {
        // SAFETY: the program registered a function with the signature of a delete callback, and supplied both of
        // the pointers that it gets.
        Box::new(move |object, keyval, value| unsafe { function(handle(object), keyval, value, state) })
    });
    keyval::create(owner, on_copy, on_delete)
}

pub fn free(owner: Owner, keyval: InOut<i32>) -> Result<()> {
    keyval::free(owner, keyval.get()?)?;
    keyval.set(abi::MPI_KEYVAL_INVALID)
}

pub fn set(owner: Owner, attributes: &Attributes, keyval: i32, value: Pointer) -> Result<()> {
    keyval::set_attr(owner, attributes, keyval, value as usize)
}

pub fn get(owner: Owner, attributes: &Attributes, keyval: i32, value: InOut<Pointer>) -> Result<bool> {
    let found = keyval::get_attr(owner, attributes, keyval)?;
    Ok(found.map(|found| value.set(found as Pointer)).transpose()?.is_some())
}

/// C gets each predefined attribute as a pointer to an `int`.
fn get_from_comm(comm: &Comm, keyval: i32, value: InOut<Pointer>) -> Result<bool> {
    static CELLS: [AtomicI32; PREDEFINED.len()] = [const { AtomicI32::new(0) }; PREDEFINED.len()];
    let Some(index) = PREDEFINED.iter().position(|row| row.0 == keyval) else {
        rmpi_rt::runtime::process::get()?;
        return get(Owner::Comm, &comm.attributes, keyval, value);
    };
    let stored = |number| {
        CELLS[index].store(number, Relaxed);
        &CELLS[index]
    };
    let cell = match ABI.comm_attribute(PREDEFINED[index].1)? {
        AttributeValue::Int(number) => stored(number),
        AttributeValue::Rank(rank) => stored(rank.widen() as i32),
        AttributeValue::Variable(cell) => cell,
    };
    value.set(cell.as_ptr().cast()).map(|()| true)
}
