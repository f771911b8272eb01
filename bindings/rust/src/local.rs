//! Operations within one process. They need no [`init`](crate::init).

use crate::error::ensure;
use crate::op::Op;
use crate::staging::Staging;
use crate::{Data, DataMut, Datatype, Result};

/// Appends the values of `data` to `packed`, with no gaps or padding.
///
/// ```
/// let mut packed = Vec::new();
/// rmpi::pack(&2_u16, &mut packed)?;
/// rmpi::pack(&[0.5, 1.5], &mut packed)?;
///
/// let (mut rest, mut len) = (&packed[..], 0_u16);
/// rmpi::unpack(&mut rest, &mut len)?;
/// let mut values = vec![0.0; len.into()];
/// rmpi::unpack(&mut rest, &mut values)?;
/// assert_eq!(values, [0.5, 1.5]);
/// # Ok::<(), rmpi::Error>(())
/// ```
pub fn pack<D: Data + ?Sized>(data: &D, packed: &mut Vec<u8>) -> Result<()> {
    let buffer = data.buffer()?;
    let len = buffer.len();
    ensure!(packed.try_reserve(len).is_ok(), NoMem, "cannot allocate {len} bytes");
    // SAFETY: `data` is borrowed, so its buffer is readable. `try_reserve` has made room for `len` more bytes, and
    // `pack` writes all of them before `set_len`.
    unsafe {
        buffer.pack(0, packed.spare_capacity_mut().as_mut_ptr().cast(), len);
        packed.set_len(packed.len() + len);
    }
    Ok(())
}

/// Fills `data` from the start of `packed`, and moves that past what was used. A failure changes neither.
pub fn unpack<D: DataMut + ?Sized>(packed: &mut &[u8], data: &mut D) -> Result<()> {
    let mut staging = Staging::default();
    // SAFETY: `data` is mutably borrowed for this whole function, which includes the commit.
    let buffer = unsafe { staging.stage::<D::Item>(data.buffer_mut()?) }?;
    let (len, left) = (buffer.len(), packed.len());
    ensure!(len <= left, Truncate, "the data takes {len} bytes, but only {left} packed bytes are left");
    // SAFETY: the buffer is the mutably borrowed `data` or its staging buffer, and the check above shows that `packed`
    // has `len` bytes.
    unsafe { buffer.unpack(0, packed.as_ptr(), len) };
    staging.commit(len)?;
    *packed = &packed[len..];
    Ok(())
}

/// Sets `inout[i] = op(input[i], inout[i])`.
///
/// ```
/// let mut totals = [10, 20];
/// rmpi::reduce_local(&[1, 2], &mut totals, rmpi::op::Sum)?;
/// assert_eq!(totals, [11, 22]);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[inline]
pub fn reduce_local<T: Datatype>(input: &[T], inout: &mut [T], op: impl Op<T>) -> Result<()> {
    let (len, other) = (input.len(), inout.len());
    ensure!(len == other, Count, "the slices have {len} and {other} values, and must be equally long");
    op.apply(input, inout)
}
