//! Checks of the arguments that go with a datatype: a buffer's address, and the arrays for a type's contents.

use super::{Combiner, Contents, Type};
use crate::{Error, Result, ensure, error};

/// No memory is mapped below this address, so data that would start there has a null or sentinel buffer.
pub const LOWEST_ADDRESS: usize = 4096;

impl Type {
    /// Why `count` elements cannot lie at the parameter `name`, whose `address` is `None` for `MPI_IN_PLACE`.
    ///
    /// An empty buffer may be anywhere, and a null pointer is right if the type holds absolute addresses. Callers
    /// ask only about `MPI_IN_PLACE` and addresses below [`LOWEST_ADDRESS`].
    #[cold]
    #[inline(never)]
    pub fn address_error(&self, address: Option<*mut u8>, count: usize, name: &str) -> Option<Error> {
        if count == 0 || self.size() == 0 {
            return None;
        }
        let Some(pointer) = address else {
            return Some(error!(Buffer, "{name} is MPI_IN_PLACE, which is not allowed here"));
        };
        let first_byte = pointer.addr().wrapping_add_signed(self.datatype().true_lb());
        (first_byte < LOWEST_ADDRESS).then(|| {
            error!(Buffer, "{name} is the null or invalid pointer {pointer:?}, with a count of {count}")
        })
    }

    /// The contents, for the calls that have no array of large counts.
    pub fn small_contents(&self) -> Result<Contents> {
        let contents = self.contents()?;
        ensure!(
            contents.counts.is_empty(),
            Type,
            "{self} was made by a large-count constructor. Use this function's _c form"
        );
        Ok(contents)
    }

    /// Fails unless `MPI_Type_get_contents` can return this type's `contents` in arrays of these capacities: for
    /// integers, addresses, large counts and datatypes.
    pub fn ensure_contents_fit(&self, contents: &Contents, capacities: [usize; 4]) -> Result<()> {
        ensure!(contents.combiner != Combiner::Named, Type, "{self} is a named type, and has no contents");
        let lengths = [
            ("integers", contents.integers.len()),
            ("addresses", contents.addresses.len()),
            ("large_counts", contents.counts.len()),
            ("datatypes", contents.types.len()),
        ];
        for ((what, needed), room) in lengths.into_iter().zip(capacities) {
            ensure!(
                needed <= room,
                Arg,
                "max_{what} is {room}, but {self} has {needed}. Ask MPI_Type_get_envelope first"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Constructor, byte};
    use super::*;

    #[test]
    fn a_null_buffer_needs_no_data_or_absolute_addresses() {
        let null = Some(std::ptr::null_mut());
        let constructor =
            Constructor::HindexedBlock { block: 1, displacements: vec![1 << 20], old: byte().clone() };
        let absolute = Type::create(constructor, false).unwrap();
        assert!(byte().address_error(null, 0, "buf").or(absolute.address_error(null, 1, "buf")).is_none());
        assert!(byte().address_error(null, 1, "buf").and(absolute.address_error(None, 1, "buf")).is_some());
    }
}
