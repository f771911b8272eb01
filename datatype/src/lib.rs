//! MPI's datatypes and reductions as a library of their own.
