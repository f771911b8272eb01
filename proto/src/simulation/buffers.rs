//! The memory of simulated sends and receives, and what it must hold.

use std::ops::Range;
use std::sync::LazyLock;

use rmpi_datatype::{Datatype, Kernel, Operator, Primitive};

use super::model::MessageId;
use super::random::Random;
use crate::buffer::{Buffer, Combine};

/// The longest message.
pub const LONGEST: usize = 20_000;
/// What memory holds where no message has been written.
const BLANK: u8 = 0x5a;
/// Blank bytes behind the data.
const GUARD: usize = 16;

/// The bytes of a message. Messages are windows on one random sequence, each at an offset of its own.
pub fn content(id: MessageId, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let random = Random::new(0);
        (0..2 * LONGEST).map(|_| random.word() as u8).collect()
    });
    &NOISE[id * 61 % LONGEST..][..len]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Contiguous,
    /// Every other byte.
    Strided,
    /// A contiguous receive that reduces with exclusive or, so that a piece which is applied twice shows.
    Combining,
}

/// A user's memory for `len` packed bytes. It must outlive the run, so that a late access shows as wrong data.
pub struct Memory {
    bytes: Vec<u8>,
    pub len: usize,
    pub layout: Layout,
}

impl Memory {
    pub fn blank(len: usize, layout: Layout) -> Memory {
        let span = if layout == Layout::Strided { 2 * len } else { len };
        Memory { bytes: vec![BLANK; span + GUARD], len, layout }
    }

    /// As it must be once `data` has been put at its start.
    pub fn holding(data: &[u8], len: usize, layout: Layout) -> Memory {
        let mut memory = Memory::blank(len, layout);
        match layout {
            Layout::Contiguous => memory.bytes[..data.len()].copy_from_slice(data),
            Layout::Strided => {
                memory.bytes.chunks_exact_mut(2).zip(data).for_each(|(to, from)| to[0] = *from)
            }
            Layout::Combining => memory.bytes.iter_mut().zip(data).for_each(|(to, from)| *to ^= from),
        }
        memory
    }

    pub fn holds(&self, data: &[u8]) -> bool {
        self.bytes == Memory::holding(data, self.len, self.layout).bytes
    }

    /// The addresses of its bytes, without the guard.
    pub fn addresses(&self) -> Range<usize> {
        let start = self.bytes.as_ptr().addr();
        start..start + self.bytes.len() - GUARD
    }

    /// What a program may do once its operation is complete.
    pub fn overwrite(&mut self) {
        self.bytes.fill(BLANK);
    }

    pub fn buffer(&mut self) -> Buffer {
        static STRIDED: LazyLock<Datatype> = LazyLock::new(|| {
            let strided = Datatype::resized(0, 2, &Datatype::primitive(Primitive::U8)).unwrap();
            strided.commit();
            strided
        });
        match self.layout {
            Layout::Strided => Buffer::typed(self.bytes.as_mut_ptr(), self.len, &STRIDED).unwrap(),
            Layout::Contiguous | Layout::Combining => Buffer::bytes(self.bytes.as_mut_ptr(), self.len),
        }
    }

    pub fn combine(&mut self) -> Option<Combine> {
        let kernel =
            (self.layout == Layout::Combining).then(|| Kernel::find(Operator::BitXor, Primitive::U8))??;
        Some(Combine { kernel, operand: self.bytes.as_mut_ptr(), incoming_is_left: true })
    }
}
