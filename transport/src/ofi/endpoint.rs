//! One reliable datagram endpoint with its domain, address vector and completion queue. Every call that moves data
//! through libfabric is here.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{io, ptr};

use rmpi_control::{key, log};

use super::library::Library;
use super::provider::InfoList;
use super::sys::{self, AvAttr, CqAttr, CqEntry, CqErrEntry, Fid, MsgRma, RmaIov};
use crate::rdma::{Direction, Rdma, RemoteAddress};

/// Operations that can be under way at once.
const OPERATIONS: usize = 1024;
/// Completions that one call reads.
const BATCH: usize = 16;
/// Room for an address. Those of the providers that rmpi knows have up to 56 bytes, or 256 if they are names.
const LONGEST_ADDRESS: usize = 512;
/// An odd step visits every key of any width before it repeats one.
const KEY_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// An object of libfabric's, which is closed when this is dropped.
struct Object<T>(*mut T);

impl<T> Object<T> {
    /// The object that `open` stores.
    fn open(library: &Library, call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> io::Result<Object<T>> {
        let mut object = ptr::null_mut();
        library.check(call, open(&raw mut object)).map(|()| Object(object))
    }

    fn fid(&self) -> *mut Fid {
        self.0.cast()
    }

    fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    fn enable(&self) -> c_int {
        // SAFETY: the object is open, and this command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), sys::FI_ENABLE, ptr::null_mut()) }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again. One that is still in use refuses, and stays open.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}

/// A provider's handle for registered memory, which goes with each local buffer. It is null if none is needed.
#[derive(Clone, Copy)]
pub struct Descriptor(*mut c_void);

/// Memory that is registered until this is given to [`Endpoint::deregister`].
pub struct Registration {
    /// Its place in `Endpoint::regions`.
    pub id: usize,
    pub descriptor: Descriptor,
    pub start: RemoteAddress,
}

impl Descriptor {
    pub const NONE: Descriptor = Descriptor(ptr::null_mut());
}

/// A peer's place in the address vector.
#[derive(Clone, Copy)]
pub struct Address(u64);

/// An operation that is under way. Its address is the context that libfabric gives back.
#[repr(C)]
struct Operation<P> {
    /// The `fi_context2` that a provider may write to until the operation completes.
    scratch: MaybeUninit<[usize; 8]>,
    purpose: Option<P>,
}

/// The end of an operation.
pub struct Completion<P> {
    pub purpose: P,
    /// The bytes that a receive has got, or why the operation has failed.
    pub outcome: io::Result<usize>,
}

/// Each operation is posted with a purpose `P`, which its completion returns. A call that posts one returns `false`
/// if there is no room for it now. The caller then reads completions, and tries again.
///
/// The objects are closed in the order of the fields.
pub struct Endpoint<P> {
    ep: Object<sys::Ep>,
    regions: Vec<Option<Object<sys::Mr>>>,
    cq: Object<sys::Cq>,
    av: Object<sys::Av>,
    domain: Object<sys::Domain>,
    fabric: Object<sys::Fabric>,
    _info: InfoList,
    library: Library,
    operations: Box<[UnsafeCell<Operation<P>>]>,
    vacant_operations: Vec<usize>,
    vacant_regions: Vec<usize>,
    mr_mode: c_int,
    /// The last key that was asked for, and the bits that a key has. They are hard for a stranger to guess.
    last_key: u64,
    key_mask: u64,
    /// A descriptor that becomes readable when there is work, if the provider has one.
    wait_fd: Option<c_int>,
    /// The longest message or write that the provider copies at once.
    pub inject_limit: usize,
    /// The longest operation.
    pub message_limit: usize,
    /// The most receives that can be posted.
    pub receive_limit: usize,
}

impl<P: Copy> Endpoint<P> {
    /// Opens what the list's one entry describes, for about this many peers. It asks for a descriptor to sleep on only if
    /// `waitable`.
    pub fn open(library: Library, list: InfoList, peers: usize, waitable: bool) -> io::Result<Endpoint<P>> {
        let (info, none) = (list.entries().next().expect("the list is a copy of an entry"), ptr::null_mut());
        // SAFETY: the entry comes from `fi_getinfo`. Each call is made on an object that has just been opened, with
        // the arguments that its manual page gives.
        unsafe {
            let attributes = (*info).domain_attr;
            let fabric =
                Object::open(&library, "fi_fabric", |new| (library.fabric)((*info).fabric_attr, new, none))?;
            let domain = Object::open(&library, "fi_domain", |new| {
                ((*(*fabric.0).ops).domain)(fabric.0, info, new, none)
            })?;
            let domain_ops = (*domain.0).ops;
            let mut av = AvAttr { kind: (*attributes).av_type, count: peers, ..AvAttr::default() };
            let av = Object::open(&library, "fi_av_open", |new| {
                ((*domain_ops).av_open)(domain.0, &raw mut av, new, none)
            })?;
            let open_cq = |wait_obj| {
                // Failed injections take entries too.
                let (size, format) = (2 * OPERATIONS, sys::FI_CQ_FORMAT_MSG);
                let mut cq = CqAttr { size, format, wait_obj, ..CqAttr::default() };
                Object::open(&library, "fi_cq_open", |new| {
                    ((*domain_ops).cq_open)(domain.0, &raw mut cq, new, none)
                })
            };
            let waitable = waitable.then(|| open_cq(sys::FI_WAIT_FD).ok()).flatten().and_then(|cq| {
                let mut fd: c_int = -1;
                let got = ((*(*cq.fid()).ops).control)(cq.fid(), sys::FI_GETWAIT, (&raw mut fd).cast());
                (got == 0 && fd >= 0 && (*(*fabric.0).ops).trywait.is_some()).then_some((cq, Some(fd)))
            });
            let (cq, wait_fd) =
                waitable.map_or_else(|| open_cq(sys::FI_WAIT_NONE).map(|cq| (cq, None)), Ok)?;
            let ep = Object::open(&library, "fi_endpoint", |new| {
                ((*domain_ops).endpoint)(domain.0, info, new, none)
            })?;
            library.check("fi_ep_bind", ep.bind(&av, 0))?;
            library.check("fi_ep_bind", ep.bind(&cq, sys::FI_SEND | sys::FI_RECV))?;
            library.check("fi_enable", ep.enable())?;

            let last_key = u64::from_le_bytes(key::random()?);
            let vacant = |_| UnsafeCell::new(Operation { scratch: MaybeUninit::uninit(), purpose: None });
            let key_bytes = Some((*attributes).mr_key_size).filter(|bytes| (1..8).contains(bytes));
            let endpoint = Endpoint {
                operations: (0..OPERATIONS).map(vacant).collect(),
                vacant_operations: (0..OPERATIONS).rev().collect(),
                regions: Vec::new(),
                vacant_regions: Vec::new(),
                mr_mode: (*attributes).mr_mode,
                last_key,
                // The top bit of a key is reserved by some providers.
                key_mask: (1 << (8 * key_bytes.unwrap_or(8) - 1)) - 1,
                inject_limit: (*(*info).tx_attr).inject_size,
                message_limit: (*(*info).ep_attr).max_msg_size,
                receive_limit: (*(*info).rx_attr).size,
                _info: list,
                wait_fd,
                ep,
                cq,
                av,
                domain,
                fabric,
                library,
            };
            log!(
                debug,
                "opened an endpoint: mr_mode {:#x}, injects {} bytes, moves {} at most, can sleep: {}",
                endpoint.mr_mode,
                endpoint.inject_limit,
                endpoint.message_limit,
                wait_fd.is_some()
            );
            Ok(endpoint)
        }
    }

    /// The bytes that peers give to [`insert`](Self::insert).
    pub fn address(&self) -> io::Result<Vec<u8>> {
        let (mut address, mut len) = (vec![0; LONGEST_ADDRESS], LONGEST_ADDRESS);
        // SAFETY: the endpoint is open, and the call writes at most `len` bytes.
        let got = unsafe { ((*(*self.ep.0).cm).getname)(self.ep.0, address.as_mut_ptr(), &raw mut len) };
        address.truncate(len);
        self.library.check("fi_getname", got).map(|()| address)
    }

    /// Makes a peer reachable.
    pub fn insert(&mut self, address: &[u8]) -> io::Result<Address> {
        // The call takes no length.
        let (mut padded, mut inserted) = (address.to_vec(), sys::FI_ADDR_UNSPEC);
        padded.resize(LONGEST_ADDRESS + 1, 0);
        // SAFETY: the address vector is open, and the bytes cover an address of any format.
        let count = unsafe {
            ((*(*self.av.0).ops).insert)(self.av.0, padded.as_ptr(), 1, &raw mut inserted, 0, ptr::null_mut())
        };
        self.library.check("fi_av_insert", if count == 0 { -libc::EADDRNOTAVAIL } else { count })?;
        Ok(Address(inserted))
    }

    /// A descriptor to sleep on, after [`may_sleep`](Self::may_sleep).
    pub fn readiness(&self) -> io::Result<Option<OwnedFd>> {
        // SAFETY: the completion queue keeps the descriptor open.
        self.wait_fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()).transpose()
    }

    /// Whether whatever happens from now on makes that descriptor readable.
    pub fn may_sleep(&mut self) -> bool {
        let mut queue = self.cq.fid();
        // SAFETY: the fabric and its queue are open.
        self.wait_fd.is_some()
            && unsafe {
                (*(*self.fabric.0).ops).trywait.is_some_and(|it| it(self.fabric.0, &raw mut queue, 1) == 0)
            }
    }

    /// Whether local buffers need a registration, as those that peers reach always do.
    pub fn needs_local_registration(&self) -> bool {
        self.mr_mode & sys::FI_MR_LOCAL != 0
    }

    /// Registers memory for these kinds of `access`. Any caching of registrations is libfabric's.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered, and allow that access.
    pub unsafe fn register(&mut self, start: *const u8, len: usize, access: u64) -> io::Result<Registration> {
        self.last_key = self.last_key.wrapping_add(KEY_STEP);
        let key = if self.mr_mode & sys::FI_MR_PROV_KEY == 0 { self.last_key & self.key_mask } else { 0 };
        let domain = self.domain.0;
        // SAFETY: the domain is open, and the caller provides the memory.
        let region = Object::open(&self.library, "fi_mr_reg", |new| unsafe {
            ((*(*domain).mr).reg)(domain, start, len, access, 0, key, 0, new, ptr::null_mut())
        })?;
        if self.mr_mode & sys::FI_MR_ENDPOINT != 0 {
            self.library.check("fi_mr_bind", region.bind(&self.ep, 0))?;
            self.library.check("fi_mr_enable", region.enable())?;
        }
        // SAFETY: the region is open. Its key is final now that it is enabled.
        let (descriptor, key) = unsafe { (Descriptor((*region.0).mem_desc), (*region.0).key) };
        let address = if self.mr_mode & sys::FI_MR_VIRT_ADDR == 0 { 0 } else { start.addr() as u64 };
        let id = self.vacant_regions.pop().unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() - 1
        });
        self.regions[id] = Some(region);
        Ok(Registration { id, descriptor, start: RemoteAddress { address, key } })
    }

