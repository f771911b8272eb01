//! The type signature: which scalars a type holds and in which order, wherever they lie in memory.

use crate::datatype::{Field, Kind};
use crate::shape::Shape;
use crate::{Datatype, Primitive};

/// A hash of a sequence of scalars that can be joined and repeated.
///
/// It sums the changes of scalar, each weighted by a power of [`BASE`] for its position, so that a run
/// of one scalar hashes the same at any length and costs nothing to compute.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    first: u64,
    last: u64,
    changes: u64,
    /// `BASE` to the power of the length.
    weight: u64,
    /// Whether raw bytes, which match anything, are among the scalars.
    untyped: bool,
}

const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

impl Signature {
    /// No scalar has the code 0.
    const EMPTY: Signature = Signature { first: 0, last: 0, changes: 0, weight: 1, untyped: false };

    #[inline]
    fn of(scalar: Primitive) -> Signature {
        let same_as = match scalar {
            Primitive::Long => Primitive::I64,
            Primitive::UnsignedLong => Primitive::U64,
            _ => scalar,
        };
        let code = (same_as as u64 + 1).pow(3) + 1;
        Signature { first: code, last: code, changes: 0, weight: BASE, untyped: scalar == Primitive::Byte }
    }

    fn then(self, next: Signature) -> Signature {
        if self.first == 0 || next.first == 0 {
            return if self.first == 0 { next } else { self };
        }
        let later = next.first.wrapping_sub(self.last).wrapping_add(next.changes);
        Signature {
            first: self.first,
            last: next.last,
            changes: self.changes.wrapping_add(later.wrapping_mul(self.weight)),
            weight: self.weight.wrapping_mul(next.weight),
            untyped: self.untyped || next.untyped,
        }
    }

    fn times(mut self, mut count: usize) -> Signature {
        let mut all = Signature::EMPTY;
        while count > 0 {
            if count % 2 == 1 {
                all = all.then(self);
            }
            (self, count) = (self.then(self), count / 2);
        }
        all
    }

    #[inline]
    fn digest(self) -> u32 {
        let hash = (self.first.wrapping_add(self.changes).wrapping_mul(BASE) >> 32) as u32;
        if self.untyped || self.first == 0 { 0 } else { hash.max(1) }
    }
}

