//! The arguments of a collective: which of them count on which rank, and what is allowed in them.

use rmpi_datatype::{Datatype, Kernel};

use super::plan::{Kind, Place, Shape, Sizes};
use crate::base::buffer::Buffer;
use crate::object::op::Reducer;
use crate::object::types::Type;
use crate::{Rank, Result, ensure, error};

/// The send or receive side of a call.
#[derive(Clone)]
pub enum Data {
    /// Not significant on this rank.
    Unused,
    /// `MPI_IN_PLACE`.
    InPlace,
    /// Equal blocks, one after another.
    Even {
        /// All the blocks.
        buffer: Buffer,
        /// The packed size of one.
        each: usize,
    },
    /// A buffer for each block, as in the v and w forms.
    Blocks(Vec<Buffer>),
}

impl Data {
    /// A single block.
    #[inline]
    pub fn one(buffer: Buffer) -> Data {
        Data::Even { each: buffer.len(), buffer }
    }

    /// The buffer that a span's block number names.
    #[inline]
    pub(crate) fn buffer(&self, block: usize) -> Option<&Buffer> {
        match self {
            Self::Even { buffer, .. } => Some(buffer),
            Self::Blocks(blocks) => blocks.get(block),
            Self::Unused | Self::InPlace => None,
        }
    }

    /// The packed size of all its blocks.
    pub(crate) fn packed_len(&self) -> usize {
        match self {
            Self::Even { buffer, .. } => buffer.len(),
            Self::Blocks(blocks) => blocks.iter().map(Buffer::len).sum(),
            Self::Unused | Self::InPlace => 0,
        }
    }

    /// The packed size of a block, and its address if it is one run of bytes.
    #[inline]
    fn block(&self, block: usize) -> Option<(usize, Option<*mut u8>)> {
        match self {
            Self::Even { buffer, each } => {
                Some((*each, buffer.as_contiguous().map(|at| at.wrapping_add(block * each))))
            }
            _ => self.buffer(block).map(|buffer| (buffer.len(), buffer.as_contiguous())),
        }
    }

    #[inline]
    fn sizes(&self) -> Sizes {
        match self {
            Self::Even { each, .. } => Sizes::Each(*each),
            Self::Blocks(blocks) => Sizes::Blocks(blocks.iter().map(Buffer::len).collect()),
            Self::Unused | Self::InPlace => Sizes::Each(0),
        }
    }
}

/// What a reduction combines, and how.
pub struct Operands<'a> {
    /// The send buffer, or `None` for `MPI_IN_PLACE`.
    pub input: Option<*const u8>,
    /// The receive buffer.
    pub output: *mut u8,
    /// The type of an element.
    pub datatype: &'a Type,
    /// The operator, bound to that type.
    pub reducer: Reducer,
}

/// What a call keeps of its [`Operands`].
#[derive(Clone)]
pub(crate) struct Reduction {
    pub input: *const u8,
    pub output: *mut u8,
    pub datatype: Datatype,
    pub reducer: Reducer,
}

// SAFETY: the raw pointers are only addresses here. They are dereferenced by the unsafe functions that run a call,
// whose callers keep the operands valid on whichever thread polls it.
unsafe impl Send for Reduction {}
// SAFETY: a shared `Reduction` has no interior mutability, and gives out its pointers only as values.
unsafe impl Sync for Reduction {}

/// A checked collective call. Every collective passes through here, whichever form or path it takes.
#[derive(Clone)]
pub struct Call {
    pub(crate) kind: Kind,
    /// The root's rank among all members, if there is one and this rank takes part.
    pub(crate) root: Option<usize>,
    pub(crate) input: Data,
    pub(crate) output: Data,
    pub(crate) operands: Option<Reduction>,
    pub(super) shares: Vec<usize>,
    pub(crate) varying: bool,
    /// Whether a block may be shorter than the room for it, though this is no v or w form.
    allows_short: bool,
    pub(crate) signature: u32,
}

/// A rank's part in a collective that may have a root.
struct Role {
    root: Option<usize>,
    is_root: bool,
    /// Whether it is among the ranks that the root sends to or receives from.
    is_member: bool,
}

impl Place {
    /// How many ranks this one exchanges data with.
    #[inline]
    fn partners(&self) -> usize {
        self.sides.as_ref().map_or(self.size, |sides| sides.remote.len())
    }

