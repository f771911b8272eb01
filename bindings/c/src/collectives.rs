//! Collective operations.

use std::sync::Arc;

use rmpi_rt::base::memory;
use rmpi_rt::coll::{Call, Data, Kind, Operands};
use rmpi_rt::comm::Comm;
use rmpi_rt::object::op::Op;
use rmpi_rt::object::types::Type;
use rmpi_rt::runtime::request::Request;
use rmpi_rt::{Rank, Result};

use crate::kind::{self, Address, Array, Form, Lazy};

entry_points!("collectives");

type Outcome = Result<Option<Request>>;

/// The arguments that describe the send or receive side of a call.
trait Side {
    const VARYING: bool;

    fn address(&self) -> Address;

    fn blocks(&self, blocks: usize) -> Result<Data>;

    #[inline(always)]
    fn data(&self, blocks: usize) -> Result<Data> {
        if self.address().is_in_place() { Ok(Data::InPlace) } else { self.blocks(blocks) }
    }
}

impl Side for kind::Data {
    const VARYING: bool = false;

    #[inline(always)]
    fn address(&self) -> Address {
        self.address
    }

    #[inline(always)]
    fn blocks(&self, blocks: usize) -> Result<Data> {
        let (count, datatype) = (self.count()?, self.datatype()?);
        let buffer = self.address.buffer(count.saturating_mul(blocks), datatype)?;
        Ok(Data::Even { buffer, each: count.wrapping_mul(datatype.size()) })
    }
}

/// A side of a v form: counts, and displacements in elements of one type.
struct Ragged(Address, Array<usize>, Array<isize>, Lazy<&'static Arc<Type>>);

impl Side for Ragged {
    const VARYING: bool = true;

    fn address(&self) -> Address {
        self.0
    }

    fn blocks(&self, blocks: usize) -> Result<Data> {
        let datatype = self.3.get()?;
        let block = |index| {
            let (count, offset) = (self.1.get(index)?, self.2.get(index)?.wrapping_mul(datatype.extent()));
            datatype.buffer(self.0.checked(count, datatype)?.wrapping_offset(offset), count)
        };
        memory::try_collect((0..blocks).map(block)).map(Data::Blocks)
    }
}

/// A side of a w form: counts, displacements in bytes, and types.
struct Mixed(Address, Array<usize>, Array<isize>, Array<&'static Arc<Type>>);

impl Side for Mixed {
    const VARYING: bool = true;

    fn address(&self) -> Address {
        self.0
    }

    fn blocks(&self, blocks: usize) -> Result<Data> {
        let block = |index| match self.1.get(index)? {
            // Programs leave the type of an empty block null.
            0 => Ok(rmpi_rt::base::buffer::Buffer::EMPTY),
            // With `MPI_BOTTOM`, the displacement is the address.
            count => self.0.offset(self.2.get(index)?).buffer(count, self.3.get(index)?),
        };
        memory::try_collect((0..blocks).map(block)).map(Data::Blocks)
    }
}

#[inline(always)]
unsafe fn launch(comm: &Comm, call: Call, form: Form) -> Outcome {
    // SAFETY: the call is this team's, and the program keeps its buffers as MPI requires.
    unsafe {
        match form {
            Form::Blocking => comm.coll().run(&call).map(|()| None),
            Form::Immediate => comm.coll().start(call).map(Some),
            Form::Persistent(_) => comm.coll().persistent(call).map(Some),
        }
    }
}

#[inline(always)]
unsafe fn barrier(comm: &Comm, form: Form) -> Outcome {
    // SAFETY: there are no buffers.
    unsafe { launch(comm, Call::barrier(), form) }
}

#[inline(always)]
unsafe fn bcast(data: kind::Data, root: Rank, comm: &Comm, form: Form) -> Outcome {
    let output = |_| data.buffer().map(Data::one);
    let call = comm.coll().moving((Kind::Bcast, Some(root), false), |_| Ok(Data::Unused), output)?;
    // SAFETY: the buffer is the program's.
    unsafe { launch(comm, call, form) }
}

#[inline(always)]
fn moving<S: Side, R: Side>(
    kind: Kind,
    send: S,
    receive: R,
    root: Option<Rank>,
    comm: &Comm,
) -> Result<Call> {
    comm.coll().moving_tolerantly(
        (kind, root, S::VARYING || R::VARYING),
        |n| send.data(n),
        |n| receive.data(n),
    )
}

#[inline]
unsafe fn rooted(
    kind: Kind,
    send: impl Side,
    receive: impl Side,
    root: Rank,
    comm: &Comm,
    form: Form,
) -> Outcome {
    // SAFETY: the buffers are the program's.
    unsafe { launch(comm, moving(kind, send, receive, Some(root), comm)?, form) }
}

#[inline]
unsafe fn exchange(kind: Kind, send: impl Side, receive: impl Side, comm: &Comm, form: Form) -> Outcome {
    // SAFETY: the buffers are the program's.
    unsafe { launch(comm, moving(kind, send, receive, None, comm)?, form) }
}

#[inline(always)]
fn operands<'a>(
    (send, receive): (Address, Address),
    (datatype, op): (&'a Arc<Type>, &Op),
) -> Result<Operands<'a>> {
    Ok(Operands {
        input: (!send.is_in_place()).then(|| send.pointer().cast_const()),
        // It is an error only where the receive buffer counts.
        output: if receive.is_in_place() { std::ptr::null_mut() } else { receive.pointer() },
        datatype,
        reducer: op.bind(datatype)?,
    })
}

#[inline]
unsafe fn combine(
    kind: Kind,
    buffers: (Address, Address),
    counts: &[usize],
    operator: (&Arc<Type>, &Op),
    comm: &Comm,
    form: Form,
) -> Outcome {
    let call = comm.coll().reducing((kind, None), counts, || operands(buffers, operator))?;
    // SAFETY: the buffers are the program's.
    unsafe { launch(comm, call, form) }
}

#[inline]
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
unsafe fn reduce(
    send: Address,
    receive: Address,
    count: usize,
    datatype: Lazy<&'static Arc<Type>>,
    op: Lazy<&'static Arc<Op>>,
    root: Rank,
    comm: &Comm,
    form: Form,
) -> Outcome {
    let operands = || operands((send, receive), (datatype.get()?, op.get()?));
    let call = comm.coll().reducing((Kind::Reduce, Some(root)), &[count], operands)?;
    // SAFETY: the buffers are the program's.
    unsafe { launch(comm, call, form) }
}
