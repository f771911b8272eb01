//! The state of the tool interface: whether it is initialised, and what its handles name.
//!
//! A function that makes a handle passes it to `store`, with which the binding writes its outputs. If that fails,
//! the handle is never valid. No `store` or `load` may call back into the interface.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::queries::at;
use super::{CVARS, Callback, Cvar, Dropped, EVENTS, EventRegistration, Instance, PVARS, PvarHandle, Safety};
use crate::base::error_codes::ErrorCodes;
use crate::runtime::process::ThreadLevel;

/// The `MPI_T_ERR_` codes that rmpi returns.
#[allow(missing_docs, reason = "these are the standard's constants")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolError {
    NotInitialized,
    Memory,
    Invalid,
    InvalidIndex,
    InvalidSession,
    InvalidHandle,
    InvalidName,
    CvarSetNever,
    PvarNoWrite,
    PvarNoStartstop,
}

impl ToolError {
    /// Its number in an ABI.
    pub fn code(self, codes: &ErrorCodes) -> i32 {
        codes.tool_number(match self {
            Self::NotInitialized => "MPI_T_ERR_NOT_INITIALIZED",
            Self::Memory => "MPI_T_ERR_MEMORY",
            Self::Invalid => "MPI_T_ERR_INVALID",
            Self::InvalidIndex => "MPI_T_ERR_INVALID_INDEX",
            Self::InvalidSession => "MPI_T_ERR_INVALID_SESSION",
            Self::InvalidHandle => "MPI_T_ERR_INVALID_HANDLE",
            Self::InvalidName => "MPI_T_ERR_INVALID_NAME",
            Self::CvarSetNever => "MPI_T_ERR_CVAR_SET_NEVER",
            Self::PvarNoWrite => "MPI_T_ERR_PVAR_NO_WRITE",
            Self::PvarNoStartstop => "MPI_T_ERR_PVAR_NO_STARTSTOP",
        })
    }
}

/// The result of a call of the tool interface, which invokes no error handler.
pub type ToolResult<T = ()> = Result<T, ToolError>;

/// The value of a control variable.
pub enum CvarValue {
    /// An item of its enumeration.
    Item(i32),
    /// A number.
    Number(u64),
}

/// Handles count up from here, and none is used twice.
const FIRST_HANDLE: usize = 0x1000;

#[derive(Clone)]
struct Registration {
    event: Arc<EventRegistration>,
    /// The user data of the newest callback, which the handler of dropped events gets too.
    user_data: Arc<AtomicUsize>,
}

/// The performance variables of one session, by handle.
type PvarSession = BTreeMap<usize, PvarHandle>;

/// What each kind of handle names.
#[derive(Default)]
struct Objects {
    cvars: BTreeMap<usize, &'static Cvar>,
    sessions: BTreeMap<usize, PvarSession>,
    registrations: BTreeMap<usize, Registration>,
    instances: BTreeMap<usize, Instance>,
}

struct State {
    /// Initialisations that have not been finalised.
    users: usize,
    /// Present while there are users.
    objects: Option<Objects>,
}

/// The tool interface of one binding.
pub struct ToolInterface {
    last_handle: AtomicUsize,
    state: Mutex<State>,
}

impl Default for ToolInterface {
    fn default() -> Self {
        Self::new()
    }
}

