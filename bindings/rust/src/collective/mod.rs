//! Collectives. Each is described here once, and a [`Form`] either runs it or starts it.
//!
//! Every unsafe function here asks the same: its data, and what its operator refers to, must stay borrowed
//! until the form has finished the call.

mod slices;
mod values;
mod varying;

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::coll::{Call, Data, Kind, Operands};

use crate::datatype::buffer;
use crate::envelope::ToRank;
use crate::error::ensure;
use crate::landing::Landing;
use crate::op::{Bound, Op};
use crate::request::Operation;
use crate::{Comm, DataMut, Datatype, Result};

/// A way to carry out a call.
pub(crate) trait Form: Copy {
    type Output;

    fn comm(&self) -> &Comm;

    /// # Safety
    /// The call must come from the communicator's team, and its buffers last until it is finished.
    unsafe fn go(
        self,
        coll: &rmpi_rt::coll::CollContext,
        call: Call,
        landing: Landing,
    ) -> Result<Self::Output>;
}

/// The blocking form.
impl Form for &Comm {
    type Output = ();

    #[inline(always)]
    fn comm(&self) -> &Comm {
        self
    }

    #[inline(always)]
    unsafe fn go(self, coll: &rmpi_rt::coll::CollContext, call: Call, landing: Landing) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { coll.run(&call) }?;
        landing.deliver(usize::MAX)
    }
}

/// The non-blocking form.
#[derive(Clone, Copy)]
pub(crate) struct Started<'a>(pub &'a Comm);

impl Form for Started<'_> {
    type Output = Operation;

    fn comm(&self) -> &Comm {
        self.0
    }

    unsafe fn go(self, coll: &rmpi_rt::coll::CollContext, call: Call, landing: Landing) -> Result<Operation> {
        // SAFETY: the caller's promise.
        Ok(Operation::new(unsafe { coll.start(call) }?, landing))
    }
}

#[inline]
pub(crate) fn barrier<F: Form>(form: F) -> Result<F::Output> {
    // SAFETY: there are no buffers.
    unsafe { form.go(form.comm().enter()?.coll(), Call::barrier(), Landing::default()) }
}

/// A collective that moves `T`s. Each side is asked for if it counts on this rank, with the number of its blocks.
#[inline(always)]
unsafe fn moving<F: Form, T: Datatype>(
    form: F,
    (kind, root, varying): (Kind, Option<usize>, bool),
    input: impl FnOnce(usize) -> Result<Data>,
    output: impl FnOnce(usize, &mut Landing) -> Result<Data>,
) -> Result<F::Output> {
    let (coll, mut landing) = (form.comm().enter()?.coll(), Landing::default());
    let mut call = coll.moving(
        (kind, root.map(usize::to_rank).transpose()?, varying),
        |blocks| input(blocks).map_err(|error| error.0),
        |blocks| output(blocks, &mut landing).map_err(|error| error.0),
    )?;
    call.set_signature(T::SHAPE.label);
    // SAFETY: the caller's promise.
    unsafe { form.go(coll, call, landing) }
}

#[inline]
pub(crate) unsafe fn broadcast<F: Form, D: DataMut + ?Sized>(
    form: F,
    data: &mut D,
    root: usize,
) -> Result<F::Output> {
    // SAFETY: the caller's promise.
    unsafe {
        let output = |_, landing: &mut Landing| Ok(Data::one(landing.shield::<D::Item>(data.buffer_mut()?)?));
        moving::<F, D::Item>(form, (Kind::Bcast, Some(root), false), |_| Ok(Data::Unused), output)
    }
}

/// The buffer of `len` values as equal blocks, which must be of `each` values if that is known.
#[inline(always)]
fn even<T: Datatype>(buffer: Buffer, len: usize, blocks: usize, each: Option<usize>) -> Result<Data> {
    let each = match each {
        Some(each) => {
            let fits = each.checked_mul(blocks) == Some(len);
            ensure!(fits, Count, "the slice has {len} values, but must have {blocks} blocks of {each}");
            each
        }
        None => share(len, blocks)?,
    };
    Ok(Data::Even { buffer, each: each * T::SHAPE.size })
}

