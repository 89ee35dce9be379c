//! The flags of `mpiexec`: Ferry's own, Open MPI's and Hydra's. Each takes one dash or two.

use anyhow::{Result, bail};

use crate::control::Stream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Count,
    Soft,
    PerHost,
    Hosts,
    HostRanges,
    HostFile,
    DefaultHostFile,
    RankFile,
    ConfigFile,
    MapBy,
    RankBy,
    BindTo,
    CpuSet,
    SlotList,
    CountThreads,
    NoLocal,
    Oversubscribe(bool),
    ReportBindings,
    Display,
    Universe,
    Directory,
    Path,
    Export,
    ExportList,
    ExportNone,
    Unset,
    Env,
    GlobalEnv,
    Set,
    Mca,
    Launcher,
    LauncherCommand,
    Strict,
    FaultTolerance,
    NoCleanup,
    Debugger,
    Report,
    Trace,
    Input,
    /// `-s`, which is Intel's `--stdin` and Open MPI's `--preload-binary`.
    InputOrPreload,
    NoRedirect,
    Output,
    OutputFile,
    OutputFolder,
    FilePattern(Stream),
    PrefixPattern,
    Timeout,
    Help,
    Version,
    /// Short for another action with this value. `%` stands for the flag's own value.
    Short(&'static Action, &'static str),
    /// Asks for what Ferry does anyway, or concerns a part that Ferry lacks. It takes this many values.
    Granted(usize),
    /// Cannot change what a job computes, and gets a warning. It takes this many values.
    Ignored(usize),
    /// Would change the job in a way that Ferry cannot. The flag's help says what to do instead.
    Refused,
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

const GRANTED: &str = "accepted: Ferry does so anyway, or has no such part";
const IGNORED: &str = "ignored, with a warning";
pub const NO_COPYING: &str =
    "Ferry copies no files. Put them on a shared file system, or at the same path on every host";

