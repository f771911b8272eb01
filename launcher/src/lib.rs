//! rmpirun, the launcher of rmpi jobs.
