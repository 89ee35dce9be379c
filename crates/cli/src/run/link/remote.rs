//! The commands that run this program on another host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use ferry_bootstrap::sys::die_with_parent;
use ferry_settings::{Settings, table};
use serde::{Deserialize, Serialize};

use crate::run::routes::Route;
use crate::tree;

/// ssh or its stand-in, as the launcher would run it. A relay runs it the same way.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ssh {
    words: Vec<String>,
    path: Option<OsString>,
}

impl Ssh {
    /// `command` is in the form of `FERRY_SSH`, which is the default.
    pub fn new(command: Option<String>, settings: &Settings) -> Self {
        let command = command.unwrap_or_else(|| settings.value(&table::SSH).to_string());
        let mut words = shlex::split(&command).unwrap_or_default();
        if words.first().is_some_and(|program| program == "ssh") {
            words.extend(keep_alive_options(settings));
        }
        Self { words, path: std::env::var_os("PATH") }
    }

    /// For a relay. If a firewall drops its calls, the launcher must hear of that in time to call the host itself.
    pub fn give_up_early(&mut self) {
        if self.words.first().is_some_and(|program| program == "ssh") {
            self.words.push("-oConnectTimeout=20".into());
        }
    }

    /// The command that runs this program on a host. It dies with the calling thread.
    pub fn ferry_on(&self, name: &str) -> Result<Command> {
        let (program, flags) = self.words.split_first().context("FERRY_SSH is not a command")?;
        let mut command = Command::new(program);
        command.envs(self.path.iter().map(|path| ("PATH", path))).args(flags).arg(name).arg(quoted_path()?);
        // The agent reads this to learn its own connection, which is not that of the user's login.
        command.env_remove("SSH_CONNECTION");
        die_with_parent(&mut command);
        Ok(command)
    }
}

/// The command that runs this program on a host, by a route that reaches one host at a time.
pub fn ferry_on(name: &str, route: Route, ssh: &Ssh) -> Result<Command> {
    let mut command = Command::new(route.command());
    match route {
        Route::Local => return Ok(Command::new(tree::command()?)),
        Route::Ssh | Route::Srun => return ssh.ferry_on(name),
        Route::Pbs => command.arg(name).arg(tree::command()?),
        Route::Blaunch => command.arg(name).arg(quoted_path()?),
        Route::Qrsh => command.args(["-inherit", name]).arg(quoted_path()?),
        Route::Flux(rank) => command.args(["exec", &format!("--rank={rank}")]).arg(tree::command()?),
    };
    Ok(detached(command))
}

/// Keeps a scheduler's command from acting on the terminal's Ctrl-C itself.
pub fn detached(mut command: Command) -> Command {
    command.process_group(0).env_remove("SSH_CONNECTION");
    command
}

/// This path and Ferry's own flags are all that a remote shell reads. The job's words travel as data.
fn quoted_path() -> Result<OsString> {
    Ok(OsStr::from_bytes(&shlex::bytes::try_quote(tree::command()?.as_os_str().as_bytes())?).into())
}

/// Has ssh give up on a silent server only well after Ferry would, whatever `ssh_config` says. That ends the job where
/// Ferry cannot see the connection, as through a jump host. The user's own flags come first, and so win.
fn keep_alive_options(settings: &Settings) -> [String; 2] {
    let seconds = settings.value(&table::HOST_TIMEOUT).number().unwrap_or_default();
    let interval = if seconds == 0 { 0 } else { seconds.clamp(5, 1 << 20) };
    [format!("-oServerAliveInterval={interval}"), "-oServerAliveCountMax=3".into()]
}
