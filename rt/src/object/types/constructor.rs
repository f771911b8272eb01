//! A constructor's arguments: they make the type, and `MPI_Type_get_contents` gives them back.

use std::sync::Arc;

use rmpi_datatype::{Datatype, Distribution, MAX_DEPTH, Order};

use super::Type;
use crate::base::memory;
use crate::{Result, ensure, error};

/// The arguments of one `MPI_Type_` constructor. The arrays of one call are equally long.
#[allow(missing_docs, reason = "the variants and fields are the standard's calls and parameters")]
pub enum Constructor {
    Dup(Arc<Type>),
    Contiguous { count: usize, old: Arc<Type> },
    Vector { count: usize, block: usize, stride: isize, old: Arc<Type> },
    Hvector { count: usize, block: usize, stride: isize, old: Arc<Type> },
    Indexed { blocks: Vec<usize>, displacements: Vec<isize>, old: Arc<Type> },
    Hindexed { blocks: Vec<usize>, displacements: Vec<isize>, old: Arc<Type> },
    IndexedBlock { block: usize, displacements: Vec<isize>, old: Arc<Type> },
    HindexedBlock { block: usize, displacements: Vec<isize>, old: Arc<Type> },
    Struct { blocks: Vec<usize>, displacements: Vec<isize>, types: Vec<Arc<Type>> },
    Subarray { sizes: Vec<usize>, subsizes: Vec<usize>, starts: Vec<usize>, order: Order, old: Arc<Type> },
    Darray { size: i32, rank: i32, dimensions: Vec<Dimension>, order: Order, old: Arc<Type> },
    F90Real { precision: i32, range: i32 },
    F90Complex { precision: i32, range: i32 },
    F90Integer { range: i32 },
    Resized { lb: isize, extent: isize, old: Arc<Type> },
}

/// One dimension of `MPI_Type_create_darray`.
pub struct Dimension {
    /// The elements in the whole array.
    pub size: usize,
    /// How they are dealt out.
    pub distribution: Distribute,
    /// The block length, or `None` for `MPI_DISTRIBUTE_DFLT_DARG`.
    pub argument: Option<i32>,
    /// The processes in the grid.
    pub processes: i32,
}

/// The `MPI_DISTRIBUTE_` constants.
#[allow(missing_docs, reason = "the variants are the standard's constants")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribute {
    None,
    Block,
    Cyclic,
}

/// The `MPI_COMBINER_` constants.
#[allow(missing_docs, reason = "the variants are the standard's constants")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Combiner {
    #[default]
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
}

/// An `int` argument. The values of constants depend on the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    /// A number.
    Plain(i32),
    /// An `MPI_ORDER_` constant.
    Order(Order),
    /// An `MPI_DISTRIBUTE_` constant.
    Distribute(Distribute),
    /// `MPI_DISTRIBUTE_DFLT_DARG`.
    DefaultBlock,
}

/// What `MPI_Type_get_contents_c` gives, and whose lengths `MPI_Type_get_envelope_c` gives.
#[derive(Debug, Default)]
pub struct Contents {
    /// The constructor.
    pub combiner: Combiner,
    /// The `int` arguments.
    pub integers: Vec<Integer>,
    /// The `MPI_Aint` arguments.
    pub addresses: Vec<isize>,
    /// The `MPI_Count` arguments, which only large-count constructors have.
    pub counts: Vec<isize>,
    /// The datatype arguments.
    pub types: Vec<Arc<Type>>,
}

impl Type {
    /// Runs a constructor. `large` says that it was the large-count form, which shows in the contents.
    #[inline]
    pub fn create(constructor: Constructor, large: bool) -> Result<Arc<Type>> {
        Type::build(constructor, large, |_| {})
    }

    /// `adjust` sees the type before anyone else does.
    #[inline(always)]
    pub(super) fn build(
        constructor: Constructor,
        large: bool,
        adjust: impl FnOnce(&mut Type),
    ) -> Result<Arc<Type>> {
        let types = constructor.types();
        let depth = types.iter().map(|old| old.depth).max().unwrap_or(0) + 1;
        if usize::from(depth) > MAX_DEPTH {
            return Err(rmpi_datatype::Error::TooDeep.into());
        }
        let used =
            |index: usize| !matches!(&constructor, Constructor::Struct { blocks, .. } if blocks[index] == 0);
        let with_data = types.iter().enumerate().filter(|&(index, old)| old.size > 0 && used(index));
        let categories = with_data.map(|(_, old)| old.category);
        let category = categories.reduce(|all, next| all.filter(|_| all == next)).flatten();
        let datatype = constructor.datatype(|_, old| &old.datatype)?;
        // The type is made after its memory, so that it is built there and not copied.
        let place = Arc::into_raw(Arc::<Type>::new_uninit()).cast_mut();
        // SAFETY: nobody else has this `Arc`, and it is initialised before it is used.
        unsafe {
            adjust((*place).write(Type {
                category,
                depth,
                constructor: Some((constructor, large)),
                ..Type::new(datatype)
            }));
            Ok(Arc::from_raw(place).assume_init())
        }
    }

