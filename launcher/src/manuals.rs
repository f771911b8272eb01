//! The manual page and the shell completions, written from the command line's definition.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap_complete::{Generator, Shell};

use crate::cli;

/// `rmpirun` with this and a folder writes them. It is for `scripts/install`, and not for users.
pub const MANUALS_FLAG: &str = "--internal-manuals";

/// Where each shell looks, under `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/rmpirun"),
    (Shell::Zsh, "zsh/site-functions/_rmpirun"),
    (Shell::Fish, "fish/vendor_completions.d/rmpirun.fish"),
];

/// Writes them all under the folder `share`.
pub fn write(share: &Path) -> io::Result<()> {
    let create = |name: &str| {
        let path = share.join(name);
        let file = fs::create_dir_all(path.parent().unwrap_or(share)).and_then(|()| File::create(&path));
        file.map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
    };
    let mut command = cli::command().bin_name("rmpirun");
    command.build();
    for (shell, name) in COMPLETIONS {
        shell.try_generate(&command, &mut create(name)?)?;
    }
    clap_mangen::Man::new(command).render(&mut create("man/man1/rmpirun.1")?)
}
