//! Numbers the datatypes that calls name, so that a [`Buffer`]'s signature field says which one it was made from.

use std::collections::HashMap;
use std::fmt;
use std::sync::{LazyLock, Mutex};

use rmpi_datatype::Datatype;
use serde::{Deserialize, Serialize};

use crate::base::buffer::Buffer;
use crate::base::lock::hold;
use crate::object::types::Type;

/// Runs of one kind of value that the description of a derived type lists.
const RUNS_SHOWN: usize = 3;

#[derive(Default)]
struct TypeTable {
    /// A type's number is its index here, plus one. Types that hold the same values share one.
    types: Vec<(Datatype, String)>,
    by_content: HashMap<(u32, usize, String), u32>,
}

static TYPES: LazyLock<Mutex<TypeTable>> = LazyLock::new(Mutex::default);

/// The number that stands for a type in a buffer's signature field.
pub fn register(datatype: &Type) -> u32 {
    let (layout, name) = (datatype.datatype(), datatype.name());
    let TypeTable { types, by_content } = &mut *hold(&TYPES);
    let key = (layout.signature(layout.size()), layout.size(), name);
    *by_content.entry(key).or_insert_with_key(|(.., name)| {
        let runs = layout.scalars(0, layout.size()).take(RUNS_SHOWN + 1).enumerate();
        let runs = runs.map(|(at, (value, count))| match at {
            RUNS_SHOWN => "...".into(),
            _ => format!("{count} {}", format!("{value:?}").to_lowercase()),
        });
        let values = Vec::from_iter(runs).join(", ");
        types.push((layout.clone(), if name.is_empty() { format!("{{{values}}}") } else { name.clone() }));
        types.len() as u32
    })
}

/// What some data consists of, in a form that another process can compare with its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    len: usize,
    /// 0 if it may hold anything.
    signature: u32,
    text: String,
}

impl Content {
    /// The first `len` bytes of a buffer of the type with this number. `None` if [`register`] did not give it.
    pub fn of(number: u32, len: usize) -> Option<Content> {
        let table = hold(&TYPES);
        let (datatype, name) = table.types.get((number as usize).checked_sub(1)?)?;
        let text = match len.checked_rem(datatype.size()) {
            Some(0) => format!("{} x {name}", len / datatype.size()),
            _ => format!("{len} bytes of {name}"),
        };
        Some(Content { len, signature: datatype.signature(len), text })
    }

    /// The first `len` bytes of any buffer.
    pub fn in_buffer(buffer: &Buffer, len: usize) -> Content {
        let untyped = || Content { len, signature: 0, text: format!("{len} bytes") };
        Content::of(buffer.signature(), len).unwrap_or_else(untyped)
    }

    /// Whether both hold the same values. Bytes, packed or plain, match any.
    pub fn matches(&self, other: &Content) -> bool {
        self.len == other.len
            && (self.signature == other.signature || self.signature.min(other.signature) == 0)
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
