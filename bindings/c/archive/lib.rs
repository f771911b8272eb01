//! The C interface and all that it needs as one static library, which `scripts/install` links into the shared one.
//!
//! Cargo starts a static library only when its dependencies are completely built. With this step in a crate of its
//! own, `rmpi-c` compiles alongside `rmpi-rt`.

use rmpi_c as _;
