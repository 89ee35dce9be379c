//! Choosing a grid's shape.

use crate::{Error, ErrorClass, Result};

/// Fills in the zeroes of `dimensions` so that the product is `nodes`, with lengths that are as close to each
/// other as can be, longest first.
pub fn balanced_dimensions(nodes: usize, dimensions: &[usize]) -> Result<Vec<usize>> {
    let fixed =
        dimensions.iter().filter(|len| **len > 0).try_fold(1usize, |product, len| product.checked_mul(*len));
    let free = dimensions.iter().filter(|len| **len == 0).count();
    let rest = fixed.filter(|fixed| nodes > 0 && nodes.is_multiple_of(*fixed)).map(|fixed| nodes / fixed);
    let Some(rest) = rest.filter(|rest| free > 0 || *rest == 1) else {
        return Err(Error::new(
            ErrorClass::Dims,
            format!("no grid with dims {dimensions:?} has {nodes} nodes"),
        ));
    };
    let mut search = Search { divisors: divisors(rest), axes: free, chosen: Vec::new(), best: None };
    search.extend(rest);
    let mut lengths = search.best.map(|(_, lengths)| lengths).unwrap_or_default().into_iter();
    Ok(dimensions.iter().map(|len| if *len > 0 { *len } else { lengths.next().unwrap_or(1) }).collect())
}

/// Tries lengths above one in descending lists, most even first.
struct Search {
    divisors: Vec<usize>,
    axes: usize,
    chosen: Vec<usize>,
    /// The least spread so far, and its lengths.
    best: Option<(usize, Vec<usize>)>,
}

impl Search {
    fn extend(&mut self, rest: usize) {
        let left = self.axes - self.chosen.len();
        let longest = self.chosen.first().copied();
        if rest == 1 {
            let shortest = self.chosen.last().filter(|_| left == 0).unwrap_or(&1);
            return self.best = Some((longest.unwrap_or(1) - shortest, self.chosen.clone()));
        }
        // No remaining length can be shorter and all of them longer than this.
        let mean = (1..)
            .take_while(|len: &usize| left > 1 && len.saturating_pow(left as u32) <= rest)
            .last()
            .unwrap_or(rest);
        for at in 1..self.divisors.len() {
            let len = self.divisors[at];
            let is_beaten =
                self.best.as_ref().is_some_and(|(spread, _)| longest.unwrap_or(len) >= spread + mean);
            if is_beaten || self.chosen.last().is_some_and(|last| len > *last) {
                return;
            }
            if rest.is_multiple_of(len) && len.saturating_pow(left as u32) >= rest {
                self.chosen.push(len);
                self.extend_if_better(rest / len);
                self.chosen.pop();
            }
        }
    }

    fn extend_if_better(&mut self, rest: usize) {
        let before = self.best.clone();
        self.extend(rest);
        if before.as_ref().zip(self.best.as_ref()).is_some_and(|(before, after)| before.0 <= after.0) {
            self.best = before;
        }
    }
}

/// In ascending order.
fn divisors(number: usize) -> Vec<usize> {
    let small = (1..=number.isqrt()).filter(|divisor| number.is_multiple_of(*divisor));
    let mut all: Vec<_> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    all.sort_unstable();
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_lengths_have_the_least_spread_that_exists() {
        for nodes in 1..400 {
            let found = balanced_dimensions(nodes, &[0; 3]).unwrap();
            let triples = (1..=nodes).flat_map(|a| (1..=a).map(move |b| (a, b, nodes / (a * b))));
            let least = triples.filter(|(a, b, c)| a * b * c == nodes && c <= b).map(|(a, _, c)| a - c).min();
            assert_eq!((found.iter().product(), Some(found[0] - found[2])), (nodes, least));
            assert!(found.is_sorted_by(|a, b| a >= b));
        }
    }

    #[test]
    fn fixed_lengths_stay_and_awkward_numbers_are_quick() {
        assert_eq!(balanced_dimensions(6, &[0, 3, 0]).unwrap(), [2, 3, 1]);
        assert_eq!(balanced_dimensions(16, &[0; 6]).unwrap(), [2, 2, 2, 2, 1, 1]);
        assert_eq!(balanced_dimensions(2_147_483_647, &[0, 0]).unwrap(), [2_147_483_647, 1]);
        for axes in [2, 5, 9, 14, 1000] {
            assert_eq!(
                balanced_dimensions(2_095_133_040, &vec![0; axes]).unwrap().iter().product::<usize>(),
                2_095_133_040
            );
        }
        assert_eq!(balanced_dimensions(7, &[0, 3, 0]).unwrap_err().class(), ErrorClass::Dims);
        assert_eq!(balanced_dimensions(6, &[3]).unwrap_err().class(), ErrorClass::Dims);
    }
}
