//! Confining a process to some CPUs, and its memory to some NUMA nodes.

use std::ffi::c_int;

use nix::errno::Errno;
use rmpi_control::affinity::Mask;

use crate::plan::binding::{Memory, Numbers};

/// Prepared in advance, since a child that has yet to exec may not allocate.
pub struct Pinning {
    cpus: Option<Mask>,
    /// The mode of `set_mempolicy`, and its nodes.
    memory: Option<(c_int, Mask)>,
}

impl Pinning {
    pub fn new(cpus: Option<&[usize]>, memory: Option<&Memory>) -> Pinning {
        let mask = |nodes: &Numbers| Mask::new(&Vec::from_iter(nodes.iter()));
        let memory = memory.map(|memory| match memory {
            Memory::FirstTouch => (libc::MPOL_LOCAL, Mask::new(&[])),
            Memory::Bind(nodes) => (libc::MPOL_BIND, mask(nodes)),
            Memory::Interleave(nodes) => (libc::MPOL_INTERLEAVE, mask(nodes)),
        });
        Pinning { cpus: cpus.map(Mask::new), memory }
    }

    /// Confines this thread, and whatever it executes.
    pub fn apply(&self) -> nix::Result<()> {
        self.cpus.as_ref().map_or(Ok(()), Mask::bind)?;
        let Some((mode, nodes)) = &self.memory else { return Ok(()) };
        let words = nodes.words();
        // SAFETY: the kernel reads one bit fewer than it is told of, which is all that `words` has.
        let result = unsafe {
            libc::syscall(libc::SYS_set_mempolicy, *mode, words.as_ptr(), size_of_val(words) * 8 + 1)
        };
        Errno::result(result).map(drop)
    }
}
