//! A client of PMIx, the protocol of `srun --mpi=pmix` and of Open MPI's `mpirun`. Only libpmix speaks it.

mod sys;

use std::ffi::{CStr, CString, c_void};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, io, ptr, slice};

use self::sys::{ByteObject, Data, HandlerDone, Info, Library, Proc, Status, Value};
use super::{Place, Store};
use crate::bootstrap::{Error, HostMap, Result, lock};
use crate::descriptors::above_stdio;
use crate::{log, signals};

const LIBRARY_VARIABLE: &str = "RMPI_LIBPMIX";

/// A fence brings every value to every host's server, so that a get never waits for another host.
static COLLECT: Info = Info::flag("pmix.collect");
/// A get fails at once if the launcher has not given the value.
static OPTIONAL: Info = Info::flag("pmix.optional");

/// What libpmix's own thread has reported.
struct News {
    /// How the last fence has ended, if it has.
    fence: Option<Status>,
    is_gone: bool,
}

static NEWS: Mutex<News> = Mutex::new(News { fence: None, is_gone: false });
static NEWS_CHANGED: Condvar = Condvar::new();

fn report(change: impl FnOnce(&mut News)) {
    change(&mut lock(&NEWS));
    NEWS_CHANGED.notify_all();
}

/// Waits up to `timeout`, unless the launcher has gone or the news is `wanted`.
fn await_news(timeout: Duration, wanted: impl Fn(&News) -> bool) -> MutexGuard<'static, News> {
    let waited = NEWS_CHANGED.wait_timeout_while(lock(&NEWS), timeout, |news| !news.is_gone && !wanted(news));
    waited.unwrap_or_else(PoisonError::into_inner).0
}

extern "C" fn on_fence_ended(status: Status, _: *mut c_void) {
    report(|news| news.fence = Some(status));
}

extern "C" fn on_registered(_: Status, _: usize, _: *mut c_void) {}

