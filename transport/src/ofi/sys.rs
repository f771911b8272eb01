//! The part of libfabric's binary interface that rmpi uses, as of version 1.17.
//!
//! Later versions only add fields at the ends of structures. So a structure that libfabric allocates is declared
//! up to the last field in use, and is reached only through pointers. Most calls are entries in an object's tables.

use std::ffi::{c_char, c_int, c_void};

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

// Capabilities, which are also the access rights of a registration and the flags of a binding.
pub const FI_MSG: u64 = 1 << 1;
pub const FI_RMA: u64 = 1 << 2;
pub const FI_TAGGED: u64 = 1 << 3;
pub const FI_READ: u64 = 1 << 8;
pub const FI_WRITE: u64 = 1 << 9;
pub const FI_RECV: u64 = 1 << 10;
pub const FI_SEND: u64 = 1 << 11;
pub const FI_REMOTE_READ: u64 = 1 << 12;
pub const FI_REMOTE_WRITE: u64 = 1 << 13;
pub const FI_REMOTE_COMM: u64 = 1 << 52;

// Flags of an operation.
pub const FI_COMPLETION: u64 = 1 << 24;
pub const FI_INJECT: u64 = 1 << 25;
pub const FI_DELIVERY_COMPLETE: u64 = 1 << 28;

// Modes: duties that a provider may put on its caller.
pub const FI_CONTEXT2: u64 = 1 << 52;
pub const FI_RX_CQ_DATA: u64 = 1 << 56;
pub const FI_ASYNC_IOV: u64 = 1 << 57;
pub const FI_CONTEXT: u64 = 1 << 59;

// The same for memory registration.
pub const FI_MR_LOCAL: c_int = 1 << 2;
pub const FI_MR_VIRT_ADDR: c_int = 1 << 4;
pub const FI_MR_ALLOCATED: c_int = 1 << 5;
pub const FI_MR_PROV_KEY: c_int = 1 << 6;
pub const FI_MR_RMA_EVENT: c_int = 1 << 8;
pub const FI_MR_ENDPOINT: c_int = 1 << 9;

pub const FI_ORDER_SAS: u64 = 1 << 8;
pub const FI_ADDR_UNSPEC: u64 = u64::MAX;

// Values of enumerations.
pub const FI_SOCKADDR: u32 = 1;
pub const FI_SOCKADDR_IN6: u32 = 3;
pub const FI_EP_RDM: c_int = 3;
pub const FI_THREAD_DOMAIN: c_int = 3;
pub const FI_PROGRESS_MANUAL: c_int = 2;
pub const FI_RM_ENABLED: c_int = 2;
pub const FI_CQ_FORMAT_MSG: c_int = 2;
pub const FI_WAIT_NONE: c_int = 0;
pub const FI_WAIT_FD: c_int = 3;
pub const FI_BUS_PCI: c_int = 1;
pub const FI_LINK_DOWN: c_int = 1;
pub const FI_GETWAIT: c_int = 5;
pub const FI_ENABLE: c_int = 6;

// Errors, which calls return negated. Those below 256 are the system's.
pub const FI_EAGAIN: c_int = libc::EAGAIN;
pub const FI_ENODATA: c_int = libc::ENODATA;
pub const FI_EAVAIL: c_int = 259;

#[repr(C)]
pub struct Info {
    pub next: *mut Info,
    pub caps: u64,
    pub mode: u64,
    pub addr_format: u32,
    pub src_addrlen: usize,
    _dest_addrlen: usize,
    pub src_addr: *const c_void,
    _dest_addr_and_handle: [usize; 2],
    pub tx_attr: *mut TxAttr,
    pub rx_attr: *mut RxAttr,
    pub ep_attr: *mut EpAttr,
    pub domain_attr: *mut DomainAttr,
    pub fabric_attr: *mut FabricAttr,
    pub nic: *const Nic,
}

#[repr(C)]
pub struct TxAttr {
    _caps_mode_and_op_flags: [u64; 3],
    pub msg_order: u64,
    _comp_order: u64,
    pub inject_size: usize,
}

