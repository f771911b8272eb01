//! The types that can be sent, each described by a constant [`Shape`].

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::sync::{PoisonError, RwLock};
use std::{ptr, slice};

use rmpi_datatype::{Datatype as Layout, Primitive};
use rmpi_dispatch::Element;
use rmpi_dispatch::functions::tools;
use rmpi_rt::base::buffer::Buffer;

use crate::Result;
use crate::error::ensure;

/// A type whose values can be sent as they lie in memory.
///
/// Numbers, `bool`, `char`, and arrays and tuples of such types are datatypes. Derive it for a struct of them,
/// or for an enum with no fields and an integer `repr`:
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, rmpi::Datatype)]
/// #[repr(u8)]
/// enum Charge {
///     Negative,
///     Positive,
/// }
///
/// #[derive(Clone, Copy, Debug, PartialEq, rmpi::Datatype)]
/// struct Particle<T> {
///     charge: Charge,
///     position: [T; 3],
/// }
///
/// # let world = rmpi::init()?.world();
/// let mine = Particle { charge: Charge::Positive, position: [0.5, 1.0, 2.0] };
/// assert_eq!(world.all_gather(mine)?[world.rank()], mine);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Fields travel in the order of their declaration, without padding. A message carries a label of its type, in
/// which an array counts as its elements, and receiving it as another type is an error. A `bool`, a `char` or
/// an enum that arrives is checked before it is stored, which costs a copy.
///
/// The feature `num-complex` adds `Complex<T>`, and the feature `half` adds `f16` and `bf16`. For any other type from
/// another crate, see [`Wrapper`](crate::Wrapper).
///
/// References, pointers and enums with fields are not datatypes. [`send_serde`](crate::Comm::send_serde) takes
/// almost anything.
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, rmpi::Datatype)]
/// struct Named(&'static str);
/// ```
///
/// # Safety
/// Implement it only by deriving it. Its items are private to rmpi.
#[diagnostic::on_unimplemented(note = "derive `rmpi::Datatype` for it, or send it with `send_serde`")]
pub unsafe trait Datatype: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const SHAPE: &'static Shape;
}

/// All that rmpi knows of a [`Datatype`].
pub struct Shape {
    pub(crate) name: &'static str,
    /// The upper half stands for the name, and the lower half for the content.
    pub(crate) label: u32,
    /// The bytes of a value in a message.
    pub(crate) size: usize,
    /// The bytes of a value in memory.
    extent: usize,
    /// Whether a value is the same bytes in both.
    pub(crate) dense: bool,
    /// Whether some bytes are no value.
    pub(crate) restricted: bool,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Scalar(Primitive),
    /// A scalar, and the test for the bytes that are allowed in it.
    Restricted(&'static Shape, fn(&[u8]) -> bool),
    Array(&'static Shape, usize),
    /// The fields, with their offsets.
    Struct(&'static [(usize, &'static Shape)]),
}

/// Has the linker add a datatype's name to [`names`], by which a label can be explained.
#[doc(hidden)]
#[macro_export]
macro_rules! __type_name {
    ($name:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = "rmpi_type_names")]
            static __NAME: &::core::primitive::str = $name;
        };
    };
}

