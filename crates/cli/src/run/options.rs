//! The command line of `mpiexec`, read into what it asks for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_settings::{Value, table};
use ferry_transport::{Level, Topology};

use super::flags::{self, Action};
use super::hosts::{self, Host, count};
use super::output::Prefix;
use crate::VERSION;
use crate::control::{Binding, Program};

pub enum Request {
    Run(Box<Options>),
    Show(String),
}

#[derive(Default)]
pub struct Options {
    /// The parts between colons.
    pub parts: Vec<Part>,
    pub per_host: Option<usize>,
    /// One rank to each host in turn, rather than each host's slots at once.
    pub cyclic: bool,
    pub binding: Binding,
    pub report_bindings: bool,
    pub environment: Vec<(OsString, OsString)>,
    /// From `--set`, as variables.
    pub settings: Vec<(OsString, OsString)>,
    pub input_rank: Option<u32>,
    pub debugged_rank: Option<u32>,
    pub prefix: Prefix,
    pub timeout: Option<Duration>,
    /// Flags that mean nothing to Ferry.
    pub ignored: Vec<String>,
    cores_each: Option<usize>,
}

#[derive(Default)]
pub struct Part {
    pub count: Option<usize>,
    pub hosts: Vec<Host>,
    pub host_file: Vec<Host>,
    pub program: Program,
}

/// The arguments not yet read, and the value after a flag's `=`.
struct Words<'a> {
    rest: &'a [OsString],
    attached: Option<&'a OsStr>,
}

pub fn parse(arguments: &[OsString]) -> Result<Request> {
    let mut options = Options { input_rank: Some(0), ..Options::default() };
    if let Some(seconds) = std::env::var_os("MPIEXEC_TIMEOUT").filter(|seconds| !seconds.is_empty()) {
        options.timeout = timeout(&seconds.to_string_lossy()).context("MPIEXEC_TIMEOUT")?;
    }
    for rest in arguments.split(|argument| argument == ":") {
        let mut words = Words { rest, attached: None };
        let mut part = Part::default();
        while let Some(name) = words.flag() {
            let Some(action) = flags::find(&name) else {
                bail!(
                    "unknown flag {name}. The nearest is {}, and --help lists them all",
                    flags::nearest(&name)
                );
            };
            match action {
                Action::Help => return Ok(Request::Show(flags::help())),
                Action::Version => return Ok(Request::Show(VERSION.into())),
                Action::Ignored(_) if !options.ignored.contains(&name) => options.ignored.push(name.clone()),
                _ => {}
            }
            options.apply(action, &mut words, &mut part).with_context(|| name.clone())?;
            ensure!(words.attached.is_none(), "{name} takes no value");
        }
        ensure!(!words.rest.is_empty(), "no program to run. For example: mpiexec -n 4 ./program");
        part.program.arguments = words.rest.to_vec();
        options.parts.push(part);
    }
    let outranked: Vec<_> = options.outranked_by_set().collect();
    let programs = options.parts.iter_mut().map(|part| &mut part.program.environment);
    for environment in programs.chain([&mut options.environment]) {
        environment.retain(|(name, _)| !outranked.contains(name));
    }
    options.input_rank = options.debugged_rank.or(options.input_rank);
    options.binding = match (options.cores_each, options.binding) {
        (None, binding) | (_, binding @ Binding::None) => binding,
        (Some(count), Binding::Each(_, level)) => Binding::Each(count, level),
        (Some(count), _) => Binding::Each(count, Level::Core),
    };
    Ok(Request::Run(Box::new(options)))
}

impl Options {
    /// The variables that yield to `--set`. `--set eager_limit` outranks `FERRY_TCP_EAGER_LIMIT` too.
    pub fn outranked_by_set(&self) -> impl Iterator<Item = OsString> {
        let settings = self.settings.iter().filter_map(|(name, _)| table::find(&name.to_string_lossy()));
        settings.flat_map(|(setting, transport)| {
            let narrower =
                setting.transports().iter().filter(move |_| transport.is_none()).copied().map(Some);
            narrower.chain([transport]).map(|transport| setting.variable(transport).into())
        })
    }

