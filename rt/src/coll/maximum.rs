//! The greatest of every rank's numbers, which is how the runtime's own calls reach agreement.

use std::sync::{Arc, LazyLock};

use rmpi_datatype::Operator;

use super::{Call, CollContext, Kind, Operands};
use crate::Result;
use crate::object::op::Op;
use crate::object::types::Type;

static UINT64: LazyLock<&Arc<Type>> =
    LazyLock::new(|| Type::named("MPI_UINT64_T").expect("it is predefined"));

impl CollContext {
    fn maximum_call<const N: usize>(&self, input: *const [u64; N], output: *mut [u64; N]) -> Result<Call> {
        self.reducing((Kind::Allreduce, None), &[N], || {
            let reducer = Op::from(Operator::Max).bind(&UINT64)?;
            Ok(Operands { input: Some(input.cast()), output: output.cast(), datatype: &UINT64, reducer })
        })
    }

    /// Between two groups a reduction gives each the other's result, so a second one must bring back its own.
    fn rounds(&self) -> usize {
        1 + usize::from(self.place().sides.is_some())
    }

    /// Each number's greatest value on any rank, of both groups if there are two.
    pub(crate) fn maximum<const N: usize>(&self, mut known: [u64; N]) -> Result<[u64; N]> {
        for _ in 0..self.rounds() {
            let mut heard = [0; N];
            // SAFETY: both arrays outlive the blocking call.
            unsafe { self.run(&self.maximum_call(&known, &mut heard)?) }?;
            known = greater(known, heard);
        }
        Ok(known)
    }

    /// As [`maximum`](Self::maximum), in the non-blocking form.
    pub(crate) fn start_maximum<const N: usize>(
        &self,
        mine: [u64; N],
    ) -> Result<impl Future<Output = Result<[u64; N]>> + Send + use<N>> {
        // What is known so far, and what a round has brought. A vector's elements stay in place when it moves.
        let mut values = vec![mine, [0; N]];
        let known = values.as_mut_ptr();
        // SAFETY: the future below owns the vector, and touches it only between rounds. It is polled to its end.
        let start = |_| unsafe { self.future(self.maximum_call(known, known.add(1))?) };
        let rounds = (0..self.rounds()).map(start).collect::<Result<Vec<_>>>()?;
        Ok(async move {
            for round in rounds {
                round.await?;
                let known = values.as_mut_ptr();
                // SAFETY: the vector has two elements, and no round is under way.
                unsafe { known.write(greater(known.read(), known.add(1).read())) };
            }
            Ok(values[0])
        })
    }
}

fn greater<const N: usize>(ours: [u64; N], theirs: [u64; N]) -> [u64; N] {
    std::array::from_fn(|at| ours[at].max(theirs[at]))
}
