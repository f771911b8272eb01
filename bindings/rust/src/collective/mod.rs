//! Collectives. Each is described here once, and a [`Form`] runs it, starts it or makes it persistent.

mod inter;
mod neighborhood;
mod slices;
mod values;
mod varying;

use rmpi_dispatch::functions::collective::{self, Data, Kind};
use rmpi_dispatch::functions::request::Request;
use rmpi_rt::Rank;
use rmpi_rt::base::buffer::Buffer;

pub use self::inter::Root;
use crate::datatype::buffer;
use crate::envelope::ToRank;
use crate::error::ensure;
use crate::op::{Bound, Op};
use crate::operation::Operation;
use crate::staging::Staging;
use crate::{Comm, DataMut, Datatype, Result};

/// A way to carry out a call.
pub(crate) trait Form: Copy {
    type Output;

    const FORM: collective::Form;

    fn comm(&self) -> &Comm;

    /// Takes over from the runtime, which has been given [`FORM`](Self::FORM).
    fn conclude(self, request: Option<Request>, staging: Staging) -> Result<Self::Output>;
}

/// The blocking form.
impl Form for &Comm {
    type Output = ();

    const FORM: collective::Form = collective::Form::Blocking;

    #[inline(always)]
    fn comm(&self) -> &Comm {
        self
    }

    #[inline(always)]
    fn conclude(self, _: Option<Request>, staging: Staging) -> Result<()> {
        staging.commit(usize::MAX)
    }
}

/// The non-blocking form.
#[derive(Clone, Copy)]
pub(crate) struct Nonblocking<'a>(pub &'a Comm);

impl Form for Nonblocking<'_> {
    type Output = Operation;

    const FORM: collective::Form = collective::Form::Nonblocking;

    #[inline(always)]
    fn comm(&self) -> &Comm {
        self.0
    }

    #[inline(always)]
    fn conclude(self, request: Option<Request>, staging: Staging) -> Result<Operation> {
        Ok(Operation::new(request.expect("this form has a request"), staging))
    }
}

/// The persistent form. Its call counts as finished once the request has been freed, but the buffers need be left alone
/// only while that is active.
#[derive(Clone, Copy)]
struct Init<'a>(&'a Comm);

impl Form for Init<'_> {
    type Output = (Request, Staging);

    const FORM: collective::Form = collective::Form::Persistent;

    fn comm(&self) -> &Comm {
        self.0
    }

    fn conclude(self, request: Option<Request>, staging: Staging) -> Result<Self::Output> {
        Ok((request.expect("this form has a request"), staging))
    }
}

#[inline]
pub(crate) fn barrier<F: Form>(form: F) -> Result<F::Output> {
    form.conclude(collective::barrier(form.comm().shared(), F::FORM)?, Staging::default())
}

/// A collective that moves `T`s. `input` and `output` are called only if that side is significant on this rank,
/// with the number of its blocks.
///
/// # Safety
/// The buffers that `input` and `output` return must stay valid until the form has finished the call.
#[inline(always)]
unsafe fn moving<F: Form, T: Datatype>(
    form: F,
    (kind, root, varying): (Kind, Option<usize>, bool),
    input: impl FnOnce(usize) -> Result<Data>,
    output: impl FnOnce(usize, &mut Staging) -> Result<Data>,
) -> Result<F::Output> {
    // SAFETY: the two functions have the same contract.
    unsafe { moving_at::<F, T>(form, (kind, root.map(usize::to_rank).transpose()?, varying), input, output) }
}

