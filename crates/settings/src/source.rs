//! Where values come from: the environment and TOML files.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use toml::de::{DeTable, DeValue};

use crate::table::{self, Setting};
use crate::{Error, Transport, Value};

/// Variables that start with `FERRY_` and are no settings. So is all that starts with `FERRY_JOB_`.
const NOT_SETTINGS: [&str; 5] =
    ["FERRY_RANK", "FERRY_SIZE", "FERRY_LOCAL_RANK", "FERRY_LOCAL_SIZE", "FERRY_SETTINGS_FILE"];

/// Where a value was set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    Environment { variable: String },
    File { path: PathBuf, line: usize, key: String },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the default"),
            Self::Environment { variable } => f.write_str(variable),
            Self::File { path, line, key } => write!(f, "{key} ({}, line {line})", path.display()),
        }
    }
}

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
    pub warnings: Vec<String>,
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

    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Self::from_read(path, fs::read_to_string(path))
    }

    /// For the usual places, where no file, or a home directory that is not ours, is normal.
    pub fn from_file_if_present(path: &Path) -> Result<Self, Error> {
        match fs::read_to_string(path) {
            Err(_) if !path.exists() => Ok(Self::default()),
            text => Self::from_read(path, text),
        }
    }

    fn from_read(path: &Path, text: io::Result<String>) -> Result<Self, Error> {
        let text =
            text.map_err(|error| Error(format!("cannot read the settings in {}: {error}", path.display())))?;
        let table = DeTable::parse(&text).map_err(|error| {
            Error(format!(
                "{}, line {}: {}. Write each setting as TOML, such as eager_limit = \"64k\"",
                path.display(),
                line_of(&text, error.span().map_or(0, |span| span.start)),
                error.message().trim_end(),
            ))
        })?;
        let mut layer = Self::default();
        layer.assign_table(table.get_ref(), "", path, &text)?;
        Ok(layer)
    }

    fn assign_table(&mut self, table: &DeTable, prefix: &str, path: &Path, text: &str) -> Result<(), Error> {
        for (name, value) in table {
            let key = format!("{prefix}{}", name.get_ref());
            if let DeValue::Table(inner) = value.get_ref() {
                self.assign_table(inner, &format!("{key}."), path, text)?;
                continue;
            }
            let origin =
                Origin::File { path: path.into(), line: line_of(text, name.span().start), key: key.clone() };
            let written = plain_text(value.get_ref()).unwrap_or_else(|| text[value.span()].to_owned());
            self.assign(&key, &written, origin)?;
        }
        Ok(())
    }

    fn assign(&mut self, name: &str, text: &str, origin: Origin) -> Result<(), Error> {
        let Some((setting, transport)) = table::find(name) else {
            self.warnings.push(unknown(name, &origin));
            return Ok(());
        };
        let Some(value) = setting.kind.parse(text) else {
            return Err(Error(format!("{origin} is {text:?}, but must be {}", setting.kind.describe())));
        };
        if value == Value::Unset {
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

fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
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
