//! The rules under an invented ABI, with no binding.

use std::sync::{Arc, Mutex};

use super::*;
use crate::base::error_codes::tests::codes;
use crate::base::handle::INDEX_BITS;
use crate::object::errhandler::{Errhandler, Owner};
use crate::object::group::Group;
use crate::object::keyval::{self, OnCopy};
use crate::object::types::{self, Type};
use crate::{Class, comm, error};

const NULL: u32 = 1;

const fn handles<T: Object>(constants: &'static [(&'static str, u32)]) -> Handles<T> {
    Handles::new(HandleValues { null: NULL, prefix: 1 << INDEX_BITS, constants }, || ())
}

fn get<T: Object>(handles: &Handles<T>, handle: u32) -> Result<Arc<T>> {
    // SAFETY: each test has its own table and one thread, which frees nothing before the clone is made.
    unsafe { handles.get(handle.into(), "it") }.cloned()
}

#[test]
fn an_empty_group_has_the_predefined_handle_which_may_be_freed() {
    let groups = handles::<Group>(&[("MPI_GROUP_NULL", NULL), ("MPI_GROUP_EMPTY", 2)]);
    assert_eq!(groups.register(Arc::default()).unwrap(), 2);
    groups.free(2, &get(&groups, 2).unwrap()).unwrap();
    assert_eq!(get(&groups, 2).unwrap().size(), 0);
    let error = get(&groups, NULL).err().unwrap();
    assert_eq!(error.to_string(), "it is MPI_GROUP_NULL, which is no usable group");
}

#[test]
fn only_the_last_free_deletes_attributes_and_a_predefined_type_is_never_freed() {
    let datatypes = handles::<Type>(&[("MPI_BYTE", 2)]);
    assert_eq!(datatypes.register(types::byte().clone()).unwrap(), 2);
    assert_eq!(datatypes.free(2, types::byte()).unwrap_err().class(), Class::Type);

    static DELETED_FROM: Mutex<Vec<u32>> = Mutex::new(Vec::new());
    let on_delete = |owner, _, _| {
        DELETED_FROM.lock().unwrap().push(owner);
        0
    };
    let keyval = keyval::create(Owner::Type, OnCopy::Omit, Some(Box::new(on_delete))).unwrap();
    let copy = types::byte().dup().unwrap();
    keyval::set_attr(Owner::Type, &copy.attributes, keyval, 0).unwrap();
    let [first, second] = [(); 2].map(|()| datatypes.register(copy.clone()).unwrap());
    datatypes.free(first, &copy).unwrap();
    assert!(DELETED_FROM.lock().unwrap().is_empty() && get(&datatypes, second).is_ok());
    datatypes.free(second, &copy).unwrap();
    assert!(*DELETED_FROM.lock().unwrap() == [first] && get(&datatypes, second).is_err());
}

#[test]
fn an_error_goes_to_its_argument_then_its_context_then_self_then_world() {
    const WORLD: u32 = 2;
    const SELF: u32 = 3;
    static CODES: ErrorCodes = codes();
    static COMMS: Handles<Comm> = handles(&[("MPI_COMM_WORLD", WORLD), ("MPI_COMM_SELF", SELF)]);
    static WINS: Handles<Win> = handles(&[]);
    static FILES: Handles<File> = handles(&[]);
    let abi = Abi { codes: &CODES, comms: &COMMS, wins: &WINS, files: &FILES };
    abi.init(ThreadLevel::Single).unwrap();

    // The handler makes each call return the handle on which its error was raised.
    let echo = Arc::new(Errhandler::User(Owner::Comm, Box::new(|handle, _| handle as i32)));
    let raise = |target, error| abi.raise("MPI_Wait", target, error) as u32;
    let (world, error) = (comm::world().unwrap(), error!(Rank, "bad"));
    world.errhandler.set(echo.clone());
    assert_eq!(raise(None, error.clone()), WORLD);
    comm::this().unwrap().errhandler.set(echo.clone());
    assert_eq!(raise(None, error.clone()), SELF);

    let copy = world.dup().unwrap();
    let (handle, error) = (COMMS.register(copy.clone()).unwrap(), error.on(copy.context()));
    assert_eq!(raise(Some(ErrorTarget { handle: 77, handler: echo }), error.clone()), 77);
    assert_eq!(raise(None, error.clone()), handle);
    COMMS.free(handle, &copy).unwrap();
    assert_eq!(raise(None, error), NULL);

    abi.finalize().unwrap();
    assert!(get(&COMMS, WORLD).is_err());
}