    #[inline]
    fn role(&self, root: Option<Rank>) -> Result<Role> {
        let Some(root) = root else { return Ok(Role { root: None, is_root: true, is_member: true }) };
        let first = match &self.sides {
            Some(_) if root == Rank::ROOT => {
                return Ok(Role { root: Some(self.rank), is_root: true, is_member: false });
            }
            Some(_) if root == Rank::NULL => {
                return Ok(Role { root: None, is_root: false, is_member: false });
            }
            Some(sides) => sides.remote.start,
            None => 0,
        };
        let size = self.partners();
        ensure!((root.0 as usize) < size, Root, "the root is {root}, but the ranks are 0 to {}", size - 1);
        let root = first + root.0 as usize;
        Ok(Role { root: Some(root), is_root: root == self.rank, is_member: true })
    }

    /// The blocks of this rank's input and output in a collective that moves data, where they are significant.
    #[inline(always)]
    pub(super) fn blocks(&self, kind: Kind, root: Option<Rank>) -> Result<(Option<usize>, Option<usize>)> {
        self.blocks_in_role(kind, &self.role(root)?)
    }

    #[inline(always)]
    fn blocks_in_role(
        &self,
        kind: Kind,
        &Role { is_root, is_member, .. }: &Role,
    ) -> Result<(Option<usize>, Option<usize>)> {
        let all = self.partners();
        Ok(match kind {
            Kind::Bcast => (None, (is_root || is_member).then_some(1)),
            Kind::Gather => (is_member.then_some(1), is_root.then_some(all)),
            Kind::Scatter => (is_root.then_some(all), is_member.then_some(1)),
            Kind::Allgather => (Some(1), Some(all)),
            Kind::Alltoall => (Some(all), Some(all)),
            Kind::NeighborAllgather | Kind::NeighborAlltoall => {
                let neighbors = self.neighbors.as_ref().ok_or_else(|| {
                    error!(Topology, "a neighbourhood collective needs a communicator with a topology")
                })?;
                let inputs = if kind == Kind::NeighborAlltoall { neighbors.destinations.len() } else { 1 };
                (Some(inputs), Some(neighbors.sources.len()))
            }
            _ => unreachable!("{kind:?} is no movement of data"),
        })
    }
}

impl Call {
    /// A barrier.
    #[inline]
    pub fn barrier() -> Call {
        Call::new(Kind::Barrier, None, Data::Unused, Data::Unused)
    }

    /// Gives all its data a [type signature](crate::base::signature), which every rank that receives some compares with its own.
    #[inline(always)]
    pub fn set_signature(&mut self, signature: u32) {
        self.signature = signature;
    }

    #[inline(always)]
    pub(super) fn new(kind: Kind, root: Option<usize>, input: Data, output: Data) -> Call {
        Call {
            kind,
            root,
            input,
            output,
            operands: None,
            shares: Vec::new(),
            varying: false,
            allows_short: false,
            signature: 0,
        }
    }

    #[inline(always)]
    pub(super) fn moving(
        place: &Place,
        (kind, root, varying): (Kind, Option<Rank>, bool),
        tolerant: bool,
        input: impl FnOnce(usize) -> Result<Data>,
        output: impl FnOnce(usize) -> Result<Data>,
    ) -> Result<Call> {
        let role = place.role(root)?;
        let ((inputs, outputs), Role { root, is_root, .. }) = (place.blocks_in_role(kind, &role)?, role);
        let input = inputs.map_or(Ok(Data::Unused), input)?;
        let output = outputs.map_or(Ok(Data::Unused), output)?;
        let allows_short = tolerant
            && matches!(kind, Kind::Gather | Kind::Scatter | Kind::Allgather | Kind::NeighborAllgather);
        let may_stay = place.sides.is_none() && is_root;
        let gathers = matches!(kind, Kind::Gather | Kind::Allgather | Kind::Alltoall);
        check_in_place(matches!(input, Data::InPlace), may_stay && gathers, "send")?;
        check_in_place(matches!(output, Data::InPlace), may_stay && kind == Kind::Scatter, "receive")?;
        if place.sides.is_none() && (gathers || kind == Kind::Scatter) {
            let own = |blocks| if blocks == Some(1) { 0 } else { place.rank };
            if let (Some(sent), Some(received)) = (input.block(own(inputs)), output.block(own(outputs))) {
                check_distinct(sent.0 > 0 && sent.1.is_some() && sent.1 == received.1)?;
                if sent.0 > received.0 || (sent.0 < received.0 && !varying && !allows_short) {
                    return Err(super::run::mismatch(place.rank, sent.0, received.0));
                }
            }
        }
        Ok(Call { varying, allows_short, ..Call::new(kind, root, input, output) })
    }

