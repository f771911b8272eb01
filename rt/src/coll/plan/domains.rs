//! The tree that joins a host's ranks in shared memory: by L3 cache, then by NUMA node.
//!
//! Its inner nodes are *groups*, whose few members read one another's flags. The first member of a group stands for all
//! of them in the next group up. Ranks are numbered here by their place among those of the host.

use std::collections::BTreeMap;
use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::tree::Tree;

/// The most members of a group.
pub(super) const MAX_GROUP: usize = 16;
/// Up to this many ranks are one group wherever they run, since each further level adds two handovers.
pub const ALWAYS_ONE_GROUP: usize = 8;
/// Up to this many ranks on one host may also meet all together, for calls that do not suit the tree.
pub const MAX_FLAT: usize = 64;

/// The NUMA node and the L3 cache that a rank is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Domain {
    pub numa: u32,
    pub cache: u32,
}

impl Domain {
    /// The node or the cache of a rank that may run in several.
    pub const ANY: u32 = u32::MAX;
    pub const UNBOUND: Domain = Domain { numa: Domain::ANY, cache: Domain::ANY };
}

/// An inner node of a [`HostTree`].
#[derive(Clone, Debug)]
pub struct Group {
    /// For each member, in rank order: itself, and then the ranks that it stands for, in order.
    pub(super) subtrees: Vec<Vec<usize>>,
    /// Whether a reduction among its members alone is a part of the host's [`Tree`] of operands.
    pub(super) is_aligned: bool,
}

impl Group {
    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.subtrees.iter().map(|ranks| ranks[0])
    }

    /// The member that stands for `rank`. For a rank that is not below this group, that is the first.
    pub(super) fn member_towards(&self, rank: usize) -> usize {
        self.subtrees.iter().position(|ranks| ranks.binary_search(&rank).is_ok()).unwrap_or(0)
    }
}

/// A rank's place in one of its groups.
#[derive(Clone, Copy)]
pub(super) struct Membership<'a> {
    /// How many of the rank's groups are below this one.
    pub level: usize,
    pub group: &'a Group,
    pub member: usize,
    pub is_top: bool,
}

/// The groups of one host. All its ranks have the same.
#[derive(Clone, Debug)]
pub struct HostTree {
    /// Each comes after those below it.
    pub groups: Vec<Group>,
}

impl HostTree {
    pub fn new(domains: &[Domain]) -> HostTree {
        let keys: [fn(Domain) -> Domain; 3] =
            [|domain| domain, |domain| Domain { cache: Domain::ANY, ..domain }, |_| Domain::UNBOUND];
        let mut tree = HostTree { groups: Vec::new() };
        let mut subtrees = Vec::from_iter((0..domains.len()).map(|rank| vec![rank]));
        for key in &keys[if domains.len() <= ALWAYS_ONE_GROUP { 2 } else { 0 }..] {
            let mut by_domain = BTreeMap::<_, Vec<_>>::new();
            for ranks in subtrees {
                by_domain.entry(key(domains[ranks[0]])).or_default().push(ranks);
            }
            let order = Tree::new(domains.len());
            subtrees = by_domain.into_values().map(|subtrees| tree.join(subtrees, order)).collect();
            subtrees.sort();
        }
        tree
    }

    /// Adds the groups that make one subtree of several, and returns its ranks.
    fn join(&mut self, mut subtrees: Vec<Vec<usize>>, order: Tree) -> Vec<usize> {
        while subtrees.len() > 1 {
            // Cutting as a reduction does keeps the groups aligned, if the domain is.
            let (cuts, mut parts) = (Tree::new(subtrees.len()), Vec::from_iter(Some(0..subtrees.len())));
            while parts.iter().any(|part| part.len() > MAX_GROUP) {
                parts = parts.into_iter().flat_map(|part| <[_; 2]>::from(cuts.halves(part))).collect();
            }
            let join = |part: Range<usize>| {
                let (subtrees, mut ranks) = (subtrees[part.clone()].to_vec(), subtrees[part].concat());
                ranks.sort_unstable();
                let is_aligned = match &order.nodes(&ranks)[..] {
                    [node] => is_shaped_alike(&subtrees, 0..subtrees.len(), order, node.clone()),
                    _ => false,
                };
                self.groups.push(Group { subtrees, is_aligned });
                ranks
            };
            subtrees = parts.into_iter().map(join).collect();
        }
        subtrees.concat()
    }

    /// The groups that `rank` is a member of, from the lowest up.
    pub(super) fn groups_of(&self, rank: usize) -> Vec<Membership<'_>> {
        let mut found = Vec::new();
        for (number, group) in self.groups.iter().enumerate() {
            if let Some(member) = group.members().position(|member| member == rank) {
                let is_top = number + 1 == self.groups.len();
                found.push(Membership { level: found.len(), group, member, is_top });
            }
        }
        found
    }
}

/// Whether the tree over a group's members, from `members` down, is the host's tree from `node` down to `subtrees`.
fn is_shaped_alike(subtrees: &[Vec<usize>], members: Range<usize>, order: Tree, node: Range<usize>) -> bool {
    if members.len() == 1 {
        return subtrees[members.start].iter().copied().eq(node);
    }
    node.len() > 1 && {
        let (members, nodes) = (Tree::new(subtrees.len()).halves(members), order.halves(node));
        is_shaped_alike(subtrees, members.0, order, nodes.0)
            && is_shaped_alike(subtrees, members.1, order, nodes.1)
    }
}
