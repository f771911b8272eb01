//! The runtime's plain values, of which each copy has its own.

use rmpi_rt::base::status::{Outcome, Status};
use rmpi_rt::{Class, Error, Rank, Tag};

use super::{Marshal, Word, marshal_as};

marshal_as!(Rank, i32, |rank| rank.0, |number| Rank(number));
marshal_as!(Tag, i32, |tag| tag.0, |number| Tag(number));
marshal_as!(
    Status,
    (Rank, Tag, usize, bool, u32),
    |Status { source, tag, bytes, cancelled, signature }| (source, tag, bytes, cancelled, signature),
    |(source, tag, bytes, cancelled, signature)| Status { source, tag, bytes, cancelled, signature }
);
marshal_as!(Outcome, (Status, Option<Error>), |it| (it.status, it.error), |(status, error)| Outcome {
    status,
    error
});

// SAFETY: the words are those of its class and its message. Errors are rare, so this is not inlined as the rest is.
unsafe impl Marshal for Error {
    const WORDS: usize = <(i32, String)>::WORDS;

    #[cold]
    #[inline(never)]
    unsafe fn lower(self, to: *mut Word) {
        // SAFETY: `lower`'s caller gives room for the words of the pair.
        unsafe { (self.class() as i32, self.to_string()).lower(to) }
    }

    #[cold]
    #[inline(never)]
    unsafe fn lift(from: *const Word) -> Self {
        // SAFETY: `lift`'s caller passes what `lower` has made of the pair.
        let (class, message) = unsafe { <(i32, String)>::lift(from) };
        Error::new(Class::from_number(class), message)
    }
}