/// As [`moving`], with the root as the runtime names it.
///
/// # Safety
/// The buffers that `input` and `output` return must stay valid until the form has finished the call.
#[inline(always)]
unsafe fn moving_at<F: Form, T: Datatype>(
    form: F,
    (kind, root, varying): (Kind, Option<Rank>, bool),
    input: impl FnOnce(usize) -> Result<Data>,
    output: impl FnOnce(usize, &mut Staging) -> Result<Data>,
) -> Result<F::Output> {
    let (comm, mut staging) = (form.comm().shared(), Staging::default());
    // SAFETY: the buffers are the closures', which this function's contract keeps valid, or lie in `staging`, which the
    // form keeps with the call.
    let request = unsafe {
        collective::moving(
            comm,
            (kind, root, varying),
            #[inline(always)]
            |blocks| input(blocks).map_err(|error| error.0),
            #[inline(always)]
            |blocks| output(blocks, &mut staging).map_err(|error| error.0),
            T::SHAPE.label,
            F::FORM,
        )
    }?;
    form.conclude(request, staging)
}

/// # Safety
/// `data` must stay borrowed until the form has finished the call.
#[inline]
pub(crate) unsafe fn broadcast<F: Form, D: DataMut + ?Sized>(
    form: F,
    data: &mut D,
    root: usize,
) -> Result<F::Output> {
    // SAFETY: this function's contract keeps `data` borrowed until the call has finished, which includes the commit of
    // any staging buffer.
    unsafe {
        let output = |_, staging: &mut Staging| Ok(Data::one(staging.stage::<D::Item>(data.buffer_mut()?)?));
        moving::<F, D::Item>(form, (Kind::Bcast, Some(root), false), |_| Ok(Data::Unused), output)
    }
}

/// The buffer of `len` values as equal blocks, which must be of `each` values if that is known.
#[inline(always)]
fn equal_blocks<T: Datatype>(buffer: Buffer, len: usize, blocks: usize, each: Option<usize>) -> Result<Data> {
    let each = match each {
        Some(each) => {
            let fits = each.checked_mul(blocks) == Some(len);
            ensure!(fits, Count, "the slice has {len} values, but must have {blocks} blocks of {each}");
            each
        }
        None => block_len(len, blocks)?,
    };
    Ok(Data::Even { buffer, each: each * T::SHAPE.size })
}

/// The length of each of so many equal blocks.
#[inline]
pub(crate) fn block_len(len: usize, blocks: usize) -> Result<usize> {
    let divides = len.is_multiple_of(blocks);
    ensure!(divides, Count, "the slice has {len} values, which cannot be split into {blocks} equal blocks");
    Ok(len.checked_div(blocks).unwrap_or(0))
}

/// Moves equal blocks. A side that is `None` is in place, and `each` is a block's length if the caller knows it.
///
/// # Safety
/// Both slices must stay valid until the form has finished the call.
#[inline(always)]
unsafe fn blocks<F: Form, T: Datatype>(
    form: F,
    (kind, root): (Kind, Option<usize>),
    (send, recv): (Option<*const [T]>, Option<*mut [T]>),
    each: Option<usize>,
) -> Result<F::Output> {
    let input = |blocks| {
        let Some(send) = send else { return Ok(Data::InPlace) };
        equal_blocks::<T>(buffer(send.cast::<T>(), send.len())?, send.len(), blocks, each)
    };
    let output = |blocks, staging: &mut Staging| {
        let Some(recv) = recv else { return Ok(Data::InPlace) };
        let len = recv.len();
        // SAFETY: this function's contract keeps `recv` borrowed until the form commits the staging buffer.
        equal_blocks::<T>(buffer(unsafe { staging.stage_slice(recv) }?, len)?, len, blocks, each)
    };
    // SAFETY: `input` and `output` return buffers within the two slices, which this function's contract keeps borrowed,
    // or within the staging buffer.
    unsafe { moving::<F, T>(form, (kind, root, false), input, output) }
}

#[inline(always)]
fn same_len(send: usize, recv: usize) -> Result<()> {
    ensure!(send == recv, Count, "the result has {send} values, but the slice for it has {recv}");
    Ok(())
}

