//! Who a communicator's ranks count as their neighbours. Ferry never reorders ranks to suit a topology.

mod create;
mod dimensions;
mod graph;
mod grid;
mod neighbours;

pub use dimensions::balanced_dimensions;
pub use graph::{Adjacency, Edge, Graph};
pub use grid::{Axis, Grid};
pub use neighbours::{Neighbours, Topology};
