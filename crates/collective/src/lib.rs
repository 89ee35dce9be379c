//! Internal to Ferry: no stable interface.
//!
//! Collective algorithms, each an `async fn` over a [`Network`]. A [`Call`] describes one rank's part in a
//! collective, and [`Call::run`] makes a future of it. Blocking, non-blocking and persistent forms differ
//! only in who polls that future.
//!
//! | module | its job |
//! |---|---|
//! | `call`, `run` | a call's arguments, and turning the caller's typed buffers into what the algorithms take |
//! | `table`, `select` | which algorithm suits a size, a rank count and a placement, and running it |
//! | `forecast` | what those would choose, for `ferry explain` |
//! | `messages` | algorithms that send and receive |
//! | `shared` | algorithms that work in a host's shared [`Area`], and [`SmallCollective`], their path with no future |
//! | `touch` | lets tests count the cache lines that those touch |
//! | `two_level` | one step within each host and one between hosts |
//! | `placement`, `series` | which ranks share a host, in constant memory where that is regular |
//! | `inter` | collectives between the two groups of an intercommunicator |
//! | `order` | the one order in which every algorithm combines operands |

mod blocks;
mod call;
mod cuts;
pub mod forecast;
mod inter;
mod kind;
mod memory;
mod messages;
mod network;
mod order;
mod outline;
mod placement;
mod reducer;
mod run;
mod select;
mod series;
mod shared;
mod table;
mod team;
mod touch;
mod two_level;

pub use blocks::Blocks;
pub use call::{Call, Root};
pub use kind::Kind;
pub use memory::NoMemory;
pub use network::{Mismatch, Network};
pub use outline::Outline;
pub use placement::{Mates, Placement};
pub use reducer::Reducer;
pub use series::Series;
pub use shared::{Area, Priority, Seat, SmallCollective, Staging};
pub use table::{Algorithm, Choices, Family, UnknownChoice};
