//! Writes the manual pages, from the tables that feed each command's help.

use std::ffi::OsString;

use anyhow::{Context, Result};
use ferry_settings::{Setting, table};

use crate::compiler::Language;
use crate::run::options::flags;
use crate::{COMMANDS, VERSION, show, tune};

/// `ferry --manual NAME` prints a command's page. The build installs them.
pub const FLAG: &str = "--manual";

struct Page(String);

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let name = arguments.first().and_then(|name| name.to_str()).unwrap_or_default();
    let mut page = Page(format!(".TH {} 1 \"\" \"{VERSION}\"", name.to_uppercase()));
    match name {
        "ferry" => page.ferry(),
        "mpiexec" | "mpirun" => page.launcher(name),
        _ => page.compiler(
            name,
            Language::of_command(name).with_context(|| format!("{name:?} has no manual page"))?,
        ),
    }
    let others = ["ferry", "mpiexec", "mpicc", "mpifort"].into_iter().filter(|other| *other != name);
    page.section("SEE ALSO", &others.map(|other| format!("{other}(1)")).collect::<Vec<_>>().join(", "));
    show(page.0)
}

impl Page {
    fn ferry(&mut self) {
        self.opening("ferry", "run, inspect and tune MPI jobs", "COMMAND [ARGUMENTS]");
        self.section("COMMANDS", "");
        COMMANDS.iter().for_each(|(usage, help)| self.item(&format!("ferry {usage}"), help));
        self.section("TUNING", "");
        self.0 += &format!("\n.nf\n{}\n.fi", escaped(tune::USAGE));
        self.section("ENVIRONMENT", "These are the settings. `ferry info` shows their values here.");
        table::ALL.iter().for_each(|setting| self.setting(setting));
    }

    fn launcher(&mut self, name: &str) {
        self.opening(name, "start an MPI job", flags::ARGUMENTS);
        self.section(
            "DESCRIPTION",
            "Starts the ranks of a job on this host, on the hosts that are named, or in a scheduler's allocation. \
             The program may have been built for Ferry, Open MPI, MPICH, Intel MPI or MVAPICH. \
             Programs that colons separate share one MPI_COMM_WORLD.",
        );
        self.section("OPTIONS", "Each flag takes one dash or two.");
        for flag in flags::accepted() {
            self.item(format!("{} {}", flag.names.join(", "), flag.value).trim_end(), flag.help);
        }
        self.section("ENVIRONMENT", "Each rank gets FERRY_RANK and FERRY_SIZE. ferry(1) lists the settings.");
    }

    fn compiler(&mut self, name: &str, language: Language) {
        self.opening(name, "compile and link an MPI program", "[FLAGS] FILE...");
        self.section("DESCRIPTION", "Runs the system's compiler, with Ferry's headers and libraries added.");
        self.section("OPTIONS", "Every flag but these goes to the compiler.");
        language.flags().iter().for_each(|(flag, help)| self.item(flag, help));
        self.section("ENVIRONMENT", "");
        self.setting(language.compiler);
    }

    fn opening(&mut self, name: &str, summary: &str, arguments: &str) {
        self.section("NAME", &format!("{name} - {summary}"));
        self.section("SYNOPSIS", &format!("{name} {arguments}"));
    }

    fn section(&mut self, title: &str, text: &str) {
        self.0 += format!("\n.SH {title}\n{}", escaped(text)).trim_end();
    }

    fn item(&mut self, term: &str, text: &str) {
        self.0 += &format!("\n.TP\n\\fB{}\\fR\n{}", escaped(term), escaped(text));
    }

    fn setting(&mut self, setting: &Setting) {
        self.item(&setting.variable(None), setting.help);
    }
}

/// Keeps roff from reading any of the text as a command, or printing a flag's dash as a hyphen.
fn escaped(text: &str) -> String {
    let line = |line: &str| {
        let guard = if line.starts_with(['.', '\'']) { "\\&" } else { "" };
        format!("{guard}{}", line.replace('\\', "\\e").replace('-', "\\-").replace('`', ""))
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
