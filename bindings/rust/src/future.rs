//! Requests as futures.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use rmpi_dispatch::Callback;

use crate::{Request, Result, Status};

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// The process is exiting. A task that learnt that MPI has ended might take that for a failure, and change the exit code.
pub(crate) fn wake_no_more() {
    IS_EXITING.store(true, Relaxed);
}

/// A waker in the form that the runtime takes.
pub(crate) fn callback(waker: &Waker) -> Callback<(), ()> {
    let waker = waker.clone();
    // To drop a task's last waker may drop the task, so an exit leaks one.
    Callback::new(
        move |()| if IS_EXITING.load(Relaxed) { mem::forget(waker.clone()) } else { waker.wake_by_ref() },
    )
}

/// `request.await` gives what [`wait`](Request::wait) does, on any executor.
///
/// ```
/// async fn swap(world: rmpi::Comm, other: usize, mine: Vec<f64>) -> rmpi::Result<Vec<f64>> {
///     let receiving = world.irecv_vec(other, 0)?;
///     world.isend(mine, other, 0)?.await?;
///     receiving.await
/// }
///
/// # let world = rmpi::init()?.world();
/// let runtime = tokio::runtime::Builder::new_current_thread().build()?;
/// assert_eq!(runtime.block_on(swap(world.clone(), world.rank(), vec![1.5]))?, [1.5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Nothing spins. The first future that has to wait starts a thread, which sleeps until messages move, advances all
/// operations, and wakes the tasks. It does nothing while no future waits. A future that is left when MPI is finalised
/// gives an error.
///
/// A timeout or a `select!` that drops a receive discards the message that has matched it, if one has. To lose none, await
/// `&mut request`, and afterwards keep the request, or [cancel](Request::cancel) it and await it again. Once it has given
/// its result, a further `wait` or `.await` gives an error.
impl<D: Send + 'static> Future for Request<D> {
    type Output = Result<D>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<D>> {
        self.poll_with_status(context).map_ok(|(data, _)| data)
    }
}

impl<D: Send + 'static> Request<D> {
    /// The future that gives what [`wait_with_status`](Self::wait_with_status) does. The request stays with the caller, so
    /// dropping the future loses nothing.
    ///
    /// ```
    /// # let world = rmpi::init()?.world();
    /// # world.send(&[1_u32, 2, 3], 0, 7)?;
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let (numbers, status) = world.irecv_vec::<u32>(rmpi::ANY, rmpi::ANY)?.with_status().await?;
    /// assert_eq!((numbers.len(), status.source(), status.tag()), (3, Some(0), Some(7)));
    /// # Ok::<(), rmpi::Error>(())
    /// # })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// Nothing else can use the request meanwhile:
    ///
    /// ```compile_fail,E0499
    /// # let world = rmpi::init()?.world();
    /// let mut request = world.irecv_vec::<u32>(0, 0)?;
    /// let future = request.with_status();
    /// request.cancel()?;
    /// drop(future);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn with_status(&mut self) -> impl Future<Output = Result<(D, Status)>> + Send + Unpin {
        poll_fn(|context| self.poll_with_status(context))
    }
}
