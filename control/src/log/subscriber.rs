//! The subscriber that turns events into lines. That of `tracing-subscriber` also keeps track of spans, which rmpi
//! does not use, and every Rust program would compile four more crates for it.

use std::fmt::Debug;
use std::time::{SystemTime, UNIX_EPOCH};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::Filter;
use crate::clock::{self, Zone};

/// Passes `TIME LEVEL [PROCESS] MODULE: MESSAGE` to `sink`, in one call for each event that `filter` lets through.
pub struct Lines {
    pub filter: Filter,
    pub process: String,
    pub sink: fn(&[u8]),
}

/// As in RFC 3339, to the microsecond.
fn timestamp(time: SystemTime) -> String {
    let seconds = clock::format(time, Zone::Utc, c"%Y-%m-%dT%H:%M:%S");
    let micros = time.duration_since(UNIX_EPOCH).unwrap_or_default().subsec_micros();
    format!("{}.{micros:06}Z", String::from_utf8_lossy(&seconds))
}

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && self.filter.passes(metadata.target(), *metadata.level())
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.filter.max_level())
    }

    fn event(&self, event: &Event) {
        let (level, module) =
            (event.metadata().level(), event.metadata().target().trim_start_matches("rmpi_"));
        let mut line = format!("{} {level} [{}] {module}: ", timestamp(SystemTime::now()), self.process);
        // The message is the only field that `log!` makes. Text from outside must not steer the user's terminal.
        event.record(&mut |_: &Field, message: &dyn Debug| {
            for letter in format!("{message:?}").chars() {
                match letter.is_control() && !letter.is_ascii_whitespace() {
                    true => line.extend(letter.escape_default()),
                    false => line.push(letter),
                }
            }
        });
        line.push('\n');
        (self.sink)(line.as_bytes());
    }

    // No span is enabled, so these have nothing to keep.
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_time_is_in_utc_to_the_microsecond() {
        let time = UNIX_EPOCH + Duration::new(1_000_000_000, 42_999);
        assert_eq!(timestamp(time), "2001-09-09T01:46:40.000042Z");
    }
}
