//! From a type to the buffer that communication sees.

use super::Type;
use crate::Result;
use crate::buffer::Buffer;

impl Type {
    /// The `count` elements at `base`. Fails if the type is not committed or their size overflows.
    #[inline(always)]
    pub fn buffer(&self, base: *const u8, count: usize) -> Result<Buffer> {
        if count < self.dense_limit {
            return Ok(Buffer::bytes(base, count * self.size));
        }
        self.checked_derived_len(count)?;
        Buffer::typed(base, count, &self.datatype)
    }
}