/// The names of this program's datatypes.
fn names() -> &'static [&'static str] {
    #[expect(improper_ctypes, reason = "only Rust fills the section")]
    unsafe extern "C" {
        static __start_rmpi_type_names: [&'static str; 0];
        static __stop_rmpi_type_names: [&'static str; 0];
    }
    let (start, end) = (&raw const __start_rmpi_type_names, &raw const __stop_rmpi_type_names);
    // SAFETY: the linker puts these symbols round the section, in which there is nothing but names.
    unsafe { slice::from_raw_parts(start.cast(), (end.addr() - start.addr()) / size_of::<&str>()) }
}

/// The name of the type that has this label.
pub(crate) fn name_of(sought: u32) -> Option<&'static str> {
    names().iter().copied().find(|name| label(name, 0) >> 16 == sought >> 16)
}

const TUPLE: &str = "a tuple";
__type_name!(TUPLE);

/// One step of FNV-1a, on a word.
const fn mix(hash: u32, word: u32) -> u32 {
    (hash.rotate_left(5) ^ word).wrapping_mul(0x0100_0193)
}

const fn label(name: &str, content: u32) -> u32 {
    let (mut hash, mut at) = (0x811c_9dc5, 0);
    while at < name.len() {
        hash = mix(hash, name.as_bytes()[at] as u32);
        at += 1;
    }
    let rest = mix(hash, content);
    rmpi_rt::base::signature::TYPED | (hash ^ hash << 16) & 0xffff_0000 | (rest ^ rest >> 16) & 0xffff
}

/// The bytes of a scalar, as an array.
pub fn exactly<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.try_into().expect("a scalar is tested whole")
}

impl Shape {
    pub(crate) const fn scalar(name: &'static str, primitive: Primitive) -> Shape {
        let (size, form) = (primitive.size(), Form::Scalar(primitive));
        Shape { name, label: label(name, 0), size, extent: size, dense: true, restricted: false, form }
    }

    /// A scalar that holds only the values that `allows` accepts.
    const fn restricted(
        name: &'static str,
        extent: usize,
        scalar: &'static Shape,
        allows: fn(&[u8]) -> bool,
    ) -> Shape {
        let (label, form) = (label(name, scalar.label), Form::Restricted(scalar, allows));
        Shape { name, label, size: scalar.size, extent, dense: extent == scalar.size, restricted: true, form }
    }

    /// An enum of `extent` bytes, whose `repr` names this integer and these alignments.
    ///
    /// Of several integers, the compiler takes the last:
    ///
    /// ```
    /// #![allow(conflicting_repr_hints)]
    /// #[derive(Clone, Copy, rmpi::Datatype)]
    /// #[repr(u32)]
    /// #[repr(r#u8)]
    /// enum Narrow {
    ///     Five = 5,
    /// }
    /// #[derive(Clone, Copy, rmpi::Datatype)]
    /// #[repr(u8, align(2), u32)]
    /// enum Broad {
    ///     Five = 5,
    /// }
    ///
    /// let mut packed = Vec::new();
    /// rmpi::pack(&[Narrow::Five; 8], &mut packed)?;
    /// assert_eq!(packed, [5; 8]);
    /// let refused = rmpi::unpack(&mut &[5, 1, 1, 5][..], &mut Broad::Five).unwrap_err();
    /// assert_eq!(refused.kind(), rmpi::ErrorKind::InvalidData);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub const fn enumeration(
        name: &'static str,
        extent: usize,
        (integer, alignments): (&'static Shape, &[usize]),
        allows: fn(&[u8]) -> bool,
    ) -> Shape {
        let (mut expected, mut at) = (integer.size, 0);
        while at < alignments.len() {
            expected = expected.next_multiple_of(alignments[at]);
            at += 1;
        }
        assert!(extent == expected, "the enum is not the size of its `repr`. Give it one integer `repr`");
        Shape::restricted(name, extent, integer, allows)
    }

    const fn array(element: &'static Shape, len: usize) -> Shape {
        let form = Form::Array(element, len);
        Shape { size: element.size * len, extent: element.extent * len, form, ..*element }
    }

    /// `len` bytes that may have any values. Their alignment is all that the label can say of their meaning.
    pub(crate) const fn opaque(len: usize, alignment: usize) -> Shape {
        Shape { label: label("bytes", alignment as u32), ..Shape::array(u8::SHAPE, len) }
    }

