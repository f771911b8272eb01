//! Collectives, in each of their forms.

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::coll::{Call, CollContext, Operands};
pub use rmpi_rt::coll::{Data, Kind};
use rmpi_rt::{Rank, Result};

use super::comm::Comm;
use super::request::Request;
use crate::marshal::{marshal_as, marshal_enum};
use crate::table::functions;
use crate::{Combiner, Element, Shared};

/// How a collective is carried out. All but the blocking form give a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// It is over when the call returns.
    Blocking,
    /// It has started.
    Nonblocking,
    /// It runs whenever its request is started, and is over once that has been freed.
    Persistent,
}

marshal_enum!(Form: Blocking, Nonblocking, Persistent);
marshal_enum!(
    Kind: Bcast, Gather, Scatter, Allgather, Alltoall, Reduce, Allreduce, ReduceScatter, Scan, Exscan, NeighborAllgather,
    NeighborAlltoall
);
marshal_as!(
    Data,
    Result<Result<(Buffer, usize), Vec<Buffer>>, bool>,
    |data| match data {
        Data::Even { buffer, each } => Ok(Ok((buffer, each))),
        Data::Blocks(blocks) => Ok(Err(blocks)),
        Data::InPlace => Err(true),
        Data::Unused => Err(false),
    },
    |either| match either {
        Ok(Ok((buffer, each))) => Data::Even { buffer, each },
        Ok(Err(blocks)) => Data::Blocks(blocks),
        Err(true) => Data::InPlace,
        Err(false) => Data::Unused,
    }
);

/// # Safety
/// `coll` must have made the call, whose buffers must be valid until it is over.
#[inline(always)]
unsafe fn launch(coll: &CollContext, mut call: Call, signature: u32, form: Form) -> Result<Option<Request>> {
    call.set_signature(signature);
    // SAFETY: each form needs what `launch`'s caller provides.
    unsafe {
        match form {
            Form::Blocking => coll.run(&call).map(|()| None),
            Form::Nonblocking => coll.start(call).map(|request| Some(Request::new(request))),
            Form::Persistent => coll.persistent(call).map(|request| Some(Request::new(request))),
        }
    }
}

functions!(
    /// A barrier.
    #[inline(always)]
    pub fn barrier(comm: &Shared<Comm>, form: Form) -> Result<Option<Request>> {
        // SAFETY: a barrier has no buffers, and suits any communicator.
        unsafe { launch(comm.enter()?.coll(), Call::barrier(), 0, form) }
    }

    /// How many blocks this rank's input and output have in [`moving`]. A side that is `None` is not significant.
    #[inline(always)]
    pub fn blocks(
        comm: &Shared<Comm>,
        kind: Kind,
        root: Option<Rank>,
    ) -> Result<(Option<usize>, Option<usize>)> {
        comm.get().coll().blocks(kind, root)
    }

    /// A collective that moves data. `call` has its kind, its root, and whether its blocks differ in length.
    ///
    /// # Safety
    /// Both sides must have the [`blocks`] that they need, and be valid until the collective is over.
    #[inline(always)]
    pub unsafe fn moving(
        comm: &Shared<Comm>,
        call: (Kind, Option<Rank>, bool),
        input: Data,
        output: Data,
        signature: u32,
        form: Form,
    ) -> Result<Option<Request>> {
        let coll = comm.enter()?.coll();
        // SAFETY: `coll` makes the call here, from the buffers that `moving`'s caller lends.
        unsafe { launch(coll, coll.moving(call, |_| Ok(input), |_| Ok(output))?, signature, form) }
    }

    /// A reduction from the first of `sides`, or else in place. `counts` has one count, or in a reduce-scatter one for
    /// each rank.
    ///
    /// # Safety
    /// Each significant side must have the elements that `counts` asks for. The sides and the operator must be valid
    /// until the collective is over.
    #[inline(always)]
    pub unsafe fn reducing(
        comm: &Shared<Comm>,
        call: (Kind, Option<Rank>),
        counts: &[usize],
        sides: (Option<*const u8>, *mut u8),
        op: (Combiner, &'static Element),
        signature: u32,
        form: Form,
    ) -> Result<Option<Request>> {
        let (coll, reducer) = (comm.enter()?.coll(), op.0.bind(op.1)?);
        let operands = || Ok(Operands { input: sides.0, output: sides.1, datatype: op.1, reducer });
        // SAFETY: `coll` makes the call here, from the operands that `reducing`'s caller lends.
        unsafe { launch(coll, coll.reducing(call, counts, operands)?, signature, form) }
    }
);
