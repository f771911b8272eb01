//! What the revocation of a communicator does within this process: the operations of all its contexts fail.
//!
//! A communicator is known by its point-to-point context alone, so it can be revoked before this process has made it,
//! and after it has freed it.

use std::sync::Mutex;

use super::contexts::Purpose;
use crate::Context;
use crate::base::lock::hold;
use crate::runtime::{engine, failures};

/// Contexts that cannot be derived from their communicator's alone, each after that one.
static DEPENDENTS: Mutex<Vec<(Context, Context)>> = Mutex::new(Vec::new());

fn revoke_contexts(contexts: &[Context]) {
    engine::get().lanes.iter().for_each(|lane| lane.lock().revoke(contexts, None));
}

/// Fails the operations of the communicator with this context, now and from now on.
pub(crate) fn revoke(owner: Context) {
    failures::mark_disturbed();
    let collectives = Purpose::Collectives.under(owner);
    let mut contexts = vec![owner, collectives, Purpose::Collectives.under(collectives)];
    contexts.extend([Purpose::Partitioned, Purpose::Bridge].map(|purpose| purpose.under(owner)));
    let dependents = hold(&DEPENDENTS);
    contexts.extend(dependents.iter().filter(|pair| pair.0 == owner).map(|pair| pair.1));
    revoke_contexts(&contexts);
}

/// Whether [`revoke`] has been called for this context.
pub(crate) fn is_revoked(owner: Context) -> bool {
    failures::is_disturbed() && engine::get().lanes[0].lock().revocation(owner).is_some()
}

/// While this lives, a context is revoked together with a communicator.
pub(crate) struct Dependent(Context, Context);

impl Dependent {
    /// Ties `context` to the communicator whose context is `owner`.
    pub fn new(owner: Context, context: Context) -> Dependent {
        let mut dependents = hold(&DEPENDENTS);
        dependents.push((owner, context));
        if is_revoked(owner) {
            revoke_contexts(&[context]);
        }
        Dependent(owner, context)
    }
}

impl Drop for Dependent {
    fn drop(&mut self) {
        let mut dependents = hold(&DEPENDENTS);
        if let Some(at) = dependents.iter().rposition(|&pair| pair == (self.0, self.1)) {
            dependents.swap_remove(at);
        }
    }
}
