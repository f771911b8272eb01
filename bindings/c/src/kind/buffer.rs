//! Buffers and other addresses.

use std::sync::Arc;

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::object::types::LOWEST_ADDRESS;
use rmpi_rt::{Error, Result};

use super::{Count, Kind, Name, Pointer, Read, Write, lookup};
use crate::abi::{self, Handle};
use crate::objects::Datatype;

/// A buffer parameter on its own.
#[derive(Clone, Copy)]
pub struct Address(Pointer, Name);

impl Address {
    #[inline(always)]
    pub fn new(pointer: Pointer, name: Name) -> Self {
        Self(pointer, name)
    }

    /// The address so many bytes further on.
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_offset(bytes), self.1)
    }

    /// The address, unchecked.
    #[inline(always)]
    pub fn pointer(self) -> Pointer {
        self.0
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.0 as isize == abi::MPI_IN_PLACE
    }

    /// The address, once it is known that `count` elements can lie there. `MPI_IN_PLACE` is refused, and
    /// so is a null pointer, unless the datatype holds absolute addresses.
    #[inline(always)]
    pub fn checked(self, count: usize, datatype: &Datatype) -> Result<Pointer> {
        if (self.0.addr() < LOWEST_ADDRESS || self.is_in_place())
            && let Some(error) = self.error(count, datatype)
        {
            return Err(error);
        }
        Ok(self.0)
    }

    /// The `count` elements at this address.
    #[inline(always)]
    pub fn buffer(self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        datatype.buffer(self.checked(count, datatype)?, count)
    }

    #[cold]
    #[inline(never)]
    fn error(self, count: usize, datatype: &Datatype) -> Option<Error> {
        datatype.address_error((!self.is_in_place()).then_some(self.0), count, self.1)
    }
}

/// A buffer with its count and datatype, none of them checked until asked for.
#[derive(Clone, Copy)]
pub struct Data {
    pub address: Address,
    count: (i64, Name),
    datatype: (Handle, Name),
}

impl Data {
    #[inline(always)]
    pub fn new(
        pointer: Pointer,
        name: Name,
        count: i64,
        count_name: Name,
        datatype: Handle,
        datatype_name: Name,
    ) -> Self {
        Self {
            address: Address(pointer, name),
            count: (count, count_name),
            datatype: (datatype, datatype_name),
        }
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.address.is_in_place()
    }

    #[inline(always)]
    pub fn count(self) -> Result<usize> {
        Count::<i64>::read(self.count.0, self.count.1)
    }

    #[inline(always)]
    pub fn datatype(self) -> Result<&'static Arc<Datatype>> {
        // Programs pass `MPI_DATATYPE_NULL` with a count of 0.
        let untyped = || self.count.0 == 0 && self.datatype.0 == super::handle(abi::MPI_DATATYPE_NULL);
        lookup(self.datatype.0, self.datatype.1)
            .or_else(|error| if untyped() { Ok(rmpi_rt::object::types::byte()) } else { Err(error) })
    }

    #[inline(always)]
    pub fn buffer(self) -> Result<Buffer> {
        self.address.buffer(self.count()?, self.datatype()?)
    }
}

/// A `void *` that points to the caller's pointer, as in `MPI_Alloc_mem`.
pub struct AddressKind;

impl Kind for AddressKind {
    type Raw = Pointer;
}

impl Read for AddressKind {
    type Value = Pointer;

    fn read(raw: Pointer, _: Name) -> Result<Pointer> {
        Ok(raw)
    }
}

impl Write<Pointer> for AddressKind {
    fn write(value: Pointer, _: Name) -> Result<Pointer> {
        Ok(value)
    }
}