/// The length of each of so many equal blocks.
#[inline]
fn share(len: usize, blocks: usize) -> Result<usize> {
    let whole = len.is_multiple_of(blocks);
    ensure!(whole, Count, "the slice has {len} values, which cannot be split into {blocks} equal blocks");
    Ok(len.checked_div(blocks).unwrap_or(0))
}

/// Moves equal blocks. A side that is `None` is in place, and `each` is a block's length if a slice is one.
#[inline(always)]
unsafe fn blocks<F: Form, T: Datatype>(
    form: F,
    (kind, root): (Kind, Option<usize>),
    (send, recv): (Option<&[T]>, Option<&mut [T]>),
    each: Option<usize>,
) -> Result<F::Output> {
    let input = |blocks| {
        let Some(send) = send else { return Ok(Data::InPlace) };
        even::<T>(buffer(send.as_ptr(), send.len())?, send.len(), blocks, each)
    };
    let output = |blocks, landing: &mut Landing| {
        let Some(recv) = recv else { return Ok(Data::InPlace) };
        let len = recv.len();
        // SAFETY: the caller's promise.
        even::<T>(buffer(unsafe { landing.shield_slice(recv) }?, len)?, len, blocks, each)
    };
    // SAFETY: the caller's promise.
    unsafe { moving::<F, T>(form, (kind, root, false), input, output) }
}

#[inline(always)]
fn same_len(send: usize, recv: usize) -> Result<()> {
    ensure!(send == recv, Count, "the result has {send} values, but the slice for it has {recv}");
    Ok(())
}

/// A reduction from `send`, or else in place. `shares` has what each rank gets of a reduce-scatter.
#[inline(always)]
unsafe fn reducing<F: Form, T: Datatype>(
    form: F,
    (kind, root, shares): (Kind, Option<usize>, &[usize]),
    (send, recv): (Option<&[T]>, &mut [T]),
    op: impl Op<T>,
) -> Result<F::Output> {
    let comm = form.comm();
    let (coll, mut landing) = (comm.enter()?.coll(), Landing::default());
    let len = send.map_or(recv.len(), <[T]>::len);
    if root.is_none_or(|root| root == comm.rank()) && send.is_some() {
        same_len(if kind == Kind::ReduceScatter { shares[comm.rank()] } else { len }, recv.len())?;
    }
    // SAFETY: the caller's promise.
    let (Bound { datatype, elements, reducer }, output) =
        unsafe { (op.bind()?, landing.shield_slice(recv)?) };
    // Values with no bytes all have one address, which the runtime would take for overlapping buffers.
    let elements = if T::SHAPE.size == 0 { 0 } else { elements };
    let (whole, scattered);
    let counts: &[usize] = if kind == Kind::ReduceScatter {
        scattered = Vec::from_iter(shares.iter().map(|share| share * elements));
        &scattered
    } else {
        whole = [len * elements];
        &whole
    };
    let (input, output) = (send.map(|send| send.as_ptr().cast()), output.cast());
    let root = root.map(usize::to_rank).transpose()?;
    let mut call =
        coll.reducing((kind, root), counts, || Ok(Operands { input, output, datatype, reducer }))?;
    call.set_signature(T::SHAPE.label);
    // SAFETY: the caller's promise, and the slices have the lengths that the counts ask for.
    unsafe { form.go(coll, call, landing) }
}

#[inline(always)]
pub(crate) unsafe fn all_reduce<F: Form, T: Datatype>(
    form: F,
    send: Option<&[T]>,
    recv: &mut [T],
    op: impl Op<T>,
) -> Result<F::Output> {
    // SAFETY: the caller's promise.
    unsafe { reducing(form, (Kind::Allreduce, None, &[]), (send, recv), op) }
}

/// A reduce-scatter in equal blocks.
unsafe fn reduce_scatter<F: Form, T: Datatype>(
    form: F,
    send: Option<&[T]>,
    recv: &mut [T],
    op: impl Op<T>,
) -> Result<F::Output> {
    let size = form.comm().size();
    let shares = vec![share(send.map_or(recv.len(), <[T]>::len), size)?; size];
    // SAFETY: the caller's promise, and the shares add up to the input.
    unsafe { reducing(form, (Kind::ReduceScatter, None, &shares), (send, recv), op) }
}
