//! Pairs messages with receives, oldest first on both sides.
//!
//! Each side is one list in order of age. Most searches end among its first few entries. The first that
//! does not builds a hash index, which then serves every search until the list is empty again, so no
//! search costs more as the list grows.

mod index;
mod posted;
mod unexpected;

pub use posted::Posted;
pub use unexpected::Unexpected;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Envelope, Pattern};

    fn envelope(random: &mut fastrand::Rng) -> Envelope {
        Envelope { context: random.u64(..2), source: random.u32(..3), tag: random.u32(..12) }
    }

    fn pattern(random: &mut fastrand::Rng) -> Pattern {
        let shape = if random.u8(..4) == 0 { random.usize(..4) } else { 0 };
        envelope(random).pattern(shape)
    }

    /// Phases of growth and of draining take each side in and out of its index.
    fn grows(step: u32, random: &mut fastrand::Rng) -> bool {
        random.u8(..10) < if step % 1000 < 200 { 8 } else { 1 }
    }

    #[test]
    fn posted_receives_match_like_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut posted, mut model) = (Posted::default(), Vec::<(u32, Pattern)>::new());
        for step in 0..50_000 {
            if grows(step, &mut random) {
                model.push((step, pattern(&mut random)));
                posted.push(step, model[model.len() - 1].1);
            } else if !model.is_empty() && random.u8(..4) == 0 {
                posted.remove(model.remove(random.usize(..model.len())).0);
            } else {
                let envelope = envelope(&mut random);
                let oldest = model.iter().position(|(_, pattern)| pattern.accepts(&envelope));
                assert_eq!(posted.take(&envelope), oldest.map(|at| model.remove(at).0));
            }
        }
    }

    #[test]
    fn unexpected_messages_match_like_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut unexpected, mut model) = (Unexpected::default(), Vec::<(u32, Envelope)>::new());
        for step in 0..50_000 {
            if grows(step, &mut random) {
                model.push((step, envelope(&mut random)));
                unexpected.push(step, model[model.len() - 1].1);
                continue;
            }
            let pattern = pattern(&mut random);
            let oldest = model.iter().position(|(_, envelope)| pattern.accepts(envelope));
            assert_eq!(unexpected.find(&pattern), oldest.map(|at| model[at].0));
            oldest.inspect(|at| unexpected.remove(model.remove(*at).0));
        }
    }
}
