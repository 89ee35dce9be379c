//! Algorithms that send and receive, one family a file.

pub mod binomial;
pub mod bruck;
pub mod dissemination;
pub mod doubling;
pub mod halving;
pub mod linear;
pub mod pairwise;
pub mod pipeline;
pub mod ring;

/// Peers with which a rank has transfers under way at once: enough to hide latency, too few to flood.
pub const WINDOW: usize = 32;

pub async fn finish(transfers: &mut Vec<impl Future<Output = ()>>) {
    for transfer in transfers.drain(..) {
        transfer.await;
    }
}
