//! Strings.

use std::borrow::Cow;
use std::ffi::CStr;

use rmpi_rt::Result;

use super::{Name, Pointer, non_null};

/// A string's bytes, for one that must survive whatever its encoding.
///
/// # Safety
/// `pointer` must be null, or a C string that stays unchanged for `'call`.
pub unsafe fn raw_string<'call>(pointer: Pointer, name: Name) -> Result<&'call [u8]> {
    // SAFETY: `non_null` refuses null, and this function's contract makes any other pointer a terminated string.
    Ok(unsafe { CStr::from_ptr(non_null(pointer, name)?) }.to_bytes())
}

/// A string as text.
///
/// # Safety
/// `pointer` must be null, or a C string that stays unchanged for `'call`.
pub unsafe fn string<'call>(pointer: Pointer, name: Name) -> Result<Cow<'call, str>> {
    // SAFETY: this function's contract makes `pointer` null or a C string for `'call`, which `raw_string` needs.
    unsafe { raw_string(pointer, name) }.map(String::from_utf8_lossy)
}

/// An output string whose capacity the function knows.
pub struct Text(Pointer, Name);

impl Text {
    /// # Safety
    /// `pointer` must be null, or writable for any capacity that is later given to `set` or `sized`.
    pub unsafe fn new(pointer: Pointer, name: Name) -> Self {
        Self(pointer, name)
    }

    /// Writes as much of `text` as fits in `capacity` bytes with its terminator, and returns that length.
    pub fn set(&self, text: &[u8], capacity: usize) -> Result<usize> {
        let Some(room) = capacity.checked_sub(1) else { return Ok(0) };
        let (pointer, length) = (non_null::<u8>(self.0, self.1)?, text.len().min(room));
        // SAFETY: `length` is below `capacity`, and the contract of `new` makes that many bytes writable. `text` is
        // rmpi's own, so the two do not overlap.
        unsafe {
            pointer.copy_from(text.as_ptr(), length);
            pointer.add(length).write(0);
        }
        Ok(length)
    }

    /// The same string with a constant capacity, and the output that takes its length, if any.
    ///
    /// # Safety
    /// The pointer in `length` must be null, or stay writable as an `int` while the result lives.
    pub unsafe fn sized(self, capacity: i32, length: Option<(Pointer, Name)>) -> Result<SizedText> {
        let length = length.map(|(pointer, name)| non_null(pointer, name)).transpose()?;
        Ok(SizedText { text: self, capacity: capacity as usize, length })
    }
}

/// Where an entry point puts a string that the chapter returns.
pub struct SizedText {
    text: Text,
    capacity: usize,
    length: Option<*mut i32>,
}

impl SizedText {
    pub fn set(&self, text: impl AsRef<[u8]>) -> Result<()> {
        let written = self.text.set(text.as_ref(), self.capacity)?;
        if let Some(length) = self.length {
            // SAFETY: `Text::sized` refused a null pointer, and its contract keeps the `int` writable.
            unsafe { length.write(written as i32) };
        }
        Ok(())
    }
}
