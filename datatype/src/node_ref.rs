//! A reference to a node that is one pointer wide, so that a type travels in a register.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::datatype::Node;

/// A static node, which has depth 0, or else the pointer of an `Arc`.
pub(crate) struct NodeRef(NonNull<Node>);

// SAFETY: it stands for an `Arc<Node>` or a `&'static Node`, and statics show that a node is `Sync`.
unsafe impl Send for NodeRef {}
// SAFETY: as for `Send`.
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
        // SAFETY: an `Arc` is never null, and nobody else has this one.
        let node = unsafe { (*place).write(node()) };
        assert!(node.shape.depth > 0);
        // SAFETY: as above.
        NodeRef(unsafe { NonNull::new_unchecked(place.cast()) })
    }

    #[inline(always)]
    pub fn get(&self) -> &Node {
        // SAFETY: the node is static, or we hold a count.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for NodeRef {
    #[inline]
    fn clone(&self) -> NodeRef {
        if self.get().shape.depth > 0 {
            // SAFETY: the pointer is an `Arc`'s, of which we hold a count.
            unsafe { Arc::increment_strong_count(self.0.as_ptr()) };
        }
        NodeRef(self.0)
    }
}

impl Drop for NodeRef {
    #[inline]
    fn drop(&mut self) {
        if self.get().shape.depth > 0 {
            // SAFETY: the pointer is an `Arc`'s, and this is our count.
            unsafe { Arc::decrement_strong_count(self.0.as_ptr()) };
        }
    }
}
