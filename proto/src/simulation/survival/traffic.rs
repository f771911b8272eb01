//! The messages that ranks exchange in one context, and how their sends and receives may end.

use std::collections::VecDeque;

use rmpi_transport::Peer;

use crate::ids::{Context, Rank, Tag};
use crate::simulation::buffers::{Layout, Memory, content};
use crate::simulation::port::Port;
use crate::simulation::random::Random;
use crate::{Envelope, Error, Lane, Mode, RequestId, RequestState};

/// A message of the plan that all ranks know.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// It travels as the type signature.
    id: usize,
    context: Context,
    from: usize,
    to: usize,
    len: usize,
}

/// Some messages, many of them between the same ranks. All have one tag, so only their order tells them apart.
pub fn plan(random: &Random, context: Context, ranks: usize) -> Vec<Message> {
    let mut pair = (0, 0);
    let message = |number| {
        if number == 0 || random.one_in(2) {
            pair = (random.below(ranks), random.below(ranks));
        }
        let len = random.below(random.pick(&[16, 70, 200, 700, 2500]));
        Message { id: 100 * context.0 as usize + number, context, from: pair.0, to: pair.1, len }
    };
    (0..random.below(random.pick(&[1, 4, 10]))).map(message).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Send,
    Receive,
}

/// One rank's share of a plan.
#[derive(Default)]
pub struct Traffic {
    unstarted: VecDeque<(Message, Role)>,
    active: Vec<(Message, Role, RequestId, Memory)>,
    /// The memory of operations that have ended, which must stay blank.
    retired: Vec<Memory>,
}

impl Traffic {
    /// Adds the rank's operations with the members of `group`.
    pub fn add(&mut self, plan: &[Message], me: usize, group: &[usize]) {
        for &message in plan.iter().filter(|it| group.contains(&it.from) && group.contains(&it.to)) {
            self.unstarted.extend((message.from == me).then_some((message, Role::Send)));
            self.unstarted.extend((message.to == me).then_some((message, Role::Receive)));
        }
    }

    pub fn can_start(&self) -> bool {
        !self.unstarted.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.unstarted.is_empty() && self.active.is_empty()
    }

    pub fn start_next(&mut self, lane: &mut Lane<Port>) {
        let Some((message, role)) = self.unstarted.pop_front() else { return };
        trace!("rank {} starts to {role:?} {message:?}", lane.state.config.index);
        let (Message { id, context, from, to, len }, random) = (message, lane.transport.random.clone());
        let envelope = Envelope { context, source: Rank(from as i32), tag: Tag(0) };
        let layout = if random.one_in(5) { Layout::Strided } else { Layout::Contiguous };
        let mut memory = Memory::holding(content(id, if role == Role::Send { len } else { 0 }), len, layout);
        let request = if role == Role::Send {
            let mode = random.pick(&[Mode::Standard, Mode::Standard, Mode::Blocking, Mode::Synchronous]);
            unsafe { lane.send(Peer(to as u32), envelope, &memory.buffer().with_signature(id as u32), mode) }
        } else {
            unsafe { lane.receive_from(Peer(from as u32), envelope, memory.buffer(), None) }
        };
        let request = request.unwrap();
        if let Some(endpoint) = &lane.transport.fabric {
            endpoint.fabric.borrow_mut().adapters.lend(memory.addresses(), request);
        }
        self.active.push((message, role, request, memory));
    }

    /// Checks the operations that have ended. Returns the errors, each with the operation's other end.
    pub fn collect(&mut self, lane: &mut Lane<Port>) -> Vec<(Error, usize)> {
        let mut errors = Vec::new();
        for (message, role, request, mut memory) in
            self.active.extract_if(.., |it| it.2.is(RequestState::Done))
        {
            let (status, error) = unsafe { request.outcome() };
            trace!("rank {} ends its {role:?} of {message:?} with {error:?}", lane.state.config.index);
            assert!(!status.cancelled, "{role:?} of {message:?} claims to be cancelled");
            match (role, error) {
                (Role::Send, Some(error)) => errors.push((error.clone(), message.to)),
                (Role::Receive, Some(error)) => errors.push((error.clone(), message.from)),
                (Role::Send, None) => {}
                (Role::Receive, None) => {
                    assert_eq!((status.signature as usize, status.bytes), (message.id, message.len));
                    assert!(memory.holds(content(message.id, message.len)), "{message:?} has wrong data");
                }
            }
            if request != RequestId::sent() {
                unsafe { lane.release(request) };
            }
            memory.overwrite();
            self.retired.push(memory);
        }
        errors
    }

    /// Call it once nothing more can happen.
    pub fn check_end(&self, me: usize) {
        let active = Vec::from_iter(self.active.iter().map(|it| (it.0, it.1)));
        assert!(self.is_over(), "rank {me} waits for ever for {active:?}");
        assert!(self.retired.iter().all(|memory| memory.holds(&[])), "memory was written after its receive");
    }
}
