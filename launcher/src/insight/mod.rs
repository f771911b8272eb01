//! What the launcher makes of the ranks' word about themselves: deadlocks, status, profiles and traces.

mod profile;
mod report;
mod status;
mod trace;
mod watch;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mio::{Registry, Token};
use rmpi_control::diagnostics::Insight;

use self::profile::Profiles;
use self::status::Desk;
pub use self::status::ask;
use self::trace::Trace;
use self::watch::Watch;
use crate::message::Failure;
use crate::plan::Plan;

/// How long ranks have to say what they are doing. One that sleeps takes a quarter of a second to hear.
const ANSWER_WAIT: Duration = Duration::from_millis(1200);

/// What the command line asks for.
#[derive(Debug, Default)]
pub struct Wishes {
    pub ignore_deadlock: bool,
    pub trace: Option<PathBuf>,
}

/// What the launcher is to do next.
pub enum Action {
    /// Send every rank the question with this number.
    Ask(u64),
    Fail(Failure),
}

pub struct Insights<'a> {
    plan: &'a Plan,
    wishes: &'a Wishes,
    watch: Watch,
    desk: Option<Desk>,
    /// When the status is given, with or without every answer.
    status_at: Option<Instant>,
    /// A failure that waits for the status to be added to it.
    expiring: Option<Failure>,
    profiles: Profiles,
    trace: Option<Trace>,
    pub actions: Vec<Action>,
}

impl<'a> Insights<'a> {
    /// With `outer`, where the event loop takes other descriptors, `rmpirun --status` is answered.
    pub fn new(plan: &'a Plan, wishes: &'a Wishes, outer: Option<(&Registry, Token)>) -> io::Result<Self> {
        Ok(Insights {
            plan,
            wishes,
            watch: Watch::new(plan.size()),
            // A job must run even if someone else holds the name.
            desk: outer.and_then(|(registry, token)| Desk::open(registry, token).ok()),
            status_at: None,
            expiring: None,
            profiles: Profiles::default(),
            trace: wishes.trace.as_deref().map(|path| Trace::create(path, plan)).transpose()?,
            actions: Vec::new(),
        })
    }

    pub fn hear(&mut self, rank: u32, insight: Insight) {
        match insight {
            Insight::Stuck => self.watch.is_stuck(rank),
            Insight::Answer(question, state) => self.watch.answers(rank, question, state),
            Insight::Profile(profile) => self.profiles.add(rank, profile),
            Insight::Trace(events) => {
                let result = self.trace.as_mut().map_or(Ok(()), |trace| trace.add(rank, events));
                self.actions.extend(result.err().map(|error| Action::Fail(error.into())));
            }
        }
    }

    pub fn rank_ended(&mut self, rank: u32) {
        self.watch.ended(rank);
    }

    /// Fails the job, once the ranks have had time to say what they are doing.
    pub fn expire(&mut self, failure: Failure, now: Instant) {
        self.expiring = Some(failure);
        self.want_status(now);
    }

    fn want_status(&mut self, now: Instant) {
        if self.status_at.is_none() {
            self.status_at = Some(now + ANSWER_WAIT);
            self.actions.push(Action::Ask(self.watch.ask()));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.status_at
    }

    pub fn advance(&mut self, now: Instant) {
        if self.desk.as_mut().is_some_and(Desk::admit) {
            self.want_status(now);
        }
        if self.status_at.take_if(|at| *at <= now || self.watch.is_answered()).is_some() {
            let status = report::status(self.watch.states());
            self.desk.iter_mut().for_each(|desk| desk.reply(&status));
            let explain =
                |Failure { code, message }| Failure { code, message: format!("{message}\n{status}") };
            self.actions.extend(self.expiring.take().map(explain).map(Action::Fail));
        }
        if self.status_at.is_none() && !self.wishes.ignore_deadlock {
            match self.watch.judge() {
                watch::Finding::Nothing => {}
                watch::Finding::Doubt => self.actions.push(Action::Ask(self.watch.ask())),
                watch::Finding::Deadlock => {
                    let report = report::deadlock(self.watch.states());
                    self.actions.push(Action::Fail(Failure::new(1, report)));
                }
            }
        }
    }

    /// The job is over. Returns what is left to print.
    pub fn finish(&mut self) -> io::Result<Vec<String>> {
        let notice = self.trace.take().map(Trace::close).transpose()?.flatten();
        Ok(std::mem::take(&mut self.profiles).table(self.plan.size()).into_iter().chain(notice).collect())
    }
}