#[rustfmt::skip]
const ALL: &[Flag] = { use Action::*; &[
    flag(&["-n", "-np", "-c"], "COUNT", Count, "how many ranks; by default one a slot, or one a core"),
    flag(&["-soft"], "COUNTS", Soft, "the largest of these counts that fits the slots: 1,2:16:2"),
    flag(&["-ppn", "-N", "-npernode", "-perhost", "-grr"], "COUNT", PerHost, "how many ranks on each host"),
    flag(&["--host", "-hosts", "-H"], "LIST", Hosts, "the hosts, with their slots: a:2,b"),
    flag(&["-hosts-group"], "RANGES", HostRanges, "the hosts, as Slurm writes them: n[01-16]"),
    flag(&["--hostfile", "-machinefile", "-machine", "-f"], "FILE", HostFile, "the hosts, one a line: a:2, or a slots=2"),
    flag(&["--default-hostfile"], "FILE", DefaultHostFile, "the hosts to use if no others are named or allocated"),
    flag(&["--rankfile", "-rf"], "FILE", RankFile, "each rank's host and cores: rank 0=a slot=0:0-3"),
    flag(&["-configfile", "--app"], "FILE", ConfigFile, "the programs with their flags, one a line"),
    flag(&["--map-by"], "RULE", MapBy, "slot, node, seq or ppr:COUNT:node; add :PE=COUNT for that many cores a rank"),
    flag(&["--rank-by"], "RULE", RankBy, "number the ranks by slot, or round the hosts by node"),
    flag(&["--bind-to"], "UNIT", BindTo, "none, hwthread, core, l3cache, numa, socket or user:CPUS; by default a share of the cores"),
    flag(&["--cpu-set", "--cpu-list"], "CORES", CpuSet, "use only these cores of each host: 0-3,8"),
    flag(&["--slot-list"], "SLOTS", SlotList, "the same, as a rank file writes them: 1:0-3"),
    flag(&["--use-hwthread-cpus"], "", CountThreads, "count hardware threads wherever cores would be counted"),
    flag(&["-nolocal", "-skip-launch-node"], "", NoLocal, "start no rank on this host"),
    flag(&["--nooversubscribe"], "", Oversubscribe(false), "fail if there are more ranks than slots"),
    flag(&["--oversubscribe"], "", Oversubscribe(true), "let pinned ranks share cores if there are too few"),
    flag(&["--report-bindings"], "", ReportBindings, "say which CPUs each rank has"),
    flag(&["--display"], "WHAT", Display, "allocation, map or bindings, with commas"),
    flag(&["-usize"], "COUNT", Universe, "the value of MPI_UNIVERSE_SIZE"),
    flag(&["-wdir", "-wd"], "FOLDER", Directory, "the ranks' working directory"),
    flag(&["-path"], "FOLDERS", Path, "where to look for the program before the PATH"),
    flag(&["-x", "--set-env"], "NAME[=VALUE]", Export, "set a variable, or pass it on; NAME* passes all that start so"),
    flag(&["-genvlist", "-envlist"], "NAMES", ExportList, "pass these variables on"),
    flag(&["-genvnone", "-envnone"], "", ExportNone, "pass other hosts only Ferry's variables and those that flags name"),
    flag(&["--unset-env"], "NAME", Unset, "remove a variable; NAME* removes all that start so"),
    flag(&["-env"], "NAME VALUE", Env, "set a variable for this program"),
    flag(&["-genv"], "NAME VALUE", GlobalEnv, "set a variable for every program"),
    flag(&["--set"], "NAME=VALUE", Set, "change a setting"),
    flag(&["-launcher", "-bootstrap"], "KIND", Launcher, "ssh or rsh, to use that even in a scheduler's allocation"),
    flag(&["-launcher-exec", "-bootstrap-exec"], "COMMAND", LauncherCommand, "the command to use in place of ssh"),
    flag(&["--with-ft"], "ulfm", FaultTolerance, "let the job outlive a rank that dies"),
    flag(&["-disable-auto-cleanup"], "", NoCleanup, "the same"),
    flag(&["--strict"], "", Strict, "buffer nothing, name mistakes, and list what is left at the end"),
    flag(&["--gdb"], "RANK", Debugger, "run this rank under gdb, which reads the terminal"),
    flag(&["--report"], "[FILE]", Report, "report on calls, waits and traffic: a table, FILE.json or FILE.html"),
    flag(&["--trace"], "FILE.json", Trace, "write a timeline of the calls and messages, for Perfetto"),
    flag(&["--no-redirect"], "", NoRedirect, "let the program load the MPI library that it was linked to"),
    flag(&["--stdin"], "RANKS", Input, "the ranks that read standard input, all or none; by default 0"),
    flag(&["-s"], "RANKS", InputOrPreload, "the same"),
    flag(&["--output"], "HOW", Output, "tag, rank, timestamp, merge, file=NAME or dir=FOLDER, with commas"),
    flag(&["--output-filename"], "NAME", OutputFile, "also write each rank's output to NAME.1.RANK.out and .err"),
    flag(&["--output-directory"], "FOLDER", OutputFolder, "also write each rank's output under FOLDER/1/rank.N"),
    flag(&["-outfile-pattern"], "PATTERN", FilePattern(Stream::Out), "write standard output to files: %r is the rank, %h the host"),
    flag(&["-errfile-pattern"], "PATTERN", FilePattern(Stream::Err), "the same for standard error"),
    flag(&["-prepend-pattern"], "PATTERN", PrefixPattern, "start each line of output with this"),
    flag(&["-l", "-prepend-rank"], "", Short(&Output, "rank"), "start each line of output with [RANK]"),
    flag(&["--tag-output"], "", Short(&Output, "tag"), "start each line of output with [1,RANK]<stdout>:"),
    flag(&["--timestamp-output", "-prepend-timestamp"], "", Short(&Output, "timestamp"), "start each line of output with the time"),
    flag(&["--merge-stderr-to-stdout"], "", Short(&Output, "merge"), "send standard error to standard output"),
    flag(&["--timeout"], "SECONDS", Timeout, "end the job after this long, with status 124"),
    flag(&["--help", "-h"], "", Help, "show this"),
    flag(&["--version", "-V", "-info"], "", Version, "show Ferry's version"),

    flag(&["--pernode"], "", Short(&PerHost, "1"), "-ppn 1"),
    flag(&["--npersocket"], "COUNT", Short(&MapBy, "ppr:%:socket"), "--map-by ppr:COUNT:socket"),
    flag(&["--ppr"], "COUNT:UNIT", Short(&MapBy, "ppr:%"), "--map-by ppr:COUNT:UNIT"),
    flag(&["--bynode", "-rr", "--loadbalance"], "", Short(&MapBy, "node"), "--map-by node"),
    flag(&["--byslot", "--bycore", "--bysocket"], "", Short(&MapBy, "slot"), "--map-by slot"),
    flag(&["--cpus-per-proc", "--cpus-per-rank"], "COUNT", Short(&MapBy, ":pe=%"), "--map-by :PE=COUNT"),
    flag(&["--bind-to-core"], "", Short(&BindTo, "core"), "--bind-to core"),
    flag(&["--bind-to-socket"], "", Short(&BindTo, "socket"), "--bind-to socket"),
    flag(&["--bind-to-none"], "", Short(&BindTo, "none"), "--bind-to none"),
    flag(&["--display-map", "--display-devel-map", "--display-diffable-map", "-print-rank-map"], "", Short(&Display, "map"), "--display map"),
    flag(&["--display-allocation", "--display-devel-allocation"], "", Short(&Display, "allocation"), "--display allocation"),

    flag(&["--allow-run-as-root", "-genvall", "-envall", "--quiet", "-q", "--noprefix", "--no-app-prefix", "--novm",
           "--hetero-nodes", "--disable-recovery", "--do-not-resolve", "--leave-session-attached", "--use-regexp",
           "--no-ready-msg", "-disable-x", "-disable-hostname-propagation", "-enable-hostname-propagation", "-pmi-port",
           "-ordered-output"], "", Granted(0), GRANTED),
    flag(&["-demux", "-topolib", "-localhost", "--tmpdir", "--personality", "--pmix-prefix", "--app-pmix-prefix"],
         "VALUE", Granted(1), GRANTED),
    flag(&["--mca", "--gmca", "--omca", "--prtemca", "--pmixmca", "--gpmixmca"], "NAME VALUE", Mca,
         "ignored, with a warning, except for plm_rsh_agent and plm_ssh_agent"),
    flag(&["-rmk", "-iface", "-membind", "--prefix", "--tune", "-am", "--cartofile", "-cf", "--max-vm-size",
           "--spawn-timeout", "-memory-alloc-kinds", "--gpu-support"], "VALUE", Ignored(1), IGNORED),
    flag(&["-print-all-exitcodes", "--verbose", "-v", "-silent-abort", "-prot", "-profile",
           "--show-progress", "--display-topo", "--output-proctable", "--get-stack-traces", "--report-state-on-timeout",
           "-d", "--debug-devel", "--debug-daemons", "--debug-daemons-file"], "", Ignored(0), IGNORED),

    flag(&["--preload-binary", "--preload-files", "-hybrid-hosts"], "", Refused, NO_COPYING),
    flag(&["--debug", "--debugger", "-tv", "--xterm", "-gdb-args", "--stop-on-exec", "--stop-in-init", "--stop-in-app"],
         "", Refused, "--gdb RANK runs a rank under gdb"),
    flag(&["-aps", "-mps", "-gtool", "-gtoolfile", "-check_mpi"], "", Refused,
         "put the tool before the program, or use --report, --trace or --strict"),
    flag(&["--dvm", "--hnp", "--terminate", "--system-server", "--singleton", "--keepalive", "--set-sid", "--launch-agent",
           "--report-uri", "--report-events"], "", Refused, "Ferry has no daemons that outlive a job or that tools can join"),
    flag(&["--ompi-server", "-nameserver"], "", Refused, "jobs share names through FERRY_NAME_DIRECTORY"),
    flag(&["--enable-recovery", "--continuous", "--max-restarts", "--report-child-jobs-separately"],
         "", Refused, "no rank is restarted; use --with-ft ulfm"),
    flag(&["--add-host", "--add-hostfile", "-order-nodes", "-rankmap", "-arch"], "", Refused,
         "name the hosts, in order, with --host, --hostfile or --rankfile"),
    flag(&["-cpu-bind", "-binding"], "", Refused, "use --bind-to"),
    flag(&["-gpus-per-proc"], "", Refused, "choose each rank's GPUs in a wrapper, from FERRY_LOCAL_RANK"),
    flag(&["--append-env", "--prepend-env", "-genvexcl", "-envexcl"], "", Refused, "use -x NAME=VALUE or --unset-env NAME"),
    flag(&["-enable-x"], "", Refused, "use FERRY_SSH='ssh -X'"),
    flag(&["--xml", "--xml-file"], "", Refused, "--tag-output labels each line"),
    flag(&["--report-pid"], "", Refused, "the shell's $! is the launcher's process id"),
    flag(&["--set-cwd-to-session-dir"], "", Refused, "Ferry makes no session directory. Use -wdir"),
    flag(&["--do-not-launch"], "", Refused, "run true with --display map,bindings"),
    flag(&["--forward-signals"], "", Refused, "Ferry passes on TERM, INT, QUIT, HUP, USR1, USR2 and TSTP, and no others"),
    flag(&["-file"], "", Refused, "use -configfile"),
    flag(&["-initial-errhandler", "-mpi-initial-errhandler"], "", Refused, "call MPI_Comm_set_errhandler in the program"),
    flag(&["--index-argv-by-rank", "--pset", "--runtime-options"], "", Refused, "Ferry has nothing like it"),
]};

