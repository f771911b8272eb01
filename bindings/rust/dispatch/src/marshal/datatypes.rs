//! Layouts, buffers and operators. The caller builds them with its own code, and uses them to pack and to check data.
//! The C library gets a twin of each layout, once.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use rmpi_datatype::{Datatype, Operator};
use rmpi_rt::Result;
use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::object::op::{Op, Reducer};
use rmpi_rt::object::types::Type;

use super::{Callback, Shared, marshal_as, marshal_enum};
use crate::functions::{process, twins};

// It crosses only towards the runtime.
marshal_as!(Datatype, Shared<Datatype>, |layout| twin_of(layout), |twin| Datatype::clone(twin.get()));

#[inline(never)]
fn twin_of(layout: Datatype) -> Shared<Datatype> {
    let make = || {
        let twin = layout.try_to_bytes().map_err(Into::into).and_then(|bytes| twins::layout(&bytes));
        twin.unwrap_or_else(|error| {
            process::fail(format_args!("cannot pass a datatype to rmpi's C library: {error}"))
        })
    };
    layout.attachment(make).clone()
}

marshal_as!(Buffer, (*mut u8, usize, Option<(Datatype, usize)>, u32), |buffer| buffer.to_parts(), |parts| {
    Buffer::from_parts(parts)
});

/// The type of the elements of a reduction, a window or a file view. It lasts as long as the process.
pub struct Element {
    datatype: Arc<Type>,
    /// Its name in C, if it is predefined.
    name: Option<&'static str>,
    /// The address of the C library's element.
    twin: OnceLock<usize>,
}

impl Element {
    /// One of the standard's types, such as `MPI_INT`.
    pub fn named(name: &'static str) -> Element {
        let datatype = Type::named(name).expect("the type is one of the standard's").clone();
        Element { datatype, name: Some(name), twin: OnceLock::new() }
    }

    /// Any other.
    pub fn derived(layout: Datatype) -> Result<Element> {
        let datatype = Arc::new(Type::new(layout));
        datatype.commit().map(|()| Element { datatype, name: None, twin: OnceLock::new() })
    }

    #[inline(always)]
    fn twin(&self) -> usize {
        *self.twin.get_or_init(|| {
            twins::element(self.name, self.datatype().clone()).unwrap_or_else(|error| process::fail(error))
        })
    }
}

impl Deref for Element {
    type Target = Arc<Type>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Type> {
        &self.datatype
    }
}

// It crosses only towards the runtime.
marshal_as!(&'static Element, usize, |element| element.twin(), |address| {
    // SAFETY: `lift`'s caller passes an address that this copy's `element` has given out for good.
    unsafe { &*std::ptr::with_exposed_provenance(address) }
});

marshal_enum!(Operator: Sum, Prod, Min, Max, BitAnd, BitOr, BitXor, And, Or, Xor);

/// A function `(input, inout, count)` that sets `inout[i] = input[i] op inout[i]`.
type UserFunction = Callback<(*const u8, *mut u8, usize), ()>;

/// The operator of a reduction.
pub enum Combiner {
    /// One of the standard's.
    Builtin(Operator),
    /// The user's function, and whether it commutes. It may touch the padding of its elements.
    User(UserFunction, bool),
}

impl Combiner {
    /// The operator on elements of a type.
    #[inline(always)]
    pub fn bind(self, element: &Element) -> Result<Reducer> {
        match self {
            Combiner::Builtin(operator) => Op::from(operator).bind(element),
            Combiner::User(function, commutative) => Ok(Reducer::from_fn(
                move |input, inout, count| function.call((input, inout, count)),
                commutative,
                element.extent().unsigned_abs(),
            )),
        }
    }
}

marshal_as!(
    Combiner,
    Result<Operator, (UserFunction, bool)>,
    |combiner| match combiner {
        Combiner::Builtin(operator) => Ok(operator),
        Combiner::User(function, commutative) => Err((function, commutative)),
    },
    |either| either.map_or_else(|(function, commutes)| Combiner::User(function, commutes), Combiner::Builtin)
);
