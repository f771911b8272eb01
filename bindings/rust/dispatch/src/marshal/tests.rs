use std::sync::Arc;

use rmpi_rt::base::status::{Outcome, Status};
use rmpi_rt::{Class, Rank, error};

use super::{Callback, Marshal, Shared, Word};
use crate::table::is_same_signature;

fn crossed<T: Marshal>(value: T) -> T {
    let mut words = vec![Word::uninit(); T::WORDS];
    // SAFETY: the vector has room for the value, which is lifted once.
    unsafe {
        value.lower(words.as_mut_ptr());
        T::lift(words.as_ptr())
    }
}

#[test]
fn nested_values_cross_whole() {
    let value = (vec![Some("é".to_owned()), None], Ok::<_, u8>(&[7_usize, 8][..]), "text", true);
    assert_eq!(crossed(value.clone()), value);

    let status = Status { source: Rank(3), bytes: 9, ..Status::EMPTY };
    let outcome = crossed(Outcome { status, error: Some(error!(Revoked, "why")) });
    let error = outcome.error.unwrap();
    assert_eq!((outcome.status, error.class(), &*error.to_string()), (status, Class::Revoked, "why"));
}

#[test]
fn objects_and_closures_are_dropped_once() {
    let object = Arc::new(5_usize);
    let shared = crossed(Shared::<usize>::new(object.clone()));
    let copy = shared.clone();
    let add = crossed(Callback::new(move |more: usize| **copy.get() + more));
    assert_eq!((add.call(2), Arc::strong_count(&object)), (7, 3));
    drop((shared, add));
    assert_eq!(Arc::strong_count(&object), 1);
}

#[test]
fn signatures_differ_in_more_than_spaces() {
    assert!(is_same_signature("f(&Shared<Comm>;)", "f(& Shared < Comm\n>;)"));
    assert!(!is_same_signature("f(u32;)", "f(u32;)bool"));
}
