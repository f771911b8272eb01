//! The files that a job has on a host: its session directory, and the files that the user has had copied there.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rmpi_control::key;

use crate::plan::PreloadedFile;

fn unique_name() -> io::Result<String> {
    Ok(format!("rmpi-{}", hex::encode(key::random::<8>()?)))
}

/// A private directory that is made when it is first needed, and removed with the job.
#[derive(Default)]
pub struct SessionDirectory(Option<PathBuf>);

impl SessionDirectory {
    pub fn path(&mut self) -> io::Result<PathBuf> {
        if let Some(path) = &self.0 {
            return Ok(path.clone());
        }
        let path = std::path::absolute(env::temp_dir().join(unique_name()?))?;
        let made = DirBuilder::new().mode(0o700).create(&path);
        made.map_err(|error| io::Error::other(format!("cannot create {}: {error}", path.display())))?;
        Ok(self.0.insert(path).clone())
    }
}

impl Drop for SessionDirectory {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| drop(fs::remove_dir_all(path)));
    }
}

/// Puts `file` in `directory` unless it is there, and returns its path. It replaces no other file.
pub fn preload(file: &PreloadedFile, directory: &Path) -> io::Result<PathBuf> {
    let path = directory.join(&file.name);
    let written = match fs::read(&path) {
        Ok(bytes) if bytes == file.bytes => Ok(()),
        Ok(_) => Err(io::Error::other("a different file has that name")),
        // Hosts that share the directory all write it, and none must see a part of it.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let draft = directory.join(unique_name()?);
            let created = File::options().write(true).create_new(true).mode(file.mode & 0o777).open(&draft);
            let written = created.and_then(|mut created| created.write_all(&file.bytes));
            written.and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| drop(fs::remove_file(&draft)))
        }
        Err(error) => Err(error),
    };
    written.map_err(|error| io::Error::other(format!("cannot preload {}: {error}", path.display())))?;
    Ok(path)
}