    /// `counts` has one count, or in a reduce-scatter one for each rank of the local group.
    #[inline(always)]
    pub(super) fn reducing<'a>(
        place: &Place,
        (kind, root): (Kind, Option<Rank>),
        counts: &[usize],
        operands: impl FnOnce() -> Result<Operands<'a>>,
    ) -> Result<Call> {
        let Role { root, is_root, is_member } = place.role(root)?;
        let is_inter = place.sides.is_some();
        let scans = matches!(kind, Kind::Scan | Kind::Exscan);
        ensure!(!(scans && is_inter), Comm, "a scan is not defined on an intercommunicator");
        if !is_root && !is_member {
            return Ok(Call::new(kind, root, Data::Unused, Data::Unused));
        }
        let operands = operands()?;
        let in_place = is_member && operands.input.is_none();
        check_in_place(in_place, is_root && !is_inter, "send")?;
        let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
        let side = |base: *const u8, count: usize, name: &str| {
            let buffer = operands.datatype.buffer(base, count)?;
            let (is_null, len) =
                (base.is_null() && operands.datatype.datatype().true_lb() == 0, buffer.len());
            ensure!(
                !is_null || len == 0,
                Buffer,
                "the {name} buffer for {len} bytes is null or MPI_IN_PLACE"
            );
            Ok(Data::one(buffer))
        };
        let input = match operands.input {
            _ if !is_member => Data::Unused,
            Some(base) => side(base, total, "send")?,
            None => Data::InPlace,
        };
        let local_rank = place.rank - place.sides.as_ref().map_or(0, |sides| sides.local.start);
        let count = if kind == Kind::ReduceScatter && !in_place { counts[local_rank] } else { total };
        let unused = !is_root || (kind == Kind::Exscan && place.rank == 0 && !in_place);
        let output = if unused { Data::Unused } else { side(operands.output, count, "receive")? };
        let aliased = operands.input == Some(operands.output) && !operands.output.is_null();
        // Rank 0 of an exclusive scan refuses too, or it would go on to wait for the others, who all refuse.
        check_distinct(aliased && is_member && is_root && count > 0)?;
        let mut call = Call::new(kind, root, input, output);
        if kind == Kind::ReduceScatter {
            call.shares = counts.iter().map(|count| count * operands.datatype.size()).collect();
        }
        let Operands { input, output, datatype, reducer } = operands;
        call.operands = Some(Reduction {
            input: input.unwrap_or(output),
            output,
            datatype: datatype.datatype().clone(),
            reducer,
        });
        Ok(call)
    }

    /// What ranks compare in shared memory: the kind of call, and a `mark` below 128, such as its root.
    #[inline]
    pub(super) fn code(&self, mark: usize) -> u16 {
        self.kind as u16 | u16::from(self.varying) << 7 | (mark as u16) << 8
    }

    /// The kernel, if this reduces a dense array of one primitive.
    #[inline]
    pub(super) fn kernel(&self) -> Option<Kernel> {
        self.operands.as_ref()?.reducer.kernel()
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> Shape {
        let operands = self.operands.as_ref();
        Shape {
            kind: self.kind,
            root: self.root,
            input: self.input.sizes(),
            output: self.output.sizes(),
            shares: (self.kind == Kind::ReduceScatter).then(|| self.shares.clone()),
            varying: self.varying,
            allows_short: self.allows_short,
            in_place: matches!(self.input, Data::InPlace) || matches!(self.output, Data::InPlace),
            grain: operands.map_or(1, |operands| operands.datatype.size().max(1)),
            commutes: operands.is_none_or(|operands| operands.reducer.commutative()),
            dense: self.kernel().is_some(),
        }
    }
}

#[inline]
fn check_in_place(in_place: bool, allowed: bool, side: &str) -> Result<()> {
    ensure!(!in_place || allowed, Buffer, "MPI_IN_PLACE is not allowed as the {side} buffer on this rank");
    Ok(())
}

#[inline]
fn check_distinct(aliased: bool) -> Result<()> {
    ensure!(!aliased, Buffer, "the send and receive buffers are the same memory. Pass MPI_IN_PLACE instead");
    Ok(())
}
