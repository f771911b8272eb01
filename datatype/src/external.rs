//! external32, the standard's portable representation: big-endian, IEEE, with fixed sizes.

use crate::error::require;
use crate::{Datatype, Error, Primitive, Result};

/// These convert between the packed stream and external32, so they combine with any way to pack.
impl Datatype {
    /// The bytes that one element takes in external32.
    pub fn external_size(&self) -> usize {
        self.shape().external_size
    }

    /// Converts `packed`, which starts at packed byte `offset` of an array, to the start of `external`,
    /// and returns the length of the result. Both ends of `packed` must lie between scalars.
    ///
    /// A `long` takes 4 bytes there and a wide character 2; a value that does not fit is [`Error::Range`].
    pub fn to_external32(&self, offset: usize, mut packed: &[u8], external: &mut [u8]) -> Result<usize> {
        let total = self.external_range(offset, packed.len(), external.len())?;
        let mut external = &mut external[..total];
        for (part, count) in self.parts_of_scalars(offset, packed.len()) {
            let (from, to);
            (from, packed) = packed.split_at(count * part.size());
            (to, external) = external.split_at_mut(count * part.external_size());
            match part {
                Primitive::Long => {
                    convert(from, to, |bytes| narrow(part, i64::from_ne_bytes(bytes)).map(i32::to_be_bytes))
                }
                Primitive::UnsignedLong => {
                    convert(from, to, |bytes| narrow(part, u64::from_ne_bytes(bytes)).map(u32::to_be_bytes))
                }
                Primitive::WideChar => {
                    convert(from, to, |bytes| narrow(part, u32::from_ne_bytes(bytes)).map(u16::to_be_bytes))
                }
                Primitive::LongDouble if X87 => {
                    convert(from, to, |bytes| Ok(x87_to_quad(u128::from_ne_bytes(bytes)).to_be_bytes()))
                }
                _ => reorder(part, from, to),
            }?;
        }
        Ok(total)
    }

    /// The reverse of [`to_external32`](Self::to_external32): fills `packed` from the start of
    /// `external`, and returns how much of that it used.
    pub fn from_external32(
        &self,
        offset: usize,
        mut external: &[u8],
        mut packed: &mut [u8],
    ) -> Result<usize> {
        let total = self.external_range(offset, packed.len(), external.len())?;
        for (part, count) in self.parts_of_scalars(offset, packed.len()) {
            let (from, to);
            (from, external) = external.split_at(count * part.external_size());
            (to, packed) = packed.split_at_mut(count * part.size());
            match part {
                Primitive::Long => {
                    convert(from, to, |bytes| Ok(i64::from(i32::from_be_bytes(bytes)).to_ne_bytes()))
                }
                Primitive::UnsignedLong => {
                    convert(from, to, |bytes| Ok(u64::from(u32::from_be_bytes(bytes)).to_ne_bytes()))
                }
                Primitive::WideChar => {
                    convert(from, to, |bytes| Ok(u32::from(u16::from_be_bytes(bytes)).to_ne_bytes()))
                }
                Primitive::LongDouble if X87 => {
                    convert(from, to, |bytes| Ok(quad_to_x87(u128::from_be_bytes(bytes)).to_ne_bytes()))
                }
                _ => reorder(part, from, to),
            }?;
        }
        Ok(total)
    }

    /// The last place at or before packed byte `offset` of an array that lies between scalars.
    pub fn scalar_boundary(&self, offset: usize) -> usize {
        offset - self.prefix(offset, |shape| shape.size, &mut |_, _| {})
    }

    /// The external length of packed bytes `offset..offset + len`, which must not exceed `room`.
    fn external_range(&self, offset: usize, len: usize, room: usize) -> Result<usize> {
        let end = offset.checked_add(len).ok_or(Error::Overflow)?;
        let (Some(before), Some(through)) = (self.external_len(offset), self.external_len(end)) else {
            return Err(Error::Argument(format!("packed bytes {offset}..{end} start or end inside a value")));
        };
        let total = through - before;
        require!(total <= room, "the data takes {total} bytes in external32, but the buffer holds {room}");
        Ok(total)
    }

    /// Like `scalars`, with each complex number as two reals.
    fn parts_of_scalars(&self, offset: usize, len: usize) -> impl Iterator<Item = (Primitive, usize)> {
        self.scalars(offset, len).map(|(scalar, count)| match scalar {
            Primitive::ComplexF16 => (Primitive::F16, 2 * count),
            Primitive::ComplexF32 => (Primitive::F32, 2 * count),
            Primitive::ComplexF64 => (Primitive::F64, 2 * count),
            Primitive::ComplexF128 => (Primitive::F128, 2 * count),
            Primitive::ComplexLongDouble => (Primitive::LongDouble, 2 * count),
            _ => (scalar, count),
        })
    }
}

fn convert<const FROM: usize, const TO: usize>(
    from: &[u8],
    to: &mut [u8],
    one: impl Fn([u8; FROM]) -> Result<[u8; TO]>,
) -> Result<()> {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = one(*from)?;
    }
    Ok(())
}

/// Changes between this machine's byte order and big-endian, which is the same in both directions.
fn reorder(part: Primitive, from: &[u8], to: &mut [u8]) -> Result<()> {
    match part.size() {
        1 => convert(from, to, |byte: [u8; 1]| Ok(byte)),
        2 => convert(from, to, |bytes| Ok(u16::from_ne_bytes(bytes).to_be_bytes())),
        4 => convert(from, to, |bytes| Ok(u32::from_ne_bytes(bytes).to_be_bytes())),
        8 => convert(from, to, |bytes| Ok(u64::from_ne_bytes(bytes).to_be_bytes())),
        _ => convert(from, to, |bytes| Ok(u128::from_ne_bytes(bytes).to_be_bytes())),
    }
}

fn narrow<T: TryFrom<i128>>(primitive: Primitive, value: impl Into<i128>) -> Result<T> {
    let value = value.into();
    T::try_from(value).map_err(|_| Error::Range { primitive, value })
}

/// Whether a long double is the 80-bit format. Elsewhere it is already IEEE quadruple precision.
const X87: bool = cfg!(target_arch = "x86_64");

/// Both formats have a sign and a 15-bit exponent. The x87 one stores its leading bit and 63 more; the
/// quadruple one has 112 bits of fraction.
const DROPPED_BITS: u32 = 112 - 63;
const FRACTION: u128 = (1 << 63) - 1;
const EXPONENT: u128 = 0x7fff;

fn x87_to_quad(bits: u128) -> u128 {
    ((bits >> 64 & 0xffff) << 63 | bits & FRACTION) << DROPPED_BITS
}

fn quad_to_x87(bits: u128) -> u128 {
    let (mut kept, dropped) = (bits >> DROPPED_BITS, bits & ((1 << DROPPED_BITS) - 1));
    if kept >> 63 & EXPONENT == EXPONENT {
        // A NaN whose payload is all in the dropped bits must not become an infinity.
        kept |= u128::from(dropped != 0) << 62;
    } else if dropped + (kept & 1) > 1 << (DROPPED_BITS - 1) {
        // To nearest, ties to even. A carry out of the fraction rightly raises the exponent.
        kept += 1;
    }
    let leading = u128::from(kept >> 63 & EXPONENT != 0);
    (kept >> 63) << 64 | leading << 63 | kept & FRACTION
}