    /// A struct of `extent` bytes, with these fields at these offsets.
    pub const fn structure(
        name: &'static str,
        extent: usize,
        fields: &'static [(usize, &'static Shape)],
    ) -> Shape {
        let (mut size, mut content, mut dense, mut restricted, mut at) = (0, 0, true, false, 0);
        while at < fields.len() {
            let (offset, field) = fields[at];
            dense &= field.size == 0 || (field.dense && offset == size);
            restricted |= field.restricted;
            size += field.size;
            content = mix(mix(content, field.label), field.size as u32);
            at += 1;
        }
        let (label, form) = (label(name, content), Form::Struct(fields));
        Shape { name, label, size, extent, dense: dense && size == extent, restricted, form }
    }

    fn layout(&self) -> rmpi_datatype::Result<Layout> {
        let data = match self.form {
            Form::Scalar(primitive) => return Ok(primitive.into()),
            Form::Restricted(scalar, _) => scalar.layout()?,
            Form::Array(element, len) => Layout::repeated(len, &element.layout()?)?,
            Form::Struct(fields) => {
                let layouts = fields.iter().map(|field| field.1.layout()).collect::<Result<Vec<_>, _>>()?;
                Layout::structure(fields.iter().zip(&layouts).map(|(field, it)| (1, field.0 as isize, it)))?
            }
        };
        Layout::resized(0, self.extent as isize, &data)
    }

    /// The runtime's form of the type, which is built once.
    pub(crate) fn datatype(&'static self) -> Result<&'static Element> {
        static BUILT: RwLock<BTreeMap<usize, &'static Element>> = RwLock::new(BTreeMap::new());
        let key = ptr::from_ref(self).addr();
        if let Some(built) = BUILT.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(built);
        }
        let new = Element::derived(self.layout().map_err(rmpi_rt::Error::from)?)?;
        let mut built = BUILT.write().unwrap_or_else(PoisonError::into_inner);
        Ok(built.entry(key).or_insert_with(|| Box::leak(Box::new(new))))
    }

    /// A hash of where a value's packed bytes lie in memory, which the label does not cover.
    pub(crate) fn layout_hash(&'static self) -> Result<u32> {
        let runs = self.datatype()?.datatype().segments(0, self.size);
        Ok(runs.fold(0, |hash, run| mix(mix(hash, run.displacement as u32), run.len as u32)))
    }

    /// Whether the memory at `value`, of any alignment, holds a value of the type.
    ///
    /// # Safety
    /// All its bytes but the padding must be readable and initialised.
    pub(crate) unsafe fn allows(&self, value: *const u8) -> bool {
        // SAFETY: this method's contract makes the value's bytes initialised and readable, and the shape's offsets and
        // extents keep each element and field inside the value.
        unsafe {
            match self.form {
                _ if !self.restricted => true,
                Form::Scalar(_) => true,
                Form::Restricted(scalar, allows) => allows(slice::from_raw_parts(value, scalar.size)),
                Form::Array(element, len) => {
                    (0..len).all(|at| element.allows(value.add(at * element.extent)))
                }
                Form::Struct(fields) => fields.iter().all(|(offset, field)| field.allows(value.add(*offset))),
            }
        }
    }

    /// How many whole values there are in so many bytes of a message.
    #[inline(always)]
    pub(crate) fn count(&self, bytes: usize) -> usize {
        bytes.checked_div(self.size).unwrap_or(0)
    }

    /// The bytes in a message of the innermost element of an array, or else of a value.
    pub(crate) const fn element_size(&self) -> usize {
        if let Form::Array(element, _) = self.form { element.element_size() } else { self.size }
    }
}

/// `count` values, side by side from `first` on.
#[inline(always)]
pub(crate) fn buffer<T: Datatype>(first: *const T, count: usize) -> Result<Buffer> {
    let buffer = if T::SHAPE.dense {
        tools::note_slice(first.cast(), count * size_of::<T>());
        Buffer::bytes(first.cast(), count * size_of::<T>())
    } else {
        T::SHAPE.datatype()?.buffer(first.cast(), count)?
    };
    Ok(buffer.with_signature(T::SHAPE.label))
}

