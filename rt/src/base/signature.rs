//! Type signatures: the numbers by which the safe API notices that data is received as another type than was sent.

use std::sync::OnceLock;

use crate::{Error, Result, error};

/// Set in a signature that stands for a type. Any other number, as from a C program, matches every type.
pub const TYPED: u32 = 1 << 31;

type Namer = fn(u32) -> Option<&'static str>;

static NAMER: OnceLock<Namer> = OnceLock::new();

/// Supplies the names of the types that signatures stand for.
pub fn supply_names(namer: Namer) {
    NAMER.get_or_init(|| namer);
}

/// Fails if `sender` has sent another type than is expected.
#[inline(always)]
pub fn check(sender: usize, sent: u32, expected: u32) -> Result<()> {
    if sent == expected || sent & expected & TYPED == 0 {
        Ok(())
    } else {
        Err(mismatch(sender, sent, expected))
    }
}

#[cold]
#[inline(never)]
fn mismatch(sender: usize, sent: u32, expected: u32) -> Error {
    let name = |signature| {
        NAMER.get().and_then(|namer| namer(signature)).unwrap_or("a type that this program lacks")
    };
    let (sent, expected) = (name(sent), name(expected));
    let detail = if sent == expected { " with other fields" } else { "" };
    error!(Type, "type mismatch: rank {sender} sent {sent}, which is received as {expected}{detail}")
}
