//! Non-blocking receives of any length, and non-blocking serde values.

use std::thread::{self, ThreadId};

use rmpi::ErrorKind::*;
use rmpi::{ANY, Comm, Request, Result};
use serde::{Deserialize, Deserializer};

use crate::futures::block_on;
use crate::{assert_fails, failure_over};

/// Lengths that travel in one frame, in several, and by rendezvous.
const LENS: [usize; 5] = [0, 1, 1500, 6000, 300_000];

/// A type with padding, and with bytes that are no value.
type Padded = (bool, u32);

fn values(len: usize) -> Vec<Padded> {
    Vec::from_iter((0..len as u32).map(|at| (at % 3 == 0, at)))
}

#[rmpi::test(ranks = 2)]
#[ignore = "another test runs it over each transport"]
fn lengths_in_order(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    let send = || LENS.iter().map(|&len| world.isend(values(len), other, 0)).collect::<Result<Vec<_>>>();
    for is_expected in [true, false] {
        let early = (!is_expected).then(send).transpose()?;
        world.barrier()?;
        let receives = LENS.iter().map(|_| world.irecv_vec::<Padded>(ANY, 0)).collect::<Result<Vec<_>>>()?;
        // Receives of the other kinds come later, so they get the later messages.
        let fixed = world.irecv(0_u8, other, 0)?;
        world.barrier()?;
        let sends = early.map_or_else(send, Ok)?;
        let last = [world.isend(1_u8, other, 0)?, world.isend(2_u8, other, 0)?];
        assert_eq!((world.recv::<u8>(other, 0)?, fixed.wait()?), (2, 1));
        for (receive, len) in receives.into_iter().zip(LENS).rev() {
            assert!(receive.wait()? == values(len));
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
        last.into_iter().try_for_each(|send| send.wait().map(drop))?;
    }
    Ok(())
}

#[test]
fn a_receive_of_any_length_keeps_its_place_among_the_others() {
    for transport in ["auto", "tcp"] {
        assert_eq!(failure_over(transport, "any_length::lengths_in_order"), None);
    }
}

#[rmpi::test(ranks = 1)]
fn wrong_arguments_and_wrong_messages_are_errors(world: &Comm) -> Result<()> {
    assert_fails(world.irecv_vec::<u8>(1, 0), InvalidArgument, "the source is 1");
    assert_fails(world.irecv_vec::<u8>(0, u32::MAX), InvalidArgument, "the tag is");
    assert_fails(world.irecv_serde::<u8>(None, 0), InvalidArgument, "None");
    assert_fails(world.isend_serde("text", 1, 0), InvalidArgument, "the destination is 1");
    assert_eq!(world.irecv_vec::<u8>(None, 0)?.wait()?, []);
    world.isend_serde("text", None, 0)?.wait()?;

    world.send(&[1.5_f32; 3], 0, 0)?;
    assert_fails(world.irecv_vec::<f64>(0, 0)?.wait(), TypeMismatch, "sent f32");
    world.send(&[1_u8; 3], 0, 0)?;
    assert_fails(world.irecv_vec::<[u8; 2]>(0, 0)?.wait(), TypeMismatch, "not a whole number");
    world.send(&1_u8, 0, 0)?;
    assert_fails(world.irecv_serde::<u8>(0, 0)?.wait(), TypeMismatch, "a serde value");
    world.send_serde("text", 0, 0)?;
    assert_fails(world.irecv_serde::<u8>(0, 0)?.wait(), InvalidData, "from rank 0 is not a u8");
    assert!(world.try_probe(ANY, ANY)?.is_none());
    Ok(())
}

#[rmpi::test(ranks = 1)]
fn serde_requests_test_cancel_drop_and_choose(world: &Comm) -> Result<()> {
    let long = "long".repeat(100_000);
    drop(world.irecv_serde::<String>(0, 2)?);
    let mut requests = vec![world.irecv_serde::<String>(0, 1)?, world.irecv_serde(0, 2)?];
    drop(world.isend_serde(&long, 0, 2)?);
    assert_eq!(Request::wait_any(&mut requests), Some(1));
    assert!(requests.remove(1).wait()? == long);
    assert!(!requests[0].test());
    requests[0].cancel()?;
    assert_fails(requests.remove(0).wait(), Cancelled, "cancelled");

    let mut unwanted = world.isend_serde(&long, 0, 3)?;
    unwanted.cancel()?;
    assert!(unwanted.wait_with_status()?.1.is_cancelled());

    // These have matched, so the first discards its message, and the second keeps it.
    let sends = [world.isend_serde(&long, 0, 4)?, world.isend_serde("kept", 0, 4)?];
    world.probe(0, 4)?;
    drop(world.irecv_serde::<String>(0, 4)?);
    world.probe(0, 4)?;
    let mut late = world.irecv_serde::<String>(0, 4)?;
    late.cancel()?;
    assert_eq!(late.wait()?, "kept");
    sends.into_iter().try_for_each(Request::wait)
}

/// Remembers the thread that has deserialized it, which can make MPI calls of its own meanwhile.
struct Witness(ThreadId);

impl<'de> Deserialize<'de> for Witness {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Witness, D::Error> {
        assert!(bool::deserialize(deserializer)?, "a value that nobody wants has been deserialized");
        assert!(rmpi::world().try_probe(ANY, 9).unwrap().is_none());
        Ok(Witness(thread::current().id()))
    }
}

#[rmpi::test(ranks = 1)]
fn a_value_is_deserialized_only_by_the_thread_that_takes_it(world: &Comm) -> Result<()> {
    let [unwanted, waited, awaited] = [0, 1, 2].map(|tag| world.irecv_serde::<Witness>(0, tag).unwrap());
    let awaiting = thread::spawn(|| block_on(awaited).map(|witness| witness.0 == thread::current().id()));
    (0..3).try_for_each(|tag| world.send_serde(&(tag > 0), 0, tag))?;
    assert!(awaiting.join().unwrap()?);
    drop(unwanted);
    assert_eq!(waited.wait()?.0, thread::current().id());
    Ok(())
}
