//! Keyvals: the numbered keys under which users store attributes, with their callbacks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::base::error::check_callback;
use crate::object::attr::{Attributes, Key};
use crate::object::errhandler::Owner;
use crate::{Result, ensure, error};

/// The numbers of the user's keyvals. An ABI's predefined keyvals must lie outside them.
const NUMBERS: Range<i32> = 0x1_0000..0x2000_0000;

/// A user's copy callback. It takes the object's handle, the keyval and the attribute, and returns an error code
/// and the duplicate's attribute, if it gets one.
pub type CopyFn = Box<dyn Fn(u32, i32, usize) -> (i32, Option<usize>) + Send + Sync>;
/// A user's delete callback. It takes the object's handle, the keyval and the attribute, and returns an error code.
pub type DeleteFn = Box<dyn Fn(u32, i32, usize) -> i32 + Send + Sync>;

/// What the duplicate of an object gets under a keyval.
pub enum OnCopy {
    /// No attribute: `MPI_COMM_NULL_COPY_FN` and its relatives.
    Omit,
    /// The same value: `MPI_COMM_DUP_FN` and its relatives.
    Duplicate,
    /// What the user's callback returns.
    Call(CopyFn),
}

struct Keyval {
    number: i32,
    owner: Owner,
    on_copy: OnCopy,
    on_delete: Option<DeleteFn>,
}

/// Each keyval by number, with the user's reference until that is freed. A freed keyval keeps its number while
/// attributes use it.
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
        match &self.on_copy {
            OnCopy::Omit => Ok(None),
            OnCopy::Duplicate => Ok(Some(value)),
            OnCopy::Call(callback) => {
                let (code, copy) = callback(owner, self.number, value);
                check_callback(code, "attribute's copy callback").map(|()| copy)
            }
        }
    }

    fn delete(&self, owner: u32, value: usize) -> Result<()> {
        let Some(callback) = &self.on_delete else { return Ok(()) };
        check_callback(callback(owner, self.number, value), "attribute's delete callback")
    }
}

/// `MPI_Comm_create_keyval` and its relatives. No number is given out twice.
pub fn create(owner: Owner, on_copy: OnCopy, on_delete: Option<DeleteFn>) -> Result<i32> {
    static NEXT: AtomicI32 = AtomicI32::new(NUMBERS.start);
    let number =
        NEXT.fetch_update(Relaxed, Relaxed, |next| NUMBERS.contains(&next).then_some(next + 1)).map_err(
            |_| error!(NoMem, "the program has created {} attribute keys, which is the limit", NUMBERS.len()),
        )?;
    let keyval = Arc::new(Keyval { number, owner, on_copy, on_delete });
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

/// `MPI_Comm_free_keyval` and its relatives.
pub fn free(owner: Owner, keyval: i32) -> Result<()> {
    // Dropping the last reference takes the lock, so `found` must outlive the guard on the next line.
    let found = find(owner, keyval)?;
    keyvals().entry(found.number).and_modify(|entry| entry.1 = None);
    Ok(())
}

/// `MPI_Comm_set_attr` and its relatives, on the attributes of an object of the kind `owner`.
pub fn set_attr(owner: Owner, attributes: &Attributes, keyval: i32, value: usize) -> Result<()> {
    attributes.set(find(owner, keyval)?, value)
}

/// `MPI_Comm_get_attr` and its relatives, for a keyval of the user's.
pub fn get_attr(owner: Owner, attributes: &Attributes, keyval: i32) -> Result<Option<usize>> {
    Ok(attributes.get(&*find(owner, keyval)?))
}

/// `MPI_Comm_delete_attr` and its relatives.
pub fn delete_attr(owner: Owner, attributes: &Attributes, keyval: i32) -> Result<()> {
    attributes.delete(&*find(owner, keyval)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    #[test]
    fn a_freed_keyval_lasts_as_long_as_its_attributes() {
        let (attributes, keyval) = (Attributes::default(), create(Owner::Comm, OnCopy::Omit, None).unwrap());
        set_attr(Owner::Comm, &attributes, keyval, 7).unwrap();
        assert_eq!(get_attr(Owner::Win, &attributes, keyval).unwrap_err().class(), Class::Keyval);
        free(Owner::Comm, keyval).unwrap();
        assert_eq!(get_attr(Owner::Comm, &attributes, keyval).unwrap(), Some(7));
        delete_attr(Owner::Comm, &attributes, keyval).unwrap();
        assert_eq!(get_attr(Owner::Comm, &attributes, keyval).unwrap_err().class(), Class::Keyval);
    }

    #[test]
    fn a_duplicate_gets_what_each_keyval_says() {
        let (original, duplicate) = (Attributes::default(), Attributes::default());
        let doubled = OnCopy::Call(Box::new(|_, _, value| (0, Some(2 * value))));
        let keyvals =
            [OnCopy::Omit, OnCopy::Duplicate, doubled].map(|it| create(Owner::Type, it, None).unwrap());
        keyvals.iter().for_each(|&keyval| set_attr(Owner::Type, &original, keyval, 7).unwrap());
        original.copy_to(&duplicate).unwrap();
        let copies = keyvals.map(|keyval| get_attr(Owner::Type, &duplicate, keyval).unwrap());
        assert_eq!(copies, [None, Some(7), Some(14)]);
    }

    #[test]
    fn a_failed_delete_callback_keeps_the_attribute_and_its_own_code() {
        let attributes = Attributes::default();
        let keyval = create(Owner::Comm, OnCopy::Omit, Some(Box::new(|_, _, _| 42))).unwrap();
        set_attr(Owner::Comm, &attributes, keyval, 7).unwrap();
        assert_eq!(set_attr(Owner::Comm, &attributes, keyval, 8).unwrap_err().user_code(), Some(42));
        assert_eq!(get_attr(Owner::Comm, &attributes, keyval).unwrap(), Some(7));
    }
}
