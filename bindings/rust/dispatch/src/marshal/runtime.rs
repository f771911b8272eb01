//! The runtime's plain values, of which each copy has its own.

use rmpi_rt::base::status::{Outcome, Status};
use rmpi_rt::{Class, Error, Rank, Tag};

use super::marshal_as;

marshal_as!(Rank, i32, |rank| rank.0, |number| Rank(number));
marshal_as!(Tag, i32, |tag| tag.0, |number| Tag(number));
marshal_as!(Error, (i32, String), |error| (error.class() as i32, error.to_string()), |(class, message)| {
    Error::new(Class::from_number(class), message)
});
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
