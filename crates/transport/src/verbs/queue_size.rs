//! How large a send queue each connection gets.
//!
//! Send queues are pinned, and count against the lock limit. mlx5 gives each entry 192 bytes besides its inline data,
//! in blocks of 64, and rounds the queue up to a power of two. So a rank's first connections get large queues, and
//! later ones smaller: a program with few neighbours loses nothing, and one with a thousand peers still fits.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSize {
    pub depth: u32,
    pub inline: u32,
    /// What mlx5 pins for it.
    bytes: usize,
}

impl QueueSize {
    pub const LARGE: Self = Self { depth: 128, inline: 192, bytes: 64 << 10 };
    const MEDIUM: Self = Self { depth: 64, inline: 60, bytes: 16 << 10 };
    pub const SMALL: Self = Self { depth: 16, inline: 60, bytes: 4 << 10 };

    /// For a rank's next connection. The large and the medium ones each get an eighth of the limit.
    pub fn after(connections: usize, lock_limit: Option<usize>) -> Self {
        let count = |size: Self| lock_limit.unwrap_or(usize::MAX) / 8 / size.bytes;
        match connections.checked_sub(count(Self::LARGE)) {
            None => Self::LARGE,
            Some(later) if later < count(Self::MEDIUM) => Self::MEDIUM,
            Some(_) => Self::SMALL,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned_by_mlx5(size: QueueSize) -> usize {
        let entry = (192 + (4 + size.inline).next_multiple_of(16)).next_multiple_of(64);
        (size.depth * entry).next_power_of_two() as usize
    }

    #[test]
    fn a_thousand_connections_fit_beside_the_buffers_under_the_common_limit() {
        let sizes: Vec<_> = (0..1000).map(|at| QueueSize::after(at, Some(8 << 20))).collect();
        assert!(sizes.iter().all(|size| size.bytes == pinned_by_mlx5(*size)));
        assert!(sizes.iter().map(|size| size.bytes).sum::<usize>() <= (8 << 20) * 3 / 4);
        assert_eq!([sizes[15], QueueSize::after(1 << 24, None)], [QueueSize::LARGE; 2]);
    }
}
