//! A reference to a node that is one pointer wide, so that a type travels in a register.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::datatype::Node;

/// A static node, which has depth 0, or else the pointer of an `Arc`.
pub(crate) struct NodeRef(NonNull<Node>);

// SAFETY: it is an `Arc<Node>` or a `&'static Node`. Both are `Send`, since a node is `Send` and `Sync`.
unsafe impl Send for NodeRef {}
// SAFETY: a shared `NodeRef` gives only `&Node` and clones, whose count is atomic, and a node is `Sync`.
unsafe impl Sync for NodeRef {}

impl NodeRef {
    #[inline]
    pub const fn leaf(node: &'static Node) -> NodeRef {
        NodeRef(NonNull::from_ref(node))
    }

    /// The node is made after its memory, so that it is built there and not copied.
    #[inline(always)]
    pub fn counted(node: impl FnOnce() -> Node) -> NodeRef {
        let place = Arc::into_raw(Arc::<Node>::new_uninit()).cast_mut();
        // SAFETY: `place` comes from the `Arc` made on the line above, so it is valid, and nothing else refers to it
        // yet.
        let node = unsafe { (*place).write(node()) };
        assert!(node.shape.depth > 0);
        // SAFETY: `Arc::into_raw` never returns a null pointer.
        NodeRef(unsafe { NonNull::new_unchecked(place.cast()) })
    }

    #[inline(always)]
    pub fn get(&self) -> &Node {
        // SAFETY: `leaf` took a static node, and `counted` and `clone` took a count that `self` holds until it is
        // dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for NodeRef {
    #[inline]
    fn clone(&self) -> NodeRef {
        if self.get().shape.depth > 0 {
            // SAFETY: only `counted` makes nodes of depth above 0, so the pointer is from `Arc::into_raw`, and `self`
            // holds a count.
            unsafe { Arc::increment_strong_count(self.0.as_ptr()) };
        }
        NodeRef(self.0)
    }
}

impl Drop for NodeRef {
    #[inline]
    fn drop(&mut self) {
        if self.get().shape.depth > 0 {
            // SAFETY: only `counted` makes nodes of depth above 0, so the pointer is from `Arc::into_raw`. This gives
            // up the one count that `self` holds.
            unsafe { Arc::decrement_strong_count(self.0.as_ptr()) };
        }
    }
}
