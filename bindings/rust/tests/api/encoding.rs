//! Serde values arrive as they were sent.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Debug;
use std::net::Ipv6Addr;

use rmpi::ErrorKind::InvalidData;
use rmpi::{Comm, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::assert_fails;

fn echo<T: DeserializeOwned>(world: &Comm, value: &(impl Serialize + ?Sized)) -> Result<T> {
    world.send_serde(value, 0, 0)?;
    world.recv_serde(0, 0)
}

#[track_caller]
fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug>(world: &Comm, value: T) {
    assert_eq!(echo::<T>(world, &value).unwrap(), value);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Wrapper<T>(T);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Field<T> {
    value: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum External<T> {
    Unit,
    Newtype(T),
    Tuple(T, u8),
    Struct { value: T },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal<T> {
    Struct { value: T },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "content")]
enum Adjacent<T> {
    Newtype(T),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Newtype(T),
}

/// Alone, and in each of the ways that serde has to hold a value.
#[track_caller]
fn survives_anywhere<T: Serialize + DeserializeOwned + PartialEq + Debug + Clone>(world: &Comm, value: T) {
    let it = || value.clone();
    survives(world, it());
    survives(world, (vec![it(), it()], Some(it()), Wrapper(it()), BTreeMap::from([((1, 2), it())])));
    survives(world, [External::Unit, External::Newtype(it()), External::Tuple(it(), 1)]);
    survives(world, (External::Struct { value: it() }, Internal::Struct { value: it() }));
    survives(world, (Adjacent::Newtype(it()), Untagged::Newtype(it())));
    survives(world, Flattened { inner: Field { value: it() } });
}

#[rmpi::test(ranks = 1)]
fn options_and_units_keep_their_nesting(world: &Comm) {
    for value in [None, Some(None), Some(Some(None)), Some(Some(Some(4)))] {
        survives_anywhere(world, value);
    }
    survives_anywhere(world, [None, Some(None), Some(Some(()))]);
    survives_anywhere(world, [None, Some(Unit)]);
    survives_anywhere(world, [None, Some(Wrapper(None)), Some(Wrapper(Some(Wrapper(()))))]);
    survives_anywhere(world, (Some(1), None::<u8>, Some(vec![None::<u8>])));
}

#[rmpi::test(ranks = 1)]
fn scalars_and_text_are_exact(world: &Comm) -> Result<()> {
    for shift in 0..128 {
        survives(world, (u128::MAX >> shift, i128::MIN >> shift, i128::MAX >> shift));
    }
    survives(world, Vec::from_iter(-300..300_i16));
    survives_anywhere(world, (u64::MAX, i64::MIN, i64::MAX, 0.1_f32, 0.1, true, false, '\u{10ffff}'));
    survives_anywhere(world, (String::new(), CString::from(c"bytes")));
    survives(world, Ipv6Addr::LOCALHOST);
    survives(world, Flattened { inner: BTreeMap::from([("long key".repeat(1000), 1)]) });
    let signalling = f32::from_bits(0x7f80_0001);
    assert_eq!(echo::<f32>(world, &signalling)?.to_bits(), signalling.to_bits());
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_value_may_be_received_as_a_compatible_type(world: &Comm) -> Result<()> {
    assert_eq!(echo::<(i128, u8, f64)>(world, &(7_u8, 7_i64, 0.5_f32))?, (7, 7, 0.5));
    assert_eq!(
        echo::<(Option<u8>, u8, Option<u8>, ())>(world, &(1, Some(2), (), None::<u8>))?,
        (Some(1), 2, None, ())
    );
    assert_eq!(echo::<(String, char, Vec<u8>)>(world, &('a', "b", c"c"))?, ("a".into(), 'b', vec![b'c']));
    let extra = BTreeMap::from([("other", vec![1]), ("value", vec![2])]);
    assert_eq!(echo::<Field<[u8; 1]>>(world, &extra)?, Field { value: [2] });
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn a_value_that_does_not_fit_its_type_is_an_error(world: &Comm) {
    #[derive(Debug, Deserialize)]
    struct Endless(#[expect(dead_code)] Option<Box<Endless>>);

    assert_fails(echo::<[u8; 2]>(world, &[1, 2, 3]), InvalidData, "more elements");
    assert_fails(echo::<[u8; 2]>(world, &[1]), InvalidData, "invalid length 1");
    assert_fails(echo::<u8>(world, &256), InvalidData, "256");
    assert_fails(echo::<Endless>(world, &1), InvalidData, "more than 256 deep");
}

#[rmpi::test(ranks = 1)]
fn a_value_nests_at_most_256_deep(world: &Comm) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct ListNode {
        next: Option<Box<ListNode>>,
    }
    let chain =
        |len| (1..len).fold(ListNode { next: None }, |next, _| ListNode { next: Some(Box::new(next)) });
    survives(world, chain(256));
    assert_fails(world.send_serde(&chain(257), 0, 0), InvalidData, "more than 256 deep");
}
