//! `--encrypt`.