    /// Ends a registration that no operation uses.
    pub fn deregister(&mut self, id: usize) {
        self.vacant_regions.extend(self.regions[id].take().map(|_| id));
    }

    #[inline]
    fn accepted(&self, call: &str, returned: isize) -> io::Result<bool> {
        match -(returned as c_int) {
            0 => Ok(true),
            sys::FI_EAGAIN => Ok(false),
            failure => Err(self.library.error(call, failure)),
        }
    }

    /// Gives `post` the endpoint and a context.
    #[inline]
    fn post(
        &mut self,
        call: &str,
        purpose: P,
        post: impl FnOnce(*mut sys::Ep, *mut c_void) -> isize,
    ) -> io::Result<bool> {
        let Some(&index) = self.vacant_operations.last() else { return Ok(false) };
        let operation = self.operations[index].get();
        let accepted = self.accepted(call, post(self.ep.0, operation.cast()))?;
        if accepted {
            self.vacant_operations.pop();
            // SAFETY: providers touch only the other field.
            unsafe { (*operation).purpose = Some(purpose) };
        }
        Ok(accepted)
    }

    /// Sends up to `inject_limit` bytes, with no completion.
    #[inline]
    pub fn inject(&mut self, to: Address, bytes: &[u8]) -> io::Result<bool> {
        // SAFETY: the endpoint is open, and the provider copies the bytes during the call.
        self.accepted("fi_inject", unsafe {
            ((*(*self.ep.0).msg).inject)(self.ep.0, bytes.as_ptr(), bytes.len(), to.0)
        })
    }

