//! The calls that are the same between two groups as within one.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{
    Data, DataMut, Datatype, Destination, Error, Group, InterComm, Message, PartitionedRecv, PartitionedSend,
    Pending, Persistent, RawHandle, Request, Result, Scope, Source, Status, Tag,
};

/// Declares methods that call those of the same names on a field, whose type is `$inner`.
macro_rules! forward {
    ($field:ident: $inner:literal; $(fn $name:ident$([$($generics:tt)*])?($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("As [`", $inner, "::", stringify!($name), "`](crate::", $inner, "::", stringify!($name), ").")]
        #[inline]
        pub fn $name$(<$($generics)*>)?(&self, $($argument: $type),*) -> $result {
            self.$field.$name($($argument),*)
        }
    )*};
}

/// # Messages
///
/// Destinations and sources are ranks of the remote group.
impl InterComm {
    forward! {
        comm: "Comm";
        fn send[D: Data + ?Sized](data: &D, dest: impl Destination, tag: u32) -> Result<()>;
        fn send_synchronous[D: Data + ?Sized](data: &D, dest: impl Destination, tag: u32) -> Result<()>;
        fn recv[T: Datatype](source: impl Source, tag: impl Tag) -> Result<T>;
        fn recv_vec[T: Datatype](source: impl Source, tag: impl Tag) -> Result<Vec<T>>;
        fn recv_into[D: DataMut + ?Sized](data: &mut D, source: impl Source, tag: impl Tag) -> Result<Status>;
        fn send_recv[S: Data + ?Sized, R: DataMut + ?Sized](
            send: &S, dest: impl Destination, recv: &mut R, source: impl Source, tag: u32
        ) -> Result<Status>;
        fn send_recv_in_place[D: DataMut + ?Sized](
            data: &mut D, dest: impl Destination, source: impl Source, tag: u32
        ) -> Result<Status>;
        fn probe(source: impl Source, tag: impl Tag) -> Result<Status>;
        fn try_probe(source: impl Source, tag: impl Tag) -> Result<Option<Status>>;
        fn matched_probe(source: impl Source, tag: impl Tag) -> Result<Message>;
        fn try_matched_probe(source: impl Source, tag: impl Tag) -> Result<Option<Message>>;
        fn isend[D: Data + Send + 'static](data: D, dest: impl Destination, tag: u32) -> Result<Request<D>>;
        fn irecv[D: DataMut + Send + 'static](data: D, source: impl Source, tag: impl Tag) -> Result<Request<D>>;
        fn irecv_vec[T: Datatype](source: impl Source, tag: impl Tag) -> Result<Request<Vec<T>>>;
        fn send_serde[T: Serialize + ?Sized](value: &T, dest: impl Destination, tag: u32) -> Result<()>;
        fn recv_serde[T: DeserializeOwned](source: impl Source, tag: impl Tag) -> Result<T>;
        fn isend_serde[T: Serialize + ?Sized](value: &T, dest: impl Destination, tag: u32) -> Result<Request<()>>;
        fn irecv_serde[T: DeserializeOwned + Send + 'static](source: impl Source, tag: impl Tag) -> Result<Request<T>>;
        fn send_init[T: Datatype](data: Vec<T>, dest: impl Destination, tag: u32) -> Result<Persistent<Vec<T>>>;
        fn send_synchronous_init[T: Datatype](
            data: Vec<T>, dest: impl Destination, tag: u32
        ) -> Result<Persistent<Vec<T>>>;
        fn recv_init[T: Datatype](data: Vec<T>, source: impl Source, tag: impl Tag) -> Result<Persistent<Vec<T>>>;
        fn partitioned_send_init[T: Datatype](
            data: Vec<T>, partitions: usize, dest: impl Destination, tag: u32
        ) -> Result<PartitionedSend<T>>;
        fn partitioned_recv_init[T: Datatype](
            data: Vec<T>, partitions: usize, source: impl Destination, tag: u32
        ) -> Result<PartitionedRecv<T>>;
    }

    /// As [`Comm::scope`](crate::Comm::scope), and with the same borrows.
    ///
    /// ```compile_fail,E0506
    /// # fn with(inter: rmpi::InterComm) -> rmpi::Result<()> {
    /// let mut data = [0; 4];
    /// inter.scope(|scope| {
    ///     scope.send(&data, 0, 0)?;
    ///     data[0] = 1;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    ///
    /// ```compile_fail,E0597
    /// # fn with(inter: rmpi::InterComm) -> rmpi::Result<()> {
    /// inter.scope(|scope| {
    ///     let mut data = [0; 4];
    ///     scope.broadcast(&mut data, rmpi::Root::Remote(0))?;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&InterScope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.try_scope(body)
    }

    /// As [`Comm::try_scope`](crate::Comm::try_scope).
    pub fn try_scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&InterScope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.comm.try_scope(|scope| body(&InterScope { scope }))
    }
}

/// # Calls of both groups together
///
/// In [`agree`](Self::agree), each group gets the AND of the other's flags.
impl InterComm {
    forward! {
        comm: "Comm";
        fn barrier() -> Result<()>;
        fn ibarrier() -> Result<Request<()>>;
        fn barrier_init() -> Result<Persistent<()>>;
        fn revoke() -> Result<()>;
        fn is_revoked() -> Result<bool>;
        fn failed() -> Result<Group>;
        fn acknowledge_failed(most: usize) -> Result<usize>;
        fn agree(flag: u32) -> Result<u32>;
        fn iagree(flag: u32) -> Result<Request<u32>>;
    }
}

/// # Sharing it with C, Fortran and Python
impl InterComm {
    forward! {
        comm: "Comm";
        fn as_raw[H: RawHandle]() -> Result<H>;
        fn as_fortran() -> Result<i32>;
    }
}

/// Starts non-blocking operations on borrowed data, within [`InterComm::scope`].
#[derive(Debug)]
pub struct InterScope<'scope, 'env: 'scope> {
    pub(crate) scope: &'scope Scope<'scope, 'env>,
}

impl<'scope> InterScope<'scope, '_> {
    forward! {
        scope: "Scope";
        fn send[D: Data + ?Sized](data: &'scope D, dest: impl Destination, tag: u32) -> Result<Pending<'scope>>;
        fn send_synchronous[D: Data + ?Sized](
            data: &'scope D, dest: impl Destination, tag: u32
        ) -> Result<Pending<'scope>>;
        fn recv_into[D: DataMut + ?Sized](
            data: &'scope mut D, source: impl Source, tag: impl Tag
        ) -> Result<Pending<'scope>>;
        fn barrier() -> Result<Pending<'scope>>;
    }
}
