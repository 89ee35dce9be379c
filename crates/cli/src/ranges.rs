//! Sets of numbers, written short.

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