    /// # Safety
    /// The bytes must be those of the descriptor, and stay readable until the send completes.
    #[inline]
    pub unsafe fn send(
        &mut self,
        to: Address,
        bytes: *mut [u8],
        descriptor: Descriptor,
        purpose: P,
    ) -> io::Result<bool> {
        // SAFETY: the endpoint is open, and the caller provides the bytes.
        self.post("fi_send", purpose, |ep, context| unsafe {
            ((*(*ep).msg).send)(ep, bytes.cast(), bytes.len(), descriptor.0, to.0, context)
        })
    }

    /// Posts room for one message from any peer.
    ///
    /// # Safety
    /// The room must be that of the descriptor, and stay writable until the receive completes.
    #[inline]
    pub unsafe fn receive(
        &mut self,
        room: *mut [u8],
        descriptor: Descriptor,
        purpose: P,
    ) -> io::Result<bool> {
        // SAFETY: the endpoint is open, and the caller provides the room.
        self.post("fi_recv", purpose, |ep, context| unsafe {
            ((*(*ep).msg).recv)(ep, room.cast(), room.len(), descriptor.0, sys::FI_ADDR_UNSPEC, context)
        })
    }

    /// Sends a message that only a receive with its tag takes.
    ///
    /// # Safety
    /// The bytes must need no registration, and stay readable until the send completes.
    pub unsafe fn send_tagged(
        &mut self,
        to: Address,
        bytes: *const [u8],
        tag: u64,
        purpose: P,
    ) -> io::Result<bool> {
        // SAFETY: the endpoint is open, and the caller provides the bytes.
        self.post("fi_tsend", purpose, |ep, context| unsafe {
            ((*(*ep).tagged).send)(ep, bytes.cast(), bytes.len(), Descriptor::NONE.0, to.0, tag, context)
        })
    }

