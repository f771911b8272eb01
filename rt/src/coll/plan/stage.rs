//! Stages: what the members of a [group](super::domains) do together in shared memory, as plain data.

use std::ops::Range;

use super::schedule::Span;

/// Spans that travel as one run of bytes, each with its offset in that run. The offsets ascend.
#[derive(Clone, Debug, Default)]
pub struct Pieces(Vec<(usize, Span)>);

impl Pieces {
    /// The spans one after another, from `offset` on.
    pub(super) fn from(mut offset: usize, spans: impl IntoIterator<Item = Span>) -> Pieces {
        let mut pieces: Vec<(usize, Span)> = Vec::new();
        for span in spans.into_iter().filter(|span| span.len > 0) {
            match pieces.last_mut() {
                Some((_, last)) if last.precedes(span) => last.len += span.len,
                _ => pieces.push((offset, span)),
            }
            offset += span.len;
        }
        Pieces(pieces)
    }

    /// Where the last ends.
    pub fn end(&self) -> usize {
        self.0.last().map_or(0, |(offset, span)| offset + span.len)
    }

    /// Their parts that lie in `bytes`, each with its offset from the start of those.
    pub fn within(&self, bytes: Range<usize>) -> impl Iterator<Item = (usize, Span)> {
        let first = self.0.partition_point(|(offset, span)| offset + span.len <= bytes.start);
        self.0[first..].iter().map_while(move |&(offset, span)| {
            let (start, end) = (bytes.start.max(offset), bytes.end.min(offset + span.len));
            (start < end).then(|| (start - bytes.start, span.part(start - offset..end - offset)))
        })
    }
}

/// What a rank takes from one member's post.
#[derive(Clone, Debug)]
pub struct Read {
    pub member: usize,
    /// The length of the whole post.
    pub posted: usize,
    pub to: Pieces,
}

/// A stage names each of the rank's groups by its level. All the group's members have a stage like it.
#[derive(Clone, Debug)]
pub enum Stage {
    /// Takes `data` from a member of one group, unless this rank has it, and posts each chunk in the `relays` as it
    /// comes.
    Bcast { data: Pieces, source: Option<(usize, usize)>, relays: Vec<usize> },
    /// Every member posts, if only nothing, and waits for all the others. No post is longer than `longest`.
    Exchange { level: usize, longest: usize, post: Pieces, reads: Vec<Read> },
    /// Combines the members' inputs with a kernel.
    Reduce { level: usize, input: Span, output: Option<Span>, is_read_by_others: bool },
}