/// Fails unless `count` values from `first` on are all valid.
///
/// # Safety
/// `first` must point to `count` places for a `T`, in which all bytes but the padding are readable and initialised.
#[inline(always)]
pub(crate) unsafe fn validate<T: Datatype>(first: *const T, count: usize) -> Result<()> {
    for at in 0..if T::SHAPE.restricted { count } else { 0 } {
        // SAFETY: `at` is below `count`, so this function's contract makes that value's bytes initialised and readable.
        let valid = unsafe { T::SHAPE.allows(first.add(at).cast()) };
        ensure!(valid, Conversion, "element {at} of the data is not a valid {}", std::any::type_name::<T>());
    }
    Ok(())
}

macro_rules! scalars {
    ($($scalar:ty: $shape:expr,)*) => {$(
        // SAFETY: the shape has the scalar's size, and allows only its values.
        unsafe impl Datatype for $scalar {
            const SHAPE: &'static Shape = &$shape;
        }
        const _: () = assert!(<$scalar>::SHAPE.size == size_of::<$scalar>());
        __type_name!(stringify!($scalar));
    )*};
    ($($number:ty = $primitive:ident,)*) => {
        scalars!($($number: Shape::scalar(stringify!($number), Primitive::$primitive),)*);
    };
}

scalars! {
    u8 = U8, u16 = U16, u32 = U32, u64 = U64, u128 = U128, usize = U64,
    i8 = I8, i16 = I16, i32 = I32, i64 = I64, i128 = I128, isize = I64,
    f32 = F32, f64 = F64,
}

scalars! {
    bool: Shape::restricted("bool", 1, u8::SHAPE, |bytes| bytes[0] <= 1),
    char: Shape::restricted("char", 4, u32::SHAPE, |bytes| {
        char::from_u32(u32::from_ne_bytes(exactly(bytes))).is_some()
    }),
}

#[cfg(feature = "half")]
const _: () = {
    use half::{bf16, f16};

    scalars! { f16 = F16, bf16 = U16, }
};

#[cfg(feature = "num-complex")]
const _: () = {
    use num_complex::Complex;

    macro_rules! complex {
        ($name:literal, $primitive:ident) => {{
            __type_name!($name);
            Shape::scalar($name, Primitive::$primitive)
        }};
    }

    __type_name!("Complex");

    // SAFETY: `Complex` is a `repr(C)` struct of these two fields, which is also what each complex primitive is.
    unsafe impl<T: Datatype> Datatype for Complex<T> {
        const SHAPE: &'static Shape = &match T::SHAPE.form {
            Form::Scalar(Primitive::F16) => complex!("Complex<f16>", ComplexF16),
            Form::Scalar(Primitive::F32) => complex!("Complex<f32>", ComplexF32),
            Form::Scalar(Primitive::F64) => complex!("Complex<f64>", ComplexF64),
            _ => Shape::structure(
                "Complex",
                size_of::<Self>(),
                const { &[(offset_of!(Self, re), T::SHAPE), (offset_of!(Self, im), T::SHAPE)] },
            ),
        };
    }
};

// SAFETY: an array is `N` elements with no gaps, which is what `Shape::array` describes, and `T`'s own shape describes
// each.
unsafe impl<T: Datatype, const N: usize> Datatype for [T; N] {
    const SHAPE: &'static Shape = &Shape::array(T::SHAPE, N);
}

// SAFETY: a `PhantomData` has no bytes and one value, like the `()` whose shape it takes.
unsafe impl<T: ?Sized + Send + Sync + 'static> Datatype for PhantomData<T> {
    const SHAPE: &'static Shape = <()>::SHAPE;
}

macro_rules! tuples {
    ($(($($index:tt $field:ident),*))*) => {$(
        // SAFETY: the shape lists every field, where the compiler put it.
        unsafe impl<$($field: Datatype),*> Datatype for ($($field,)*) {
            const SHAPE: &'static Shape =
                &Shape::structure(TUPLE, size_of::<Self>(), &[$((offset_of!(Self, $index), $field::SHAPE)),*]);
        }
    )*};
}

tuples! {
    ()
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
}
