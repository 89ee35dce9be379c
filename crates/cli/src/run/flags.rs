//! The flags of `mpiexec`: Ferry's own, Open MPI's and Hydra's. Each takes one dash or two.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Count,
    PerHost,
    Hosts,
    HostFile,
    MapBy,
    BindTo,
    ReportBindings,
    Directory,
    Export,
    Env,
    GlobalEnv,
    Set,
    Strict,
    Debugger,
    Report,
    Input,
    NoRedirect,
    Label,
    Tag,
    Timeout,
    Help,
    Version,
    /// Asks for what Ferry does anyway.
    Granted,
    /// Means nothing to Ferry, and takes this many values.
    Ignored(usize),
}

pub struct Flag {
    pub names: &'static [&'static str],
    pub value: &'static str,
    pub action: Action,
    pub help: &'static str,
}

const fn flag(
    names: &'static [&'static str],
    value: &'static str,
    action: Action,
    help: &'static str,
) -> Flag {
    Flag { names, value, action, help }
}

pub const ARGUMENTS: &str = "[FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...";

const IGNORED: &str = "ignored, with a warning";

#[rustfmt::skip]
pub const ALL: &[Flag] = &[
    flag(&["-n", "-np", "-c"], "COUNT", Action::Count, "how many ranks; by default one a slot, or one a core"),
    flag(&["-ppn", "-N", "-npernode", "-perhost"], "COUNT", Action::PerHost, "how many ranks on each host"),
    flag(&["--host", "-hosts", "-H"], "LIST", Action::Hosts, "the hosts, with their slots: a:2,b"),
    flag(&["--hostfile", "-machinefile", "-f"], "FILE", Action::HostFile, "the hosts, one a line: a:2, or a slots=2"),
    flag(&["--map-by"], "RULE", Action::MapBy, "slot, node or ppr:COUNT:node; add :PE=COUNT for that many cores a rank"),
    flag(&["--bind-to"], "UNIT", Action::BindTo, "none, hwthread, core, l3cache, numa or socket; by default a share of the cores"),
    flag(&["--report-bindings"], "", Action::ReportBindings, "say which CPUs each rank has"),
    flag(&["-wdir", "-wd"], "FOLDER", Action::Directory, "the ranks' working directory"),
    flag(&["-x"], "NAME[=VALUE]", Action::Export, "set a variable, or pass it on"),
    flag(&["-env"], "NAME VALUE", Action::Env, "set a variable for this program"),
    flag(&["-genv"], "NAME VALUE", Action::GlobalEnv, "set a variable for every program"),
    flag(&["--set"], "NAME=VALUE", Action::Set, "change a setting"),
    flag(&["--strict"], "", Action::Strict, "buffer nothing, check collectives, and list what is left at the end"),
    flag(&["--gdb"], "RANK", Action::Debugger, "run this rank under gdb, which reads the terminal"),
    flag(&["--report"], "[FILE]", Action::Report, "report on the traffic at the end: a table, FILE.json or FILE.html"),
    flag(&["--no-redirect"], "", Action::NoRedirect, "let the program load the MPI library that it was linked to"),
    flag(&["--stdin"], "RANK", Action::Input, "the rank that reads standard input, or none; by default 0"),
    flag(&["-l", "-prepend-rank"], "", Action::Label, "start each line of output with [RANK]"),
    flag(&["--tag-output"], "", Action::Tag, "start each line of output with [1,RANK]<stdout>:"),
    flag(&["--timeout"], "SECONDS", Action::Timeout, "end the job after this long, with status 124"),
    flag(&["--help", "-h"], "", Action::Help, "show this"),
    flag(&["--version", "-V"], "", Action::Version, "show Ferry's version"),
    flag(&["--oversubscribe", "--allow-run-as-root", "--use-hwthread-cpus", "-genvall", "-envall", "--quiet", "-q"],
         "", Action::Granted, "accepted; Ferry needs no such permission"),
    flag(&["--mca", "--gmca", "--omca", "--prtemca", "--pmixmca"], "NAME VALUE", Action::Ignored(2), IGNORED),
    flag(&["-launcher", "-launcher-exec", "-bootstrap", "-bootstrap-exec", "-rmk", "-iface", "-membind", "-genvlist",
           "-envlist", "--prefix", "--rank-by", "--display", "--tune"], "VALUE", Action::Ignored(1), IGNORED),
    flag(&["--display-map", "--display-allocation", "--nooversubscribe", "--hetero-nodes", "-print-all-exitcodes",
           "-print-rank-map", "-disable-auto-cleanup", "--verbose", "-v"], "", Action::Ignored(0), IGNORED),
];

pub fn find(name: &str) -> Option<Action> {
    ALL.iter().find(|flag| flag.names.iter().any(|known| bare(known) == bare(name))).map(|flag| flag.action)
}

pub fn nearest(name: &str) -> &'static str {
    let names = ALL.iter().flat_map(|flag| flag.names.iter().copied());
    names.min_by_key(|known| strsim::damerau_levenshtein(bare(known), bare(name))).unwrap_or("--help")
}

pub fn help() -> String {
    let mut text = format!("Usage: mpiexec {ARGUMENTS}\n");
    for flag in ALL {
        let names = format!("{} {}", flag.names.join(", "), flag.value);
        let gap = if names.len() > 30 { format!("\n{:32}", "") } else { String::new() };
        text += &format!("\n  {names:30}{gap} {}", flag.help);
    }
    text
}

fn bare(name: &str) -> &str {
    name.trim_start_matches('-')
}

#[cfg(test)]
mod tests {
    #[test]
    fn manual_names_every_flag() {
        let manual = include_str!("../../../../docs/launcher.md");
        for name in super::ALL.iter().flat_map(|flag| flag.names) {
            assert!(manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name} ")), "{name}");
        }
    }
}
