//! Ferry's settings. This crate is internal: the settings' names are public, its API is not.
//!
//! [`table`] declares each setting. [`Settings`] holds what the environment and the files say.

mod effect;
mod source;
pub mod table;
mod transport;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use source::Layer;
pub use source::{Error, Origin};
pub use table::Setting;
pub use transport::Transport;
pub use value::{Kind, Value, parse_size};

/// The launcher lists here, one a line, the warnings that it has printed, so that no rank repeats them.
pub const WARNED_VARIABLE: &str = "FERRY_JOB_WARNED";

/// Set where the values that `mpiexec` has passed on take the place of the user's file.
const FORWARDED_VARIABLE: &str = "FERRY_JOB_FORWARDED";

const SITE_FILE: &str = "/etc/ferry/settings.toml";

/// The value of every setting, already checked.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The strongest source first.
    layers: Vec<Layer>,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendezvous {
    Auto,
    Read,
    Write,
    Copy,
}

/// One transport's protocol settings. `rendezvous_prefix <= eager_limit <= segment_limit` always holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub eager_limit: usize,
    pub segment_limit: usize,
    pub rendezvous: Rendezvous,
    pub rendezvous_prefix: usize,
    pub write_threshold: usize,
    /// At least 1, and `usize::MAX` when not set.
    pub max_transfer: usize,
}

impl Settings {
    /// Reads this process's environment, the user's file and the site's.
    pub fn load() -> Result<Self, Error> {
        Self::from_sources(std::env::vars_os(), Some(Path::new(SITE_FILE)))
    }

    /// Like [`Settings::load`], as if the environment had these variables too.
    pub fn load_over(changes: &BTreeMap<String, String>) -> Result<Self, Error> {
        let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
        environment.extend(changes.iter().map(|(name, value)| (name.into(), value.into())));
        Self::load_with(environment)
    }