#[repr(C)]
pub struct RxAttr {
    _caps_mode_and_op_flags: [u64; 3],
    pub msg_order: u64,
    _comp_order: u64,
    _total_buffered_recv: usize,
    pub size: usize,
}

#[repr(C)]
pub struct EpAttr {
    pub kind: c_int,
    _protocol_and_its_version: [u32; 2],
    pub max_msg_size: usize,
}

#[repr(C)]
pub struct DomainAttr {
    _domain: usize,
    pub name: *const c_char,
    pub threading: c_int,
    _control_progress: c_int,
    pub data_progress: c_int,
    pub resource_mgmt: c_int,
    pub av_type: c_int,
    pub mr_mode: c_int,
    pub mr_key_size: usize,
    _cq_data_size_and_cq_cnt: [usize; 2],
    pub ep_cnt: usize,
}

#[repr(C)]
pub struct FabricAttr {
    _fabric: usize,
    pub name: *const c_char,
    pub prov_name: *const c_char,
}

#[repr(C)]
pub struct Nic {
    _fid: Fid,
    pub device_attr: *const DeviceAttr,
    pub bus_attr: *const BusAttr,
    pub link_attr: *const LinkAttr,
}

#[repr(C)]
pub struct DeviceAttr {
    pub name: *const c_char,
}

#[repr(C)]
pub struct BusAttr {
    pub bus_type: c_int,
    pub domain_id: u16,
    pub bus_id: u8,
    pub device_id: u8,
    pub function_id: u8,
}

#[repr(C)]
pub struct LinkAttr {
    _address_and_mtu: [usize; 2],
    pub speed: usize,
    pub state: c_int,
    pub network_type: *const c_char,
}

/// The start of every object.
#[repr(C)]
pub struct Fid {
    _class_and_context: [usize; 2],
    pub ops: *const FidOps,
}

#[repr(C)]
pub struct FidOps {
    _size: usize,
    pub close: unsafe extern "C" fn(*mut Fid) -> c_int,
    pub bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
    pub control: unsafe extern "C" fn(*mut Fid, c_int, *mut c_void) -> c_int,
}

/// Makes a `New` from a parent and its attributes. The last argument is a context.
type Open<Parent, Attr, New> =
    unsafe extern "C" fn(*mut Parent, *mut Attr, *mut *mut New, *mut c_void) -> c_int;

#[repr(C)]
pub struct Fabric {
    _fid: Fid,
    pub ops: *const FabricOps,
}

#[repr(C)]
pub struct FabricOps {
    _size: usize,
    pub domain: Open<Fabric, Info, Domain>,
    _passive_ep_eq_open_and_wait_open: [usize; 3],
    pub trywait: Option<unsafe extern "C" fn(*mut Fabric, *mut *mut Fid, c_int) -> c_int>,
}

#[repr(C)]
pub struct Domain {
    _fid: Fid,
    pub ops: *const DomainOps,
    pub mr: *const MrOps,
}

#[repr(C)]
pub struct DomainOps {
    _size: usize,
    pub av_open: Open<Domain, AvAttr, Av>,
    pub cq_open: Open<Domain, CqAttr, Cq>,
    pub endpoint: Open<Domain, Info, Ep>,
}

#[repr(C)]
pub struct MrOps {
    _size: usize,
    pub reg: unsafe extern "C" fn(
        domain: *mut Domain,
        buf: *const u8,
        len: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        flags: u64,
        mr: *mut *mut Mr,
        context: *mut c_void,
    ) -> c_int,
}

