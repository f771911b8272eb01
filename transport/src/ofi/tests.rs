//! Packets that a well-behaved provider never delivers, sent through a real one.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::Ofi;
use super::link::WINDOW;
use super::packet::{HEADER, PREFIX, cost};
use crate::conformance::{OFI_2, fixtures};
use crate::{Fault, Flow, Head, Peer, Sink, Transport};

const RECEIVER: Peer = Peer(1);

/// The first word of each frame's head.
#[derive(Default)]
struct Numbers(Vec<u64>);

unsafe impl Sink for Numbers {
    fn frame(&mut self, _: Peer, head: &Head, _: &[u8]) -> Flow {
        self.0.push(head[0]);
        Flow::Continue
    }

    fn place(&mut self, _: Peer, _: &Head, _: usize) -> Option<NonNull<u8>> {
        None
    }

    fn rdma_done(&mut self, _: u32) {}
}

struct Pair {
    sender: Ofi,
    receiver: Ofi,
    received: Numbers,
    deadline: Instant,
}

impl Pair {
    fn new() -> Option<Pair> {
        let [sender, receiver, _] = <[_; 3]>::try_from(fixtures::ofi(OFI_2, "tcp")?).ok().unwrap();
        Some(Pair {
            sender,
            receiver,
            received: Numbers::default(),
            deadline: Instant::now() + Duration::from_secs(60),
        })
    }

    fn poll(&mut self) -> Result<bool, Box<Fault>> {
        assert!(Instant::now() < self.deadline);
        self.sender.poll(true, &mut Numbers::default()).unwrap();
        self.receiver.poll(true, &mut self.received)
    }

    /// Sends an empty frame in a packet that claims to have `earlier` such packets before it.
    fn send_as(&mut self, earlier: u32) {
        while !self.sender.is_flushed(RECEIVER) {
            self.poll().unwrap();
        }
        let link = self.sender.link(RECEIVER);
        let (sent, position) = (link.sent, earlier * cost(HEADER + PREFIX));
        let acknowledged = std::mem::replace(&mut link.acknowledged, position);
        link.sent = position;
        assert!(self.sender.send(RECEIVER, 0, false, |_, _| [earlier.into(); 4]));
        let link = self.sender.link(RECEIVER);
        (link.sent, link.acknowledged) = (link.sent.max(sent), acknowledged);
    }

    fn receive(&mut self, count: usize) -> &[u64] {
        while self.received.0.len() < count {
            self.poll().unwrap();
        }
        &self.received.0
    }
}

#[test]
fn more_packets_than_there_are_buffers_may_overtake_one() {
    let Some(mut pair) = Pair::new() else { return };
    (0..200).rev().for_each(|earlier| pair.send_as(earlier));
    assert_eq!(pair.receive(200), Vec::from_iter(0..200));
}

#[test]
fn a_packet_without_the_key_is_dropped() {
    let Some(mut pair) = Pair::new() else { return };
    pair.send_as(0);
    pair.receive(1);
    pair.sender.link(RECEIVER).token ^= 1;
    pair.send_as(2);
    pair.sender.link(RECEIVER).token ^= 1;
    pair.send_as(1);
    assert_eq!(pair.receive(2), [0, 1]);
}

#[test]
fn a_packet_beyond_the_window_is_a_fault() {
    let Some(mut pair) = Pair::new() else { return };
    pair.send_as(WINDOW / cost(HEADER + PREFIX) + 1);
    let fault = std::iter::repeat_with(|| pair.poll()).find_map(Result::err).unwrap();
    assert!(matches!(*fault, Fault::Damaged { peer: Peer(0) }));
}
