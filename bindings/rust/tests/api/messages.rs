//! Blocking messages.

use std::collections::BTreeMap;
use std::thread;

use rmpi::ErrorKind::*;
use rmpi::{ANY, Comm, Result};
use serde::{Deserialize, Serialize};

use crate::assert_fails;

#[rmpi::test(ranks = 2)]
fn values_slices_and_vectors(world: &Comm) -> Result<()> {
    let long = Vec::from_iter(0..300_000_u32);
    if world.rank() == 0 {
        world.send(&1.5, 1, 1)?;
        world.send(&[1_i16, 2, 3], 1, 2)?;
        world.send(&long, 1, 3)?;
        world.send(&long[..0], 1, 4)?;
        world.send_synchronous(&long[..2], 1, i32::MAX as u32)?;
        return world.send(&(), 1, 5);
    }
    assert_eq!(world.recv::<[i16; 3]>(0, 2)?, [1, 2, 3]);
    assert_eq!(world.recv::<f64>(ANY, ANY)?, 1.5);
    assert_eq!(world.probe(0, 3)?.count::<u32>()?, long.len());
    assert!(world.recv_vec::<u32>(0, 3)? == long);
    assert!(world.recv_vec::<u32>(0, ANY)?.is_empty());
    let mut room = [9_u32; 3];
    let status = world.recv_into(&mut room, ANY, ANY)?;
    assert_eq!((status.source(), status.tag(), status.count::<u32>()?), (Some(0), Some(i32::MAX as u32), 2));
    assert_eq!(room, [0, 1, 9]);
    world.recv::<()>(0, 5)?;
    assert!(world.try_probe(ANY, ANY)?.is_none() && world.try_matched_probe(ANY, ANY)?.is_none());
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn rings_and_open_ends(world: &Comm) -> Result<()> {
    let rank = world.rank();
    let mut data = vec![rank; 100_000];
    world.send_recv_in_place(&mut data, (rank + 1) % 3, (rank + 2) % 3, 0)?;
    assert!(data == [(rank + 2) % 3].repeat(100_000));
    let (mut heard, before) = (77, rank.checked_sub(1));
    let status = world.send_recv(&rank, (rank < 2).then_some(rank + 1), &mut heard, before, 0)?;
    assert_eq!((status.source(), heard), (before, before.unwrap_or(77)));
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn bad_arguments_are_errors(world: &Comm) -> Result<()> {
    assert_fails(world.send(&1, 1, 0), InvalidArgument, "the destination is 1");
    assert_fails(world.send(&1, usize::MAX, 0), InvalidArgument, "18446744073709551615");
    assert_fails(world.recv::<u8>(0, u32::MAX - 1), InvalidArgument, "the tag is 4294967294");
    assert_fails(world.recv::<u8>(None, 0), InvalidArgument, "0 of the 1 bytes");
    assert_fails(world.matched_probe(None, 0), InvalidArgument, "None");
    assert!(world.recv_vec::<u8>(None, 0)?.is_empty());
    world.send(&[1, 2, 3], 0, 0)?;
    assert_fails(world.recv::<i32>(0, 0), Truncated, "sent 12 bytes");
    world.send(&[true], 0, 0)?;
    let mut flags = [false; 2];
    world.recv_into(&mut flags, 0, 0)?;
    assert_eq!(flags, [true, false]);
    world.send(&[1, 2], 0, 0)?;
    assert_fails(world.recv::<[i32; 3]>(0, 0), InvalidArgument, "8 of the 12 bytes");
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn a_matched_message_is_its_holders_alone(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        world.send(&1, 1, 7)?;
        world.send(&2, 1, 7)?;
        world.send_synchronous(&vec![0_u8; 1 << 20], 1, 8)?;
        return world.send(&[3, 4], 1, 9);
    }
    let first = world.matched_probe(ANY, ANY)?;
    assert_eq!(world.recv::<i32>(0, 7)?, 2);
    assert_eq!((first.source(), first.tag(), first.count::<i32>()?), (0, 7, 1));
    assert_eq!(first.recv::<i32>()?, 1);
    drop(world.matched_probe(0, 8)?);
    let mut room = [0; 3];
    world.matched_probe(0, ANY)?.recv_into(&mut room)?;
    assert_eq!(room, [3, 4, 0]);
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn threads_share_a_communicator(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    let talk = |comm: &Comm, tag: u32| -> Result<()> {
        for round in 0..200 {
            let mut heard = [0; 2];
            world.send_recv(&[tag, round], other, &mut heard, other, tag)?;
            assert_eq!(heard, [tag, round]);
            assert_eq!(comm.all_reduce(tag + round, rmpi::op::Sum)?, 2 * (tag + round));
        }
        Ok(())
    };
    talk(world, 0)?;
    let comms = (0..4).map(|_| world.duplicate()).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        for (comm, tag) in comms.into_iter().zip(1..) {
            scope.spawn(move || talk(&comm, tag).unwrap());
        }
        talk(world, 0)
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Settings {
    name: String,
    #[serde(flatten)]
    rest: BTreeMap<String, Setting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Setting {
    Number(i64),
    Words(Vec<String>),
}

#[rmpi::test(ranks = 2)]
fn serde_values_describe_themselves(world: &Comm) -> Result<()> {
    let rest = [("a".into(), Setting::Number(-4)), ("b".into(), Setting::Words(vec!["é".repeat(9000)]))];
    let settings = Settings { name: "run".into(), rest: rest.into() };
    let mut shared = if world.rank() == 1 { settings.clone() } else { Settings::default() };
    world.broadcast_serde(&mut shared, 1)?;
    assert_eq!(shared, settings);
    // A cell that is borrowed cannot be serialized.
    let mut stuck = std::cell::RefCell::new(1);
    std::mem::forget(stuck.borrow_mut());
    assert_fails(world.broadcast_serde(&mut stuck, 0), InvalidData, "serialize");
    if world.rank() == 0 {
        (0..3).try_for_each(|_| world.send_serde(&settings, 1, 0))?;
        return world.send(&1_u8, 1, 0);
    }
    assert_eq!(world.recv_serde::<Settings>(0, 0)?, settings);
    assert_fails(world.recv_serde::<u32>(0, 0), InvalidData, "from rank 0 is not a u32");
    assert_fails(world.recv_vec::<u8>(0, 0), TypeMismatch, "sent a serde value, which is received as u8");
    assert_fails(world.recv_serde::<u8>(0, 0), TypeMismatch, "sent u8, which is received as a serde value");
    Ok(())
}