    /// What [`Settings::load`] would give in a process with this environment.
    pub fn load_with(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, Error> {
        Self::from_sources(environment, Some(Path::new(SITE_FILE)))
    }

    /// Reads only these variables, the user's file that they lead to, and this site file.
    pub fn from_sources(
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
        site_file: Option<&Path>,
    ) -> Result<Self, Error> {
        let environment: Vec<(OsString, OsString)> =
            environment.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let variable = |wanted: &str| {
            environment
                .iter()
                .find(|(name, value)| name == wanted && !value.is_empty())
                .map(|(_, value)| value)
        };
        let texts: Vec<(String, String)> = environment
            .iter()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FERRY_"))
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();

        let mut layers = vec![Layer::from_environment(&texts)?];
        let config = variable("XDG_CONFIG_HOME").map(PathBuf::from);
        if let Some(path) = variable("FERRY_SETTINGS_FILE") {
            layers.push(Layer::from_file(Path::new(path))?);
        } else if variable(FORWARDED_VARIABLE).is_some() {
            layers.push(Layer::from_launcher(&texts)?);
        } else if let Some(config) = config.or_else(|| Some(Path::new(variable("HOME")?).join(".config"))) {
            layers.push(Layer::from_file_if_present(&config.join("ferry/settings.toml"))?);
        }
        layers.extend(site_file.map(Layer::from_file_if_present).transpose()?);

        let warned = variable(WARNED_VARIABLE).map(|text| text.to_string_lossy()).unwrap_or_default();
        let mut warnings: Vec<_> = layers.iter().flat_map(Layer::warnings).collect();
        warnings.retain(|warning| !warned.contains(warning));
        let settings = Self { layers, warnings };
        settings.check_prefixes()?;
        Ok(settings)
    }

    /// Warnings of ignored names that the launcher has not yet reported. Print them on rank 0 only.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A setting's value as it was given, and where. In each source, a value for the transport wins.
    pub fn get(&self, setting: &Setting, transport: Option<Transport>) -> (Value, Origin) {
        let given =
            |layer: &'_ Layer| layer.get(setting, transport).or_else(|| layer.get(setting, None)).cloned();
        match self.layers.iter().find_map(given) {
            Some(assignment) => (assignment.value, assignment.origin),
            None => (setting.kind.parse(setting.default(transport)).unwrap_or(Value::Unset), Origin::Default),
        }
    }

    /// Like [`get`](Self::get), after each limit has yielded to the others.
    pub fn in_force(&self, setting: &Setting, transport: Option<Transport>) -> Value {
        let mut yielded = transport.map(|transport| self.limits(transport)).into_iter().flat_map(|limits| {
            [
                (&table::EAGER_LIMIT, limits.eager_limit),
                (&table::SEGMENT_LIMIT, limits.segment_limit),
                (&table::RENDEZVOUS_PREFIX, limits.rendezvous_prefix),
            ]
        });
        let limit = yielded.find(|(limit, _)| limit.name == setting.name);
        limit.map_or_else(|| self.get(setting, transport).0, |(_, size)| Value::Size(size))
    }

    /// The value of a setting of the whole job.
    pub fn value(&self, setting: &Setting) -> Value {
        self.get(setting, None).0
    }

    /// The changes to a process's environment that give it the values of this one's files. `None` removes a variable.
    ///
    /// Those values keep their precedence: any `FERRY_` variable, for one transport or for all, still outranks them.
    pub fn forwarded(&self) -> Vec<(String, Option<String>)> {
        let files = Self { layers: self.layers.iter().skip(1).cloned().collect(), warnings: Vec::new() };
        let values = table::every_name().map(|(setting, transport)| {
            let (value, origin) = files.get(setting, transport);
            let differs = transport.is_none() || origin != files.get(setting, None).1;
            (
                setting.forwarded_variable(transport),
                (origin != Origin::Default && differs).then(|| value.to_string()),
            )
        });
        values
            .chain([("FERRY_SETTINGS_FILE".into(), None), (FORWARDED_VARIABLE.into(), Some("1".into()))])
            .collect()
    }

    /// The transports that the user named, or `None` to let Ferry choose.
    pub fn transports(&self) -> Option<Vec<Transport>> {
        let value = self.value(&table::TRANSPORTS);
        let names = value.list()?;
        Some(
            Transport::ALL
                .into_iter()
                .filter(|transport| names.iter().any(|name| name == transport.name()))
                .collect(),
        )
    }

    /// The interfaces or devices that the user named, or `None` to let Ferry choose.
    pub fn rails(&self, transport: Transport) -> Option<Vec<String>> {
        self.get(&table::RAILS, Some(transport)).0.list().map(<[_]>::to_vec)
    }

    /// Zero under `--strict`, which makes every send wait for its receive.
    pub fn unexpected_budget(&self) -> usize {
        self.value(&table::UNEXPECTED_BUDGET).number().filter(|_| !self.is_strict()).unwrap_or_default()
    }

    pub fn is_strict(&self) -> bool {
        self.value(&table::STRICT).is_on()
    }

    /// The limits in force, after each has yielded to the others.
    pub fn limits(&self, transport: Transport) -> Limits {
        let get = |setting| self.get(setting, Some(transport));
        let size = |setting| get(setting).0.number().unwrap_or(usize::MAX);
        let segment_limit = match get(&table::SEGMENT_LIMIT).1 {
            Origin::Default => size(&table::SEGMENT_LIMIT).max(size(&table::EAGER_LIMIT)),
            _ => size(&table::SEGMENT_LIMIT),
        };
        let eager_limit = size(&table::EAGER_LIMIT).min(segment_limit);
        Limits {
            eager_limit,
            segment_limit,
            rendezvous: match get(&table::RENDEZVOUS).0.text() {
                Some("read") => Rendezvous::Read,
                Some("write") => Rendezvous::Write,
                Some("copy") => Rendezvous::Copy,
                _ => Rendezvous::Auto,
            },
            rendezvous_prefix: size(&table::RENDEZVOUS_PREFIX).min(eager_limit),
            write_threshold: size(&table::WRITE_THRESHOLD),
            max_transfer: size(&table::MAX_TRANSFER).max(1),
        }
    }

    /// A prefix given for all transports need fit only one: the job may never use the others.
    fn check_prefixes(&self) -> Result<(), Error> {
        let transports = self.transports().unwrap_or(Transport::ALL.into());
        let widest = transports.iter().copied().max_by_key(|&transport| self.limits(transport).eager_limit);
        let for_all = self.get(&table::RENDEZVOUS_PREFIX, None).1;
        for transport in transports {
            let (prefix, origin) = self.get(&table::RENDEZVOUS_PREFIX, Some(transport));
            let eager_limit = self.limits(transport).eager_limit;
            let must_fit = origin != Origin::Default && (origin != for_all || Some(transport) == widest);
            if must_fit && prefix.number() > Some(eager_limit) {
                return Err(Error(format!(
                    "{origin} is {prefix}, above the eager limit of {transport}, which is {}: lower it, or raise {}",
                    Value::Size(eager_limit),
                    table::EAGER_LIMIT.variable(None),
                )));
            }
        }
        Ok(())
    }
}
