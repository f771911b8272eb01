//! One member's view of the tree, which heals as members die.
//!
//! With no failure, the members form a heap. A member's parent is its nearest living ancestor in that heap or, if it
//! has none, the root. The root is the first living member. So a parent comes before its children, and is replaced
//! only when it dies.

use std::iter::successors;

use super::member_set::MemberSet;

pub(super) struct Tree {
    radix: usize,
    size: usize,
    pub me: usize,
    /// The members that this one knows to be dead.
    dead: MemberSet,
}

impl Tree {
    pub fn new(radix: usize, size: usize, me: usize) -> Tree {
        Tree { radix, size, me, dead: MemberSet::default() }
    }

    pub fn dead(&self) -> &MemberSet {
        &self.dead
    }

    pub fn remove(&mut self, member: usize) {
        self.dead.insert(member);
    }

    /// Removes the members that must be dead if this one and `other` are parent and child.
    pub fn join(&mut self, other: usize) {
        let (parent, child) = (self.me.min(other), self.me.max(other));
        if !self.ancestors(child).any(|ancestor| ancestor == parent) {
            (0..parent).for_each(|member| self.remove(member));
        }
        for ancestor in self.ancestors(child).take_while(|&ancestor| ancestor > parent) {
            self.remove(ancestor);
        }
    }

    /// `None` at the root.
    pub fn parent(&self) -> Option<usize> {
        self.ancestors(self.me).chain(0..self.me).find(|&member| !self.dead.contains(member))
    }

    pub fn children(&self) -> Vec<usize> {
        // The root searches the whole heap, for it adopts every member that has no living ancestor.
        let mut vacant = vec![if self.parent().is_none() { 0 } else { self.me }];
        let mut children = Vec::new();
        while let Some(place) = vacant.pop() {
            for member in place * self.radix + 1..self.size.min((place + 1) * self.radix + 1) {
                let skipped = member == self.me || self.dead.contains(member);
                if skipped { &mut vacant } else { &mut children }.push(member);
            }
        }
        children
    }

    /// A member's ancestors in the heap, the nearest first.
    fn ancestors(&self, member: usize) -> impl Iterator<Item = usize> + use<> {
        let radix = self.radix;
        successors(Some(member), move |member| Some(member.checked_sub(1)? / radix)).skip(1)
    }
}
