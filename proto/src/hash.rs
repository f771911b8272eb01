//! A hash map for keys that come from the job's own processes, and so need no defence against flooding.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// The map.
pub type FastMap<K, V> = HashMap<K, V, BuildHasherDefault<Fold>>;

/// An empty map, for a `static`.
pub const fn fast_map<K, V>() -> FastMap<K, V> {
    HashMap::with_hasher(BuildHasherDefault::new())
}

/// One wide multiplication for each word.
#[derive(Default)]
pub struct Fold(u64);

impl Hasher for Fold {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
