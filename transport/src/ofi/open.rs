//! Opens a process's endpoints, on the provider and the adapter that suit it.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;
use std::{env, io};

use rmpi_control::{ProcessName, log, network};
use serde::{Deserialize, Serialize};

use super::Ofi;
use super::adapter::{self, Domain, Locality};
use super::endpoint::Endpoint;
use super::library::{Library, isolated};
use super::provider::InfoList;

const SYSFS: &str = "/sys";

/// What two endpoints must have in common to reach each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provider {
    pub name: String,
    pub address_format: u32,
}

/// What a process asks of libfabric.
pub struct Request<'a> {
    /// The library's file.
    pub file: OsString,
    /// A provider's name. `FI_PROVIDER` applies as well.
    pub provider: Option<&'a str>,
    pub hardware_only: bool,
    pub between_hosts: bool,
    pub me: ProcessName,
    /// The address at which TCP reaches the process.
    pub address: IpAddr,
    /// Its place among the job's processes on its host, and their number.
    pub local_rank: usize,
    pub local_size: usize,
    pub job_size: usize,
    /// It gets one endpoint for each, or fewer if the adapter is short of them.
    pub lanes: usize,
}

/// The file that the user wants loaded.
pub fn library_file() -> OsString {
    env::var_os("RMPI_LIBFABRIC").filter(|file| !file.is_empty()).unwrap_or("libfabric.so.1".into())
}

/// The name of an adapter of this host that libfabric might drive. It does not load libfabric.
pub fn adapter_name() -> Option<String> {
    adapter::present(Path::new(SYSFS))
}

impl Request<'_> {
    /// Returns at least one transport.
    pub fn open(&self) -> io::Result<Vec<Ofi>> {
        isolated(|| {
            let library = Library::load(&self.file)?;
            let list = InfoList::query(library, self.provider, self.between_hosts)?;
            let (index, domain) = self.choose(library, list.domains())?;
            log!(debug, "{} uses {domain:?}", library.name());
            let open = || {
                let endpoint =
                    Endpoint::open(library, list.copy_of(index)?, self.job_size, domain.wakes_sleepers())?;
                Ofi::new(endpoint, domain.clone(), self.me)
            };
            let first = open().map_err(|cause| {
                io::Error::other(format!(
                    "cannot open provider {} on {}: {cause}",
                    domain.provider, domain.name
                ))
            })?;
            let lanes = self.lanes.min(domain.most_endpoints / self.local_size);
            let others = (1..lanes).map_while(|_| open().inspect_err(|cause| log!(debug, "{cause}")).ok());
            Ok([first].into_iter().chain(others).collect())
        })
    }

    fn choose(&self, library: Library, mut domains: Vec<Domain>) -> io::Result<(usize, Domain)> {
        let cpus = rmpi_control::affinity::allowed();
        let interfaces = &network::interfaces()?;
        let rank = Locality {
            sysfs: Path::new(SYSFS),
            cpus: &cpus,
            local_rank: self.local_rank,
            address: self.address,
            interfaces,
        };
        match adapter::choose(&domains, &rank) {
            Some(index) if domains[index].is_hardware() || !self.hardware_only => {
                Ok((index, domains.swap_remove(index)))
            }
            _ => {
                let kind = if self.hardware_only { "hardware provider" } else { "provider" };
                let named =
                    env::var("FI_PROVIDER").map_or(String::new(), |name| format!(" for FI_PROVIDER={name}"));
                let reach = if self.between_hosts { " between hosts" } else { "" };
                Err(io::Error::other(format!(
                    "{} has no {kind}{named} with reliable datagrams and RDMA{reach}. `fi_info -t FI_EP_RDM` lists what it has",
                    library.name()
                )))
            }
        }
    }
}
