//! Decides from noisy timings whether one set of settings beats another.
//!
//! A machine's speed drifts by more than any setting is worth, so only the two halves of one round are compared.

/// The fewest rounds to judge by. With fewer, chance alone would win too often.
pub const LEAST_ROUNDS: usize = 5;

/// The least gain that is worth leaving the default for. Like all below, it is the logarithm of a ratio of times.
const LEAST_GAIN: f64 = 0.03;
/// No row's median may be worse by more than this.
const MOST_LOSS: f64 = 0.03;
/// How many standard errors a gain must be.
const CERTAINTY: f64 = 3.0;
/// Turns the median deviation of normal noise into the standard error of a median of one.
const ERROR_A_DEVIATION: f64 = 1.86;

/// The seconds of each row, measured one straight after the other.
pub struct Round {
    pub before: Vec<f64>,
    pub after: Vec<f64>,
}

/// How much faster `after` is over all rows, if that is above the noise and no row is slower.
pub fn gain(rounds: &[Round]) -> Option<f64> {
    let rows = rounds.get(LEAST_ROUNDS - 1)?.before.len();
    let of_row = |round: &Round, row: usize| (round.before[row] / round.after[row]).ln();
    let of_round = |round| (0..rows).map(|row| of_row(round, row)).sum::<f64>() / rows as f64;
    let gains: Vec<f64> = rounds.iter().map(of_round).collect();
    let gain = median(gains.iter().copied());
    let deviation = median(gains.iter().map(|one| (one - gain).abs()));
    let noise = CERTAINTY * ERROR_A_DEVIATION * deviation / (rounds.len() as f64).sqrt();
    let lost_rounds = gains.iter().filter(|one| **one <= 0.0).count();
    let no_row_loses =
        (0..rows).all(|row| median(rounds.iter().map(|round| of_row(round, row))) >= -MOST_LOSS);
    (gain > noise.max(LEAST_GAIN) && lost_rounds * 6 <= rounds.len() && no_row_loses).then_some(gain)
}

/// The median of one or more values.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 500 seeded trials, how many accept settings that scale the rows' times so. The machine drifts threefold.
    fn accepted(scales: &[f64], noise: f64, rounds: usize) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        let mut round = || {
            let drift = 1.0 + 2.0 * random.f64();
            let mut time = |scale: f64| scale * drift * (1.0 + noise * random.f64());
            Round {
                before: scales.iter().map(|_| time(1.0)).collect(),
                after: scales.iter().map(|it| time(*it)).collect(),
            }
        };
        (0..500).filter(|_| gain(&(0..rounds).map(|_| round()).collect::<Vec<_>>()).is_some()).count()
    }

    #[test]
    fn a_clear_gain_is_taken_despite_drift() {
        assert!(accepted(&[0.8, 0.7, 0.9], 0.05, 7) > 490);
    }

    #[test]
    fn noise_alone_seldom_wins() {
        assert_eq!(accepted(&[1.0; 6], 0.05, 7), 0);
        assert!(accepted(&[1.0; 6], 1.0, 7) < 10);
    }

    #[test]
    fn a_tiny_gain_is_left() {
        assert_eq!(accepted(&[0.98; 3], 0.0, 7), 0);
    }

    #[test]
    fn no_gain_pays_for_a_slower_row() {
        assert_eq!(accepted(&[0.3, 0.3, 1.1], 0.02, 7), 0);
    }

    #[test]
    fn too_few_rounds_prove_nothing() {
        assert_eq!(accepted(&[0.5], 0.0, LEAST_ROUNDS - 1), 0);
    }
}
