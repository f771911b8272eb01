//! The datatype: a shared tree of constructor calls, with what has been worked out about each node.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;

use crate::layout::{Builder, Layout};
use crate::memory::try_collect;
use crate::node_ref::NodeRef;
use crate::sequence::Signature;
use crate::shape::Shape;
use crate::{Error, Primitive, Result};

/// How deep constructors may nest. A dimension counts as one level in a subarray and three in a darray.
pub const MAX_DEPTH: usize = 512;

/// Where the values of one element lie in memory, and in which order they are packed.
///
/// A type is immutable, and cloning shares it. It keeps alive the types that it was built from.
#[derive(Clone)]
pub struct Datatype(NodeRef);

pub(crate) struct Node {
    pub shape: Shape,
    pub kind: Kind,
    layout: OnceLock<Layout>,
    pub signature: OnceLock<Signature>,
    attachment: OnceLock<AssertUnwindSafe<Box<dyn Any + Send + Sync>>>,
}

/// Strides and displacements are in bytes; block lengths are in elements of the child.
pub(crate) enum Kind {
    Primitive(Primitive),
    /// A bound and no data.
    Marker,
    Vector {
        count: usize,
        block: usize,
        stride: isize,
        child: Datatype,
    },
    Indexed {
        blocks: Vec<(usize, isize)>,
        child: Datatype,
    },
    Struct(Vec<Field>),
    Resized(Datatype),
}

pub(crate) struct Field {
    pub block: usize,
    pub displacement: isize,
    pub child: Datatype,
    /// The packed bytes of the fields before this one.
    pub start: usize,
}

impl Node {
    const fn new(shape: Shape, kind: Kind) -> Node {
        Node { shape, kind, layout: OnceLock::new(), signature: OnceLock::new(), attachment: OnceLock::new() }
    }
}

static PRIMITIVES: [Node; Primitive::ALL.len()] = {
    let mut nodes = [const { Node::new(Shape::EMPTY, Kind::Marker) }; Primitive::ALL.len()];
    let mut index = 0;
    while index < nodes.len() {
        let primitive = Primitive::ALL[index];
        let node = Node::new(Shape::of(primitive), Kind::Primitive(primitive));
        // Destructors cannot run at compile time, and the placeholder owns nothing.
        std::mem::forget(std::mem::replace(&mut nodes[index], node));
        index += 1;
    }
    nodes
};
static LOWER_MARKER: Node = Node::new(Shape { lb_marked: true, ..Shape::EMPTY }, Kind::Marker);
static UPPER_MARKER: Node = Node::new(Shape { ub_marked: true, ..Shape::EMPTY }, Kind::Marker);

impl Datatype {
    /// One value. This allocates nothing.
    #[inline]
    pub const fn primitive(primitive: Primitive) -> Datatype {
        Datatype(NodeRef::leaf(&PRIMITIVES[primitive as usize]))
    }

    /// MPI-1's `MPI_LB`: a struct field with no data that sets the lower bound.
    pub const fn lower_marker() -> Datatype {
        Datatype(NodeRef::leaf(&LOWER_MARKER))
    }

    /// MPI-1's `MPI_UB`: a struct field with no data that sets the upper bound.
    pub const fn upper_marker() -> Datatype {
        Datatype(NodeRef::leaf(&UPPER_MARKER))
    }

    /// A node above those in `kind`. `shape` is `None` if computing it overflowed.
    #[inline(always)]
    pub(crate) fn derive(shape: Option<Shape>, kind: Kind) -> Result<Datatype> {
        let mut shape = shape.and_then(Shape::finish).ok_or(Error::Overflow)?;
        shape.depth += 1;
        if usize::from(shape.depth) > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        Ok(Datatype(NodeRef::counted(|| Node::new(shape, kind))))
    }

