//! Normalisation: merges what is adjacent, folds nested strides and spots regular index lists, so that
//! the common spellings of one layout compile to the same program.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use super::seek::union;
use super::{Layout, Leaf, Lengths, List, Loop, MAX_LOOPS, Table, WINDOW, Window, low_bits};
use crate::Result;
use crate::memory::{try_collect, try_push};

/// A field of at most this many runs is listed run by run. More makes tables faster and larger.
const FLATTEN_RUNS: usize = 16;

/// Runs of unequal length use windows while they average no more than this many windows each.
const WINDOWS_PER_RUN: usize = 3;

/// Runs of equal length have fixed-size moves, which windows beat only by covering this many at once.
const RUNS_PER_WINDOW: usize = 2;

impl Layout {
    fn of(offset: isize, leaf: Leaf, leaf_size: usize) -> Layout {
        Layout { offset, leaf, leaf_size, loops: [Loop::default(); MAX_LOOPS], depth: 0 }
    }

    pub fn run(offset: isize, len: usize) -> Layout {
        Layout::of(offset, Leaf::Run, len)
    }

    pub fn shift(mut self, by: isize) -> Layout {
        self.offset = self.offset.wrapping_add(by);
        self
    }

    /// `count` copies, `stride` bytes apart. `count` is not 0.
    #[inline]
    pub fn repeat(mut self, count: usize, stride: isize) -> Layout {
        self.add_loop(count, stride);
        self
    }

    /// As `repeat`, in place.
    #[inline]
    pub fn add_loop(&mut self, count: usize, stride: isize) {
        let unit = self.size();
        if count == 1 || unit == 0 {
            return;
        }
        if self.as_run().is_some() && stride == unit as isize {
            self.leaf_size *= count;
        } else if let Some(outer) = self.loops[..self.depth].last_mut()
            && outer.stride.checked_mul(outer.count as isize) == Some(stride)
        {
            outer.count *= count;
        } else {
            if self.depth == MAX_LOOPS {
                *self = Layout::list(vec![(0, self.clone())]);
            }
            self.loops[self.depth] = Loop { count, stride, unit };
            self.depth += 1;
        }
    }

    /// One copy at each of `displacements`, of which there is at least one.
    pub fn at_each(self, displacements: Vec<isize>) -> Result<Layout> {
        if let Some(loops) = as_loops(&displacements) {
            let first = self.shift(displacements[0]);
            return Ok(loops.into_iter().fold(first, |layout, (count, stride)| layout.repeat(count, stride)));
        }
        let len = self.size();
        let gaps = displacements.windows(2).filter(|pair| pair[1].wrapping_sub(pair[0]) != len as isize);
        // Merging adjacent blocks gives up their equal length, which pays only if it leaves few runs.
        if self.as_run().is_some() && gaps.count() * 3 >= displacements.len() {
            return Ok(Layout::table(displacements, Lengths::Equal(len)).shift(self.offset));
        }
        let mut builder = Builder::default();
        for displacement in displacements {
            builder.push(self.clone().shift(displacement))?;
        }
        builder.finish()
    }

    /// The layouts one after another. This fills in where each starts in the packed stream.
    #[cold]
    fn list(mut items: Vec<(usize, Layout)>) -> Layout {
        let first = items.first().map_or(0, |(_, layout)| layout.offset);
        let mut size = 0;
        for (start, layout) in &mut items {
            (*start, layout.offset) = (size, layout.offset.wrapping_sub(first));
            size += layout.size();
        }
        let footprint =
            items.iter().map(|(_, layout)| layout.whole_footprint()).reduce(union).unwrap_or(0..0);
        let list = List { items, footprint };
        Layout::of(first, Leaf::List(Arc::new(list)), size)
    }

    fn table(mut displacements: Vec<isize>, lengths: Lengths) -> Layout {
        let first = displacements[0];
        for displacement in &mut displacements {
            *displacement = displacement.wrapping_sub(first);
        }
        let count = displacements.len();
        let limit = match lengths {
            Lengths::Equal(_) => count / RUNS_PER_WINDOW,
            Lengths::Starts(_) => count * WINDOWS_PER_RUN,
        };
        let mut table = Table { displacements, lengths, windows: Vec::new(), footprint: 0..0 };
        let size = table.start(count);
        table.footprint = table.footprint(0, size);
        if cfg!(target_arch = "x86_64") {
            table.windows = windows(table.runs(0, size), limit).unwrap_or_default();
        }
        Layout::of(first, Leaf::Table(Arc::new(table)), size)
    }