/// A reduction from `send`, or else in place. `shares` has what each rank gets of a reduce-scatter.
///
/// # Safety
/// Both slices, and what `op` refers to, must stay borrowed until the form has finished the call. For a reduce-scatter,
/// `shares` must have an entry for each rank, and add up to the length of the input.
#[inline(always)]
unsafe fn reducing<F: Form, T: Datatype>(
    form: F,
    (kind, root, shares): (Kind, Option<usize>, &[usize]),
    (send, recv): (Option<*const [T]>, *mut [T]),
    op: impl Op<T>,
) -> Result<F::Output> {
    let comm = form.comm();
    let len = send.map_or(recv.len(), <*const [T]>::len);
    if root.is_none_or(|root| root == comm.rank()) && send.is_some() {
        same_len(if kind == Kind::ReduceScatter { shares[comm.rank()] } else { len }, recv.len())?;
    }
    // SAFETY: this function's contract covers the borrows and the shares, and the check above the result's length.
    unsafe { reducing_at(form, (kind, root.map(usize::to_rank).transpose()?, shares), len, (send, recv), op) }
}

/// As [`reducing`], on `len` values from each rank, and with the root as the runtime names it.
///
/// # Safety
/// As for [`reducing`]. Where they are significant, the input must have `len` values, and `recv` room for the result.
#[inline(always)]
unsafe fn reducing_at<F: Form, T: Datatype>(
    form: F,
    (kind, root, shares): (Kind, Option<Rank>, &[usize]),
    len: usize,
    (send, recv): (Option<*const [T]>, *mut [T]),
    op: impl Op<T>,
) -> Result<F::Output> {
    let (comm, call, mut staging) = (form.comm(), (kind, root), Staging::default());
    // SAFETY: this function's contract keeps the operator's borrows, and `recv`, until the form has finished the call.
    let (Bound { element, elements, combiner }, output) = unsafe { (op.bind()?, staging.stage_slice(recv)?) };
    // Values with no bytes all have one address, which the runtime would take for overlapping buffers.
    let elements = if T::SHAPE.size == 0 { 0 } else { elements };
    let (total, scattered);
    let counts: &[usize] = if kind == Kind::ReduceScatter {
        scattered = Vec::from_iter(shares.iter().map(|share| share * elements));
        &scattered
    } else {
        total = [len * elements];
        &total
    };
    let sides = (send.map(|send| send.cast()), output.cast());
    // SAFETY: this function's contract gives the slices the lengths that the counts ask for, and keeps them borrowed.
    let request = unsafe {
        collective::reducing(comm.shared(), call, counts, sides, (combiner, element), T::SHAPE.label, F::FORM)
    }?;
    form.conclude(request, staging)
}

/// # Safety
/// Both slices, and what `op` refers to, must stay borrowed until the form has finished the call.
#[inline(always)]
pub(crate) unsafe fn all_reduce<F: Form, T: Datatype>(
    form: F,
    send: Option<&[T]>,
    recv: &mut [T],
    op: impl Op<T>,
) -> Result<F::Output> {
    // SAFETY: this function's contract keeps both slices and the operator's borrows, and an Allreduce has no shares.
    unsafe { reducing(form, (Kind::Allreduce, None, &[]), (send.map(std::ptr::from_ref), recv), op) }
}

/// A reduce-scatter in equal blocks.
///
/// # Safety
/// Both slices, and what `op` refers to, must stay borrowed until the form has finished the call.
unsafe fn reduce_scatter<F: Form, T: Datatype>(
    form: F,
    send: Option<*const [T]>,
    recv: *mut [T],
    op: impl Op<T>,
) -> Result<F::Output> {
    let size = form.comm().size();
    let shares = vec![block_len(send.map_or(recv.len(), <*const [T]>::len), size)?; size];
    // SAFETY: this function's contract keeps both slices and the operator's borrows, and `block_len` has checked that
    // the equal shares add up to the input.
    unsafe { reducing(form, (Kind::ReduceScatter, None, &shares), (send, recv), op) }
}
