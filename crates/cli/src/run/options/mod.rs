//! The command line of `mpiexec`, read into what it asks for.

pub mod flags;
mod mapping;
mod words;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_settings::table;

use self::flags::Action;
use self::mapping::Mapping;
use self::words::{Words, split_assignment};
use super::hosts::{self, Host, count};
use super::output::{Pattern, Style};
use super::rankfile;
use crate::control::{Program, RankOptions, Readers};
use crate::{VERSION, ranges};

pub enum Request {
    Run(Box<Options>),
    Show(String),
}

#[derive(Default)]
pub struct Options {
    /// The parts between colons.
    pub parts: Vec<Part>,
    pub mapping: Mapping,
    pub default_hosts: Vec<Host>,
    pub universe_size: Option<u32>,
    pub ranks: RankOptions,
    pub style: Style,
    pub shows_map: bool,
    pub shows_allocation: bool,
    pub environment: Vec<(OsString, OsString)>,
    pub unset: Vec<OsString>,
    /// Other hosts get only the variables that flags name, and Ferry's.
    pub withholds_environment: bool,
    /// From `--set`, as variables.
    pub settings: Vec<(OsString, OsString)>,
    /// What `-launcher` names.
    pub launcher: Option<String>,
    pub timeout: Option<Duration>,
    /// Flags that mean nothing to Ferry.
    pub ignored: Vec<String>,
    ssh: Option<OsString>,
    config_file: Option<PathBuf>,
    in_config_file: bool,
    /// The text to show in place of running a job.
    shown: Option<String>,
}

#[derive(Default)]
pub struct Part {
    pub count: Option<usize>,
    /// The counts that will do, in order. Empty unless `-soft` gives them.
    pub soft: Vec<usize>,
    pub hosts: Vec<Host>,
    pub host_file: Vec<Host>,
    pub program: Program,
}

