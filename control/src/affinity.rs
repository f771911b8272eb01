//! The CPUs that a process may run on. Unlike glibc's `cpu_set_t`, which ends at 1,024, a mask here has any size.

use std::ffi::c_ulong;
use std::io;
use std::ops::RangeInclusive;
use std::str::FromStr;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

const WORD_BITS: usize = c_ulong::BITS as usize;
/// The size of the first mask that the kernel is offered, in bits.
const USUAL_CPUS: usize = 1024;
/// Every CPU's number is below this. Linux can be built for at most 8,192.
pub const MAX_CPUS: usize = 1 << 16;

/// A set of CPUs, or of NUMA nodes, as the kernel takes it.
#[derive(Clone, Debug)]
pub struct Mask(Vec<c_ulong>);

impl Mask {
    /// The mask that has these `members`.
    pub fn new(members: &[usize]) -> Mask {
        let mut words = vec![0; members.iter().max().map_or(0, |last| last / WORD_BITS + 1)];
        members.iter().for_each(|member| words[member / WORD_BITS] |= 1 << (member % WORD_BITS));
        Mask(words)
    }

    /// The CPUs of process `pid`, or of this thread for 0.
    pub fn of_process(pid: u32) -> io::Result<Mask> {
        Mask::read(|words| {
            // SAFETY: the kernel writes at most as many bytes as it is told that `words` has.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_sched_getaffinity, pid, size_of_val(words), words.as_mut_ptr())
            })
            .map(drop)
        })
    }

    /// Offers `fill` ever larger masks, since the kernel refuses one that could not hold all its CPUs.
    fn read(fill: impl Fn(&mut [c_ulong]) -> nix::Result<()>) -> io::Result<Mask> {
        let mut words = vec![0; USUAL_CPUS / WORD_BITS];
        loop {
            match fill(&mut words) {
                Err(Errno::EINVAL) if words.len() * WORD_BITS < MAX_CPUS => words.resize(words.len() * 2, 0),
                result => return Ok(result.map(|()| Mask(words))?),
            }
        }
    }

    /// In increasing order.
    pub fn members(&self) -> Vec<usize> {
        let words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        let bits = words.flat_map(|(index, _)| index * WORD_BITS..(index + 1) * WORD_BITS);
        bits.filter(|bit| self.0[bit / WORD_BITS] >> (bit % WORD_BITS) & 1 == 1).collect()
    }

    /// The bits, for a system call.
    pub fn words(&self) -> &[c_ulong] {
        &self.0
    }

    /// Confines this thread to these CPUs. It makes one system call, and allocates nothing.
    pub fn bind(&self) -> nix::Result<()> {
        let words = self.words();
        // SAFETY: the kernel reads at most as many bytes as it is told that `words` has.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(words), words.as_ptr())
        })
        .map(drop)
    }
}

/// A list like `0-3,8`, in the order in which it was written. The kernel lists CPUs so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbers(pub Vec<RangeInclusive<usize>>);

impl Numbers {
    /// A list of just this number.
    pub fn one(number: usize) -> Numbers {
        Numbers(vec![number..=number])
    }

    /// Each of the numbers.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }
}

impl FromStr for Numbers {
    type Err = String;

    fn from_str(text: &str) -> Result<Numbers, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last < MAX_CPUS).then_some(first..=last)
        };
        let numbers = text.split(',').map(range).collect::<Option<_>>().map(Numbers);
        numbers.filter(|numbers| numbers.iter().nth(MAX_CPUS).is_none()).ok_or_else(|| {
            format!(
                "\"{:.60}\" is not a list like 0-3,8 of numbers below {MAX_CPUS}",
                text.escape_debug().to_string()
            )
        })
    }
}

/// The CPUs that this thread may run on, in increasing order. There are none if a sandbox forbids the question.
pub fn allowed() -> Vec<usize> {
    Mask::of_process(0).map_or(vec![], |mask| mask.members())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_grows_until_the_kernel_takes_it() {
        let cpus = [0, 63, 64, 1023, 1024, 8191];
        let kernel = Mask::new(&cpus);
        let fill = |words: &mut [c_ulong]| {
            words.get_mut(..kernel.0.len()).map(|words| words.copy_from_slice(&kernel.0)).ok_or(Errno::EINVAL)
        };
        assert_eq!(Mask::read(fill).unwrap().members(), cpus);
        assert_eq!(Mask::read(|_| Err(Errno::EINVAL)).unwrap_err().raw_os_error(), Some(libc::EINVAL));
    }

    #[test]
    fn a_thread_is_bound_by_a_mask_of_any_size() {
        let last = *allowed().last().unwrap();
        let bound = std::thread::spawn(move || {
            Mask::new(&[last, MAX_CPUS - 1]).bind().unwrap();
            allowed()
        });
        assert_eq!(bound.join().unwrap(), [last]);
    }
}