    /// How the type was made.
    pub fn contents(&self) -> Result<Contents> {
        match &self.constructor {
            Some((constructor, large)) => constructor.contents(*large),
            None => Ok(Contents::default()),
        }
    }
}

fn darray(size: i32, rank: i32, dimensions: &[Dimension], order: Order, old: &Datatype) -> Result<Datatype> {
    ensure!((0..size).contains(&rank), Rank, "rank {rank} is outside a group of size {size}");
    let grid: Vec<_> = dimensions.iter().map(|dimension| dimension.processes).collect();
    let product = grid.iter().try_fold(1, |all: i32, &side| all.checked_mul(side).filter(|_| side > 0));
    ensure!(product == Some(size), Arg, "the process grid {grid:?} does not hold {size} processes");
    let distribution = |(index, dimension): (usize, &Dimension)| {
        let block = dimension.argument.map(|block| usize::try_from(block).unwrap_or(0));
        match dimension.distribution {
            Distribute::None => Ok(Distribution::None),
            Distribute::Block | Distribute::Cyclic if block == Some(0) => Err(error!(
                Arg,
                "the block length of dimension {index} is {}",
                dimension.argument.unwrap_or(0)
            )),
            Distribute::Block => Ok(Distribution::Block(block)),
            Distribute::Cyclic => Ok(Distribution::Cyclic(block.unwrap_or(1))),
        }
    };
    let distributions = dimensions.iter().enumerate().map(distribution).collect::<Result<Vec<_>>>()?;
    let sizes: Vec<_> = dimensions.iter().map(|dimension| dimension.size).collect();
    let grid: Vec<_> = grid.into_iter().map(|side| side as usize).collect();
    Ok(Datatype::darray(rank as usize, &sizes, &distributions, &grid, order, old)?)
}

impl Constructor {
    #[inline]
    pub(super) fn types(&self) -> &[Arc<Type>] {
        use Constructor::*;
        match self {
            Dup(old)
            | Contiguous { old, .. }
            | Vector { old, .. }
            | Hvector { old, .. }
            | Resized { old, .. } => std::slice::from_ref(old),
            Indexed { old, .. }
            | Hindexed { old, .. }
            | IndexedBlock { old, .. }
            | HindexedBlock { old, .. } => std::slice::from_ref(old),
            Subarray { old, .. } | Darray { old, .. } => std::slice::from_ref(old),
            Struct { types, .. } => types,
            F90Real { .. } | F90Complex { .. } | F90Integer { .. } => &[],
        }
    }

    /// `of` gives the layout of each of [`types`](Self::types), from its place there and itself.
    pub(super) fn datatype<'t>(&'t self, of: impl Fn(usize, &'t Type) -> &'t Datatype) -> Result<Datatype> {
        use Constructor::*;
        fn listed<'a>(blocks: &'a [usize], at: &'a [isize]) -> impl Iterator<Item = (usize, isize)> + 'a {
            blocks.iter().copied().zip(at.iter().copied())
        }
        Ok(match self {
            Dup(old) => of(0, old).clone(),
            Contiguous { count, old } => Datatype::repeated(*count, of(0, old))?,
            Vector { count, block, stride, old } => Datatype::vector(*count, *block, *stride, of(0, old))?,
            Hvector { count, block, stride, old } => Datatype::hvector(*count, *block, *stride, of(0, old))?,
            Indexed { blocks, displacements, old } => {
                Datatype::indexed(listed(blocks, displacements), of(0, old))?
            }
            Hindexed { blocks, displacements, old } => {
                Datatype::hindexed(listed(blocks, displacements), of(0, old))?
            }
            IndexedBlock { block, displacements, old } => {
                Datatype::indexed_block(*block, displacements.iter().copied(), of(0, old))?
            }
            HindexedBlock { block, displacements, old } => {
                Datatype::hindexed_block(*block, displacements.iter().copied(), of(0, old))?
            }
            Struct { blocks, displacements, types } => {
                let fields = listed(blocks, displacements).zip(types).enumerate();
                Datatype::structure(fields.map(|(index, ((block, at), old))| (block, at, of(index, old))))?
            }
            Subarray { sizes, subsizes, starts, order, old } => {
                Datatype::subarray(sizes, subsizes, starts, *order, of(0, old))?
            }
            Darray { size, rank, dimensions, order, old } => {
                darray(*size, *rank, dimensions, *order, of(0, old))?
            }
            Resized { lb, extent, old } => Datatype::resized(*lb, *extent, of(0, old))?,
            F90Real { .. } | F90Complex { .. } | F90Integer { .. } => {
                return Err(error!(Intern, "a parameterised Fortran type is predefined, not constructed"));
            }
        })
    }