    fn apply(&mut self, action: Action, words: &mut Words, part: &mut Part) -> Result<()> {
        match action {
            Action::Count => part.count = Some(count(&words.text()?)?),
            Action::PerHost => self.per_host = Some(count(&words.text()?)?),
            Action::Hosts => part.hosts.extend(hosts::parse_list(&words.text()?)?),
            Action::HostFile => part.host_file.extend(hosts::read_file(Path::new(words.value()?))?),
            Action::MapBy => self.map_by(&words.text()?.to_ascii_lowercase())?,
            Action::BindTo => self.binding = bind_to(&words.text()?.to_ascii_lowercase())?,
            Action::ReportBindings => self.report_bindings = true,
            Action::Directory => part.program.directory = Some(std::path::absolute(words.value()?)?),
            Action::Export => {
                let (name, value) = split_assignment(words.value()?)?;
                let value = value.map(OsString::from).or_else(|| std::env::var_os(name));
                let scope =
                    if self.parts.is_empty() { &mut self.environment } else { &mut part.program.environment };
                scope.extend(value.map(|value| (name.into(), value)));
            }
            Action::Env => part.program.environment.push(words.assignment()?),
            Action::GlobalEnv => self.environment.push(words.assignment()?),
            Action::Set => {
                let (name, value) = split_assignment(words.value()?)?;
                let value = value.context("write NAME=VALUE, such as eager_limit=64k")?;
                self.settings.push((table::variable_for(&name.to_string_lossy()).into(), value.into()));
            }
            Action::Strict => self.settings.push((table::STRICT.variable(None).into(), "on".into())),
            Action::Debugger => {
                let rank = words.text()?;
                self.debugged_rank =
                    Some(rank.parse().ok().with_context(|| format!("{rank:?} is not a rank"))?);
            }
            Action::Report => self.settings.push((table::REPORT.variable(None).into(), words.report()?)),
            Action::Input => {
                self.input_rank = match words.text()?.as_str() {
                    "none" => None,
                    rank => {
                        Some(rank.parse().ok().with_context(|| format!("{rank:?} is not a rank or none"))?)
                    }
                }
            }
            Action::NoRedirect => self.settings.push((table::REDIRECT.variable(None).into(), "off".into())),
            Action::Label => self.prefix = Prefix::Rank,
            Action::Tag => self.prefix = Prefix::Tag,
            Action::Timeout => self.timeout = timeout(&words.text()?)?,
            Action::Ignored(values) => (0..values).try_for_each(|_| words.value().map(drop))?,
            Action::Granted | Action::Help | Action::Version => {}
        }
        Ok(())
    }

    fn map_by(&mut self, rule: &str) -> Result<()> {
        let mut words = rule.split([':', ',']);
        match words.next().unwrap_or_default() {
            "node" => self.cyclic = true,
            "ppr" => {
                let each = count(words.next().unwrap_or_default())?;
                let units = match words.next().context("write ppr:COUNT:node or ppr:COUNT:socket")? {
                    "node" => 1,
                    unit => Topology::allowed().units(level(unit)?).len().max(1),
                };
                self.per_host = Some(each * units);
            }
            "" | "slot" => {}
            // Shares already spread a host's ranks evenly over its sockets and cores.
            unit => drop(level(unit).context("the rule is not slot, node or ppr")?),
        }
        for modifier in words {
            match modifier.split_once('=') {
                Some(("pe", cores)) => self.cores_each = Some(count(cores)?),
                None if ["oversubscribe", "nooversubscribe", "span", "hwtcpus", "corecpus"]
                    .contains(&modifier) => {}
                _ => bail!("Ferry does not know the modifier {modifier:?}"),
            }
        }
        Ok(())
    }
}

impl<'a> Words<'a> {
    /// The next flag's name, or `None` where the program starts.
    fn flag(&mut self) -> Option<String> {
        let (word, rest) = self.rest.split_first().filter(|(word, _)| word.as_bytes().starts_with(b"-"))?;
        self.rest = rest;
        let (name, attached) = split_assignment(word).ok().filter(|_| word != "--")?;
        self.attached = attached;
        Some(name.to_string_lossy().into())
    }

