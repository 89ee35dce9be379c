//! The shipped algorithms, run on many simulated ranks in one process.

mod agreement;
mod bounds;
mod buffer;
mod reference;
mod world;
