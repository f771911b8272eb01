//! The constructors that select part of a multidimensional array.

use crate::error::require;
use crate::{Datatype, Error, Result};

/// Which index of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last: row-major.
    C,
    /// The first: column-major.
    Fortran,
}

/// How one dimension of an array is dealt out to one dimension of a process grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Not divided: the first process holds all of it.
    None,
    /// One block each, of the given length, or else of the shortest that covers the dimension.
    Block(Option<usize>),
    /// Blocks of the given length, in turn.
    Cyclic(usize),
}

impl Order {
    /// The dimensions, fastest first.
    fn dimensions(self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |index| if self == Order::C { count - 1 - index } else { index })
    }
}

fn bytes(elements: usize, stride: isize) -> Result<isize> {
    isize::try_from(elements).ok().and_then(|elements| elements.checked_mul(stride)).ok_or(Error::Overflow)
}

impl Datatype {
    /// The box of `subsizes` elements at `starts` in an array of `sizes`. Its extent is the array's.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        child: &Datatype,
    ) -> Result<Datatype> {
        let count = sizes.len();
        require!(
            count > 0 && subsizes.len() == count && starts.len() == count,
            "a subarray needs equally many sizes, subsizes and starts, and at least one; it has {count}, {} and {}",
            subsizes.len(),
            starts.len()
        );
        let (mut inner, mut stride, mut offset) = (child.clone(), child.extent(), 0isize);
        for dimension in order.dimensions(count) {
            let (size, subsize, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            require!(
                subsize <= size && start <= size - subsize,
                "dimension {dimension} of the subarray takes {subsize} elements from index {start}, but has only {size}"
            );
            inner = Self::hvector(subsize, 1, stride, &inner)?;
            offset = offset.checked_add(bytes(start, stride)?).ok_or(Error::Overflow)?;
            stride = bytes(size, stride)?;
        }
        Self::resized(0, stride, &Self::hindexed([(1, offset)], &inner)?)
    }

    /// The share of process `rank` in an array of `sizes` that is dealt out to a row-major `grid` of
    /// processes. Its extent is the array's.
    pub fn darray(
        rank: usize,
        sizes: &[usize],
        distributions: &[Distribution],
        grid: &[usize],
        order: Order,
        child: &Datatype,
    ) -> Result<Datatype> {
        let count = sizes.len();
        require!(
            count > 0 && distributions.len() == count && grid.len() == count,
            "a darray needs equally many sizes, distributions and grid sizes, and at least one; it has {count}, {} and {}",
            distributions.len(),
            grid.len()
        );
        let processes =
            grid.iter().try_fold(1usize, |all, &side| all.checked_mul(side)).ok_or(Error::Overflow)?;
        require!(rank < processes, "rank {rank} is outside the grid {grid:?}");
        let mut inner = child.clone();
        for dimension in order.dimensions(count) {
            let (size, side) = (sizes[dimension], grid[dimension]);
            let block = match distributions[dimension] {
                Distribution::None => size.max(1),
                Distribution::Block(None) => size.div_ceil(side).max(1),
                Distribution::Block(Some(block)) => {
                    require!(
                        block.saturating_mul(side) >= size,
                        "{side} blocks of {block} do not cover the {size} elements of dimension {dimension}"
                    );
                    block
                }
                Distribution::Cyclic(block) => block,
            };
            require!(block > 0, "the block length of dimension {dimension} is 0");
            let position = rank / grid[dimension + 1..].iter().product::<usize>() % side;
            inner = block_cyclic(size, block, side, position, &inner)?;
        }
        Ok(inner)
    }
}

/// Every `side`th block of a row of `size` elements, starting with block `position`.
fn block_cyclic(
    size: usize,
    block: usize,
    side: usize,
    position: usize,
    child: &Datatype,
) -> Result<Datatype> {
    let extent = child.extent();
    let first = position.saturating_mul(block).min(size);
    let period = block.saturating_mul(side);
    let (rounds, rest) = ((size - first) / period, (size - first) % period);
    let (whole, partial) = if rest >= block { (rounds + 1, 0) } else { (rounds, rest) };
    let stride = if whole > 1 { bytes(period, extent)? } else { 0 };
    let blocks = Datatype::hvector(whole, block, stride, child)?;
    let fields = [(1, bytes(first, extent)?, &blocks), (partial, bytes(size - partial, extent)?, child)];
    Datatype::resized(0, bytes(size, extent)?, &Datatype::structure(fields)?)
}