/// What a type's sequence is made of, one level down.
enum Parts<'a> {
    Scalar(Primitive),
    Pair([Datatype; 2]),
    Copies(&'a Datatype),
    Fields(&'a [Field]),
}

impl Datatype {
    fn parts(&self) -> Parts<'_> {
        match &self.node().kind {
            Kind::Primitive(primitive) => match primitive.pair() {
                Some((value, index)) => Parts::Pair([value.into(), index.into()]),
                None => Parts::Scalar(*primitive),
            },
            Kind::Vector { child, .. } | Kind::Indexed { child, .. } | Kind::Resized(child) => {
                Parts::Copies(child)
            }
            Kind::Struct(fields) => Parts::Fields(fields),
            Kind::Marker => Parts::Fields(&[]),
        }
    }

    /// The only scalar inside, if there is just one and no pair.
    #[inline]
    fn only_scalar(&self) -> Option<Primitive> {
        self.uniform().filter(|primitive| primitive.pair().is_none())
    }

    /// Visits, as (type, count), whole types that make up the first `amount` of an endless array, in
    /// the unit of `measure`. Returns what is left over inside a scalar.
    pub(crate) fn prefix(
        &self,
        amount: usize,
        measure: fn(&Shape) -> usize,
        visit: &mut dyn FnMut(&Datatype, usize),
    ) -> usize {
        let Some(whole) = amount.checked_div(measure(self.shape())) else { return amount };
        visit(self, whole);
        let mut rest = amount % measure(self.shape());
        let mut among = |blocks: &mut dyn Iterator<Item = (&Datatype, usize)>| {
            for (child, count) in blocks {
                let all = measure(child.shape()) * count;
                if rest < all {
                    return child.prefix(rest, measure, visit);
                }
                visit(child, count);
                rest -= all;
            }
            rest
        };
        match self.parts() {
            _ if amount.is_multiple_of(measure(self.shape())) => 0,
            Parts::Scalar(_) => among(&mut std::iter::empty()),
            Parts::Pair(halves) => among(&mut halves.iter().map(|half| (half, 1))),
            Parts::Copies(child) => among(&mut std::iter::once((child, self.size() / child.size()))),
            Parts::Fields(fields) => among(&mut fields.iter().map(|field| (&field.child, field.block))),
        }
    }

    /// Converts the length of a prefix from one measure to another, unless it ends inside a scalar.
    fn convert(&self, amount: usize, from: fn(&Shape) -> usize, to: fn(&Shape) -> usize) -> Option<usize> {
        let mut total = Some(0usize);
        let left = self.prefix(amount, from, &mut |part, count| {
            total = total.and_then(|total| total.checked_add(to(part.shape()).checked_mul(count)?));
        });
        total.filter(|_| left == 0)
    }

    /// How many scalars the first `len` packed bytes of an array hold; a pair counts as two. `None` if
    /// they end inside one.
    pub fn scalars_in(&self, len: usize) -> Option<usize> {
        self.convert(len, |shape| shape.size, |shape| shape.scalars)
    }

    /// The packed bytes of the first `scalars` scalars of an array. `None` on overflow, or if the type has none.
    pub fn len_of_scalars(&self, scalars: usize) -> Option<usize> {
        self.convert(scalars, |shape| shape.scalars, |shape| shape.size)
    }

    /// The external32 length of the first `len` packed bytes of an array. `None` if they end inside a scalar.
    pub fn external_len(&self, len: usize) -> Option<usize> {
        self.convert(len, |shape| shape.size, |shape| shape.external_size)
    }

    /// A hash of the scalars in the first `len` packed bytes of an array, independent of layout.
    ///
    /// Two streams of one length have the same hash if they hold the same scalars in the same order. It
    /// is 0, meaning unknown, only if there are none or [`Primitive::Byte`] is among them.
    #[inline]
    pub fn signature(&self, len: usize) -> u32 {
        match self.only_scalar() {
            Some(scalar) if len > 0 => Signature::of(scalar).digest(),
            _ => self.mixed_signature(len),
        }
    }

    fn mixed_signature(&self, len: usize) -> u32 {
        let mut all = Signature::EMPTY;
        self.prefix(len, |shape| shape.size, &mut |part, count| {
            all = all.then(part.element_signature().times(count))
        });
        all.digest()
    }

    fn element_signature(&self) -> Signature {
        *self.node().signature.get_or_init(|| match self.parts() {
            _ if self.size() == 0 => Signature::EMPTY,
            Parts::Scalar(scalar) => Signature::of(scalar),
            Parts::Pair([value, index]) => value.element_signature().then(index.element_signature()),
            Parts::Copies(child) => child.element_signature().times(self.size() / child.size()),
            Parts::Fields(fields) => fields.iter().fold(Signature::EMPTY, |all, field| {
                all.then(field.child.element_signature().times(field.block))
            }),
        })
    }

    /// The scalar at packed byte `offset` of an array, and how many bytes of its kind are known to lie
    /// between there and `end`.
    fn scalar_at(&self, offset: usize, end: usize) -> (Primitive, usize) {
        let (within, rest) = (offset % self.size(), end - offset);
        if let Some(scalar) = self.only_scalar() {
            return (scalar, rest);
        }
        let inside = |child: &Datatype, start: usize, len: usize| {
            child.scalar_at(within - start, len.min((within - start).saturating_add(rest)))
        };
        match self.parts() {
            Parts::Scalar(scalar) => (scalar, rest),
            Parts::Pair([value, _]) if within < value.size() => inside(&value, 0, value.size()),
            Parts::Pair([value, index]) => inside(&index, value.size(), index.size()),
            Parts::Copies(child) => inside(child, 0, self.size()),
            Parts::Fields(fields) => {
                let field = &fields[fields.partition_point(|field| field.start <= within) - 1];
                inside(&field.child, field.start, field.block * field.child.size())
            }
        }
    }

    /// The scalars in packed bytes `offset..offset + len` of an array, as (scalar, how many in a row).
    /// Pairs appear as their two halves. `offset` must be the start of a scalar.
    pub fn scalars(
        &self,
        mut offset: usize,
        len: usize,
    ) -> impl Iterator<Item = (Primitive, usize)> + Send + '_ {
        let end = if self.size() == 0 { offset } else { offset.saturating_add(len) };
        let runs = std::iter::from_fn(move || {
            (offset < end).then(|| self.scalar_at(offset, end)).inspect(|(_, len)| offset += len)
        });
        let mut runs = runs.peekable();
        std::iter::from_fn(move || {
            let (scalar, mut len) = runs.next()?;
            while let Some((_, more)) = runs.next_if(|&(next, _)| next == scalar) {
                len += more;
            }
            Some((scalar, len / scalar.size())).filter(|&(_, count)| count > 0)
        })
    }
}
