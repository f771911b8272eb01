//! The oracle: what each rank has brought to each agreement, and what a decision may therefore be. It shares no code
//! with the protocol.

use crate::agreement::{Contribution, Decision};
use crate::simulation::random::Random;

/// What a run has been through.
#[derive(Default)]
pub struct Summary {
    pub decisions: usize,
    pub deaths: usize,
    /// At some moment, all that had decided an agreement were dead, and others had yet to.
    pub only_the_dead_had_decided: bool,
    /// Packets that a rank has sent for an agreement which it had left.
    pub answers_after_deciding: usize,
    /// A decision has named failures, which all had acknowledged. Another has named one that only some had.
    pub acknowledged_by_all: bool,
    pub acknowledged_by_some: bool,
    pub failed_operations: usize,
    pub revoked_operations: usize,
    /// What the survivors' links have mended.
    pub reconnections: u64,
    pub mended_damage: u64,
}

/// One agreement of the program that all ranks run.
#[derive(Default)]
pub struct Round {
    /// The next round leaves out those that this one finds dead.
    pub shrinks: bool,
    /// The next one may start before this one is decided.
    pub is_nonblocking: bool,
    /// The members from this place on are the second group of an intercommunicator.
    pub second_group: usize,
    /// By place: the contribution, and the places that the member knew to be dead.
    started: Vec<(usize, Contribution, Vec<usize>)>,
    decision: Option<Decision>,
    deciders: Vec<usize>,
}

pub struct Ledger {
    pub rounds: Vec<Round>,
    /// By rank.
    pub is_dead: Vec<bool>,
    pub summary: Summary,
}

impl Ledger {
    pub fn new(random: &Random, ranks: usize) -> Ledger {
        let round = |_| {
            let shrinks = random.one_in(3);
            let second_group = if random.one_in(4) { random.below(ranks) } else { ranks };
            Round { shrinks, is_nonblocking: !shrinks && random.one_in(3), second_group, ..Round::default() }
        };
        let rounds = (0..1 + random.below(4)).map(round).collect();
        Ledger { rounds, is_dead: vec![false; ranks], summary: Summary::default() }
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.is_dead.len()).filter(|&rank| !self.is_dead[rank]).collect()
    }

    pub fn note_death(&mut self, rank: usize) {
        trace!("rank {rank} dies");
        self.is_dead[rank] = true;
        self.summary.deaths += 1;
        let all_dead = |ranks: &[usize]| !ranks.is_empty() && ranks.iter().all(|&rank| self.is_dead[rank]);
        self.summary.only_the_dead_had_decided |= self.rounds.iter().any(|round| all_dead(&round.deciders));
    }

    /// A member's flag must have every bit but that of its place, which shows whose contributions a decision has.
    pub fn note_start(&mut self, round: usize, place: usize, mine: &Contribution, known_dead: Vec<usize>) {
        self.rounds[round].started.push((place, mine.clone(), known_dead));
    }

    /// `members` has the rank in each place.
    pub fn check_decision(&mut self, round: usize, rank: usize, members: &[usize], decision: &Decision) {
        trace!("rank {rank} decides round {round}: {decision:?}");
        let Round { started, decision: first, deciders, .. } = &mut self.rounds[round];
        deciders.push(rank);
        self.summary.decisions += 1;
        if let Some(first) = first {
            return assert_eq!(decision, first, "ranks {rank} and {} disagree in round {round}", deciders[0]);
        }
        *first = Some(decision.clone());

        let Decision { flags, failed, unacknowledged, numbers } = decision;
        assert!(failed.is_sorted() && failed.iter().all(|&place| self.is_dead[members[place]]));
        let counted = started.iter().filter(|(place, mine, _)| flags[mine.side] >> place & 1 == 0);
        let counted = Vec::from_iter(counted);
        for place in 0..members.len() {
            let is_counted = counted.iter().any(|it| it.0 == place);
            assert!(is_counted || failed.contains(&place), "member {place} is passed over in silence");
        }
        let mut expected = ([!0; 2], [0; 3]);
        for (_, mine, known_dead) in &counted {
            expected.0[mine.side] &= mine.flag;
            expected.1 = std::array::from_fn(|index| mine.numbers[index].max(expected.1[index]));
            assert!(known_dead.iter().all(|place| failed.contains(place)), "a known death is left out");
        }
        assert_eq!((*flags, *numbers), expected);
        let has_acknowledged_all =
            |it: &&&(_, Contribution, _)| failed.iter().all(|place| it.1.acknowledged.contains(place));
        let content = counted.iter().filter(has_acknowledged_all).count();
        assert_eq!(*unacknowledged, content < counted.len());
        self.summary.acknowledged_by_all |= !failed.is_empty() && !unacknowledged;
        self.summary.acknowledged_by_some |= content > 0 && *unacknowledged;
    }
}
