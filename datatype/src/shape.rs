//! Sizes and bounds, and how the constructors combine them. `None` means overflow throughout.

use crate::Primitive;

/// What is known about a type without looking inside it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub size: usize,
    pub external_size: usize,
    /// Scalars in one element; a pair counts as two.
    pub scalars: usize,
    pub lb: isize,
    pub ub: isize,
    pub true_lb: isize,
    pub true_ub: isize,
    /// A bound that the user set outranks the bounds of plain data in every type built on this one.
    pub lb_marked: bool,
    pub ub_marked: bool,
    pub align: u8,
    pub depth: u16,
    /// The only primitive inside, if there is just one.
    pub uniform: Option<Primitive>,
}

impl Shape {
    pub const EMPTY: Shape = Shape {
        size: 0,
        external_size: 0,
        scalars: 0,
        lb: 0,
        ub: 0,
        true_lb: 0,
        true_ub: 0,
        lb_marked: false,
        ub_marked: false,
        align: 1,
        depth: 0,
        uniform: None,
    };

    pub const fn of(primitive: Primitive) -> Shape {
        let (start, size) = primitive.last_part();
        Shape {
            size: primitive.size(),
            external_size: primitive.external_size(),
            scalars: if primitive.pair().is_some() { 2 } else { 1 },
            ub: (start + size).next_multiple_of(primitive.align()) as isize,
            true_ub: (start + size) as isize,
            align: primitive.align() as u8,
            uniform: Some(primitive),
            ..Shape::EMPTY
        }
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.ub - self.lb
    }

    /// Whether the type map has no entry at all, so that its bounds affect nothing.
    fn is_void(&self) -> bool {
        self.size == 0 && !self.lb_marked && !self.ub_marked
    }

    /// `count` copies, `stride` bytes apart, of which the first is moved by `start`.
    #[inline]
    pub fn repeat(&self, start: isize, count: usize, stride: isize) -> Option<Shape> {
        if count == 0 || self.is_void() {
            return Some(Shape { depth: self.depth, ..Shape::EMPTY });
        }
        let last = isize::try_from(count - 1).ok()?.checked_mul(stride)?.checked_add(start)?;
        let (low, high) = (start.min(last), start.max(last));
        let (data_low, data_high) = if self.size == 0 { (0, 0) } else { (low, high) };
        Some(Shape {
            size: self.size.checked_mul(count)?,
            // Neither exceeds the size.
            external_size: self.external_size * count,
            scalars: self.scalars * count,
            lb: self.lb.checked_add(low)?,
            ub: self.ub.checked_add(high)?,
            true_lb: self.true_lb.checked_add(data_low)?,
            true_ub: self.true_ub.checked_add(data_high)?,
            ..*self
        })
    }

    /// This type map followed by `next`.
    #[inline]
    pub fn join(&self, next: &Shape) -> Option<Shape> {
        let depth = self.depth.max(next.depth);
        if self.is_void() || next.is_void() {
            return Some(Shape { depth, ..*if self.is_void() { next } else { self } });
        }
        let (true_lb, true_ub, uniform) = match (self.size, next.size) {
            (_, 0) => (self.true_lb, self.true_ub, self.uniform),
            (0, _) => (next.true_lb, next.true_ub, next.uniform),
            _ => (
                self.true_lb.min(next.true_lb),
                self.true_ub.max(next.true_ub),
                self.uniform.filter(|_| self.uniform == next.uniform),
            ),
        };
        Some(Shape {
            size: self.size.checked_add(next.size)?,
            external_size: self.external_size + next.external_size,
            scalars: self.scalars + next.scalars,
            lb: (!self.lb_marked, self.lb).min((!next.lb_marked, next.lb)).1,
            ub: (self.ub_marked, self.ub).max((next.ub_marked, next.ub)).1,
            true_lb,
            true_ub,
            lb_marked: self.lb_marked || next.lb_marked,
            ub_marked: self.ub_marked || next.ub_marked,
            align: self.align.max(next.align),
            depth,
            uniform,
        })
    }

    /// Rounds an unmarked extent up to the alignment, and checks that the size and both extents fit.
    #[inline]
    pub fn finish(mut self) -> Option<Shape> {
        if !self.ub_marked {
            let padding = self.ub.checked_sub(self.lb)?.wrapping_neg() & (isize::from(self.align) - 1);
            self.ub = self.ub.checked_add(padding)?;
        }
        self.ub.checked_sub(self.lb)?;
        self.true_ub.checked_sub(self.true_lb)?;
        isize::try_from(self.size).ok()?;
        Some(self)
    }
}
