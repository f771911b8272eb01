//! Outputs, arrays and deferred inputs of any kind.
//!
//! Those that a chapter sees hide the C type behind a function pointer, so that one Rust function serves both
//! the `int` and the large-count form.

use std::mem::MaybeUninit;

use rmpi_rt::base::memory;
use rmpi_rt::{Error, Result, ensure};

use super::{Kind, Name, Pointer, Read, Write, non_null};

type Load<V> = unsafe fn(Pointer, usize, Name) -> Result<V>;
type Store<V> = unsafe fn(Pointer, usize, V, Name) -> Result<()>;

/// # Safety
/// `array` must be null, or have a readable element of the kind `K` at `index`.
unsafe fn load<K: Read>(array: Pointer, index: usize, name: Name) -> Result<K::Value> {
    // SAFETY: `non_null` refuses null, and this function's contract makes element `index` of any other array readable.
    K::read(unsafe { non_null::<K::Raw>(array, name)?.add(index).read() }, name)
}

/// # Safety
/// `array` must be null, or have a writable element of the kind `K` at `index`.
unsafe fn store<K: Write<V>, V>(array: Pointer, index: usize, value: V, name: Name) -> Result<()> {
    // SAFETY: `non_null` refuses null, and this function's contract makes element `index` of any other array writable.
    unsafe { non_null::<K::Raw>(array, name)?.add(index).write(K::write(value, name)?) };
    Ok(())
}

/// Where an entry point puts a value that the chapter returns.
pub struct Out<K: Kind>(*mut K::Raw, Name);

impl<K: Kind> Out<K> {
    /// # Safety
    /// `pointer` must be null, or stay writable as a value of the kind `K` while the result lives.
    #[inline(always)]
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<Self> {
        Ok(Self(non_null(pointer, name)?, name))
    }

    #[inline(always)]
    pub fn set<V>(&self, value: V) -> Result<()>
    where
        K: Write<V>,
    {
        // SAFETY: `new` refused a null pointer, and its contract keeps the output writable while `self` lives.
        unsafe { self.0.write(K::write(value, self.1)?) };
        Ok(())
    }
}

/// An `inout` or `out?` parameter.
pub struct InOut<V> {
    pointer: Pointer,
    name: Name,
    load: Load<V>,
    store: Store<V>,
}

impl<V> InOut<V> {
    /// # Safety
    /// `pointer` must be null, or stay readable and writable as a value of the kind `K` while the result lives.
    #[inline(always)]
    pub unsafe fn new<K: Read<Value = V> + Write<V>>(pointer: Pointer, name: Name) -> Result<Self> {
        Ok(Self { pointer: non_null(pointer, name)?, name, load: load::<K>, store: store::<K, V> })
    }

    /// The value that the caller passed in.
    #[inline(always)]
    pub fn get(&self) -> Result<V> {
        // SAFETY: `new` chose `load` for the pointer's kind, and its contract keeps the value readable.
        unsafe { (self.load)(self.pointer, 0, self.name) }
    }

    #[inline(always)]
    pub fn set(&self, value: V) -> Result<()> {
        // SAFETY: `new` chose `store` for the pointer's kind, and its contract keeps the value writable.
        unsafe { (self.store)(self.pointer, 0, value, self.name) }
    }
}

/// An input that is checked only when it is asked for.
pub struct Lazy<V> {
    raw: MaybeUninit<u64>,
    name: Name,
    load: Load<V>,
}

impl<V> Lazy<V> {
    #[inline(always)]
    pub fn new<K: Read<Value = V>>(argument: K::Raw, name: Name) -> Self {
        const { assert!(size_of::<K::Raw>() <= size_of::<u64>()) };
        let mut raw = MaybeUninit::<u64>::uninit();
        // SAFETY: the assertion above shows that the argument fits in `raw`, which is aligned for any C integer.
        unsafe { raw.as_mut_ptr().cast::<K::Raw>().write(argument) };
        Self { raw, name, load: load::<K> }
    }

    #[inline(always)]
    pub fn get(&self) -> Result<V> {
        // SAFETY: `new` wrote one value into `raw`, and chose `load` for that value's kind.
        unsafe { (self.load)(self.raw.as_ptr().cast_mut().cast(), 0, self.name) }
    }
}

/// An input array whose length only the function knows. Nothing is read until it asks.
pub struct Array<V> {
    pointer: Pointer,
    name: Name,
    load: Load<V>,
}

impl<V> Array<V> {
    /// # Safety
    /// `pointer` must be null, or an array of the kind `K` and of the length that the standard gives it, which stays
    /// readable while the result lives.
    #[inline(always)]
    pub unsafe fn new<K: Read<Value = V>>(pointer: Pointer, name: Name) -> Self {
        Self { pointer, name, load: load::<K> }
    }

    /// The pointer as a number, to compare with a sentinel such as `MPI_UNWEIGHTED`.
    pub fn address(&self) -> isize {
        self.pointer as isize
    }

    /// One element, which must lie within the length that the standard gives the array.
    pub fn get(&self, index: usize) -> Result<V> {
        // SAFETY: `new` chose `load` for the array's kind. Its contract covers the standard's length, within which
        // the chapters keep `index`.
        unsafe { (self.load)(self.pointer, index, self.name) }
            .map_err(|error| Error::new(error.class(), format_args!("at index {index}, {error}")))
    }

    /// The first `length` elements.
    pub fn read(&self, length: usize) -> Result<Vec<V>> {
        memory::try_collect((0..length).map(|index| self.get(index)))
    }
}

/// An output array.
pub struct OutArray<V> {
    pointer: Pointer,
    name: Name,
    capacity: usize,
    store: Store<V>,
}

impl<V> OutArray<V> {
    /// # Safety
    /// `pointer` must be null, or an array of the kind `K` that stays writable while the result lives. Its length
    /// must be `capacity`, or for `usize::MAX` the one that the standard gives it.
    #[inline(always)]
    pub unsafe fn new<K: Owned<Value = V> + Write<V>>(pointer: Pointer, name: Name, capacity: usize) -> Self {
        Self { pointer, name, capacity, store: store::<K, V> }
    }

    /// The pointer as a number, to compare with a sentinel such as `MPI_UNWEIGHTED`.
    pub fn address(&self) -> isize {
        self.pointer as isize
    }

    /// The length that the caller stated, or `usize::MAX` if the function has no such parameter.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set(&self, index: usize, value: V) -> Result<()> {
        let Self { name, capacity, .. } = self;
        ensure!(index < *capacity, Arg, "{name} has room for {capacity} values, which is too few");
        // SAFETY: `new` chose `store` for the array's kind, and its contract covers `index`, which is below `capacity`
        // and which the chapters keep within the standard's length.
        unsafe { (self.store)(self.pointer, index, value, self.name) }
    }

    /// Writes as many of `values` as there is room for.
    pub fn fill(&self, values: impl IntoIterator<Item = V>) -> Result<()> {
        values
            .into_iter()
            .take(self.capacity)
            .enumerate()
            .try_for_each(|(index, value)| self.set(index, value))
    }
}

/// The element type of an output array of a kind.
pub trait Owned: Kind {
    type Value;
}

macro_rules! owned_as_read {
    ($($kind:ident),*) => {
        $(impl<W: super::Width> Owned for super::$kind<W> {
            type Value = <Self as Read>::Value;
        })*
    };
}
owned_as_read!(Int, Logical, RankKind, Length, Count, Size, Signed);
