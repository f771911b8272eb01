//! User-level failure mitigation.

use rmpi_rt::Result;
use rmpi_rt::base::status::Status;
use rmpi_rt::ft::{self, Agreed};
use rmpi_rt::runtime::request::Request;

use crate::kind::{InOut, Out, Pointer, Ref};
use crate::objects::Comm;

entry_points!("fault_tolerance");

/// An output that is written when its request completes.
struct Deferred<T>(T);

// SAFETY: it holds the address of a variable, which the program leaves to the request until that completes.
unsafe impl<T> Send for Deferred<T> {}

impl<T> Deferred<T> {
    fn get(&self) -> &T {
        &self.0
    }
}

fn report(Agreed { flag, result }: Agreed, to: &InOut<i32>) -> Result<()> {
    to.set(flag).and(result)
}

fn agree(comm: &Comm, flag: InOut<i32>) -> Result<()> {
    report(ft::agree(comm, flag.get()?), &flag)
}

fn iagree(comm: &Comm, flag: InOut<i32>) -> Result<Request> {
    let (agreed, flag) = (ft::iagree(comm, flag.get()?)?, Deferred(flag));
    Request::spawn(async move { report(agreed.await, flag.get()).map(|()| Status::EMPTY) })
}

/// # Safety
/// `newcomm` must be null, or stay writable as a handle until the request completes.
unsafe fn ishrink(comm: &Comm, newcomm: Pointer) -> Result<Request> {
    // SAFETY: the future below is the last user, and MPI requires the program to keep the variable until it is ready.
    let newcomm = Deferred(unsafe { Out::<Ref<Comm>>::new(newcomm, "newcomm") }?);
    newcomm.get().set(None)?;
    let shrunken = ft::ishrink(comm)?;
    Request::spawn(async move {
        let shrunken = shrunken.await?;
        newcomm.get().set(shrunken).map(|()| Status::EMPTY)
    })
}