/// The flags that `mpiexec` takes.
pub fn accepted() -> impl Iterator<Item = &'static Flag> {
    ALL.iter().filter(|flag| flag.action != Action::Refused)
}

pub fn find(name: &str) -> Option<&'static Flag> {
    ALL.iter().find(|flag| flag.names.iter().any(|known| bare(known) == bare(name)))
}

/// What a flag does, or why it cannot be used.
pub fn action(name: &str) -> Result<Action> {
    match find(name) {
        Some(Flag { action: Action::Refused, help, .. }) => bail!("{name} is not supported: {help}"),
        Some(flag) => Ok(flag.action),
        None => {
            let guess = misspelt(name).map(|known| format!(" Did you mean {known}?")).unwrap_or_default();
            bail!("unknown flag {name}.{guess} --help lists them all")
        }
    }
}

/// The flag that is within a slip of the fingers of this name.
fn misspelt(name: &str) -> Option<&'static str> {
    let distance = |known: &&str| strsim::damerau_levenshtein(bare(known), bare(name));
    let nearest = accepted().flat_map(|flag| flag.names.iter().copied()).min_by_key(distance);
    nearest.filter(|known| distance(known) <= (bare(name).len() / 5).min(2))
}

pub fn help() -> String {
    let mut text = format!("Usage: mpiexec {ARGUMENTS}\n");
    for flag in accepted() {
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
    fn no_name_has_two_meanings() {
        for flag in super::ALL {
            assert!(
                flag.names.iter().all(|name| super::find(name).unwrap().names == flag.names),
                "{:?}",
                flag.names
            );
        }
    }

    #[test]
    fn manual_names_every_flag() {
        let manual = include_str!("../../../../../docs/launcher.md");
        for name in super::ALL.iter().flat_map(|flag| flag.names) {
            assert!(manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name} ")), "{name}");
        }
    }
}
