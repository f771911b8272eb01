//! The copy into and out of shared memory.

use std::ptr;

/// Copies `len` bytes. Nothing is touched if that is zero, so the pointers may then be anything.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes, and they must not overlap.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller provides two valid, separate ranges of `len` bytes. Both words lie inside them.
    unsafe {
        if (8..=16).contains(&len) {
            let (first, last) =
                (from.cast::<u64>().read_unaligned(), from.add(len - 8).cast::<u64>().read_unaligned());
            to.cast::<u64>().write_unaligned(first);
            to.add(len - 8).cast::<u64>().write_unaligned(last);
        } else if len > 0 {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

/// How far ahead [`copy_out`] asks for lines, in bytes.
const READ_AHEAD: usize = 2048;

/// As [`copy`], for bytes that another core has just written.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes, and they must not overlap.
#[inline(always)]
pub unsafe fn copy_out(from: *const u8, to: *mut u8, len: usize) {
    if len > READ_AHEAD && can_copy_prefetching() {
        // SAFETY: the caller provides valid, separate ranges, and the conditions above are the rest of the contract.
        return unsafe { copy_the_faster_way(from, to, len) };
    }
    // SAFETY: the caller provides the valid, separate ranges that `copy` needs.
    unsafe { copy(from, to, len) }
}

/// Whether this process may run [`copy_prefetching`].
#[inline(always)]
fn can_copy_prefetching() -> bool {
    #[cfg(target_arch = "x86_64")]
    return crate::vectors::allowed(32) && is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    return cfg!(target_arch = "aarch64");
}

/// On some processors a loop that prefetches beats `memcpy`, and on others it loses.
///
/// # Safety
/// As for [`copy_prefetching`].
#[inline(never)]
unsafe fn copy_the_faster_way(from: *const u8, to: *mut u8, len: usize) {
    use crate::timed_choice::TimedChoice;
    thread_local! {
        static CHOICE: std::cell::RefCell<TimedChoice> = const { std::cell::RefCell::new(TimedChoice::new()) };
    }
    // SAFETY: this function's contract is that of `copy_prefetching`, and includes that of `copy`.
    let way =
        |library| unsafe { if library { copy(from, to, len) } else { copy_prefetching(from, to, len) } };
    CHOICE.with_borrow_mut(|choice| choice.run(len, 1.0, way));
}

/// Copies block by block, and asks for the lines that lie [`READ_AHEAD`] bytes further on.
///
/// # Safety
/// [`can_copy_prefetching`] holds. The two ranges must be valid and separate, and longer than [`READ_AHEAD`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn copy_prefetching(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    type Block = [std::arch::x86_64::__m256i; 8];
    #[cfg(not(target_arch = "x86_64"))]
    type Block = [u128; 8];
    const BLOCK: usize = size_of::<Block>();
    let fetch = |start: usize, len: usize| {
        (0..len / 64).for_each(|line| prefetch_far(from.wrapping_add(start + 64 * line)));
    };
    fetch(0, READ_AHEAD);
    // SAFETY: `at + BLOCK` never passes `len`, so each block lies in both ranges. The last may overlap the one
    // before it.
    let block = |at: usize| unsafe {
        to.add(at).cast::<Block>().write_unaligned(from.add(at).cast::<Block>().read_unaligned());
    };
    let mut at = 0;
    while at + BLOCK < len {
        if at + READ_AHEAD < len {
            fetch(at + READ_AHEAD, BLOCK);
        }
        block(at);
        at += BLOCK;
    }
    block(len - BLOCK);
}

/// As [`copy`], but past the caches where the processor can. A later store with release order does not overtake it.
///
/// # Safety
/// The two ranges must be valid and separate, and `to` must start a cache line.
pub(crate) unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    let lines = if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) { len & !63 } else { 0 };
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the first `lines` bytes lie in both of the caller's ranges, and `to` is aligned for streaming
    // stores.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        for line in (0..lines).step_by(64) {
            for at in [0, 16, 32, 48].map(|part| line + part) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        _mm_sfence();
    }
    #[cfg(target_arch = "aarch64")]
    for line in (0..lines).step_by(64) {
        // SAFETY: the line lies in both of the caller's ranges. Arm orders these stores like any others, so the
        // release that publishes them needs no fence before it.
        unsafe {
            std::arch::asm!(
                "ldp {a:q}, {b:q}, [{from}]",
                "ldp {c:q}, {d:q}, [{from}, #32]",
                "stnp {a:q}, {b:q}, [{to}]",
                "stnp {c:q}, {d:q}, [{to}, #32]",
                from = in(reg) from.add(line),
                to = in(reg) to.add(line),
                a = out(vreg) _, b = out(vreg) _, c = out(vreg) _, d = out(vreg) _,
                options(nostack, preserves_flags),
            );
        }
    }
    // SAFETY: `lines..len` is the end of both of the caller's ranges.
    unsafe { copy(from.add(lines), to.add(lines), len - lines) }
}

/// Starts to bring a line into this core's cache.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// As [`prefetch`], but into the second-level cache, which can wait for more lines at once than the first.
#[inline(always)]
pub(crate) fn prefetch_far(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_prefetching_copy_moves_exactly_the_bytes() {
        let source: Vec<u8> = (0..8192).map(|at| (at % 251) as u8 + 1).collect();
        let way = if can_copy_prefetching() { copy_prefetching } else { copy_out };
        for (skew, len) in (0..400).map(|case| (case % 7, READ_AHEAD + 1 + case * 13)) {
            let mut target = vec![0; 8192];
            unsafe { way(source[skew..].as_ptr(), target[3..].as_mut_ptr(), len) };
            assert_eq!(target[3..][..len], source[skew..][..len]);
            assert!(target[..3].iter().chain(&target[3 + len..]).all(|&byte| byte == 0));
        }
    }
}
