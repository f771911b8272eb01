//! Decides whether a job is deadlocked: every rank must be stuck in the same epoch in two rounds of questions.

use rmpi_control::diagnostics::State;

/// What is known of one rank.
#[derive(Clone, Default)]
pub struct Known {
    /// Its answer to the last question.
    pub answer: Option<State>,
    pub ended: bool,
    stuck: bool,
    /// The epoch in which it was stuck in the round before.
    before: Option<u64>,
}

pub enum Finding {
    Nothing,
    /// It takes another round to tell.
    Doubt,
    Deadlock,
}

pub struct Watch {
    ranks: Vec<Known>,
    stuck: usize,
    question: u64,
    /// Ranks that have yet to answer it.
    awaited: usize,
    decided: bool,
}

impl Watch {
    pub fn new(size: u32) -> Watch {
        Watch {
            ranks: vec![Known::default(); size as usize],
            stuck: 0,
            question: 0,
            awaited: 0,
            decided: false,
        }
    }

    fn mark(&mut self, rank: u32, stuck: bool) {
        let was = std::mem::replace(&mut self.ranks[rank as usize].stuck, stuck);
        self.stuck = self.stuck + usize::from(stuck) - usize::from(was);
    }

    pub fn is_stuck(&mut self, rank: u32) {
        self.mark(rank, true);
    }

    pub fn ended(&mut self, rank: u32) {
        self.mark(rank, false);
        let known = &mut self.ranks[rank as usize];
        self.awaited -= usize::from(self.question > 0 && known.answer.is_none() && !known.ended);
        known.ended = true;
    }

    /// Begins a round, and returns its question's number.
    pub fn ask(&mut self) -> u64 {
        // Answers count as a first round only if all of them came before the next question left.
        let complete = self.is_answered();
        for known in &mut self.ranks {
            known.before =
                known.answer.take().filter(|state| complete && state.stuck).map(|state| state.epoch);
        }
        self.awaited = self.ranks.iter().filter(|known| !known.ended).count();
        self.question += 1;
        self.question
    }

    pub fn answers(&mut self, rank: u32, question: u64, state: State) {
        self.mark(rank, state.stuck);
        let known = &mut self.ranks[rank as usize];
        if question == self.question && !known.ended && known.answer.replace(state).is_none() {
            self.awaited -= 1;
        }
    }

    pub fn is_answered(&self) -> bool {
        self.awaited == 0
    }

    pub fn states(&self) -> &[Known] {
        &self.ranks
    }

    pub fn judge(&mut self) -> Finding {
        if self.decided || self.stuck < self.ranks.len() || !self.is_answered() {
            return Finding::Nothing;
        }
        let unmoved = |known: &Known| {
            known.answer.as_ref().is_some_and(|state| state.stuck && Some(state.epoch) == known.before)
        };
        self.decided = self.ranks.iter().all(unmoved);
        if self.decided { Finding::Deadlock } else { Finding::Doubt }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(watch: &mut Watch, epochs: [u64; 2]) -> Finding {
        let question = watch.ask();
        for (rank, epoch) in (0..).zip(epochs) {
            assert!(matches!(watch.judge(), Finding::Nothing));
            watch.answers(rank, question, State { epoch, stuck: true, checking: false, waits: vec![] });
        }
        watch.judge()
    }

    #[test]
    fn only_two_whole_rounds_without_a_change_are_a_deadlock() {
        let mut watch = Watch::new(2);
        assert!(matches!(round(&mut watch, [1, 1]), Finding::Doubt));
        assert!(matches!(round(&mut watch, [1, 3]), Finding::Doubt));
        let question = watch.ask();
        watch.answers(0, question, State { epoch: 1, stuck: true, checking: false, waits: vec![] });
        assert!(matches!(round(&mut watch, [1, 3]), Finding::Doubt));
        assert!(matches!(round(&mut watch, [1, 3]), Finding::Deadlock));
    }
}