impl ToolInterface {
    /// An interface that is not initialised.
    pub const fn new() -> Self {
        Self {
            last_handle: AtomicUsize::new(FIRST_HANDLE),
            state: Mutex::new(State { users: 0, objects: None }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` under the lock, so no user's callback may run inside it.
    fn with_objects<T>(&self, work: impl FnOnce(&mut Objects) -> ToolResult<T>) -> ToolResult<T> {
        work(self.state().objects.as_mut().ok_or(ToolError::NotInitialized)?)
    }

    fn new_handle(&self) -> usize {
        self.last_handle.fetch_add(1, Relaxed) + 1
    }

    /// `MPI_T_init_thread`. `store` gets the level that is provided. Calls nest.
    pub fn init(&self, required: ThreadLevel, store: impl FnOnce(ThreadLevel) -> ToolResult) -> ToolResult {
        let is_refused = required == ThreadLevel::Multiple && !super::admit_threads();
        store(if is_refused { ThreadLevel::Serialized } else { required })?;
        let mut state = self.state();
        state.users += 1;
        state.objects.get_or_insert_default();
        Ok(())
    }

    /// `MPI_T_finalize`. The last one frees every handle.
    pub fn finalize(&self) -> ToolResult {
        let mut state = self.state();
        state.users = state.users.checked_sub(1).ok_or(ToolError::NotInitialized)?;
        let objects = if state.users == 0 { state.objects.take() } else { None };
        // Dropping a registration may run a user's callback, so the lock goes first.
        drop(state);
        drop(objects);
        Ok(())
    }

    /// The first check of every call but `MPI_T_init_thread`.
    pub fn ensure_initialized(&self) -> ToolResult {
        self.with_objects(|_| Ok(()))
    }

    /// `MPI_T_cvar_handle_alloc`.
    pub fn cvar_alloc(&self, index: i32, store: impl FnOnce(usize) -> ToolResult) -> ToolResult {
        let (cvar, handle) = (&at(CVARS, index)?.1, self.new_handle());
        store(handle)?;
        self.with_objects(|objects| Ok(objects.cvars.insert(handle, cvar))).map(drop)
    }

    /// `MPI_T_cvar_handle_free`.
    pub fn cvar_free(&self, handle: usize) -> ToolResult {
        self.with_objects(|objects| objects.cvars.remove(&handle).map(drop).ok_or(ToolError::InvalidHandle))
    }

    fn cvar(&self, handle: usize) -> ToolResult<&'static Cvar> {
        self.with_objects(|objects| objects.cvars.get(&handle).copied().ok_or(ToolError::InvalidHandle))
    }

    /// `MPI_T_cvar_read`.
    pub fn cvar_read(&self, handle: usize) -> ToolResult<CvarValue> {
        let cvar = self.cvar(handle)?;
        let value = cvar.get().ok_or(ToolError::Invalid)?;
        let is_item = matches!(cvar, Cvar::Choice(..) | Cvar::Detected(_));
        Ok(if is_item { CvarValue::Item(value as i32) } else { CvarValue::Number(value) })
    }

    /// `MPI_T_cvar_write`. `load` reads the new value, and is called only for a variable that can be set.
    pub fn cvar_write(&self, handle: usize, load: impl FnOnce() -> ToolResult<u64>) -> ToolResult {
        let Cvar::Adjustable(variable, limit) = self.cvar(handle)? else {
            return Err(ToolError::CvarSetNever);
        };
        let value = load()?;
        (1..=*limit).contains(&value).then(|| variable.store(value, Relaxed)).ok_or(ToolError::Invalid)
    }

    /// `MPI_T_pvar_session_create`.
    pub fn session_create(&self, store: impl FnOnce(usize) -> ToolResult) -> ToolResult {
        let handle = self.new_handle();
        store(handle)?;
        self.with_objects(|objects| Ok(objects.sessions.insert(handle, PvarSession::new()))).map(drop)
    }

    /// `MPI_T_pvar_session_free`.
    pub fn session_free(&self, session: usize) -> ToolResult {
        self.with_objects(|objects| {
            objects.sessions.remove(&session).map(drop).ok_or(ToolError::InvalidSession)
        })
    }

    fn in_session<T>(
        &self,
        session: usize,
        work: impl FnOnce(&mut PvarSession) -> ToolResult<T>,
    ) -> ToolResult<T> {
        self.with_objects(|objects| {
            work(objects.sessions.get_mut(&session).ok_or(ToolError::InvalidSession)?)
        })
    }

    fn with_pvar<T>(
        &self,
        session: usize,
        handle: usize,
        work: impl FnOnce(&mut PvarHandle) -> ToolResult<T>,
    ) -> ToolResult<T> {
        self.in_session(session, |pvars| work(pvars.get_mut(&handle).ok_or(ToolError::InvalidHandle)?))
    }

    /// Changes one counter or aggregate, or with `None` all of the session's. Naming a level is the error `refusal`.
    fn with_sums(
        &self,
        session: usize,
        handle: Option<usize>,
        refusal: ToolError,
        work: impl Fn(&mut PvarHandle),
    ) -> ToolResult {
        match handle {
            Some(handle) => {
                self.with_pvar(session, handle, |pvar| pvar.is_sum().then(|| work(pvar)).ok_or(refusal))
            }
            None => self.in_session(session, |pvars| {
                pvars.values_mut().filter(|pvar| pvar.is_sum()).for_each(work);
                Ok(())
            }),
        }
    }

    /// `MPI_T_pvar_handle_alloc`.
    pub fn pvar_alloc(
        &self,
        session: usize,
        index: i32,
        store: impl FnOnce(usize) -> ToolResult,
    ) -> ToolResult {
        self.in_session(session, |pvars| {
            let (pvar, handle) = (PvarHandle::new(&at(PVARS, index)?.1), self.new_handle());
            store(handle).map(|()| _ = pvars.insert(handle, pvar))
        })
    }

    /// `MPI_T_pvar_handle_free`. `load` reads the handle, once the session is known to be valid.
    pub fn pvar_free(&self, session: usize, load: impl FnOnce() -> ToolResult<usize>) -> ToolResult {
        self.in_session(session, |pvars| pvars.remove(&load()?).map(drop).ok_or(ToolError::InvalidHandle))
    }

    /// `MPI_T_pvar_start` and `MPI_T_pvar_stop`. `None` is `MPI_T_PVAR_ALL_HANDLES`.
    pub fn pvar_set_running(&self, session: usize, handle: Option<usize>, running: bool) -> ToolResult {
        self.with_sums(session, handle, ToolError::PvarNoStartstop, |pvar| pvar.run(running))
    }

    /// `MPI_T_pvar_reset`. `None` is `MPI_T_PVAR_ALL_HANDLES`.
    pub fn pvar_reset(&self, session: usize, handle: Option<usize>) -> ToolResult {
        self.with_sums(session, handle, ToolError::PvarNoWrite, |pvar| _ = pvar.replace(0))
    }

    /// `MPI_T_pvar_read`.
    pub fn pvar_read(&self, session: usize, handle: usize) -> ToolResult<u64> {
        self.with_pvar(session, handle, |pvar| Ok(pvar.read()))
    }

    /// `MPI_T_pvar_write` and `MPI_T_pvar_readreset`: sets the value that `load` reads, and returns the old one.
    pub fn pvar_replace(
        &self,
        session: usize,
        handle: usize,
        load: impl FnOnce() -> ToolResult<u64>,
    ) -> ToolResult<u64> {
        self.with_pvar(session, handle, |pvar| {
            let value = load()?;
            pvar.is_sum().then(|| pvar.replace(value)).ok_or(ToolError::PvarNoWrite)
        })
    }

    /// `MPI_T_event_handle_alloc`.
    pub fn event_alloc(&self, index: i32, store: impl FnOnce(usize) -> ToolResult) -> ToolResult {
        let handle = at(EVENTS, index).map(|_| self.new_handle())?;
        store(handle)?;
        let registration =
            Registration { event: EventRegistration::new(index as usize), user_data: Arc::default() };
        self.with_objects(|objects| Ok(objects.registrations.insert(handle, registration))).map(drop)
    }

    /// `MPI_T_event_handle_free`. `on_free` runs once the registration's last callback has returned.
    pub fn event_free(&self, handle: usize, on_free: Option<Box<dyn FnOnce(Safety) + Send>>) -> ToolResult {
        let registration = self
            .with_objects(|objects| objects.registrations.remove(&handle).ok_or(ToolError::InvalidHandle))?;
        on_free.into_iter().for_each(|on_free| registration.event.set_end(on_free));
        Ok(())
    }

    fn registration(&self, handle: usize) -> ToolResult<Registration> {
        self.with_objects(|objects| {
            objects.registrations.get(&handle).cloned().ok_or(ToolError::InvalidHandle)
        })
    }

    /// Fails unless `handle` names an event registration.
    pub fn ensure_registration(&self, handle: usize) -> ToolResult {
        self.registration(handle).map(drop)
    }

    /// `MPI_T_event_register_callback`. The callback gets the handle of an event instance, which is valid until it
    /// returns, then the safety level that applies, and `user_data`.
    pub fn event_set_callback(
        &'static self,
        handle: usize,
        level: Safety,
        user_data: usize,
        callback: Option<impl Fn(usize, Safety, usize) + Send + Sync + 'static>,
    ) -> ToolResult {
        let registration = self.registration(handle)?;
        let callback = callback.map(|callback| -> Callback {
            registration.user_data.store(user_data, Relaxed);
            Arc::new(move |instance, level| {
                let handle = self.new_handle();
                if self.with_objects(|objects| Ok(objects.instances.insert(handle, instance))).is_ok() {
                    callback(handle, level, user_data);
                    // The callback may have finalised the interface, which has then removed the instance.
                    let _ = self.with_objects(|objects| Ok(objects.instances.remove(&handle)));
                }
            })
        });
        registration.event.set_callback(level, callback);
        Ok(())
    }

    /// `MPI_T_event_set_dropped_handler`. The handler gets the number of events, the safety level that applies, and
    /// the user data of the newest callback.
    pub fn event_set_dropped(
        &self,
        handle: usize,
        handler: Option<impl Fn(i64, Safety, usize) + Send + Sync + 'static>,
    ) -> ToolResult {
        let Registration { event, user_data } = self.registration(handle)?;
        event.set_dropped(handler.map(|handler| -> Dropped {
            Arc::new(move |count, level| handler(count, level, user_data.load(Relaxed)))
        }));
        Ok(())
    }

    /// The event instance that a running callback was given.
    pub fn instance(&self, handle: usize) -> ToolResult<Instance> {
        self.with_objects(|objects| objects.instances.get(&handle).copied().ok_or(ToolError::InvalidHandle))
    }
}

#[cfg(test)]
mod tests {
    use super::super::queries::List;
    use super::*;

    /// The handle that `allocate` stores.
    fn handle(allocate: impl FnOnce(&mut dyn FnMut(usize) -> ToolResult) -> ToolResult) -> usize {
        let mut stored = 0;
        allocate(&mut |handle| {
            stored = handle;
            Ok(())
        })
        .unwrap();
        stored
    }

    #[test]
    fn handles_last_until_the_last_finalize() {
        let tools = ToolInterface::new();
        let init = || tools.init(ThreadLevel::Single, |_| Ok(())).unwrap();
        assert_eq!(tools.finalize(), Err(ToolError::NotInitialized));
        init();
        init();
        let cvar = handle(|store| tools.cvar_alloc(List::Cvars.find(b"eager_limit_bytes")?, store));
        tools.finalize().unwrap();
        assert_eq!(tools.cvar_write(cvar, || Ok(1)), Err(ToolError::CvarSetNever));
        tools.finalize().unwrap();
        assert_eq!(tools.cvar_free(cvar), Err(ToolError::NotInitialized));
        init();
        assert_eq!(tools.cvar_free(cvar), Err(ToolError::InvalidHandle));
    }

    #[test]
    fn a_level_cannot_be_changed_and_a_call_on_all_handles_skips_it() {
        let tools = ToolInterface::new();
        tools.init(ThreadLevel::Single, |_| Ok(())).unwrap();
        let [session, other] = [(); 2].map(|()| handle(|store| tools.session_create(store)));
        let [level, counter] = ["posted_queue_length", "file_read_calls"]
            .map(|name| handle(|store| tools.pvar_alloc(session, List::Pvars.find(name.as_bytes())?, store)));
        assert_eq!(tools.pvar_set_running(session, Some(level), false), Err(ToolError::PvarNoStartstop));
        assert_eq!(tools.pvar_replace(session, level, || Ok(5)), Err(ToolError::PvarNoWrite));
        assert_eq!(tools.pvar_replace(session, counter, || Ok(5)), Ok(0));
        assert_eq!(tools.pvar_read(session, counter), Ok(5));
        assert_eq!(tools.pvar_read(other, counter), Err(ToolError::InvalidHandle));
        tools.pvar_reset(session, None).unwrap();
        assert_eq!(tools.pvar_read(session, counter), Ok(0));
    }
}
