//! Asks libfabric which providers and domains can serve rmpi.

use std::ffi::CString;
use std::net::IpAddr;
use std::{io, ptr};

use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use super::adapter::Domain;
use super::library::{Library, text};
use super::sys::{self, Info};

/// A list of `fi_info` structures, which it owns.
pub struct InfoList {
    library: Library,
    first: *mut Info,
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: libfabric has allocated the list, and nothing else frees it.
        unsafe { (self.library.freeinfo)(self.first) }
    }
}

/// What rmpi needs of a provider, and the duties that it accepts. libfabric leaves out those that want more.
fn hints(library: Library, provider: Option<&str>, between_hosts: bool) -> io::Result<InfoList> {
    // SAFETY: with a null argument, the call allocates a structure of zeros, with all its attributes.
    let list = InfoList { library, first: unsafe { (library.dupinfo)(ptr::null()) } };
    let hints = Some(list.first).filter(|it| !it.is_null()).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: the structure and its attributes have just been allocated. `fi_freeinfo` frees the provider's name.
    unsafe {
        (*hints).caps =
            sys::FI_MSG | sys::FI_TAGGED | sys::FI_RMA | if between_hosts { sys::FI_REMOTE_COMM } else { 0 };
        // The last two bind only callers that gather, or that send data for the completion queue.
        (*hints).mode = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_ASYNC_IOV | sys::FI_RX_CQ_DATA;
        (*(*hints).ep_attr).kind = sys::FI_EP_RDM;
        // Packets are put in order in any case. This keeps out raw modes, such as `efa-direct`, whose sends are short.
        (*(*hints).tx_attr).msg_order = sys::FI_ORDER_SAS;
        (*(*hints).rx_attr).msg_order = sys::FI_ORDER_SAS;
        let domain = (*hints).domain_attr;
        // Each lane has a domain of its own, which the lane's lock guards.
        (*domain).threading = sys::FI_THREAD_DOMAIN;
        (*domain).data_progress = sys::FI_PROGRESS_MANUAL;
        (*domain).resource_mgmt = sys::FI_RM_ENABLED;
        (*domain).mr_mode = sys::FI_MR_LOCAL
            | sys::FI_MR_VIRT_ADDR
            | sys::FI_MR_ALLOCATED
            | sys::FI_MR_PROV_KEY
            | sys::FI_MR_RMA_EVENT
            | sys::FI_MR_ENDPOINT;
        if let Some(provider) = provider {
            (*(*hints).fabric_attr).prov_name = libc::strdup(CString::new(provider)?.as_ptr());
        }
    }
    Ok(list)
}

impl InfoList {
    /// The ways to open an endpoint, best first in libfabric's opinion. `FI_PROVIDER` limits them too.
    pub fn query(library: Library, provider: Option<&str>, between_hosts: bool) -> io::Result<InfoList> {
        let (hints, mut first) = (hints(library, provider, between_hosts)?, ptr::null_mut());
        // SAFETY: the hints are valid, and the call stores a list of its own making.
        match unsafe {
            (library.getinfo)(library.api(), ptr::null(), ptr::null(), 0, hints.first, &raw mut first)
        } {
            0 => Ok(InfoList { library, first }),
            failure if failure == -sys::FI_ENODATA => Ok(InfoList { library, first: ptr::null_mut() }),
            failure => Err(library.error("fi_getinfo", failure)),
        }
    }

    /// Its entries, which last as long as it does.
    pub fn entries(&self) -> impl Iterator<Item = *mut Info> {
        let present = |entry: *mut Info| Some(entry).filter(|it| !it.is_null());
        // SAFETY: each entry is part of the list.
        std::iter::successors(present(self.first), move |&entry| present(unsafe { (*entry).next }))
    }

    /// What each entry stands for.
    pub fn domains(&self) -> Vec<Domain> {
        // SAFETY: each entry is part of the list.
        self.entries().map(|entry| unsafe { describe(entry) }).collect()
    }

    /// A list of just one of its entries.
    pub fn copy_of(&self, index: usize) -> io::Result<InfoList> {
        let entry = self.entries().nth(index).expect("the index is that of one of its domains");
        // SAFETY: the entry is part of the list.
        let first = unsafe { (self.library.dupinfo)(entry) };
        if first.is_null() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(InfoList { library: self.library, first })
    }
}

/// # Safety
/// The entry must come from `fi_getinfo`.
unsafe fn source_address(info: *const Info) -> Option<IpAddr> {
    // SAFETY: in these formats, `src_addr` is null or a socket address of that length.
    let address = unsafe {
        (sys::FI_SOCKADDR..=sys::FI_SOCKADDR_IN6).contains(&(*info).addr_format).then_some(())?;
        SockaddrStorage::from_raw((*info).src_addr.cast(), Some((*info).src_addrlen as u32))?
    };
    rmpi_control::network::ip(&address)
}

/// # Safety
/// The entry must come from `fi_getinfo`.
unsafe fn describe(info: *const Info) -> Domain {
    // SAFETY: such an entry has all its attributes. Only the adapter and its parts may be missing.
    unsafe {
        let nic = (*info).nic.as_ref();
        let (link, bus) = (nic.and_then(|it| it.link_attr.as_ref()), nic.and_then(|it| it.bus_attr.as_ref()));
        Domain {
            provider: text((*(*info).fabric_attr).prov_name),
            fabric: text((*(*info).fabric_attr).name),
            name: text((*(*info).domain_attr).name),
            address_format: (*info).addr_format,
            address: source_address(info),
            most_endpoints: (*(*info).domain_attr).ep_cnt,
            longest_message: (*(*info).ep_attr).max_msg_size,
            is_down: link.is_some_and(|link| link.state == sys::FI_LINK_DOWN),
            speed: link.map_or(0, |link| link.speed),
            network_type: link.map(|link| text(link.network_type)).unwrap_or_default(),
            device: nic.and_then(|it| it.device_attr.as_ref()).map(|device| text(device.name)),
            pci_address: bus.filter(|bus| bus.bus_type == sys::FI_BUS_PCI).map(|bus| {
                format!(
                    "{:04x}:{:02x}:{:02x}.{:x}",
                    bus.domain_id, bus.bus_id, bus.device_id, bus.function_id
                )
            }),
        }
    }
}