pub fn parse(arguments: &[OsString]) -> Result<Request> {
    let mut options = Options::default();
    options.ranks.readers = Readers::Listed(vec![0]);
    if let Some(seconds) = env::var_os("MPIEXEC_TIMEOUT").filter(|seconds| !seconds.is_empty()) {
        options.timeout = timeout(&seconds.to_string_lossy()).context("MPIEXEC_TIMEOUT")?;
    }
    for words in arguments.split(|argument| argument == ":") {
        let mut part = Part::default();
        options.read(words, &mut part)?;
        if let Some(text) = options.shown {
            return Ok(Request::Show(text));
        }
        if let Some(path) = options.config_file.take() {
            ensure!(part.program.arguments.is_empty(), "with -configfile, the programs go in the file");
            options.read_config(&path, part).with_context(|| path.display().to_string())?;
        } else {
            ensure!(
                !part.program.arguments.is_empty(),
                "no program to run. For example: mpiexec -n 4 ./program"
            );
            options.parts.push(part);
        }
    }
    options.settle()?;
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

    /// Whether the command line asks for ssh or its like, whatever the scheduler offers.
    pub fn insists_on_ssh(&self) -> bool {
        matches!(self.launcher.as_deref(), Some("ssh" | "rsh"))
    }

    /// Reads the flags of one part, and its program if it has one.
    fn read(&mut self, rest: &[OsString], part: &mut Part) -> Result<()> {
        let mut words = Words { rest, attached: None };
        while let Some(name) = words.flag().filter(|_| self.shown.is_none()) {
            self.apply(&name, flags::action(&name)?, &mut words, part).with_context(|| name.clone())?;
            ensure!(words.attached.is_none(), "{name} takes no value");
        }
        part.program.arguments = words.rest.to_vec();
        Ok(())
    }

    /// Flags with no program after them, as in `part`, go with the next line's.
    fn read_config(&mut self, path: &Path, mut part: Part) -> Result<()> {
        let before = self.parts.len();
        self.in_config_file = true;
        for (number, words) in words::read_config(path)? {
            self.read(&words, &mut part).with_context(|| format!("line {number}"))?;
            ensure!(
                self.config_file.is_none() && self.shown.is_none(),
                "line {number}: that flag belongs on the command line"
            );
            if !part.program.arguments.is_empty() {
                self.parts.push(std::mem::take(&mut part));
            }
        }
        ensure!(
            self.parts.len() > before && part.count.is_none(),
            "a program is missing. Write lines such as -n 4 ./program"
        );
        Ok(())
    }

    /// Combines the flags that bear on each other.
    fn settle(&mut self) -> Result<()> {
        // After `-launcher slurm`, the command is the scheduler's.
        let ssh = self.ssh.take().filter(|_| self.launcher.is_none() || self.insists_on_ssh());
        let ssh = ssh.or(self.launcher.clone().filter(|name| name == "rsh").map(Into::into));
        self.settings.splice(..0, ssh.map(|ssh| (table::SSH.variable(None).into(), ssh)));
        let outranked: Vec<_> = self.outranked_by_set().collect();
        let programs = self.parts.iter_mut().map(|part| &mut part.program.environment);
        for environment in programs.chain([&mut self.environment]) {
            environment.retain(|(name, _)| !outranked.contains(name));
        }
        if let Some(rank) = self.ranks.debugged_rank {
            self.ranks.readers = Readers::Listed(vec![rank]);
        }
        self.ranks.merges_streams = self.style.merges_streams;
        self.settle_binding()
    }

    fn apply(&mut self, name: &str, action: Action, words: &mut Words, part: &mut Part) -> Result<()> {
        match action {
            Action::Count => part.count = Some(count(&words.text()?)?),
            Action::Soft => part.soft = mapping::soft_counts(&words.text()?)?,
            Action::PerHost => self.mapping.per_host = Some(count(&words.text()?)?),
            Action::Hosts => part.hosts.extend(hosts::parse_list(&words.text()?)?),
            Action::HostRanges => part.hosts.extend(
                hosts::expand_names(&words.text()?)?.into_iter().map(|name| Host { name, slots: None }),
            ),
            Action::HostFile => part.host_file.extend(hosts::read_file(Path::new(words.value()?))?),
            Action::DefaultHostFile => self.default_hosts = hosts::read_file(Path::new(words.value()?))?,
            Action::RankFile => self.mapping.rank_file = rankfile::read(Path::new(words.value()?))?,
            Action::ConfigFile => self.config_file = Some(words.value()?.into()),
            Action::MapBy => self.map_by(&words.text()?)?,
            Action::RankBy => match words.text()?.to_ascii_lowercase().as_str() {
                "node" => self.mapping.numbers_by_host = true,
                "slot" | "core" | "hwthread" | "fill" if !self.mapping.cyclic => {}
                rule => self.ignore(&format!("{name} {rule}")),
            },
            Action::BindTo => self.bind_to(&words.text()?.to_ascii_lowercase())?,
            Action::CpuSet => self.ranks.cpus.within = Some(mapping::cores(&words.text()?)?),
            Action::SlotList => self.ranks.cpus.within = Some(rankfile::parse_slots(&words.text()?)?),
            Action::CountThreads => self.ranks.cpus.counts_threads = true,
            Action::NoLocal => self.mapping.avoids_this_host = true,
            Action::Oversubscribe(is_allowed) => self.oversubscribe(is_allowed),
            Action::ReportBindings => self.ranks.report_bindings = true,
            Action::Display => {
                words.text()?.to_ascii_lowercase().split(',').for_each(|what| self.display(name, what))
            }
            Action::Universe => {
                self.universe_size = match words.text()?.to_ascii_lowercase().as_str() {
                    "system" | "infinite" => None,
                    size => Some(count(size)? as u32),
                }
            }
            Action::Directory => part.program.directory = Some(std::path::absolute(words.value()?)?),
            Action::Path => {
                for folder in env::split_paths(words.value()?).filter(|folder| folder != Path::new("")) {
                    part.program.search.push(std::path::absolute(folder)?.into());
                }
            }
            Action::Export => match split_assignment(words.value()?)? {
                (name, Some(value)) => self.scope(part).push((name.into(), value.into())),
                (name, None) => self.scope(part).extend(variables_named(name)),
            },
            Action::ExportList => self
                .environment
                .extend(words.text()?.split(',').flat_map(|name| variables_named(name.as_ref()))),
            Action::ExportNone => self.withholds_environment = true,
            Action::Unset => {
                let name = words.value()?;
                self.unset.extend(variables_named(name).map(|(name, _)| name).chain([name.into()]));
            }
            Action::Env => part.program.environment.push(words.assignment()?),
            Action::GlobalEnv => self.environment.push(words.assignment()?),
            Action::Set => {
                let (name, value) = split_assignment(words.value()?)?;
                let value = value.context("write NAME=VALUE, such as eager_limit=64k")?;
                self.settings.push((table::variable_for(&name.to_string_lossy()).into(), value.into()));
            }
            Action::Mca => match (words.text()?.as_str(), words.text()?) {
                // Open MPI takes the first of a list such as `ssh : rsh` that it finds.
                ("plm_rsh_agent" | "plm_ssh_agent", commands) => {
                    self.ssh = commands.split(':').next().map(Into::into)
                }
                _ => self.ignore(name),
            },
            Action::Launcher => {
                let kind = words.text()?.to_ascii_lowercase();
                let is_chosen_anyway =
                    ["fork", "slurm", "srun", "pbs", "pbsdsh", "lsf", "blaunch", "sge", "qrsh"]
                        .contains(&&*kind);
                self.launcher = Some(kind.clone());
                if !is_chosen_anyway && !self.insists_on_ssh() {
                    self.ignore(&format!("{name} {kind}"));
                }
            }
            Action::LauncherCommand => self.ssh = Some(shlex::try_quote(&words.text()?)?.into_owned().into()),
            Action::Strict => self.settings.push((table::STRICT.variable(None).into(), "on".into())),
            Action::FaultTolerance => {
                let switch = match words.text()?.to_ascii_lowercase().as_str() {
                    "ulfm" | "mpi" | "yes" | "true" | "1" => "on",
                    "no" | "false" | "0" => "off",
                    other => bail!("--with-ft takes ulfm or no, not {other:?}"),
                };
                self.settings.push((table::FAULT_TOLERANCE.variable(None).into(), switch.into()));
            }
            Action::NoCleanup => {
                self.settings.push((table::FAULT_TOLERANCE.variable(None).into(), "on".into()))
            }
            Action::Debugger => {
                let rank = words.text()?;
                self.ranks.debugged_rank =
                    Some(rank.parse().ok().with_context(|| format!("{rank:?} is not a rank"))?);
            }
            Action::Report => self.settings.push((table::REPORT.variable(None).into(), words.report()?)),
            Action::Trace => self.settings.push((table::TRACE.variable(None).into(), words.trace()?)),
            Action::Input => self.ranks.readers = readers(&words.text()?)?,
            Action::InputOrPreload => match readers(&words.text()?) {
                Ok(readers) => self.ranks.readers = readers,
                Err(_) => bail!("with no ranks after it, this is --preload-binary. {}", flags::NO_COPYING),
            },
            Action::NoRedirect => self.settings.push((table::REDIRECT.variable(None).into(), "off".into())),
            Action::Output => self.style.read_directives(words.value()?)?,
            Action::OutputFile => self.style.write_beside(words.value()?.as_bytes())?,
            Action::OutputFolder => self.style.write_under(words.value()?.as_bytes())?,
            Action::FilePattern(stream) => self.style.redirect(stream, Pattern::parse(words.value()?)?),
            Action::PrefixPattern => self.style.prefix = Pattern::parse(words.value()?)?,
            Action::Timeout => self.timeout = timeout(&words.text()?)?,
            Action::Help => self.shown = Some(flags::help()),
            Action::Version => self.shown = Some(VERSION.into()),
            Action::Short(action, value) => {
                let value =
                    if value.contains('%') { value.replace('%', &words.text()?) } else { value.into() };
                self.apply(name, *action, &mut Words { rest: &[value.into()], attached: None }, part)?;
            }
            Action::Granted(values) => (0..values).try_for_each(|_| words.value().map(drop))?,
            Action::Ignored(values) => {
                self.ignore(name);
                self.apply(name, Action::Granted(values), words, part)?;
            }
            Action::Refused => unreachable!("looking it up has failed"),
        }
        Ok(())
    }

    /// Where `-x` puts a variable: before the first program it is for all of them.
    fn scope<'a>(&'a mut self, part: &'a mut Part) -> &'a mut Vec<(OsString, OsString)> {
        if self.parts.is_empty() && !self.in_config_file {
            &mut self.environment
        } else {
            &mut part.program.environment
        }
    }

    fn display(&mut self, name: &str, what: &str) {
        match what {
            "allocation" | "alloc" => self.shows_allocation = true,
            "map" | "map-devel" => self.shows_map = true,
            "bindings" | "bind" => self.ranks.report_bindings = true,
            _ => self.ignore(&format!("{name} {what}")),
        }
    }

    fn ignore(&mut self, flag: &str) {
        if !self.ignored.iter().any(|known| known == flag) {
            self.ignored.push(flag.into());
        }
    }
}

