//! Merges the output of many ranks into one stream whose lines never mix.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rmpi_control::agent_protocol::{CHUNK, Source, Stream};

/// How long the start of a line waits for its end before it is shown.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// How long other ranks wait for the end of a line that is showing.
const OPEN_LINE_WAIT: Duration = Duration::from_secs(1);

/// The source of the launcher's own lines, which carry no label and wait for nobody.
pub const LAUNCHER: Source = Source { rank: u32::MAX, stream: Stream::Err };

struct Held {
    bytes: Vec<u8>,
    /// How many of the bytes are whole lines.
    whole: usize,
    /// When the unfinished line is shown.
    due: Instant,
    /// Whether the source waits to be resumed.
    paused: bool,
    ended: bool,
}

/// A line that is showing without its end.
#[derive(Clone, Copy)]
struct Open {
    source: Source,
    ended: bool,
    /// When others stop waiting for it, if any do.
    until: Option<Instant>,
}

/// What each line of a source starts with.
pub type Label<'a> = &'a dyn Fn(Source) -> Vec<u8>;

#[derive(Default)]
pub struct Lines {
    held: BTreeMap<Source, Held>,
    open: Option<Open>,
}

impl Lines {
    /// Takes a source's bytes; none mean its end.
    pub fn take(&mut self, source: Source, bytes: &[u8], now: Instant) {
        let fresh = Held { bytes: vec![], whole: 0, due: now + PROMPT_DELAY, paused: false, ended: false };
        let held = self.held.entry(source).or_insert(fresh);
        if let Some(last) = bytes.iter().rposition(|byte| *byte == b'\n') {
            (held.whole, held.due) = (held.bytes.len() + last + 1, now + PROMPT_DELAY);
        }
        held.bytes.extend_from_slice(bytes);
        (held.paused, held.ended) = (!bytes.is_empty() && source != LAUNCHER, bytes.is_empty());
        if held.ended || held.bytes.len() - held.whole >= CHUNK {
            held.due = held.due.min(now);
        }
    }

    /// Ends every source, including those on a lost host.
    pub fn end(&mut self) {
        self.held.values_mut().for_each(|held| held.ended = true);
        self.open.iter_mut().for_each(|open| open.ended = true);
    }

    /// Restarts the wait for the open line. The delay is a slow reader's, and must not count against the line's rank.
    pub fn hold(&mut self) {
        self.open.iter_mut().for_each(|open| open.until = None);
    }

    /// The bytes to write now. Adds the sources that may send more to `resumed`.
    pub fn release(&mut self, now: Instant, label: Label, resumed: &mut Vec<Source>) -> Vec<u8> {
        let mut out = vec![];
        // The open line's rank goes first and at once, then whole lines, then the oldest unfinished ones.
        // The launcher's lines come last, since they say how the job ended.
        let owner = self.open.map(|open| open.source.rank);
        let mut sources: Vec<_> = self.held.keys().copied().filter(|source| *source != LAUNCHER).collect();
        sources.sort_by_key(|source| (Some(source.rank) != owner, self.held[source].due));
        for &source in &sources {
            let held = &self.held[&source];
            let continues = held.whole == 0 && self.open.is_some_and(|open| open.source == source);
            self.emit(source, if continues { held.bytes.len() } else { held.whole }, now, label, &mut out);
        }
        sources.sort_by_key(|source| self.held[source].due);
        for source in sources.into_iter().chain([LAUNCHER]) {
            let due = |held: &&Held| held.due <= now || held.ended || source == LAUNCHER;
            if let Some(held) = self.held.get(&source).filter(due) {
                self.emit(source, held.bytes.len(), now, label, &mut out);
            }
        }
        self.held.retain(|source, held| {
            if held.paused && held.bytes.len() < CHUNK {
                held.paused = false;
                resumed.push(*source);
            }
            !held.bytes.is_empty()
        });
        out
    }

    /// Moves the first `size` bytes of `source` to `out`, unless another rank's line is in the way.
    fn emit(&mut self, source: Source, size: usize, now: Instant, label: Label, out: &mut Vec<u8>) {
        let Some(held) = self.held.get_mut(&source) else { return };
        if let Some(open) = &mut self.open {
            open.ended |= open.source == source && held.ended;
            if size > 0 && open.source.rank != source.rank {
                if !open.ended && source != LAUNCHER && now < *open.until.get_or_insert(now + OPEN_LINE_WAIT)
                {
                    return;
                }
                out.push(b'\n');
                self.open = None;
            }
        }
        let bytes = &held.bytes[..size];
        let Some(&last) = bytes.last() else { return };
        let label = if source == LAUNCHER { vec![] } else { label(source) };
        if !label.is_empty() {
            for (number, line) in bytes.split_inclusive(|byte| *byte == b'\n').enumerate() {
                if number > 0 || self.open.is_none() {
                    out.extend_from_slice(&label);
                }
                out.extend_from_slice(line);
            }
        } else {
            out.extend_from_slice(bytes);
        }
        let until = self.open.and_then(|open| open.until).filter(|_| held.whole == 0);
        self.open = (last != b'\n').then_some(Open { source, ended: held.ended, until });
        held.bytes.drain(..size);
        held.whole = 0;
    }

    /// When [`Lines::release`] next has something to do without new input.
    pub fn deadline(&self) -> Option<Instant> {
        let due = self.held.values().map(|held| held.due).min()?;
        Some(self.open.and_then(|open| open.until).unwrap_or(due))
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `(milliseconds, rank, text)` and returns what is released at each step. "-" feeds nothing.
    fn play(tagged: bool, script: &[(u64, u32, &str)]) -> Vec<String> {
        let (mut lines, start) = (Lines::default(), Instant::now());
        let label = |source: Source| if tagged { format!("[{}] ", source.rank).into() } else { vec![] };
        let step = |&(time, rank, text): &(u64, u32, &str)| {
            let now = start + Duration::from_millis(time);
            if text != "-" {
                lines.take(Source { rank, stream: Stream::Out }, text.as_bytes(), now);
            }
            String::from_utf8(lines.release(now, &label, &mut vec![])).unwrap()
        };
        script.iter().map(step).collect()
    }

    #[test]
    fn a_line_waits_for_its_end() {
        assert_eq!(play(false, &[(0, 0, "a"), (1, 1, "b\nc"), (2, 0, "a\n")]), ["", "b\n", "aa\n"]);
    }

    #[test]
    fn a_prompt_shows_after_100_ms_and_others_wait_for_its_end() {
        let script =
            [(0, 0, "? "), (99, 0, "-"), (100, 0, "-"), (200, 1, "b\n"), (300, 0, "y"), (900, 0, "\n")];
        assert_eq!(play(false, &script), ["", "", "? ", "", "y", "\nb\n"]);
    }

    #[test]
    fn others_start_a_fresh_line_after_a_second() {
        let script =
            [(0, 0, "."), (100, 0, "-"), (200, 1, "b\n"), (1199, 0, "."), (1200, 0, "-"), (1300, 0, ".\n")];
        assert_eq!(play(true, &script), ["", "[0] .", "", ".", "\n[1] b\n", "[0] .\n"]);
    }

    #[test]
    fn an_unfinished_last_line_holds_up_nobody() {
        assert_eq!(play(false, &[(0, 0, "a"), (1, 0, ""), (2, 1, "b"), (3, 1, "")]), ["", "a", "", "\nb"]);
    }
}
