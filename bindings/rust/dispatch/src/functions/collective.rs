//! Collectives, in each of their forms.

use std::mem::ManuallyDrop;

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::coll::{Call, CollContext, Operands};
pub use rmpi_rt::coll::{Data, Kind};
use rmpi_rt::{Rank, Result};

use super::comm::Comm;
use super::request::Request;
use crate::marshal::{marshal_as, marshal_enum};
use crate::table::functions;
use crate::{Combiner, Element, Shared, library};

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
unsafe fn launch(
    coll: &CollContext,
    mut call: Result<Call>,
    signature: u32,
    form: Form,
) -> Result<Option<Request>> {
    // A call is large, so the blocking form uses it where it lies.
    if let Ok(call) = &mut call {
        call.set_signature(signature);
    }
    // SAFETY: each form needs what `launch`'s caller provides.
    unsafe {
        match (form, &call) {
            (Form::Blocking, Ok(call)) => coll.run(call).map(|()| None),
            (Form::Persistent, _) => coll.persistent(call?).map(|request| Some(Request::new(request))),
            _ => coll.start(call?).map(|request| Some(Request::new(request))),
        }
    }
}

/// A collective that moves data. `call` has its kind, its root, and whether its blocks differ in length. `input` and
/// `output` are called only if that side is significant on this rank, with the number of its [`blocks`].
///
/// # Safety
/// Each side must have that many blocks, and be valid until the collective is over.
#[inline(always)]
pub unsafe fn moving(
    comm: &Shared<Comm>,
    call: (Kind, Option<Rank>, bool),
    input: impl FnOnce(usize) -> Result<Data>,
    output: impl FnOnce(usize) -> Result<Data>,
    signature: u32,
    form: Form,
) -> Result<Option<Request>> {
    if library::is_ruled_out() {
        // SAFETY: the two functions have the same contract, and this copy's runtime is the process's.
        return unsafe { moving_here(comm, call, input, output, signature, form) };
    }
    // Closures that borrow cannot cross, so their results do.
    let (inputs, outputs) = blocks(comm, call.0, call.1)?;
    let (input, output) =
        (inputs.map_or(Ok(Data::Unused), input)?, outputs.map_or(Ok(Data::Unused), output)?);
    // SAFETY: the two functions have the same contract.
    unsafe { moving_sides(comm, call, input, output, signature, form) }
}

/// # Safety
/// As for [`moving`]. It must run beside the runtime that the process uses.
#[inline(always)]
unsafe fn moving_here(
    comm: &Shared<Comm>,
    call: (Kind, Option<Rank>, bool),
    input: impl FnOnce(usize) -> Result<Data>,
    output: impl FnOnce(usize) -> Result<Data>,
    signature: u32,
    form: Form,
) -> Result<Option<Request>> {
    let coll = comm.enter()?.coll();
    // SAFETY: `coll` makes the call here, from the buffers that the caller lends.
    unsafe { launch(coll, coll.moving(call, input, output), signature, form) }
}

functions!(
    /// A barrier.
    #[inline(always)]
    pub fn barrier(comm: &Shared<Comm>, form: Form) -> Result<Option<Request>> {
        // SAFETY: a barrier has no buffers, and suits any communicator.
        unsafe { launch(comm.enter()?.coll(), Ok(Call::barrier()), 0, form) }
    }

    /// How many blocks this rank's input and output have in [`moving`]. A side that is `None` is not significant.
    #[inline(always)]
    pub fn blocks(
        comm: &Shared<Comm>,
        kind: Kind,
        root: Option<Rank>,
    ) -> Result<(Option<usize>, Option<usize>)> {
        comm.enter()?.coll().blocks(kind, root)
    }

    /// # Safety
    /// As for [`moving`].
    #[inline(always)]
    unsafe fn moving_sides(
        comm: &Shared<Comm>,
        call: (Kind, Option<Rank>, bool),
        input: Data,
        output: Data,
        signature: u32,
        form: Form,
    ) -> Result<Option<Request>> {
        // The code to drop them would move them to memory. Since `blocks` has succeeded, each is taken unless it is unused.
        let (input, output) = (ManuallyDrop::new(input), ManuallyDrop::new(output));
        // SAFETY: the two functions have the same contract.
        unsafe {
            moving_here(
                comm,
                call,
                |_| Ok(ManuallyDrop::into_inner(input)),
                |_| Ok(ManuallyDrop::into_inner(output)),
                signature,
                form,
            )
        }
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
        unsafe { launch(coll, coll.reducing(call, counts, operands), signature, form) }
    }
);