/// The launcher's variable of this name, or with `NAME*` all that start so.
fn variables_named(name: &OsStr) -> impl Iterator<Item = (OsString, OsString)> {
    let start = name.as_bytes().strip_suffix(b"*");
    env::vars_os()
        .filter(move |(own, _)| start.map_or(own == name, |start| own.as_bytes().starts_with(start)))
}

fn readers(text: &str) -> Result<Readers> {
    Ok(match text.to_ascii_lowercase().as_str() {
        "none" => Readers::None,
        "all" => Readers::All,
        list => {
            let ranks = ranges::parse(list).context("write all, none or ranks")?;
            Readers::Listed(ranks.into_iter().map(|rank| rank as u32).collect())
        }
    })
}

fn timeout(text: &str) -> Result<Option<Duration>> {
    let seconds: u32 =
        text.parse().ok().with_context(|| format!("{text:?} is not a whole number of seconds"))?;
    Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
}

#[cfg(test)]
pub fn of_line(line: &str) -> Result<Options> {
    let Request::Run(options) = parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())? else {
        panic!()
    };
    Ok(*options)
}

#[cfg(test)]
mod tests {
    use ferry_transport::Level;

    use super::*;
    use crate::control::Binding;

    #[test]
    fn both_dialects_mean_the_same() {
        for line in [
            "--np 4 -N 2 --host a,b -x A=1 --map-by slot:PE=2 --mca btl self,tcp --oversubscribe ./x -n 9",
            "-n=4 -ppn 2 -hosts a,b -genv A 1 -bind-to core:2 -launcher ssh -iface ib0 -- ./x -n 9",
            "-c 4 --map-by ppr:2:node:pe=2 --bind-to core -H a -H b -genv A=1 -v ./x -n 9",
            "-np 4 --ppr 2:node --cpus-per-proc 2 --bind-to-core -hosts-group n[1-2] --set-env A=1 -d ./x -n 9",
        ] {
            let options = of_line(line).unwrap();
            let [part] = &options.parts[..] else { panic!() };
            assert_eq!((part.count, options.mapping.per_host, part.hosts.len()), (Some(4), Some(2), 2));
            assert_eq!(options.ranks.cpus.binding, Binding::Each(2, Level::Core));
            assert_eq!(options.environment, [("A".into(), "1".into())]);
            assert_eq!(part.program.arguments, ["./x", "-n", "9"]);
            assert_eq!(options.ignored.len(), 1);
        }
    }

