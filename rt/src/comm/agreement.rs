//! The step with which every constructor starts: the members agree that all of them can go on.
//!
//! It makes a constructor fail on every member or on none. It also keeps any member from leaving before all have
//! entered, which the standard does not promise, but other libraries do and programs rely on.

use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Comm, CommSpec};
use crate::base::status::Status;
use crate::coll::CollContext;
use crate::runtime::request::Request;
use crate::{Class, Context, Error, Rank, Result, ensure, error};

/// A member's failure as a number, or 0. The greatest is that of the first member that failed.
fn failure_code<T>(coll: &CollContext, mine: &Result<T>) -> u64 {
    let inverse_rank = u64::from(!(coll.place().rank as u32));
    mine.as_ref().err().map_or(0, |error| inverse_rank << 32 | error.class() as u64)
}

/// The failed member's rank and the error class in such a number.
fn decode_failure(code: u64) -> (usize, Class) {
    (!(code >> 32) as u32 as usize, Class::from_number(code as i32))
}

/// The error of the other members. `cause` is the failed member's own message, if they have it.
fn failed_elsewhere(code: u64, is_inter: bool, cause: &[u8]) -> Error {
    let (rank, class) = decode_failure(code);
    let member = if is_inter { "another process".into() } else { format!("rank {rank}") };
    let cause = if cause.is_empty() { class.text().into() } else { String::from_utf8_lossy(cause) };
    Error::new(class, format_args!("the call failed on {member}: {cause}"))
}

/// Returns `mine`, and the greatest of each of `numbers`, unless any member has failed.
pub(super) fn agree<T>(coll: &CollContext, mine: Result<T>, numbers: [u64; 2]) -> Result<(T, [u64; 2])> {
    // Threads often share `MPI_COMM_SELF`, and one process alone needs no order among its calls.
    if coll.place().size == 1 {
        return coll.channel().interruption().map_or(Ok((mine?, numbers)), Err);
    }
    let [failure, first, second] = coll.maximum([failure_code(coll, &mine), numbers[0], numbers[1]])?;
    if failure == 0 {
        return Ok((mine?, [first, second]));
    }
    // Any member's error may be the one that ends the job, so each must name the cause.
    let is_inter = coll.place().sides.is_some();
    let mut cause = mine.as_ref().err().map_or(Vec::new(), |error| error.to_string().into_bytes());
    if !is_inter {
        coll.bcast_bytes(&mut cause, Rank(decode_failure(failure).0 as i32))?;
    }
    mine.and(Err(failed_elsewhere(failure, is_inter, &cause)))
}

/// Two numbers whose greatest values show whether all members have derived the same context.
fn context_numbers(context: Context) -> [u64; 2] {
    [context.0, !context.0]
}

fn ensure_same_context([greatest, inverse_least]: [u64; 2]) -> Result<()> {
    ensure!(
        greatest == !inverse_least,
        NotSame,
        "the members have called the communicator's constructors in different orders. Let one thread at a time call them"
    );
    Ok(())
}

impl Comm {
    /// Returns `mine`, unless any member has failed to prepare the child that has this context.
    pub(super) fn agree_on_child<T>(&self, context: Context, mine: Result<T>) -> Result<T> {
        let (mine, numbers) = agree(&self.coll, mine, context_numbers(context))?;
        ensure_same_context(numbers).map(|()| mine)
    }

    /// Every member's value, unless one of them has failed to make its part of `what`.
    pub(crate) fn allgather_or_fail<T>(&self, what: &str, mine: Result<T>) -> Result<Vec<T>>
    where
        T: Copy + FromBytes + IntoBytes + Immutable,
    {
        /// An error class or 0, and the value.
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
        #[repr(C, packed)]
        struct Vote<T>(i32, T);
        let vote =
            mine.as_ref().map_or_else(|error| Vote(error.class() as i32, T::new_zeroed()), |&it| Vote(0, it));
        let votes = self.coll.allgather(vote)?;
        mine?;
        let value = |(rank, Vote(code, value))| match code {
            0 => Ok(value),
            _ => Err(Error::new(
                Class::from_number(code),
                format_args!("rank {rank} could not make its part of {what}"),
            )),
        };
        votes.into_iter().enumerate().map(value).collect()
    }

    /// Runs a constructor that needs no further message. `build` gets the specification of a copy with no topology.
    pub(super) fn construct(
        &self,
        build: impl FnOnce(CommSpec) -> Result<Option<Arc<Comm>>>,
    ) -> Result<Option<Arc<Comm>>> {
        let spec = self.child(self.group.clone());
        let (context, built) = (spec.context, build(spec));
        let child = built.as_ref().ok().cloned().flatten();
        self.agree_on_child(context, built).inspect_err(|_| child.iter().for_each(|child| child.discard()))
    }

    /// As [`construct`](Self::construct), in the non-blocking form. Another member's failure is the request's.
    pub(super) fn start_constructing(
        &self,
        build: impl FnOnce(CommSpec) -> Result<Arc<Comm>>,
    ) -> Result<(Arc<Comm>, Request)> {
        let spec = self.child(self.group.clone());
        let ([first, second], built) = (context_numbers(spec.context), build(spec));
        if self.coll.place().size == 1 && self.coll.channel().interruption().is_none() {
            return Ok((built?, Request::sent()));
        }
        let agreement = self.coll.start_maximum([failure_code(&self.coll, &built), first, second])?;
        let (child, is_inter, parent) = (built.as_ref().ok().cloned(), self.is_inter(), self.context);
        let request = Request::spawn(async move {
            let agreed = agreement.await.and_then(|[failure, first, second]| match failure {
                0 => ensure_same_context([first, second]),
                _ => Err(failed_elsewhere(failure, is_inter, &[])),
            });
            // A member with no child has had its error already.
            let (Err(error), Some(child)) = (agreed, child) else { return Ok(Status::EMPTY) };
            child.leave_connected_set();
            Err(error.on(parent))
        })?;
        Ok((built?, request))
    }

    /// Takes part in a blocking constructor that has failed here before it began, so that it fails everywhere.
    pub fn fail_constructor(&self, cause: Error) -> Error {
        self.construct(|_| Err(cause)).err().unwrap_or_else(|| error!(Intern, "a failure was not agreed on"))
    }

    /// As [`fail_constructor`](Self::fail_constructor), for [`idup`](Self::idup).
    pub fn fail_idup(&self, cause: Error) -> Error {
        self.start_constructing(|_| Err(cause.clone())).err().unwrap_or(cause)
    }

    /// Undoes what making it has done, once another member has failed to make it.
    pub(super) fn discard(&self) {
        self.leave_connected_set();
        // The failure that led here is the one to report.
        let _ = self.attributes.clear();
    }
}
