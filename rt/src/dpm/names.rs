//! Published names. Each is a private file that its publisher keeps locked, so a name dies with its process.
//!
//! A file is called `SERVICE.FAMILY.RANDOM`, and holds the port's name. A family is a launched job with all
//! that it spawns. Families do not clash, and each finds its own names before those of another.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fmt::Write as _};

use rmpi_control::descriptors::above_stdio;
use rmpi_control::{Key, key};

use crate::base::lock::hold;
use crate::runtime::process;
use crate::{Result, ensure, error};

const VARIABLE: &str = "RMPI_NAME_DIR";

/// The files that this process has made.
static PUBLISHED: Mutex<Vec<(PathBuf, File)>> = Mutex::new(Vec::new());

/// A live name.
struct Entry {
    path: PathBuf,
    port: Vec<u8>,
    is_ours: bool,
}

/// Where one service's files are.
struct ServiceFiles {
    folder: PathBuf,
    /// How the names of its files start, and how those of this family do.
    prefix: String,
    ours: String,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The port in a file, unless its publisher is gone.
fn read(path: &Path) -> Option<Vec<u8>> {
    let (mut file, mut port) = (above_stdio(|| File::open(path)).ok()?, Vec::new());
    // On a file system without locks, names stay until they are unpublished.
    if let Err(TryLockError::WouldBlock | TryLockError::Error(_)) = file.try_lock_shared() {
        return file.read_to_end(&mut port).ok().map(|_| port);
    }
    let _ = fs::remove_file(path);
    None
}

impl ServiceFiles {
    fn new(service: &[u8]) -> Result<ServiceFiles> {
        let job = process::get()?.job();
        let chosen = env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = chosen.or_else(|| Some(env::home_dir()?.join(".cache/rmpi/names")));
        let folder = folder.and_then(|folder| std::path::absolute(folder).ok());
        let folder =
            folder.ok_or_else(|| error!(Other, "there is no home for published names. Set {VARIABLE}"))?;
        let prefix = hex(&Key([0; 32]).prove(&[b"service", service])[..16]) + ".";
        let family = job.spawn_context.parents.as_ref().map_or(job.id, |parents| parents.0);
        Ok(ServiceFiles { folder, ours: format!("{prefix}{:016x}.", family.0), prefix })
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        fs::read_dir(&self.folder).into_iter().flatten().filter_map(|entry| {
            let name =
                entry.ok()?.file_name().into_string().ok().filter(|name| name.starts_with(&self.prefix))?;
            let path = self.folder.join(&name);
            Some(Entry { port: read(&path)?, path, is_ours: name.starts_with(&self.ours) })
        })
    }

    fn add(&self, port: &[u8]) -> io::Result<(PathBuf, File)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let unique = hex(&key::random::<8>()?);
        let (draft, path) = (self.folder.join(&unique), self.folder.join(format!("{}{unique}", self.ours)));
        let mut file = above_stdio(|| File::options().write(true).create_new(true).mode(0o600).open(&draft))?;
        // See `read` for a file system that refuses.
        let _ = file.lock();
        let placed =
            file.write_all(port).and_then(|()| file.sync_data()).and_then(|()| fs::rename(&draft, &path));
        placed.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok((path, file))
    }
}

/// `MPI_Publish_name`.
pub fn publish(service: &[u8], port: &[u8]) -> Result<()> {
    let files = ServiceFiles::new(service)?;
    let mut published = hold(&PUBLISHED);
    let taken = files.entries().any(|entry| entry.is_ours);
    ensure!(!taken, Service, "this job has published \"{}\" already", service.escape_ascii());
    published.push(files.add(port).map_err(|cause| {
        error!(Other, "cannot write in {}: {cause}. Choose a folder with {VARIABLE}", files.folder.display())
    })?);
    Ok(())
}

/// `MPI_Unpublish_name`.
pub fn unpublish(service: &[u8], port: &[u8]) -> Result<()> {
    let entry = ServiceFiles::new(service)?.entries().find(|entry| entry.is_ours && entry.port == port);
    let Entry { path, .. } = entry.ok_or_else(|| {
        error!(Service, "this job has not published \"{}\" with that port", service.escape_ascii())
    })?;
    fs::remove_file(&path).map_err(|cause| error!(Service, "cannot remove {}: {cause}", path.display()))?;
    hold(&PUBLISHED).retain(|(other, _)| *other != path);
    Ok(())
}

/// `MPI_Lookup_name`.
pub fn lookup(service: &[u8]) -> Result<Vec<u8>> {
    let files = ServiceFiles::new(service)?;
    let (ours, others): (Vec<_>, Vec<_>) = files.entries().partition(|entry| entry.is_ours);
    let (service, folder) = (service.escape_ascii(), files.folder.display());
    let count = others.len();
    ensure!(
        !ours.is_empty() || count < 2,
        Name,
        "{count} other jobs have published \"{service}\" in {folder}. Keep them apart with {VARIABLE}"
    );
    let found = ours.into_iter().chain(others).next();
    found
        .map(|entry| entry.port)
        .ok_or_else(|| error!(Name, "nobody has published \"{service}\" in {folder}"))
}

pub(super) fn withdraw_all() {
    hold(&PUBLISHED).drain(..).for_each(|(path, _)| drop(fs::remove_file(path)));
}