    fn value(&mut self) -> Result<&'a OsStr> {
        self.attached.take().or_else(|| Some(self.rest.split_off_first()?)).context("a value must follow")
    }

    fn text(&mut self) -> Result<String> {
        Ok(self.value()?.to_string_lossy().into())
    }

    /// The value of `--report`. Only its ending tells a file from the program.
    fn report(&mut self) -> Result<OsString> {
        let is_file =
            |word: &OsStr| matches!(table::REPORT.kind.parse(&word.to_string_lossy()), Some(Value::Text(_)));
        if self.attached.is_none()
            && !self.rest.first().is_some_and(|word| is_file(word) && !word.as_bytes().starts_with(b"-"))
        {
            return Ok("on".into());
        }
        let file = self.value()?;
        ensure!(is_file(file), "{file:?} does not end in .json or .html");
        // The ranks may work in another directory.
        Ok(std::path::absolute(file)?.into())
    }

    /// `NAME VALUE` or `NAME=VALUE`.
    fn assignment(&mut self) -> Result<(OsString, OsString)> {
        let (name, value) = split_assignment(self.value()?)?;
        Ok((name.into(), value.map_or_else(|| self.value(), Ok)?.into()))
    }
}

fn timeout(text: &str) -> Result<Option<Duration>> {
    let seconds: u32 =
        text.parse().ok().with_context(|| format!("{text:?} is not a whole number of seconds"))?;
    Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
}

fn split_assignment(word: &OsStr) -> Result<(&OsStr, Option<&OsStr>)> {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    Ok((halves.next().filter(|name| !name.is_empty()).context("the name is missing")?, halves.next()))
}

fn bind_to(rule: &str) -> Result<Binding> {
    let mut words = rule.split([':', ',']);
    let unit = words.next().unwrap_or_default();
    let mut each = 1;
    for modifier in words.filter(|word| !["overload-allowed", "no-overload", "if-supported"].contains(word)) {
        each = count(modifier)?;
    }
    if unit == "none" {
        return Ok(Binding::None);
    }
    Ok(match level(unit).context("the unit is not none")? {
        level @ (Level::Core | Level::Thread) => Binding::Each(each, level),
        level => Binding::Within(level),
    })
}

fn level(unit: &str) -> Result<Level> {
    Ok(match unit {
        "socket" | "package" => Level::Package,
        "numa" => Level::Numa,
        "l3cache" => Level::L3,
        "core" | "l1cache" | "l2cache" => Level::Core,
        "hwthread" => Level::Thread,
        _ => bail!("{unit:?} is not hwthread, core, l3cache, numa or socket"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(line: &str) -> Result<Options> {
        let Request::Run(options) = parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())? else {
            panic!()
        };
        Ok(*options)
    }

    #[test]
    fn both_dialects_mean_the_same() {
        for line in [
            "--np 4 -N 2 --host a,b -x A=1 --map-by slot:PE=2 --mca btl self,tcp --oversubscribe ./x -n 9",
            "-n=4 -ppn 2 -hosts a,b -genv A 1 -bind-to core:2 -launcher ssh -- ./x -n 9",
            "-c 4 --map-by ppr:2:node:pe=2 --bind-to core -H a -H b -genv A=1 -v ./x -n 9",
        ] {
            let options = options(line).unwrap();
            let [part] = &options.parts[..] else { panic!() };
            assert_eq!((part.count, options.per_host, part.hosts.len()), (Some(4), Some(2), 2));
            assert_eq!(options.binding, Binding::Each(2, Level::Core));
            assert_eq!(options.environment, [("A".into(), "1".into())]);
            assert_eq!(part.program.arguments, ["./x", "-n", "9"]);
            assert_eq!(options.ignored.len(), 1);
        }
    }

    #[test]
    fn mistakes_name_the_flag() {
        for (line, expected) in [
            ("--hostfle h x", "The nearest is --hostfile"),
            ("-n", "-n: a value must follow"),
            ("-n 0 x", "-n: \"0\" is not a number"),
            ("-n 99999999999 x", "from 1 to"),
            ("-n 2", "no program"),
            ("x :", "no program"),
            ("--bind-to rack x", "--bind-to"),
            ("--set eager_limit x", "NAME=VALUE"),
            ("-l=1 x", "takes no value"),
        ] {
            let error = format!("{:#}", options(line).err().unwrap());
            assert!(error.contains(expected), "{error}");
        }
    }
}
