//! The C interface of rmpi.