    /// # Safety
    /// The room must need no registration, and stay writable until the receive completes.
    pub unsafe fn receive_tagged(&mut self, room: *mut [u8], tag: u64, purpose: P) -> io::Result<bool> {
        // SAFETY: the endpoint is open, and the caller provides the room.
        self.post("fi_trecv", purpose, |ep, context| unsafe {
            ((*(*ep).tagged).recv)(
                ep,
                room.cast(),
                room.len(),
                Descriptor::NONE.0,
                sys::FI_ADDR_UNSPEC,
                tag,
                0,
                context,
            )
        })
    }

    /// Whether the provider copies a write's bytes at once, so that they need no registration.
    pub fn injects(&self, rdma: &Rdma) -> bool {
        rdma.direction == Direction::Write && rdma.len <= self.inject_limit
    }

    /// Starts a read or a write of up to `message_limit` bytes. A write completes once the peer can see its bytes.
    ///
    /// # Safety
    /// The local bytes must be those of the descriptor, and stay valid until the operation completes.
    pub unsafe fn rdma(
        &mut self,
        peer: Address,
        rdma: Rdma,
        mut descriptor: Descriptor,
        purpose: P,
    ) -> io::Result<bool> {
        let local = libc::iovec { iov_base: rdma.local.cast(), iov_len: rdma.len };
        let remote = RmaIov { addr: rdma.remote.address, len: rdma.len, key: rdma.remote.key };
        let mut message = |context| MsgRma {
            msg_iov: &raw const local,
            desc: &raw mut descriptor.0,
            iov_count: 1,
            addr: peer.0,
            rma_iov: &raw const remote,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        let write = sys::FI_COMPLETION
            | sys::FI_DELIVERY_COMPLETE
            | if self.injects(&rdma) { sys::FI_INJECT } else { 0 };
        // SAFETY: the endpoint is open, the caller provides the bytes, and a vector of one entry need last only for
        // the call.
        unsafe {
            match rdma.direction {
                Direction::Read => self.post("fi_readmsg", purpose, |ep, context| {
                    ((*(*ep).rma).readmsg)(ep, &message(context), sys::FI_COMPLETION)
                }),
                Direction::Write => self.post("fi_writemsg", purpose, |ep, context| {
                    ((*(*ep).rma).writemsg)(ep, &message(context), write)
                }),
            }
        }
    }

    /// The purpose of the operation with this context, which is over. A failed injection has another context.
    #[inline]
    fn retire(&mut self, context: usize) -> Option<P> {
        let index = context.wrapping_sub(self.operations.as_ptr().addr()) / size_of::<Operation<P>>();
        let operation = self.operations.get(index)?.get();
        // SAFETY: providers touch only the other field.
        unsafe { (*operation).purpose.take() }.inspect(|_| self.vacant_operations.push(index))
    }

    /// Lets the provider make progress, and appends some of the operations that have ended.
    #[inline]
    pub fn read_completions(&mut self, completions: &mut Vec<Completion<P>>) -> io::Result<()> {
        let mut entries = [const { MaybeUninit::<CqEntry>::uninit() }; BATCH];
        // SAFETY: the queue is open, and has this format.
        let returned = unsafe { ((*(*self.cq.0).ops).read)(self.cq.0, entries.as_mut_ptr().cast(), BATCH) };
        match usize::try_from(returned).map_err(|_| -(returned as c_int)) {
            Ok(count) => completions.extend(entries[..count].iter().filter_map(|entry| {
                // SAFETY: the call has filled this many entries.
                let entry = unsafe { entry.assume_init_ref() };
                Some(Completion { purpose: self.retire(entry.op_context)?, outcome: Ok(entry.len) })
            })),
            Err(sys::FI_EAGAIN | libc::EINTR) => {}
            Err(sys::FI_EAVAIL) => completions.extend(self.read_failure()?),
            Err(failure) => return Err(self.library.error("fi_cq_read", failure)),
        }
        Ok(())
    }

    #[cold]
    fn read_failure(&mut self) -> io::Result<Option<Completion<P>>> {
        let mut entry = CqErrEntry::default();
        // SAFETY: the queue is open, and the entry has room for any version's.
        let returned = unsafe { ((*(*self.cq.0).ops).readerr)(self.cq.0, &raw mut entry, 0) };
        if !self.accepted("fi_cq_readerr", returned.min(0))? {
            return Ok(None);
        }
        let cause = self.library.error("transfer", entry.err);
        log!(debug, "{cause} (the provider's code is {})", entry.prov_errno);
        Ok(self.retire(entry.op_context).map(|purpose| Completion { purpose, outcome: Err(cause) }))
    }
}
