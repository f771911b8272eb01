//! Which ranks a fault-tolerant job has lost, and whether it can go on without another.

use rmpi_control::agent_protocol::{Failure, Termination};

use crate::plan::Plan;

/// The failure of a fault-tolerant job whose ranks have all died.
pub fn no_survivor() -> Failure {
    Failure::new(1, "no rank has survived")
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    /// Its MPI program has yet to start, or has been released from `MPI_Finalize`.
    Outside,
    /// The others count on it.
    Member,
    /// It has exited after `MPI_Finalize`.
    Exited,
    /// It is dead, and the user has yet to be told how it died.
    Unexplained,
    Lost,
}

pub struct Losses {
    is_tolerant: bool,
    ranks: Vec<Life>,
    /// Whether every rank has had every other's business card. Until then nobody can do without a rank.
    has_started: bool,
    /// The rank that was lost first.
    first: Option<u32>,
    /// Whether a spawned job has succeeded after the last rank had died.
    has_successor: bool,
}

impl Losses {
    pub fn new(plan: &Plan) -> Losses {
        let ranks = vec![Life::Outside; plan.locations.len()];
        Losses {
            is_tolerant: plan.fault_tolerant,
            ranks,
            has_started: false,
            first: None,
            has_successor: false,
        }
    }

    /// A rank has published its card. Returns a rank whose card will never come, if there is one.
    pub fn joining(&mut self) -> Option<u32> {
        self.has_started = false;
        self.first
    }

    pub fn all_joined(&mut self) {
        self.has_started = true;
        self.ranks.fill(Life::Member);
    }

    pub fn all_finalized(&mut self) {
        self.ranks.iter_mut().filter(|life| **life == Life::Member).for_each(|life| *life = Life::Outside);
    }

    /// Whether the job would go on after a death now.
    pub fn can_go_on(&self) -> bool {
        self.is_tolerant && self.has_started
    }

    /// Whether the job goes on without `rank`, whose MPI program has ended before `MPI_Finalize` released it.
    pub fn is_loss(&self, rank: u32) -> bool {
        self.is_lost(rank) || self.can_go_on() && self.ranks[rank as usize] == Life::Member
    }

    /// A rank's process has ended. Returns whether that is a loss, as a death by a signal always is.
    pub fn exited(&mut self, rank: u32, termination: Termination) -> bool {
        let is_loss = self.is_loss(rank) || self.can_go_on() && matches!(termination, Termination::Signal(_));
        if !is_loss {
            self.ranks[rank as usize] = Life::Exited;
        }
        is_loss
    }

    fn is_lost(&self, rank: u32) -> bool {
        matches!(self.ranks[rank as usize], Life::Unexplained | Life::Lost)
    }

    /// Counts `rank` as lost. Returns false if it has ended before.
    pub fn add(&mut self, rank: u32) -> bool {
        let is_new = matches!(self.ranks[rank as usize], Life::Outside | Life::Member);
        if is_new {
            self.ranks[rank as usize] = Life::Unexplained;
            self.first.get_or_insert(rank);
        }
        is_new
    }

    /// Whether the user is still to be told of the loss of `rank`. It is true once.
    pub fn explain(&mut self, rank: u32) -> bool {
        let is_due = self.ranks[rank as usize] == Life::Unexplained;
        if is_due {
            self.ranks[rank as usize] = Life::Lost;
        }
        is_due
    }

    pub fn orphan_succeeded(&mut self) {
        self.has_successor |= self.is_extinct();
    }

    /// Whether no process is left to finish the job's work.
    pub fn is_extinct(&self) -> bool {
        !self.has_successor && (0..self.ranks.len() as u32).all(|rank| self.is_lost(rank))
    }
}
