//! Partitioned communication.

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::pt2pt::partitioned;
use rmpi_rt::{Result, ensure, error};

use crate::kind::{Address, Lent};
use crate::objects::Datatype;

entry_points!("partitioned");

/// The buffer of all partitions, of `count` elements each.
fn whole(buffer: Address, partitions: usize, count: isize, datatype: &Datatype) -> Result<Buffer> {
    ensure!(count >= 0, Count, "count is {count}, and cannot be negative");
    let total = partitions.checked_mul(count as usize);
    let total = total
        .ok_or_else(|| error!(Count, "{partitions} partitions of {count} elements do not fit in memory"))?;
    buffer.buffer(total, datatype)
}

fn ready(request: Option<Lent>, partitions: impl Iterator<Item = i32> + Clone) -> Result<()> {
    let request = request.ok_or_else(|| error!(Request, "request is MPI_REQUEST_NULL"))?;
    partitioned::ready(&request, partitions)
}

fn ready_range(low: i32, high: i32, request: Option<Lent>) -> Result<()> {
    ready(request, low..=high)
}
