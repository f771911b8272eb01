//! From a type to the buffer that communication sees.

use super::Type;
use crate::Result;
use crate::base::buffer::Buffer;
use crate::tools::debug;

impl Type {
    /// The `count` elements at `base`. Fails if the type is not committed or their size overflows.
    #[inline(always)]
    pub fn buffer(&self, base: *const u8, count: usize) -> Result<Buffer> {
        if count < self.dense_limit {
            return Ok(Buffer::bytes(base, count * self.size));
        }
        let len = self.checked_derived_len(count)?;
        let label = if debug::is_on() { debug::label(self, len) } else { 0 };
        Ok(Buffer::typed(base, count, &self.datatype)?.with_signature(label))
    }
}