    /// The combiner, and a word for messages.
    fn combiner(&self) -> (Combiner, &'static str) {
        use Constructor::*;
        match self {
            Dup(_) => (Combiner::Dup, "duplicated"),
            Contiguous { .. } => (Combiner::Contiguous, "contiguous"),
            Vector { .. } => (Combiner::Vector, "vector"),
            Hvector { .. } => (Combiner::Hvector, "hvector"),
            Indexed { .. } => (Combiner::Indexed, "indexed"),
            Hindexed { .. } => (Combiner::Hindexed, "hindexed"),
            IndexedBlock { .. } => (Combiner::IndexedBlock, "indexed-block"),
            HindexedBlock { .. } => (Combiner::HindexedBlock, "hindexed-block"),
            Struct { .. } => (Combiner::Struct, "struct"),
            Subarray { .. } => (Combiner::Subarray, "subarray"),
            Darray { .. } => (Combiner::Darray, "darray"),
            F90Real { .. } => (Combiner::F90Real, "Fortran real"),
            F90Complex { .. } => (Combiner::F90Complex, "Fortran complex"),
            F90Integer { .. } => (Combiner::F90Integer, "Fortran integer"),
            Resized { .. } => (Combiner::Resized, "resized"),
        }
    }

    pub(super) fn noun(&self) -> &'static str {
        self.combiner().1
    }

    pub(super) fn contents(&self, large: bool) -> Result<Contents> {
        use Constructor::*;
        let types = memory::collect(self.types().iter().cloned())?;
        let contents = Contents { combiner: self.combiner().0, types, ..Contents::default() };
        let mut list = Lister { contents, large, outcome: Ok(()) };
        match self {
            Dup(_) => &mut list,
            Contiguous { count, .. } => list.counts(&[*count]),
            Vector { count, block, stride, .. } => list.counts(&[*count, *block]).elements(&[*stride]),
            Hvector { count, block, stride, .. } => list.counts(&[*count, *block]).bytes(&[*stride]),
            Indexed { blocks, displacements, .. } => {
                list.counts(&[blocks.len()]).counts(blocks).elements(displacements)
            }
            Hindexed { blocks, displacements, .. } | Struct { blocks, displacements, .. } => {
                list.counts(&[blocks.len()]).counts(blocks).bytes(displacements)
            }
            IndexedBlock { block, displacements, .. } => {
                list.counts(&[displacements.len(), *block]).elements(displacements)
            }
            HindexedBlock { block, displacements, .. } => {
                list.counts(&[displacements.len(), *block]).bytes(displacements)
            }
            Subarray { sizes, subsizes, starts, order, .. } => list
                .integers([sizes.len() as i32])
                .counts(sizes)
                .counts(subsizes)
                .counts(starts)
                .constants([Integer::Order(*order)]),
            Darray { size, rank, dimensions, order, .. } => list
                .integers([*size, *rank, dimensions.len() as i32])
                .counts(&dimensions.iter().map(|dimension| dimension.size).collect::<Vec<_>>())
                .constants(dimensions.iter().map(|dimension| Integer::Distribute(dimension.distribution)))
                .constants(
                    dimensions
                        .iter()
                        .map(|dimension| dimension.argument.map_or(Integer::DefaultBlock, Integer::Plain)),
                )
                .integers(dimensions.iter().map(|dimension| dimension.processes))
                .constants([Integer::Order(*order)]),
            F90Real { precision, range } | F90Complex { precision, range } => {
                list.integers([*precision, *range])
            }
            F90Integer { range } => list.integers([*range]),
            Resized { lb, extent, .. } => list.bytes(&[*lb, *extent]),
        };
        list.outcome.map(|()| list.contents)
    }
}

/// Sorts arguments into the arrays of [`Contents`] by the C type that they had.
struct Lister {
    contents: Contents,
    large: bool,
    /// An error once memory has run out.
    outcome: Result<()>,
}

/// Appends `values` to `list`, unless `outcome` is an error or becomes one.
fn extend<T>(outcome: &mut Result<()>, list: &mut Vec<T>, values: impl IntoIterator<Item = T>) {
    let values = values.into_iter();
    if outcome.is_ok() {
        *outcome = memory::reserve(list, values.size_hint().0).map(|()| list.extend(values));
    }
}

impl Lister {
    fn integers(&mut self, values: impl IntoIterator<Item = i32>) -> &mut Self {
        self.constants(values.into_iter().map(Integer::Plain))
    }

    fn constants(&mut self, values: impl IntoIterator<Item = Integer>) -> &mut Self {
        extend(&mut self.outcome, &mut self.contents.integers, values);
        self
    }

    fn counts(&mut self, values: &[usize]) -> &mut Self {
        self.numbers(values.iter().map(|&value| value as isize))
    }

    fn elements(&mut self, values: &[isize]) -> &mut Self {
        self.numbers(values.iter().copied())
    }

    /// Values that are `int`, or `MPI_Count` in a large-count form.
    fn numbers(&mut self, values: impl Iterator<Item = isize>) -> &mut Self {
        if !self.large {
            return self.integers(values.map(|value| value as i32));
        }
        extend(&mut self.outcome, &mut self.contents.counts, values);
        self
    }

    fn bytes(&mut self, values: &[isize]) -> &mut Self {
        let list = if self.large { &mut self.contents.counts } else { &mut self.contents.addresses };
        extend(&mut self.outcome, list, values.iter().copied());
        self
    }
}
