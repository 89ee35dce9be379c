//! Where values come from: the environment and TOML files.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use crate::table::{self, Setting};
use crate::transport::Transport;
use crate::value::Value;

const LARGEST_FILE: u64 = 256 << 10;
/// How many of a source's ignored names get a warning each. One more warning counts the rest.
const MOST_WARNINGS: usize = 5;
/// How many characters of a name are read. Every setting's is shorter.
const LONGEST_NAME: usize = 100;

/// Variables that start with `FERRY_` and are no settings. So is all that starts with `FERRY_JOB_`.
const NOT_SETTINGS: [&str; 5] =
    ["FERRY_RANK", "FERRY_SIZE", "FERRY_LOCAL_RANK", "FERRY_LOCAL_SIZE", "FERRY_SETTINGS_FILE"];

/// Where a value was set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    Environment {
        variable: String,
    },
    File {
        path: PathBuf,
        line: usize,
        key: String,
    },
    /// A file that `mpiexec` read on another host.
    Forwarded {
        key: String,
    },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the default"),
            Self::Environment { variable } => f.write_str(variable),
            Self::File { path, line, key } => write!(f, "{key} ({}, line {line})", path.display()),
            Self::Forwarded { key } => write!(f, "{key} (in a settings file of mpiexec's)"),
        }
    }
}

/// A message for the user that names the setting and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub setting: &'static Setting,
    pub transport: Option<Transport>,
    pub value: Value,
    pub origin: Origin,
}

/// What one source says.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub assignments: Vec<Assignment>,
    warnings: Vec<String>,
    /// How many names were ignored, with or without a warning.
    ignored: usize,
}

impl Layer {
    pub fn from_environment(variables: &[(String, String)]) -> Result<Self, Error> {
        let mut layer = Self::default();
        for (variable, text) in variables {
            let is_setting = variable.starts_with("FERRY_")
                && !variable.starts_with("FERRY_JOB_")
                && !NOT_SETTINGS.contains(&variable.as_str());
            if is_setting {
                layer.assign(variable, text, Origin::Environment { variable: variable.clone() })?;
            }
        }
        Ok(layer)
    }

    /// The values that `mpiexec` has passed on from its files.
    pub fn from_launcher(variables: &[(String, String)]) -> Result<Self, Error> {
        let mut layer = Self::default();
        for (setting, transport) in table::every_name() {
            let (wanted, key) = (setting.forwarded_variable(transport), setting.key(transport));
            if let Some((_, text)) = variables.iter().find(|(variable, _)| *variable == wanted) {
                layer.assign(&key, text, Origin::Forwarded { key: key.clone() })?;
            }
        }
        Ok(layer)
    }

    /// For the usual places, where no file, or a home directory that is not ours, is normal.
    pub fn from_file_if_present(path: &Path) -> Result<Self, Error> {
        if path.exists() { Self::from_file(path) } else { Ok(Self::default()) }
    }

    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let text = read(path)
            .map_err(|error| Error(format!("cannot read the settings in {}: {error}", path.display())))?;
        let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let file = Text { path, text: &text, line_ends };
        let table = DeTable::parse(&text).map_err(|error| {
            Error(format!(
                "{}, line {}: {}. Write each setting as TOML, such as eager_limit = \"64k\"",
                path.display(),
                file.line_of(error.span().map_or(0, |span| span.start)),
                error.message().trim_end(),
            ))
        })?;
        let mut layer = Self::default();
        layer.assign_table(table.get_ref(), "", &file)?;
        Ok(layer)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let more = self.ignored - self.warnings.len();
        self.warnings.iter().cloned().chain((more > 0).then(|| format!("{more} more names are ignored too")))
    }

    fn assign_table(&mut self, table: &DeTable, prefix: &str, file: &Text) -> Result<(), Error> {
        for (name, value) in table {
            let key: String =
                prefix.chars().chain(name.get_ref().escape_debug()).take(LONGEST_NAME).collect();
            if let DeValue::Table(inner) = value.get_ref() {
                self.assign_table(inner, &format!("{key}."), file)?;
                continue;
            }
            let origin = Origin::File {
                path: file.path.into(),
                line: file.line_of(name.span().start),
                key: key.clone(),
            };
            let written = plain_text(value.get_ref()).unwrap_or_else(|| file.text[value.span()].to_owned());
            self.assign(&key, &written, origin)?;
        }
        Ok(())
    }

    fn ignore(&mut self, warning: impl FnOnce() -> String) {
        self.ignored += 1;
        self.warnings.extend((self.ignored <= MOST_WARNINGS).then(warning));
    }

    fn assign(&mut self, name: &str, text: &str, origin: Origin) -> Result<(), Error> {
        let Some((setting, transport)) = table::find(name) else {
            self.ignore(|| unknown(name, &origin));
            return Ok(());
        };
        let Some(value) = setting.kind.parse(text) else {
            return Err(Error(format!("{origin} is {text:?}, but must be {}", setting.kind.describe())));
        };
        if value == Value::Unset {
            return Ok(());
        }
        if let Some(transport) = transport.filter(|transport| !setting.acts_on().contains(transport)) {
            self.ignore(|| format!("{origin} is ignored: {transport} has no use for {}", setting.name));
            return Ok(());
        }
        if let Some(other) = self.get(setting, transport).filter(|other| other.value != value) {
            return Err(Error(format!("{origin} and {} are the same setting: remove one", other.origin)));
        }
        self.assignments.push(Assignment { setting, transport, value, origin });
        Ok(())
    }

    pub fn get(&self, setting: &Setting, transport: Option<Transport>) -> Option<&Assignment> {
        self.assignments.iter().find(|set| set.setting.name == setting.name && set.transport == transport)
    }
}

/// A settings file's content.
struct Text<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Text<'_> {
    fn line_of(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|&end| end < offset)
    }
}

/// Refuses pipes and devices: every rank reads the file again, and opening one may block.
fn read(path: &Path) -> io::Result<String> {
    if !fs::metadata(path)?.is_file()
        && path.canonicalize().ok().is_none_or(|real| real != Path::new("/dev/null"))
    {
        return Err(io::Error::other("it must be a regular file, not a directory, a pipe or a device"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("a settings file may hold at most {} KiB", LARGEST_FILE >> 10)));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// A TOML value as the environment would hold it.
fn plain_text(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            Some(i128::from_str_radix(number.as_str(), number.radix()).ok()?.to_string())
        }
        DeValue::Array(items) => {
            let items: Option<Vec<_>> = items.iter().map(|item| plain_text(item.get_ref())).collect();
            Some(items?.join(","))
        }
        _ => None,
    }
}

fn unknown(name: &str, origin: &Origin) -> String {
    let key = table::normalise(name);
    let nearest = table::every_name()
        .min_by_key(|(setting, transport)| {
            let candidate = setting.key(*transport);
            // A name cut short, such as `eager`, is nearer to `eager_limit` than to any short name.
            (!setting.name.contains(&key), strsim::damerau_levenshtein(&key, &candidate))
        })
        .map(|(setting, transport)| match origin {
            Origin::File { .. } => setting.key(transport),
            _ => setting.variable(transport),
        });
    format!("{origin} is not a setting, and is ignored. The nearest is {}", nearest.unwrap_or_default())
}
