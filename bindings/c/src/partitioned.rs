//! Partitioned communication.

use rmpi_rt::Result;
use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::pt2pt::partitioned;

use crate::kind::Address;
use crate::objects::Datatype;

entry_points!("partitioned");

/// The buffer of all partitions, of `count` elements each.
fn all_partitions(buffer: Address, partitions: usize, count: isize, datatype: &Datatype) -> Result<Buffer> {
    buffer.buffer(partitioned::total_count(partitions, count)?, datatype)
}