    /// How many runs the layout has, unless it has a list.
    fn run_count(&self) -> Option<usize> {
        let leaf = match &self.leaf {
            Leaf::Run => 1,
            Leaf::Table(table) => table.displacements.len(),
            Leaf::List(_) => return None,
        };
        Some(self.loops().iter().fold(leaf, |runs, outer| runs * outer.count))
    }
}

/// The (count, stride) of nested loops, innermost first, that visit exactly `displacements`.
fn as_loops(displacements: &[isize]) -> Option<Vec<(usize, isize)>> {
    let mut loops = Vec::new();
    // The loops found so far cover groups of `step` entries; `at` is where each group starts.
    let mut step = 1;
    while step < displacements.len() {
        let groups = displacements.len() / step;
        let at = |group: usize| displacements[group * step];
        let stride = at(1).wrapping_sub(at(0));
        let follows = |group: usize| at(group).wrapping_sub(at(group - 1)) == stride;
        let count = (2..groups).find(|&group| !follows(group)).unwrap_or(groups);
        let regular = groups.is_multiple_of(count)
            && (count..groups).all(|group| group.is_multiple_of(count) || follows(group));
        if !regular || loops.len() == MAX_LOOPS {
            return None;
        }
        loops.push((count, stride));
        step *= count;
    }
    Some(loops)
}

/// Groups runs into windows, unless that takes more than `limit`, or more memory than there is.
fn windows(runs: impl Iterator<Item = (isize, usize)>, limit: usize) -> Option<Vec<Window>> {
    let mut windows: Vec<Window> = Vec::new();
    let mut start = 0;
    for (displacement, len) in runs {
        for done in (0..len).step_by(WINDOW) {
            let (displacement, len) = (displacement.wrapping_add_unsigned(done), WINDOW.min(len - done));
            let room = |window: &Window| {
                let free: Range<usize> = WINDOW - window.mask.leading_zeros() as usize..WINDOW - len + 1;
                Some(displacement.wrapping_sub(window.displacement) as usize).filter(|at| free.contains(at))
            };
            if let Some(window) = windows.last_mut()
                && let Some(at) = room(window)
            {
                window.mask |= low_bits(len) << at;
            } else if windows.len() < limit {
                try_push(&mut windows, Window { displacement, mask: low_bits(len), start }).ok()?;
            } else {
                return None;
            }
            start += len;
        }
    }
    Some(windows)
}

/// Joins layouts, in packed order.
#[derive(Default)]
pub(crate) struct Builder {
    /// As `Layout::list` takes them.
    items: Vec<(usize, Layout)>,
    /// The runs that follow `items`.
    runs: Vec<(isize, usize)>,
}

impl Builder {
    pub fn push_run(&mut self, displacement: isize, len: usize) -> Result<()> {
        match self.runs.last_mut() {
            _ if len == 0 => {}
            Some((last, length)) if last.wrapping_add_unsigned(*length) == displacement => *length += len,
            _ => try_push(&mut self.runs, (displacement, len))?,
        }
        Ok(())
    }

    pub fn push(&mut self, layout: Layout) -> Result<()> {
        if layout.run_count().is_none_or(|runs| runs > FLATTEN_RUNS) {
            self.flush()?;
            return try_push(&mut self.items, (0, layout));
        }
        let mut offset = 0;
        while offset < layout.size() {
            let (displacement, len) = layout.run_in_element(offset);
            self.push_run(displacement, len)?;
            offset += len;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let runs = take(&mut self.runs);
        let Some(&(_, first)) = runs.first() else { return Ok(()) };
        let displacements = try_collect(runs.iter().map(|&(displacement, _)| displacement))?;
        let layout = if runs.iter().all(|&(_, len)| len == first) {
            // No two of these are adjacent, so `at_each` does not come back here.
            Layout::run(0, first).at_each(displacements)?
        } else {
            let ends = runs.iter().scan(0, |end, &(_, len)| {
                *end += len;
                Some(*end)
            });
            Layout::table(displacements, Lengths::Starts(try_collect(std::iter::once(0).chain(ends))?))
        };
        try_push(&mut self.items, (0, layout))
    }

    pub fn finish(mut self) -> Result<Layout> {
        self.flush()?;
        Ok(if self.items.len() == 1 { self.items.remove(0).1 } else { Layout::list(self.items) })
    }
}
