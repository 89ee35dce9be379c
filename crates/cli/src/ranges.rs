//! Sets of numbers, written short.

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::wire::MOST_RANKS;

/// Reads what [`describe`] writes, in the order given.
pub fn parse(text: &str) -> Result<Vec<usize>> {
    let mut numbers = Vec::new();
    for run in text.split(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        let ends = first.trim().parse::<usize>().ok().zip(last.trim().parse().ok());
        let (first, last) = ends
            .filter(|(first, last)| first <= last && *last < MOST_RANKS)
            .with_context(|| format!("{text:?} is not a list of numbers such as 0-3,8"))?;
        numbers.extend(first..=last);
        ensure!(numbers.len() <= MOST_RANKS, "the list is too long");
    }
    Ok(numbers)
}

/// `0-3,8` for 0, 1, 2, 3 and 8.
pub fn describe(numbers: impl IntoIterator<Item = usize>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