    #[test]
    fn mistakes_name_the_flag() {
        for (line, expected) in [
            ("--hostfle h x", "Did you mean --hostfile?"),
            ("--frobnicate x", "unknown flag --frobnicate. --help"),
            ("-xy x", "unknown flag -xy. --help"),
            ("--xterm 0 x", "--xterm is not supported: --gdb"),
            ("-s x", "--preload-binary"),
            ("-n", "-n: a value must follow"),
            ("-n 0 x", "-n: \"0\" is not a number"),
            ("-n 99999999999 x", "from 1 to"),
            ("-n 2", "no program"),
            ("x :", "no program"),
            ("--bind-to rack x", "--bind-to"),
            ("--bind-to cpu-list:ordered x", "--cpu-list"),
            ("--map-by rankfile x", "file=FILE"),
            ("--cpu-set 3-1 x", "such as 0-3,8"),
            ("-soft 1:2:0 x", "FIRST:LAST:STEP"),
            ("--output xml x", "\"xml\" is not supported"),
            ("-outfile-pattern a%z x", "%z"),
            ("--set eager_limit x", "NAME=VALUE"),
            ("-l=1 x", "takes no value"),
        ] {
            let error = format!("{:#}", of_line(line).err().unwrap());
            assert!(error.contains(expected), "{error}");
        }
    }
}
