//! The files to which the launcher writes the ranks' output.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use mio::Waker;
use rmpi_control::agent_protocol::{Source, Stream};

use super::outlet::Outlet;
use crate::plan::Job;

/// The most files that are open at once. A large job has more than a process may open.
const OPEN_LIMIT: usize = 256;

fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // It appends, so that nothing is lost if two names lead to one file.
    File::options().create(true).append(true).custom_flags(libc::O_TRUNC).open(path)
}

/// Creates the files of `job`. Returns their outlet, and the number of each source's file.
pub fn open(job: &Job, waker: Arc<Waker>) -> io::Result<(Outlet, BTreeMap<Source, usize>)> {
    let (mut paths, mut open) = (vec![], BTreeMap::new());
    let (mut numbers, mut file_of, start) = (BTreeMap::new(), BTreeMap::new(), SystemTime::now());
    for (stream, pattern) in [Stream::Out, Stream::Err].into_iter().zip(&job.output.files) {
        let Some(pattern) = pattern else { continue };
        for rank in (0..job.plan.size()).filter(|rank| job.output.only.is_none_or(|only| only == *rank)) {
            let source = Source { rank, stream };
            let path = PathBuf::from(OsString::from_vec(pattern.expand(&job.plan, source, start)));
            let number = *numbers.entry(path.clone()).or_insert(paths.len());
            if number == paths.len() {
                let file = create(&path).map_err(|error| {
                    io::Error::other(format!("cannot create {}: {error}", path.display()))
                })?;
                open.extend((number < OPEN_LIMIT).then_some((number, file)));
                paths.push(path);
            }
            file_of.insert(source, number);
        }
    }
    let count = paths.len();
    let write = move |number: usize, bytes: &[u8]| {
        if open.len() == OPEN_LIMIT && !open.contains_key(&number) {
            open.pop_first();
        }
        let file = match open.entry(number) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => {
                File::options().append(true).open(&paths[number]).map(|file| new.insert(file))
            }
        };
        let written = file.and_then(|file| file.write_all(bytes));
        written.map_err(|error| io::Error::other(format!("{}: {error}", paths[number].display())))
    };
    Ok((Outlet::new(count, Box::new(write), waker), file_of))
}
