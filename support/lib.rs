//! Fixtures shared by the examples, tests and benchmarks.