extern "C" fn on_lost_connection(
    _: usize,
    _: Status,
    _: *const Proc,
    _: *mut Info,
    _: usize,
    _: *mut Info,
    _: usize,
    done: Option<HandlerDone>,
    event: *mut c_void,
) {
    report(|news| news.is_gone = true);
    if let Some(done) = done {
        // SAFETY: libpmix has passed the function and the event for this one call.
        unsafe { done(sys::SUCCESS, ptr::null_mut(), 0, None, ptr::null_mut(), event) };
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::Refused(format!(
        "this program was started through PMIx, but {cause}. Name the launcher's own libpmix.so.2 in \
         {LIBRARY_VARIABLE}, or start the program with rmpirun or srun --mpi=pmi2"
    ))
}

/// Loads the libpmix that the user wants.
pub fn load() -> Result<Library> {
    let file = env::var_os(LIBRARY_VARIABLE).filter(|file| !file.is_empty()).unwrap_or("libpmix.so.2".into());
    Library::load(&file).map_err(|cause| unusable(format_args!("libpmix cannot be loaded: {cause}")))
}

/// A copy of what a get has returned.
enum Datum {
    Number(u32),
    Text(String),
    Bytes(Vec<u8>),
    Other,
}

pub struct Pmix {
    library: Library,
    me: Proc,
    size: u32,
}

impl Pmix {
    /// Connects to the server of the job with this name.
    pub fn join(library: Library, namespace: &str) -> Result<(Pmix, Place)> {
        let mut me = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: the call fills `me`, and takes no directives.
        let init = || library.check("PMIx_Init", unsafe { (library.init)(&mut me, ptr::null(), 0) });
        // libpmix starts a thread.
        let initialized = signals::blocked(|| above_stdio(init))?;
        let mut pmix = Pmix { library, me, size: 0 };
        let job = pmix.with_rank(sys::RANK_WILDCARD);
        // A libpmix that does not find its server may make a job of one process, with a name of its own.
        let size = initialized.and_then(|()| {
            let is_ours = CStr::from_bytes_until_nul(&me.namespace)
                .is_ok_and(|it| it.to_bytes() == namespace.as_bytes());
            let size = is_ours.then(|| pmix.number(&job, c"pmix.job.size")).flatten();
            size.ok_or_else(|| io::Error::other("it does not know the job"))
        });
        let description = &pmix.library.description;
        pmix.size = size
            .map_err(|cause| unusable(format_args!("{description} cannot talk to the launcher: {cause}")))?;
        let codes = &sys::LOST_CONNECTION;
        // SAFETY: the codes and both functions last for ever, and there are no directives.
        unsafe {
            let register = pmix.library.register_event_handler;
            register(
                codes.as_ptr(),
                codes.len(),
                ptr::null(),
                0,
                on_lost_connection,
                on_registered,
                ptr::null_mut(),
            );
        }
        let place = Place {
            index: me.rank,
            size: pmix.size,
            appnum: pmix.number(&me, c"pmix.appnum").unwrap_or(0),
            universe: pmix.number(&job, c"pmix.univ.size"),
        };
        Ok((pmix, place))
    }

    fn with_rank(&self, rank: u32) -> Proc {
        Proc { rank, ..self.me }
    }

    fn fetch(&self, owner: &Proc, key: &CStr, directive: Option<&'static Info>) -> io::Result<Datum> {
        let (info, mut value) = (directive.map_or(ptr::null(), ptr::from_ref), ptr::null_mut());
        // SAFETY: the key is terminated, and the call only reads the process and the directive.
        let status =
            unsafe { (self.library.get)(owner, key.as_ptr(), info, directive.iter().len(), &mut value) };
        self.library.check("PMIx_Get", status)?;
        // SAFETY: the value and what it points to come from `malloc` and are the caller's, and its type says which
        // member of the union is set.
        unsafe {
            let Some(&Value { kind, data }) = value.as_ref() else { return Ok(Datum::Other) };
            let (datum, contents) = match kind {
                sys::UINT32 => (Datum::Number(data.uint32), ptr::null_mut()),
                sys::STRING => (Datum::Text(sys::text(data.string)), data.string.cast()),
                sys::BYTE_OBJECT if !data.bytes.start.is_null() => (
                    Datum::Bytes(slice::from_raw_parts(data.bytes.start, data.bytes.len).into()),
                    data.bytes.start,
                ),
                _ => (Datum::Other, ptr::null_mut()),
            };
            libc::free(contents.cast());
            libc::free(value.cast());
            Ok(datum)
        }
    }

    fn number(&self, owner: &Proc, key: &CStr) -> Option<u32> {
        if let Ok(Datum::Number(number)) = self.fetch(owner, key, Some(&OPTIONAL)) {
            Some(number)
        } else {
            None
        }
    }

    /// Asks for the job's hosts, and for the ranks on each.
    fn resolve_hosts(&self) -> Option<HostMap> {
        let (namespace, mut list) = (self.me.namespace.as_ptr().cast(), ptr::null_mut());
        // SAFETY: the namespace is terminated. The list is null or a string from `malloc`, which is the caller's.
        let names = unsafe {
            self.library
                .check("PMIx_Resolve_nodes", (self.library.resolve_nodes)(namespace, &mut list))
                .ok()?;
            let names = sys::text(list);
            libc::free(list.cast());
            names
        };
        let mut host_of = vec![None; self.size as usize];
        for (host, name) in (0..).zip(names.split(',')) {
            let (name, mut peers, mut count) = (CString::new(name).ok()?, ptr::null_mut(), 0);
            // SAFETY: both names are terminated. The peers are null or `count` of them from `malloc`, as above.
            let ranks = unsafe {
                let status = (self.library.resolve_peers)(name.as_ptr(), namespace, &mut peers, &mut count);
                self.library.check("PMIx_Resolve_peers", status).ok()?;
                let ranks = Vec::from_iter((0..count).map(|at| (*peers.add(at)).rank));
                libc::free(peers.cast());
                ranks
            };
            for rank in ranks {
                *host_of.get_mut(rank as usize)? = Some(host);
            }
        }
        host_of.into_iter().collect()
    }
}

fn key(topic: &str) -> io::Result<CString> {
    Ok(CString::new(format!("rmpi.{topic}"))?)
}

impl Store for Pmix {
    fn protocol(&self) -> &'static str {
        "PMIx"
    }

    fn put(&self, topic: &str, bytes: &[u8]) -> io::Result<()> {
        let bytes = ByteObject { start: bytes.as_ptr().cast_mut(), len: bytes.len() };
        let mut value = Value { kind: sys::BYTE_OBJECT, data: Data { bytes } };
        // SAFETY: the key is terminated, and the call only copies the bytes.
        self.library
            .check("PMIx_Put", unsafe { (self.library.put)(sys::GLOBAL, key(topic)?.as_ptr(), &mut value) })
    }

    fn get(&self, topic: &str, owner: u32) -> io::Result<Vec<u8>> {
        match self.fetch(&self.with_rank(owner), &key(topic)?, None) {
            Ok(Datum::Bytes(bytes)) => Ok(bytes),
            Ok(_) => Err(io::Error::other(format!("PMIx: the {topic} of rank {owner} is damaged"))),
            Err(cause) => Err(io::Error::other(format!("{cause} for the {topic} of rank {owner}"))),
        }
    }

    fn begin_fence(&self) -> io::Result<()> {
        // SAFETY: it takes no arguments.
        self.library.check("PMIx_Commit", unsafe { (self.library.commit)() })?;
        lock(&NEWS).fence = None;
        // SAFETY: no list of processes means the whole job. The directive and the function last for ever.
        match unsafe { (self.library.fence_nb)(ptr::null(), 0, &COLLECT, 1, on_fence_ended, ptr::null_mut()) }
        {
            sys::OPERATION_SUCCEEDED => report(|news| news.fence = Some(sys::SUCCESS)),
            status => self.library.check("PMIx_Fence", status)?,
        }
        Ok(())
    }

    fn has_fence_ended(&self, timeout: Duration) -> io::Result<bool> {
        match *await_news(timeout, |news| news.fence.is_some()) {
            News { fence: Some(status), .. } => self.library.check("PMIx_Fence", status).map(|()| true),
            News { is_gone: true, .. } => Err(io::Error::other("it has closed the connection")),
            News { .. } => Ok(false),
        }
    }

    fn host_map(&self) -> Option<HostMap> {
        log!(debug, "asking {} where the ranks are", self.library.description);
        let mapping = match self.fetch(&self.with_rank(sys::RANK_WILDCARD), c"pmix.anlmap", Some(&OPTIONAL)) {
            Ok(Datum::Text(text)) => HostMap::from_process_mapping(&text, self.size),
            _ => None,
        };
        mapping.or_else(|| self.resolve_hosts())
    }

    fn is_gone(&self, timeout: Duration) -> bool {
        await_news(timeout, |_| false).is_gone
    }

    fn abort(&self, code: u8) {
        // SAFETY: the message is terminated, and no list of processes means the whole job.
        unsafe { (self.library.abort)(code.into(), c"rmpi has ended the job".as_ptr(), ptr::null(), 0) };
    }

    fn demands_finalize(&self) -> bool {
        true
    }

    fn finalize(&self) -> io::Result<()> {
        // SAFETY: there are no directives.
        self.library.check("PMIx_Finalize", unsafe { (self.library.finalize)(ptr::null(), 0) })
    }
}
