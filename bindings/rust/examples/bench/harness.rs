//! The timing and the data that all cases share.

use std::time::Instant;

use rmpi::{Comm, Result, op};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
const SHORTEST_SAMPLE_NS: f64 = 10e6;

/// A name, and the function that measures it.
pub type Case = (&'static str, fn(&Bench) -> Result<()>);

/// One run of a case.
pub struct Bench {
    pub world: Comm,
    pub rank: usize,
    pub other: usize,
    pub name: &'static str,
}

impl Bench {
    /// Prints the time of one operation, of which `step` makes `per_step`.
    pub fn measure(&self, per_step: usize, mut step: impl FnMut() -> Result<()>) -> Result<()> {
        let mut sample = |repeats: usize| {
            self.world.barrier()?;
            let start = Instant::now();
            for _ in 0..repeats {
                step()?;
            }
            self.world.all_reduce(start.elapsed().as_nanos() as f64, op::Max)
        };
        let mut repeats = 1;
        sample(1)?;
        while sample(repeats)? < SHORTEST_SAMPLE_NS {
            repeats *= 2;
        }
        let mut samples = (0..5).map(|_| sample(repeats)).collect::<Result<Vec<_>>>()?;
        samples.sort_by(f64::total_cmp);
        if self.rank == 0 {
            println!("{} {:.1}", self.name, samples[2] / (repeats * per_step) as f64);
        }
        Ok(())
    }

    /// Bytes that rank 0 has filled with its [`pattern`], and that are zero on rank 1.
    pub fn one_sided_pattern(&self, len: usize) -> &'static mut [u8] {
        if self.rank == 0 { aligned(&pattern(len, 0)) } else { zeros(len) }
    }
}

/// The bytes that a rank sends.
pub fn pattern(len: usize, rank: usize) -> Vec<u8> {
    Vec::from_iter((0..len).map(|at| (at * 31 + (at >> 8) + rank + 7) as u8))
}

/// `len` zeros on a page boundary, as in C. How fast a copy is depends on where it starts.
pub fn zeros<T: Copy + Default>(len: usize) -> &'static mut [T] {
    let room = vec![T::default(); len + 4096].leak();
    let start = room.as_ptr().align_offset(4096);
    let values = &mut room[start..start + len];
    // Pages that were never written would all be one page.
    std::hint::black_box(&mut *values).fill(T::default());
    values
}

/// A copy of `values` on a page boundary.
pub fn aligned<T: Copy + Default>(values: &[T]) -> &'static mut [T] {
    let copy = zeros(values.len());
    copy.copy_from_slice(values);
    copy
}
