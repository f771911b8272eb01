//! The chapter on info objects.

use rmpi_rt::base::info::Info;
use rmpi_rt::{Result, ensure};

use crate::abi::{MPI_MAX_INFO_KEY, MPI_MAX_INFO_VAL};
use crate::kind::{InOut, Text};

entry_points!("info");

/// The bytes in the longest key. Some of the standard's own keys are too long for Open MPI's ABI. Those are not
/// listed, since a key that was cut short would name nothing.
const KEY_LIMIT: usize = MPI_MAX_INFO_KEY as usize - 1;
const VALUE_LIMIT: usize = MPI_MAX_INFO_VAL as usize;

fn set(info: &Info, key: &[u8], value: &[u8]) -> Result<()> {
    ensure!(key.len() <= KEY_LIMIT, InfoKey, "the key has {} bytes, and the limit is {KEY_LIMIT}", key.len());
    let length = value.len();
    ensure!(length <= VALUE_LIMIT, InfoValue, "the value has {length} bytes, and the limit is {VALUE_LIMIT}");
    info.set(key, value)
}

fn get_string(info: &Info, key: &[u8], buflen: InOut<usize>, value: Text) -> Result<bool> {
    let capacity = buflen.get()?;
    let Some(found) = info.bytes(key)? else { return Ok(false) };
    value.set(&found, capacity)?;
    buflen.set(found.len() + 1)?;
    Ok(true)
}

fn get(info: &Info, key: &[u8], valuelen: usize, value: Text) -> Result<bool> {
    Ok(info.bytes(key)?.map(|found| value.set(&found, valuelen + 1)).transpose()?.is_some())
}

/// A value that rmpi made may be longer than Open MPI's limit. Programs trust this length to fit a string of that
/// limit, so only `MPI_Info_get_string` tells of the rest.
fn get_valuelen(info: &Info, key: &[u8], valuelen: InOut<usize>) -> Result<bool> {
    Ok(info.bytes(key)?.map(|found| valuelen.set(found.len().min(VALUE_LIMIT))).transpose()?.is_some())
}