    /// A value that is made once for the type, and dropped with it. Only rmpi may call this, always with one `T`.
    #[doc(hidden)]
    pub fn attachment<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let attached = self.node().attachment.get_or_init(|| AssertUnwindSafe(Box::new(make())));
        attached.0.downcast_ref().expect("all attachments have one type")
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        self.0.get()
    }

    #[inline]
    pub(crate) fn shape(&self) -> &Shape {
        &self.node().shape
    }

    /// The bytes that one element packs to.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape().size
    }

    /// The lower bound.
    #[inline]
    pub fn lb(&self) -> isize {
        self.shape().lb
    }

    /// The distance from one element to the next. It may be zero or negative.
    #[inline]
    pub fn extent(&self) -> isize {
        self.shape().extent()
    }

    /// The displacement of the lowest byte of data.
    #[inline]
    pub fn true_lb(&self) -> isize {
        self.shape().true_lb
    }

    /// The distance from the lowest byte of data to just past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.shape().true_ub - self.shape().true_lb
    }

    /// The primitive that all the data consists of, if there is data and only one kind.
    #[inline]
    pub fn uniform(&self) -> Option<Primitive> {
        self.shape().uniform
    }

    /// The bytes that `count` elements pack to. It is an error if that, or their span, overflows.
    #[inline]
    pub fn packed_len(&self, count: usize) -> Result<usize> {
        self.span(count).map(|_| self.size() * count)
    }

    /// The displacements between which all the data of `count` elements lies.
    #[inline]
    pub fn span(&self, count: usize) -> Result<Range<isize>> {
        let shape = self.shape();
        if count == 0 || shape.size == 0 {
            return Ok(0..0);
        }
        let span = || {
            let count = isize::try_from(count).ok()?;
            count.checked_mul(shape.size as isize)?;
            let last = (count - 1).checked_mul(shape.extent())?;
            let span = shape.true_lb.checked_add(last.min(0))?..shape.true_ub.checked_add(last.max(0))?;
            span.end.checked_sub(span.start).map(|_| span)
        };
        span().ok_or(Error::Overflow)
    }

    /// The displacement of the first byte, if `count` elements are one run of bytes in packed order.
    #[inline]
    pub fn contiguous(&self, count: usize) -> Option<isize> {
        if count == 0 || self.size() == 0 {
            return Some(0);
        }
        self.layout().as_run().filter(|_| count == 1 || self.extent() == self.size() as isize)
    }

    /// Compiles the type now rather than at its first use. The cost follows the length of the type's
    /// description, not the number of values in it.
    ///
    /// # Panics
    /// If memory runs out. So does the first use of a type that has not been committed.
    #[inline]
    pub fn commit(&self) {
        self.layout();
    }

    /// As [`commit`](Self::commit), but running out of memory is an error.
    pub fn try_commit(&self) -> Result<()> {
        let node = self.node();
        if node.layout.get().is_some() {
            return Ok(());
        }
        // Only lists take memory of the user's choosing, so the other kinds go straight to `commit`.
        match &node.kind {
            _ if self.size() == 0 => {}
            Kind::Marker | Kind::Primitive(_) => {}
            Kind::Vector { child, .. } | Kind::Resized(child) => child.try_commit()?,
            Kind::Indexed { child, .. } => child.try_commit().and_then(|()| self.compile_now())?,
            Kind::Struct(fields) => {
                fields.iter().try_for_each(|field| field.child.try_commit())?;
                self.compile_now()?;
            }
        }
        self.commit();
        Ok(())
    }

    #[inline(never)]
    fn compile_now(&self) -> Result<()> {
        self.compile_list().map(|layout| _ = self.node().layout.set(layout))
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.node().layout.get_or_init(|| self.compile())
    }

    /// The layout of `count` elements, one extent apart.
    fn block(&self, count: usize) -> Layout {
        self.layout().clone().repeat(count, self.extent())
    }

    fn compile(&self) -> Layout {
        match &self.node().kind {
            _ if self.size() == 0 => Layout::run(0, 0),
            Kind::Marker => Layout::run(0, 0),
            Kind::Vector { count, block, stride, child } => {
                let mut layout = child.layout().clone();
                layout.add_loop(*block, child.extent());
                layout.add_loop(*count, *stride);
                layout
            }
            Kind::Resized(child) => child.layout().clone(),
            Kind::Primitive(_) | Kind::Indexed { .. } | Kind::Struct(_) => {
                self.compile_list().unwrap_or_else(|error| panic!("{error}"))
            }
        }
    }

    /// Compiles a type that is a list of runs, blocks or fields.
    fn compile_list(&self) -> Result<Layout> {
        match &self.node().kind {
            Kind::Primitive(primitive) => compile_primitive(*primitive),
            Kind::Indexed { blocks, child } => compile_indexed(blocks, child),
            Kind::Struct(fields) => compile_struct(fields),
            _ => Ok(self.compile()),
        }
    }
}

// These are out of line so that their locals do not weigh on the stack at every level of nesting.

#[inline(never)]
fn compile_primitive(primitive: Primitive) -> Result<Layout> {
    let (start, size) = primitive.last_part();
    let mut builder = Builder::default();
    builder.push_run(0, primitive.size() - size)?;
    builder.push_run(start as isize, size)?;
    builder.finish()
}

#[inline(never)]
fn compile_indexed(blocks: &[(usize, isize)], child: &Datatype) -> Result<Layout> {
    let block = blocks[0].0;
    if blocks.iter().all(|&(length, _)| length == block) {
        return child
            .block(block)
            .at_each(try_collect(blocks.iter().map(|&(_, displacement)| displacement))?);
    }
    let mut builder = Builder::default();
    for &(block, displacement) in blocks {
        builder.push(child.block(block).shift(displacement))?;
    }
    builder.finish()
}

#[inline(never)]
fn compile_struct(fields: &[Field]) -> Result<Layout> {
    let mut builder = Builder::default();
    for field in fields {
        builder.push(field.child.block(field.block).shift(field.displacement))?;
    }
    builder.finish()
}

impl From<Primitive> for Datatype {
    fn from(primitive: Primitive) -> Datatype {
        Datatype::primitive(primitive)
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Datatype")
            .field("size", &self.size())
            .field("lb", &self.lb())
            .field("extent", &self.extent())
            .field("uniform", &self.uniform())
            .finish_non_exhaustive()
    }
}
