//! The types of settings, and how their values are written.

use std::fmt;

/// What a setting's text must look like.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Bytes: `65536`, `64k`, `64KiB`.
    Size,
    /// A whole number.
    Count,
    /// A number up to this one, in decimal or after `0x`.
    Code(u16),
    /// On or off.
    Switch,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A list of these words.
    Choices(&'static [&'static str]),
    /// A list of any names.
    Names,
    Text,
    /// On, off, or the name of a file that has one of these endings.
    SwitchOrFile(&'static [&'static str]),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Unset,
    Size(usize),
    Count(usize),
    Switch(bool),
    Text(String),
    List(Vec<String>),
}

impl Kind {
    /// `None` when the text is not of this kind. Empty text is [`Value::Unset`].
    pub fn parse(self, text: &str) -> Option<Value> {
        let text = text.trim();
        if text.is_empty() {
            return Some(Value::Unset);
        }
        let lower = text.to_ascii_lowercase();
        match self {
            Self::Size => parse_size(text).map(Value::Size),
            Self::Count => text.parse().ok().map(Value::Count),
            Self::Code(most) => {
                let code = lower.strip_prefix("0x").map_or(text.parse(), |hex| u16::from_str_radix(hex, 16));
                code.ok().filter(|code| *code <= most).map(|code| Value::Count(code.into()))
            }
            Self::Switch => match lower.as_str() {
                "1" | "true" | "yes" | "on" => Some(Value::Switch(true)),
                "0" | "false" | "no" | "off" => Some(Value::Switch(false)),
                _ => None,
            },
            Self::Choice(words) => words.contains(&lower.as_str()).then_some(Value::Text(lower)),
            Self::Choices(words) => list(&lower)
                .filter(|list| list.iter().all(|word| words.contains(&word.as_str())))
                .map(Value::List),
            Self::Names => list(text).map(Value::List),
            Self::Text => Some(Value::Text(text.to_owned())),
            Self::SwitchOrFile(endings) => match lower.rsplit_once('.') {
                Some((_, ending)) => endings.contains(&ending).then(|| Value::Text(text.to_owned())),
                None => Self::Switch.parse(text),
            },
        }
    }

    /// What to write, for an error message or the manual.
    pub fn describe(self) -> String {
        match self {
            Self::Size => "a size such as 65536, 64k or 64KiB".into(),
            Self::Count => "a whole number".into(),
            Self::Code(most) => format!("a number from 0 to {most}"),
            Self::Switch => "on or off".into(),
            Self::Choice(words) => format!("one of {}", words.join(", ")),
            Self::Choices(words) => format!("any of {}, with commas between", words.join(", ")),
            Self::Names => "names, with commas between".into(),
            Self::Text => "text".into(),
            Self::SwitchOrFile(endings) => {
                format!("on, off, or a file name that ends in .{}", endings.join(" or ."))
            }
        }
    }
}

impl Value {
    /// A size or a count.
    pub fn number(&self) -> Option<usize> {
        match self {
            Self::Size(number) | Self::Count(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn list(&self) -> Option<&[String]> {
        match self {
            Self::List(list) => Some(list),
            _ => None,
        }
    }

    pub fn is_on(&self) -> bool {
        *self == Self::Switch(true)
    }
}

/// Writes text that parses to the same value.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => Ok(()),
            Self::Size(bytes) => {
                let unit = (bytes.trailing_zeros() / 10).min(4) as usize;
                let unit = if *bytes == 0 { 0 } else { unit };
                write!(f, "{}{}", bytes >> (10 * unit), ["", "KiB", "MiB", "GiB", "TiB"][unit])
            }
            Self::Count(count) => write!(f, "{count}"),
            Self::Switch(on) => f.write_str(if *on { "on" } else { "off" }),
            Self::Text(text) => f.write_str(text),
            Self::List(list) => f.write_str(&list.join(",")),
        }
    }
}

/// Reads `65536`, `64k`, `64KB` or `64 KiB`, in any letter case. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}

fn list(text: &str) -> Option<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    for name in text.split(|c: char| c == ',' || c.is_whitespace()) {
        if !name.is_empty() && !names.iter().any(|seen| seen == name) {
            names.push(name.to_owned());
        }
    }
    (!names.is_empty()).then_some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_spelling() {
        for text in ["65536", "64k", "64K", "64KiB", "64 kb", " 65536B\r"] {
            assert_eq!(parse_size(text), Some(65536), "{text}");
        }
        for text in ["", "k", "-1", "1.5M", "65,536", "64x", "99999999999T"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn printed_sizes_read_back() {
        for bytes in [0, 1, 1024, 1025, 3 << 20, 1 << 55, usize::MAX] {
            assert_eq!(parse_size(&Value::Size(bytes).to_string()), Some(bytes));
        }
    }
}
