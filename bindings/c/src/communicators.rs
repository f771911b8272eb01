//! Communicators.

use std::sync::Arc;

use rmpi_rt::base::info::Info;
use rmpi_rt::comm::{self, Comm, Split};
use rmpi_rt::object::errhandler::ErrhandlerCell;
use rmpi_rt::object::group::Group;
use rmpi_rt::{Result, error};

use crate::abi;
use crate::groups::comparison_code;

entry_points!("communicators");

fn with_info(comm: Option<Arc<Comm>>, info: &Info) -> Result<Option<Arc<Comm>>> {
    comm.iter().try_for_each(|comm| comm.set_info(info))?;
    Ok(comm)
}

fn split_by_type(comm: &Comm, split_type: i32, key: i32, info: &Info) -> Result<Option<Arc<Comm>>> {
    let split = match split_type {
        abi::MPI_UNDEFINED => None,
        abi::MPI_COMM_TYPE_SHARED => Some(Split::Shared),
        abi::MPI_COMM_TYPE_HW_UNGUIDED => Some(Split::Unguided),
        abi::MPI_COMM_TYPE_HW_GUIDED => Some(Split::HardwareGuided),
        abi::MPI_COMM_TYPE_RESOURCE_GUIDED => Some(Split::ResourceGuided),
        _ => {
            let cause = error!(Arg, "split_type is {split_type}, which is no MPI_COMM_TYPE_ constant");
            return Err(comm.fail_constructor(cause));
        }
    };
    with_info(comm.split_type(split, key, info)?, info)
}
