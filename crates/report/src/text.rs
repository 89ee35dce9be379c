//! Figures and columns for people to read.

/// Three digits or so: `980 B`, `16 KiB`, `1.25 GiB`.
pub fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10) as usize;
    let (unit, value) = (1 << (10 * power), count as f64 / (1_u64 << (10 * power)) as f64);
    let decimals =
        if count.is_multiple_of(unit) { 0 } else { 2 - (count / unit).max(1).ilog10().min(2) as usize };
    format!("{value:.decimals$} {}", ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power])
}

/// `1,234,567`.
pub fn count(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", self::count(count / 1000), count % 1000)
    }
}

/// `1 rank`, `2 ranks`.
pub fn several(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Lines of indented columns, of which the first `words` are aligned left and the others right.
pub fn columns<const N: usize>(rows: &[[String; N]], words: usize) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(at, (cell, width))| match at < words {
            true => format!("  {cell:<width$}"),
            false => format!("  {cell:>width$}"),
        });
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let sizes = [0, 1023, 1024, 1280, 20_000, 500_000, 64 << 20, u64::MAX].map(bytes);
        assert_eq!(
            sizes,
            ["0 B", "1023 B", "1 KiB", "1.25 KiB", "19.5 KiB", "488 KiB", "64 MiB", "16.0 EiB"]
        );
        assert_eq!([0, 999, 1000, 12_003_045].map(count), ["0", "999", "1,000", "12,003,045"]);
    }
}
