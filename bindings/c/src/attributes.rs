//! The chapter on attributes and their keys.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rmpi_rt::init::lifecycle;
use rmpi_rt::object::attr::{Attributes, Key};
use rmpi_rt::object::errhandler::Owner;
use rmpi_rt::runtime::process;
use rmpi_rt::{Error, Result, Tag, ensure, error};

use crate::abi::{self, Handle};
use crate::callbacks::{MPI_Copy_function, MPI_Delete_function};
use crate::codes;
use crate::kind::{Place, Pointer};
use crate::objects::Comm;

entry_points!("attributes");

/// The user's keys are numbered from here to the end of the range, clear of either ABI's predefined ones.
const NUMBERS: std::ops::Range<i32> = 0x1_0000..0x2000_0000;
/// `MPI_COMM_DUP_FN` and its relatives in the standard ABI, where they are no functions.
const DUP_FN: usize = 1;

struct Keyval {
    number: i32,
    owner: Owner,
    copy: Option<MPI_Copy_function>,
    delete: Option<MPI_Delete_function>,
    state: usize,
}

/// Each key by number, with the user's hold on it. A freed key keeps its number while attributes use it.
type Keyvals = BTreeMap<i32, (Weak<Keyval>, Option<Arc<Keyval>>)>;

fn keyvals() -> MutexGuard<'static, Keyvals> {
    static KEYVALS: Mutex<Keyvals> = Mutex::new(BTreeMap::new());
    KEYVALS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Keyval {
    fn drop(&mut self) {
        keyvals().remove(&self.number);
    }
}

impl Key for Keyval {
    fn copy(&self, owner: u32, value: usize) -> Result<Option<usize>> {
        let Some(function) = self.copy else { return Ok(None) };
        if function as usize == DUP_FN {
            return Ok(Some(value));
        }
        let (mut copy, mut flag) = (0, 0);
        // SAFETY: the user's function has this signature.
        let code = unsafe { function(owner as Handle, self.number, self.state, value, &mut copy, &mut flag) };
        outcome(code, "attribute's copy callback").map(|()| (flag != 0).then_some(copy))
    }

    fn delete(&self, owner: u32, value: usize) -> Result<()> {
        let Some(function) = self.delete else { return Ok(()) };
        // SAFETY: the user's function has this signature.
        outcome(
            unsafe { function(owner as Handle, self.number, value, self.state) },
            "attribute's delete callback",
        )
    }
}

fn outcome(code: i32, callback: &str) -> Result<()> {
    if code == abi::MPI_SUCCESS { Ok(()) } else { Err(Error::from_callback(code, callback)) }
}

pub fn create(
    owner: Owner,
    copy: Option<MPI_Copy_function>,
    delete: Option<MPI_Delete_function>,
    state: Pointer,
) -> Result<i32> {
    static NEXT: AtomicI32 = AtomicI32::new(NUMBERS.start);
    let number =
        NEXT.fetch_update(Relaxed, Relaxed, |next| NUMBERS.contains(&next).then_some(next + 1)).map_err(
            |_| error!(NoMem, "the program has created {} attribute keys, which is the limit", NUMBERS.len()),
        )?;
    let keyval = Arc::new(Keyval { number, owner, copy, delete, state: state as usize });
    keyvals().insert(number, (Arc::downgrade(&keyval), Some(keyval)));
    Ok(number)
}

fn find(owner: Owner, number: i32) -> Result<Arc<Keyval>> {
    let found = keyvals().get(&number).and_then(|entry| entry.0.upgrade());
    let keyval = found
        .ok_or_else(|| error!(Keyval, "keyval is {number}, which is predefined, freed or never created"))?;
    ensure!(
        keyval.owner == owner,
        Keyval,
        "keyval {number} was created for a {:?}, not a {owner:?}",
        keyval.owner
    );
    Ok(keyval)
}

pub fn free(owner: Owner, keyval: Place<i32>) -> Result<()> {
    // This reference outlives the lock, which dropping the last one takes.
    let found = find(owner, keyval.get()?)?;
    keyvals().entry(found.number).and_modify(|entry| entry.1 = None);
    keyval.set(abi::MPI_KEYVAL_INVALID)
}

pub fn set(owner: Owner, attributes: &Attributes, keyval: i32, value: Pointer) -> Result<()> {
    attributes.set(find(owner, keyval)?, value as usize)
}

pub fn get(owner: Owner, attributes: &Attributes, keyval: i32, value: Place<Pointer>) -> Result<bool> {
    let found = attributes.get(&*find(owner, keyval)?);
    Ok(found.map(|found| value.set(found as Pointer)).transpose()?.is_some())
}

pub fn delete(owner: Owner, attributes: &Attributes, keyval: i32) -> Result<()> {
    attributes.delete(&*find(owner, keyval)?)
}

/// Every communicator has the predefined attributes, each a pointer to an `int`.
fn get_from_comm(comm: &Comm, keyval: i32, value: Place<Pointer>) -> Result<bool> {
    static CELLS: [AtomicI32; 6] = [const { AtomicI32::new(0) }; 6];
    let job = process::get()?.job();
    let (cell, content) = match keyval {
        abi::MPI_TAG_UB => (0, Tag::MAX.0),
        abi::MPI_HOST => (1, abi::MPI_PROC_NULL),
        abi::MPI_IO => (2, abi::MPI_ANY_SOURCE),
        abi::MPI_WTIME_IS_GLOBAL => (3, lifecycle::wtime_is_global()?.into()),
        abi::MPI_APPNUM => (4, job.appnum as i32),
        abi::MPI_UNIVERSE_SIZE => (5, job.universe as i32),
        abi::MPI_LASTUSEDCODE => return value.set(codes::LAST_USED.as_ptr().cast()).map(|()| true),
        _ => return get(Owner::Comm, &comm.attributes, keyval, value),
    };
    CELLS[cell].store(content, Relaxed);
    value.set(CELLS[cell].as_ptr().cast()).map(|()| true)
}
