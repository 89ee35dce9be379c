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

/// Three digits or so: `2.38 s`, `45.6 ms`, `120 µs`.
pub fn time(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..=0.0 => return "0".into(),
        ..0.0009995 => (seconds * 1e6, "µs"),
        ..0.9995 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// `rank 2`, `ranks 2 and 5`, `ranks 0, 1, 2, 3 and 9 more`.
pub fn ranks(ranks: &[u32]) -> String {
    let list = |ranks: &[u32]| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    match ranks {
        [only] => format!("rank {only}"),
        [first @ .., last] if ranks.len() <= 5 => format!("ranks {} and {last}", list(first)),
        _ => format!("ranks {} and {} more", list(&ranks[..4]), count(ranks.len() as u64 - 4)),
    }
}

/// Spells out the characters that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() }).collect()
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
        let times = [0.0, 1.5e-7, 0.0009996, 0.04567, 2.381, 1234.5].map(time);
        assert_eq!(times, ["0", "0.15 µs", "1.00 ms", "45.7 ms", "2.38 s", "1234 s"]);
        let lists = [ranks(&[2]), ranks(&[2, 5, 7]), ranks(&[0, 1, 2, 3, 4, 5])];
        assert_eq!(lists, ["rank 2", "ranks 2, 5 and 7", "ranks 0, 1, 2, 3 and 2 more"]);
        assert_eq!(printable("é\x1b[2J\n.c"), "é\\u{1b}[2J\\n.c");
    }
}
