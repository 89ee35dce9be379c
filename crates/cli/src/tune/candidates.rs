//! The values that are worth trying for each setting, and the message sizes that each could affect.

use ferry_settings::{Limits, Rendezvous, Setting, Transport, Value, table};

/// The settings that are tuned, in order: the later ones depend on the earlier.
pub static TUNED: [&Setting; 5] = [
    &table::EAGER_LIMIT,
    &table::SEGMENT_LIMIT,
    &table::RENDEZVOUS,
    &table::RENDEZVOUS_PREFIX,
    &table::WRITE_THRESHOLD,
];

/// The least segment limit to try. Programs that rely on other libraries' buffering need this much.
const LEAST_SEGMENT_LIMIT: usize = 128 << 10;

pub const LARGEST_SIZE: usize = 8 << 20;

/// The smallest message, and then each power of two from 1 KiB.
pub fn sizes() -> impl Iterator<Item = usize> {
    [8].into_iter().chain((10..=LARGEST_SIZE.ilog2()).map(|power| 1 << power))
}

pub fn values(setting: &Setting, transport: Transport, now: &Limits) -> Vec<Value> {
    let sizes = |sizes: &[usize]| sizes.iter().copied().map(Value::Size).collect();
    let (eager, segment, threshold) = (now.eager_limit, now.segment_limit, now.write_threshold);
    let is = |other: &Setting| other.name == setting.name;
    if is(&table::EAGER_LIMIT) {
        sizes(&[eager / 4, eager.saturating_mul(4).max(1024).min(segment)])
    } else if is(&table::SEGMENT_LIMIT) {
        sizes(&[segment / 2, segment.saturating_mul(4)].map(|size| size.max(LEAST_SEGMENT_LIMIT)))
    } else if is(&table::RENDEZVOUS_PREFIX) {
        sizes(&[0, eager])
    } else if transport == Transport::Tcp || !setting.acts_on().contains(&transport) {
        // On a stream, read, write and copy are one thing.
        Vec::new()
    } else if is(&table::RENDEZVOUS) {
        ["auto", "read", "write", "copy"].map(|word| Value::Text(word.into())).into()
    } else if threshold == usize::MAX {
        sizes(&[1 << 20, 4 << 20])
    } else {
        sizes(&[threshold / 4, threshold.saturating_mul(4)])
    }
}

/// The sizes that travel differently under the two.
pub fn affected(a: &Limits, b: &Limits) -> Vec<usize> {
    sizes().filter(|size| treatment(a, *size) != treatment(b, *size)).collect()
}

/// The first piece's size, and for a rendezvous how the rest moves.
fn treatment(limits: &Limits, size: usize) -> (usize, Option<(Rendezvous, bool)>) {
    if size <= limits.segment_limit {
        return (size.min(limits.eager_limit), None);
    }
    let writes = limits.rendezvous == Rendezvous::Auto && size >= limits.write_threshold;
    (limits.rendezvous_prefix, Some((limits.rendezvous, writes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Limits = Limits {
        eager_limit: 16 << 10,
        segment_limit: 128 << 10,
        rendezvous: Rendezvous::Auto,
        rendezvous_prefix: 0,
        write_threshold: 4 << 20,
        max_transfer: usize::MAX,
    };

    #[test]
    fn only_sizes_that_would_change_are_measured() {
        assert_eq!(affected(&NOW, &NOW), [0; 0]);
        assert_eq!(affected(&NOW, &Limits { eager_limit: 64 << 10, ..NOW }), [32 << 10, 64 << 10, 128 << 10]);
        assert_eq!(affected(&NOW, &Limits { segment_limit: 512 << 10, ..NOW }), [256 << 10, 512 << 10]);
        assert_eq!(affected(&NOW, &Limits { write_threshold: 1 << 20, ..NOW }), [1 << 20, 2 << 20]);
    }

    #[test]
    fn an_unset_write_threshold_is_tried_too() {
        let unset = Limits { write_threshold: usize::MAX, ..NOW };
        let tried = values(&table::WRITE_THRESHOLD, Transport::Shm, &unset);
        assert_eq!(tried, [Value::Size(1 << 20), Value::Size(4 << 20)]);
    }

    #[test]
    fn the_segment_limit_keeps_what_programs_count_on() {
        let tried = values(&table::SEGMENT_LIMIT, Transport::Shm, &NOW);
        assert_eq!(tried, [Value::Size(128 << 10), Value::Size(512 << 10)]);
    }
}
