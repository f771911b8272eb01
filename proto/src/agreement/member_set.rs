//! A set of members, as a bitmap.

/// Bit `i % 8` of byte `i / 8` stands for member `i`. Bytes past the end are zero, so the empty set costs nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct MemberSet(pub Vec<u8>);

impl MemberSet {
    pub fn contains(&self, member: usize) -> bool {
        self.0.get(member / 8).is_some_and(|byte| byte >> (member % 8) & 1 != 0)
    }

    pub fn insert(&mut self, member: usize) {
        self.0.resize(self.0.len().max(member / 8 + 1), 0);
        self.0[member / 8] |= 1 << (member % 8);
    }

    pub fn unite(&mut self, other: &MemberSet) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine |= theirs);
    }

    pub fn intersect(&mut self, other: &MemberSet) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine &= theirs);
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len() * 8).filter(|&member| self.contains(member))
    }
}

impl FromIterator<usize> for MemberSet {
    fn from_iter<I: IntoIterator<Item = usize>>(members: I) -> Self {
        let mut set = MemberSet::default();
        members.into_iter().for_each(|member| set.insert(member));
        set
    }
}
