//! Datatypes: constructors, queries, and packing.

use std::sync::Arc;

use rmpi_datatype::Order;
use rmpi_rt::base::memory;
use rmpi_rt::base::status::Status;
use rmpi_rt::object::types::{
    self, Combiner, Constructor, Contents, Dimension, Distribute, Integer, Packed, TypeClass,
};
use rmpi_rt::{Class, Result, error};

use crate::abi;
use crate::kind::{Address, Array, InOut, OutArray, Statuses, natural};
use crate::objects::Datatype;

entry_points!("datatypes");

fn hvector(
    large: bool,
    count: usize,
    block: usize,
    stride: isize,
    old: &Arc<Datatype>,
) -> Result<Arc<Datatype>> {
    Datatype::create(Constructor::Hvector { count, block, stride, old: old.clone() }, large)
}

fn hindexed(
    large: bool,
    count: usize,
    blocks: Array<usize>,
    displacements: Array<isize>,
    old: &Arc<Datatype>,
) -> Result<Arc<Datatype>> {
    let (blocks, displacements) = (blocks.read(count)?, displacements.read(count)?);
    Datatype::create(Constructor::Hindexed { blocks, displacements, old: old.clone() }, large)
}

fn structure(
    large: bool,
    count: usize,
    blocks: Array<usize>,
    displacements: Array<isize>,
    types: Array<&Arc<Datatype>>,
) -> Result<Arc<Datatype>> {
    let (blocks, displacements) = (blocks.read(count)?, displacements.read(count)?);
    let types = memory::try_collect((0..count).map(|index| types.get(index).cloned()))?;
    Datatype::create(Constructor::Struct { blocks, displacements, types }, large)
}

fn order_from(order: i32) -> Result<Order> {
    match order {
        abi::MPI_ORDER_C => Ok(Order::C),
        abi::MPI_ORDER_FORTRAN => Ok(Order::Fortran),
        _ => Err(error!(Arg, "order is {order}, which is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN")),
    }
}

fn dimensions(
    sizes: &[usize],
    distributions: &[i32],
    arguments: &[i32],
    grid: &[i32],
) -> Result<Vec<Dimension>> {
    let dimension = |index: usize| {
        let distribution = match distributions[index] {
            abi::MPI_DISTRIBUTE_NONE => Distribute::None,
            abi::MPI_DISTRIBUTE_BLOCK => Distribute::Block,
            abi::MPI_DISTRIBUTE_CYCLIC => Distribute::Cyclic,
            other => {
                return Err(error!(
                    Arg,
                    "distribs[{index}] is {other}, which is no MPI_DISTRIBUTE_ constant"
                ));
            }
        };
        let argument = Some(arguments[index]).filter(|&argument| argument != abi::MPI_DISTRIBUTE_DFLT_DARG);
        Ok(Dimension { size: sizes[index], distribution, argument, processes: grid[index] })
    };
    memory::try_collect((0..sizes.len()).map(dimension))
}

fn match_size(class: i32, size: i32) -> Result<&'static Arc<Datatype>> {
    let class = match class {
        abi::MPI_TYPECLASS_INTEGER => TypeClass::Integer,
        abi::MPI_TYPECLASS_REAL => TypeClass::Real,
        abi::MPI_TYPECLASS_COMPLEX => TypeClass::Complex,
        _ => return Err(error!(Arg, "typeclass is {class}, which is no MPI_TYPECLASS_ constant")),
    };
    types::match_size(class, size)
}

fn bounds(datatype: &Datatype) -> Result<(isize, isize)> {
    Ok((datatype.datatype().lb(), datatype.extent()))
}

fn true_bounds(datatype: &Datatype) -> Result<(isize, isize)> {
    Ok((datatype.datatype().true_lb(), datatype.datatype().true_extent()))
}

fn envelope(contents: Contents) -> (usize, usize, usize, usize, i32) {
    let combiner = match contents.combiner {
        Combiner::Named => abi::MPI_COMBINER_NAMED,
        Combiner::Dup => abi::MPI_COMBINER_DUP,
        Combiner::Contiguous => abi::MPI_COMBINER_CONTIGUOUS,
        Combiner::Vector => abi::MPI_COMBINER_VECTOR,
        Combiner::Hvector => abi::MPI_COMBINER_HVECTOR,
        Combiner::Indexed => abi::MPI_COMBINER_INDEXED,
        Combiner::Hindexed => abi::MPI_COMBINER_HINDEXED,
        Combiner::IndexedBlock => abi::MPI_COMBINER_INDEXED_BLOCK,
        Combiner::HindexedBlock => abi::MPI_COMBINER_HINDEXED_BLOCK,
        Combiner::Struct => abi::MPI_COMBINER_STRUCT,
        Combiner::Subarray => abi::MPI_COMBINER_SUBARRAY,
        Combiner::Darray => abi::MPI_COMBINER_DARRAY,
        Combiner::F90Real => abi::MPI_COMBINER_F90_REAL,
        Combiner::F90Complex => abi::MPI_COMBINER_F90_COMPLEX,
        Combiner::F90Integer => abi::MPI_COMBINER_F90_INTEGER,
        Combiner::Resized => abi::MPI_COMBINER_RESIZED,
    };
    (contents.integers.len(), contents.addresses.len(), contents.counts.len(), contents.types.len(), combiner)
}

fn integer(argument: Integer) -> i32 {
    match argument {
        Integer::Plain(number) => number,
        Integer::Order(Order::C) => abi::MPI_ORDER_C,
        Integer::Order(Order::Fortran) => abi::MPI_ORDER_FORTRAN,
        Integer::Distribute(Distribute::None) => abi::MPI_DISTRIBUTE_NONE,
        Integer::Distribute(Distribute::Block) => abi::MPI_DISTRIBUTE_BLOCK,
        Integer::Distribute(Distribute::Cyclic) => abi::MPI_DISTRIBUTE_CYCLIC,
        Integer::DefaultBlock => abi::MPI_DISTRIBUTE_DFLT_DARG,
    }
}

fn store_contents(
    datatype: &Datatype,
    contents: Contents,
    integers: OutArray<i32>,
    addresses: OutArray<isize>,
    counts: Option<OutArray<isize>>,
    types: OutArray<Arc<Datatype>>,
) -> Result<()> {
    let large = counts.as_ref().map_or(0, OutArray::capacity);
    datatype.ensure_contents_fit(
        &contents,
        [integers.capacity(), addresses.capacity(), large, types.capacity()],
    )?;
    integers.fill(contents.integers.into_iter().map(integer))?;
    addresses.fill(contents.addresses)?;
    counts.map_or(Ok(()), |counts| counts.fill(contents.counts))?;
    types.fill(contents.types)
}

fn set_elements(status: Statuses, datatype: &Datatype, count: usize) -> Result<()> {
    status.set(Status { bytes: datatype.len_of_elements(count)?, ..status.get() })
}

#[inline(always)]
fn packed(buffer: Address, size: usize, position: usize) -> Result<Packed> {
    Ok(Packed { start: buffer.checked(size, types::byte())?, size, position })
}

/// Runs one of the external32 calls, whose sizes are signed in C.
fn external(
    buffer: Address,
    size: isize,
    position: InOut<isize>,
    convert: impl FnOnce(Packed) -> Result<usize>,
) -> Result<()> {
    let size = natural(size as i64, Class::Arg, "the size of the packed buffer")?;
    let start = natural(position.get()? as i64, Class::Arg, "position")?;
    position.set(convert(packed(buffer, size, start)?)? as isize)
}