/// A memory region.
#[repr(C)]
pub struct Mr {
    _fid: Fid,
    pub mem_desc: *mut c_void,
    pub key: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct AvAttr {
    pub kind: c_int,
    pub rx_ctx_bits: c_int,
    pub count: usize,
    pub unused: [usize; 4],
}

/// An address vector.
#[repr(C)]
pub struct Av {
    _fid: Fid,
    pub ops: *const AvOps,
}

#[repr(C)]
pub struct AvOps {
    _size: usize,
    pub insert: unsafe extern "C" fn(
        av: *mut Av,
        addr: *const u8,
        count: usize,
        fi_addr: *mut u64,
        flags: u64,
        context: *mut c_void,
    ) -> c_int,
}

#[derive(Default)]
#[repr(C)]
pub struct CqAttr {
    pub size: usize,
    pub flags: u64,
    pub format: c_int,
    pub wait_obj: c_int,
    pub unused: [usize; 2],
}

/// A completion queue.
#[repr(C)]
pub struct Cq {
    _fid: Fid,
    pub ops: *const CqOps,
}

#[repr(C)]
pub struct CqOps {
    _size: usize,
    pub read: unsafe extern "C" fn(*mut Cq, *mut CqEntry, usize) -> isize,
    _readfrom: usize,
    pub readerr: unsafe extern "C" fn(*mut Cq, *mut CqErrEntry, u64) -> isize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CqEntry {
    pub op_context: usize,
    pub flags: u64,
    pub len: usize,
}

#[derive(Default)]
#[repr(C)]
pub struct CqErrEntry {
    pub op_context: usize,
    _flags_to_olen: [u64; 6],
    pub err: c_int,
    pub prov_errno: c_int,
    /// `err_data` and its size, which must start as zeros, and room for what later versions add.
    _rest: [usize; 6],
}

/// An endpoint.
#[repr(C)]
pub struct Ep {
    _fid: Fid,
    _ops: usize,
    pub cm: *const CmOps,
    pub msg: *const MsgOps,
    pub rma: *const RmaOps,
    pub tagged: *const TaggedOps,
}

#[repr(C)]
pub struct CmOps {
    _size_and_setname: [usize; 2],
    pub getname: unsafe extern "C" fn(*mut Ep, *mut u8, *mut usize) -> c_int,
}

type Post = unsafe extern "C" fn(
    ep: *mut Ep,
    buf: *mut u8,
    len: usize,
    desc: *mut c_void,
    addr: u64,
    context: *mut c_void,
) -> isize;

#[repr(C)]
pub struct MsgOps {
    _size: usize,
    pub recv: Post,
    _recvv_and_recvmsg: [usize; 2],
    pub send: Post,
    _sendv_and_sendmsg: [usize; 2],
    pub inject: unsafe extern "C" fn(*mut Ep, *const u8, usize, u64) -> isize,
}

#[repr(C)]
pub struct TaggedOps {
    _size: usize,
    pub recv: unsafe extern "C" fn(
        ep: *mut Ep,
        buf: *mut u8,
        len: usize,
        desc: *mut c_void,
        addr: u64,
        tag: u64,
        ignore: u64,
        context: *mut c_void,
    ) -> isize,
    _recvv_and_recvmsg: [usize; 2],
    pub send: unsafe extern "C" fn(
        ep: *mut Ep,
        buf: *const u8,
        len: usize,
        desc: *mut c_void,
        addr: u64,
        tag: u64,
        context: *mut c_void,
    ) -> isize,
}

#[repr(C)]
pub struct RmaIov {
    pub addr: u64,
    pub len: usize,
    pub key: u64,
}

#[repr(C)]
pub struct MsgRma {
    pub msg_iov: *const libc::iovec,
    pub desc: *mut *mut c_void,
    pub iov_count: usize,
    pub addr: u64,
    pub rma_iov: *const RmaIov,
    pub rma_iov_count: usize,
    pub context: *mut c_void,
    pub data: u64,
}

#[repr(C)]
pub struct RmaOps {
    _size_read_and_readv: [usize; 3],
    pub readmsg: unsafe extern "C" fn(*mut Ep, *const MsgRma, u64) -> isize,
    _write_and_writev: [usize; 2],
    pub writemsg: unsafe extern "C" fn(*mut Ep, *const MsgRma, u64) -> isize,
}
