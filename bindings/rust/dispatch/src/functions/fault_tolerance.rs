//! Revoke, agree and shrink.

use rmpi_rt::Result;
use rmpi_rt::base::status::Status;
use rmpi_rt::ft::{self, Agreed};

use super::comm::Comm;
use super::group::Group;
use super::request::Request;
use crate::table::functions;
use crate::{Callback, Shared};

fn flag_of(Agreed { flag, result }: Agreed) -> Result<u32> {
    result.map(|()| flag.cast_unsigned())
}

functions!(
    /// `MPIX_Comm_revoke`.
    pub fn revoke(comm: &Shared<Comm>) -> Result<()> {
        ft::revoke(comm.enter()?)
    }

    /// `MPIX_Comm_is_revoked`.
    pub fn is_revoked(comm: &Shared<Comm>) -> Result<bool> {
        Ok(ft::is_revoked(comm.enter()?))
    }

    /// `MPIX_Comm_get_failed`.
    pub fn failed(comm: &Shared<Comm>) -> Result<Shared<Group>> {
        Ok(Shared::new(ft::failed(comm.enter()?)))
    }

    /// `MPIX_Comm_ack_failed`.
    pub fn acknowledge_failed(comm: &Shared<Comm>, most: usize) -> Result<usize> {
        Ok(ft::ack_failed(comm.enter()?, most))
    }

    /// `MPIX_Comm_agree`.
    pub fn agree(comm: &Shared<Comm>, flag: u32) -> Result<u32> {
        flag_of(ft::agree(comm.enter()?, flag.cast_signed()))
    }

    /// `MPIX_Comm_iagree`. If it succeeds, `deliver` gets the flag before the request is done.
    pub fn iagree(comm: &Shared<Comm>, flag: u32, deliver: Callback<u32, ()>) -> Result<Request> {
        let agreed = ft::iagree(comm.enter()?, flag.cast_signed())?;
        Request::of_task(async move {
            flag_of(agreed.await).map(|flag| deliver.call(flag)).map(|()| Status::EMPTY)
        })
    }

    /// `MPIX_Comm_shrink`.
    pub fn shrink(comm: &Shared<Comm>) -> Result<Shared<Comm>> {
        ft::shrink(comm.enter()?).map(Shared::new)
    }

    /// `MPIX_Comm_ishrink`. If it succeeds, `deliver` gets the communicator before the request is done.
    pub fn ishrink(comm: &Shared<Comm>, deliver: Callback<Shared<Comm>, ()>) -> Result<Request> {
        let shrunken = ft::ishrink(comm.enter()?)?;
        Request::of_task(async move {
            shrunken.await.map(|new| deliver.call(Shared::new(new))).map(|()| Status::EMPTY)
        })
    }
);
