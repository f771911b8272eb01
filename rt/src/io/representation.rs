//! Data representations: how values are stored in a file.

use std::sync::{Arc, Mutex};

use rmpi_datatype::{Datatype, Primitive};

use super::{Access, Direction};
use crate::base::error::SUCCESS;
use crate::base::lock::hold;
use crate::base::memory;
use crate::object::types::{Packed, Type};
use crate::{Result, ensure, error};

/// The longest name of a representation, in bytes.
const MAX_NAME: usize = 127;
const EXTERNAL32: &str = "external32";

/// Converts the first so many basic values of an access between its memory and their stored form.
pub type Conversion = Box<dyn Fn(&Access, usize, &mut [u8]) -> Result<()> + Send + Sync>;
/// Gives the bytes that a predefined type takes in a file.
pub type Extent = Box<dyn Fn(&Arc<Type>) -> Result<usize> + Send + Sync>;

/// A representation of the user's. Without a conversion, bytes move unchanged in that direction.
pub struct Converter {
    /// From the file to memory.
    pub read: Option<Conversion>,
    /// From memory to the file.
    pub write: Option<Conversion>,
    /// The sizes in the file.
    pub extent: Extent,
}

impl Converter {
    /// The result of the user's `callback`, which has returned `code` for `datatype`.
    pub fn check_code(callback: &str, code: i32, datatype: &Type) -> Result<()> {
        ensure!(code == SUCCESS, Conversion, "the {callback} function returned {code} for {datatype}");
        Ok(())
    }

    /// The extent that the user's function has given for `datatype`, which must be positive.
    pub fn check_extent(extent: i64, datatype: &Type) -> Result<usize> {
        ensure!(extent > 0, Conversion, "the extent function gave {extent} for {datatype}");
        Ok(extent as usize)
    }
}

static REGISTERED: Mutex<Vec<(String, Arc<Converter>)>> = Mutex::new(Vec::new());

/// `MPI_Register_datarep`.
pub fn register(name: &str, converter: Converter) -> Result<()> {
    let len = name.len();
    ensure!((1..=MAX_NAME).contains(&len), Arg, "the name has {len} bytes, not 1 to {MAX_NAME}");
    let mut registered = hold(&REGISTERED);
    let taken = Representation::built_in(name).is_some() || registered.iter().any(|row| row.0 == name);
    ensure!(!taken, DupDatarep, "there is a representation named {name:?}");
    registered.push((name.into(), Arc::new(converter)));
    Ok(())
}

#[derive(Clone)]
pub(super) enum Representation {
    Native,
    External32,
    User(Arc<Converter>),
}

impl Representation {
    /// Programs spell these in either case.
    fn built_in(name: &str) -> Option<Representation> {
        match name.to_ascii_lowercase().as_str() {
            "native" => Some(Self::Native),
            EXTERNAL32 | "internal" => Some(Self::External32),
            _ => None,
        }
    }

    pub fn named(name: &str) -> Result<Representation> {
        let user = || hold(&REGISTERED).iter().find(|row| row.0 == name).map(|row| Self::User(row.1.clone()));
        Self::built_in(name).or_else(user).ok_or_else(|| {
            error!(
                UnsupportedDatarep,
                "{name:?} is not \"native\", \"internal\" or \"external32\", and has not been registered"
            )
        })
    }

    /// Where the values of `datatype` lie in a file.
    pub fn layout(&self, datatype: &Arc<Type>) -> Result<Datatype> {
        let bytes = |len| Ok(Datatype::repeated(len, &Primitive::Byte.into())?);
        let stored = |basic: &Arc<Type>| match self {
            _ if basic.size() == 0 => Ok(basic.datatype().clone()),
            Self::User(converter) if basic.is_predefined() => bytes((converter.extent)(basic)?),
            Self::External32 if basic.is_predefined() => bytes(basic.datatype().external_size()),
            // A bare layout has only displacements in bytes, which do not scale.
            Self::External32 if basic.datatype().external_size() == basic.size() => {
                Ok(basic.datatype().clone())
            }
            _ => Err(error!(UnsupportedDatarep, "the values of {basic} change their size in the file")),
        };
        if matches!(self, Self::Native) { Ok(datatype.datatype().clone()) } else { datatype.rebuild(&stored) }
    }

    /// Room for the stored form of an access, or `None` if that is its packed form. For a write it is filled.
    ///
    /// # Safety
    /// The memory of a write must be readable.
    pub unsafe fn encode(&self, access: &Access, packed_len: usize) -> Result<Option<Vec<u8>>> {
        let Access { direction, base, count, ref datatype, .. } = *access;
        if matches!(self, Self::Native) || packed_len == 0 {
            return Ok(None);
        }
        let len = self.layout(datatype)?.packed_len(count)?;
        let conversion = self.conversion(direction);
        if matches!(self, Self::User(_)) && conversion.is_none() {
            ensure!(
                len == packed_len,
                Conversion,
                "{packed_len} bytes of {datatype} take {len} in the file, but there is no conversion function"
            );
            return Ok(None);
        }
        let mut stored = memory::with_capacity(len)?;
        stored.resize(len, 0);
        match conversion {
            _ if direction == Direction::Read => {}
            Some(convert) => convert(access, values_in(datatype, packed_len), &mut stored)?,
            None => {
                let packed = Packed { start: stored.as_mut_ptr(), size: len, position: 0 };
                // SAFETY: `encode`'s caller keeps the elements of a write readable, and `packed` is the vector that was
                // just made, so they share no byte.
                unsafe { datatype.pack_external(EXTERNAL32, base, count, packed) }?;
            }
        }
        Ok(Some(stored))
    }

    /// Converts the whole values in `stored` into the memory of a read. Returns their packed length.
    ///
    /// # Safety
    /// The memory must be writable, and `stored` no longer than [`encode`](Self::encode) made it.
    pub unsafe fn decode(&self, access: &Access, stored: &mut [u8]) -> Result<usize> {
        let Access { base, count, ref datatype, .. } = *access;
        let len = self.packed_len(datatype, stored.len())?;
        match self.conversion(Direction::Read) {
            _ if len == 0 => {}
            Some(convert) => convert(access, values_in(datatype, len), stored)?,
            None => {
                let mut packed = memory::with_capacity(len)?;
                packed.resize(len, 0);
                datatype.datatype().from_external32(0, stored, &mut packed)?;
                // SAFETY: `decode`'s caller keeps the elements writable. `packed` holds `len` bytes, which is at most
                // their packed size since `stored` is no longer than `encode` made it.
                unsafe { datatype.datatype().unpack_raw(base, count, 0, packed.as_ptr(), len) };
            }
        }
        Ok(len)
    }

    fn conversion(&self, direction: Direction) -> Option<&Conversion> {
        let Self::User(converter) = self else { return None };
        if direction == Direction::Read { &converter.read } else { &converter.write }.as_ref()
    }

    /// The packed length of the whole values in the first `stored` bytes of an array of `datatype`.
    fn packed_len(&self, datatype: &Arc<Type>, stored: usize) -> Result<usize> {
        let each = self.layout(datatype)?.size();
        let Some(whole) = stored.checked_div(each) else { return Ok(0) };
        let (mut len, mut rest) = (whole * datatype.size(), stored % each);
        for (count, part) in datatype.parts() {
            if rest == 0 {
                break;
            }
            let taken = rest.min(count * self.layout(part)?.size());
            len += self.packed_len(part, taken)?;
            rest -= taken;
        }
        Ok(len)
    }
}

fn values_in(datatype: &Type, packed_len: usize) -> usize {
    datatype.elements_in(packed_len).expect("the length is that of whole values")
}
