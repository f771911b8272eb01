//! Agreements among many ranks, over queues that only delay packets, and lose the last ones of the dead.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::ledger::{Ledger, Summary};
use super::member::Member;
use crate::simulation::random::Random;

/// What is bound to happen to a rank, in any order.
#[derive(Clone, Copy)]
enum Event {
    /// It starts its next round, if it may.
    Start,
    /// It gets the oldest packet from this rank.
    Packet(usize),
    /// It hears of this rank's death.
    Notice(usize),
}

pub fn run(seed: u64) -> Summary {
    let random = Random::new(seed);
    let ranks = 1 + random.below(random.pick(&[4, 8, 8, 16, 16, 32]));
    let (radix, ledger) = (random.pick(&[1, 2, 2, 3, 8]), Rc::new(RefCell::new(Ledger::new(&random, ranks))));
    // Places need not be in the order of ranks.
    let mut group = Vec::from_iter(0..ranks);
    group.rotate_left(random.below(ranks));
    let member = |me| Member::new(me, group.clone(), radix, ledger.clone(), &random);
    let mut members = Vec::from_iter((0..ranks).map(member));
    let mut queues = vec![VecDeque::<Vec<u8>>::new(); ranks * ranks];
    let mut events = Vec::from_iter((0..ranks).map(|rank| (rank, Event::Start)));
    let (mut deaths, death_one_in) = (random.below(ranks), ranks * random.pick(&[1, 2, 4, 8]));
    // A slow notice or start is put off when its turn comes, so that much can happen before it.
    let put_off_one_in = random.pick(&[1, 1, 4, 30]);
    trace!("{ranks} ranks in the order {group:?}, radix {radix}");

    while !events.is_empty() {
        let at = random.below(events.len());
        if !matches!(events[at].1, Event::Packet(_)) && !random.one_in(put_off_one_in) {
            continue;
        }
        let (rank, event) = events.swap_remove(at);
        let (member, decisions) = (&mut members[rank], ledger.borrow().summary.decisions);
        let could_start = member.may_start() && !matches!(event, Event::Start);
        match event {
            _ if ledger.borrow().is_dead[rank] => continue,
            Event::Start => member.start(),
            Event::Packet(from) => match queues[from * ranks + rank].pop_front() {
                Some(packet) => member.receive(from, &packet),
                None => continue,
            },
            Event::Notice(dead) => member.hear_of_death(dead),
        }
        events.extend((member.may_start() && !could_start).then_some((rank, Event::Start)));
        for (to, packet) in member.outbox.drain(..) {
            queues[rank * ranks + to.index()].push_back(packet);
            events.push((to.index(), Event::Packet(rank)));
        }

        // The hardest deaths are those of a rank that has just decided, and of a root.
        let has_decided = ledger.borrow().summary.decisions > decisions;
        if deaths > 0 && random.one_in(if has_decided { ranks } else { death_one_in }) {
            let living = ledger.borrow().living();
            let root = *group.iter().find(|rank| living.contains(rank)).expect("one survives");
            let dead = if has_decided { rank } else { random.pick(&[rank, root, random.pick(&living)]) };
            deaths -= 1;
            ledger.borrow_mut().note_death(dead);
            queues[dead * ranks..][..ranks].iter_mut().for_each(|it| it.truncate(random.below(it.len() + 1)));
            events.extend(living.into_iter().map(|rank| (rank, Event::Notice(dead))));
        }
    }
    ledger.borrow().living().into_iter().for_each(|rank| members[rank].check_end());
    std::mem::take(&mut ledger.borrow_mut().summary)
}
