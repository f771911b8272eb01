//! Whole jobs run through rmpirun.
