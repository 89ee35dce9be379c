//! Jobs on several hosts, with a script in place of ssh. A `me@` keeps a name from being looked up.

mod common;

use common::{Scratch, run, send, start};
use ferry_bootstrap::sys::parent_of;
use nix::sys::signal::Signal;

#[test]
fn ranks_go_where_the_host_file_says() {
    run("mpiexec --host me@a:2,localhost,me@b:3 probe").one_job_of(6);
    let script = r#"printf '# mine\r\nme@a\tslots=2\r\n\r\nlocalhost\r\n127.0.0.1:1\r\n' >hosts
        mpiexec -f hosts sh -c 'echo $FERRY_RANK ${LOGIN:-here} $FERRY_LOCAL_RANK/$FERRY_LOCAL_SIZE'"#;
    run(script).prints(&["0 me@a 0/2", "1 me@a 1/2", "2 here 0/2", "3 here 1/2"]);
}

#[test]
fn words_and_the_directory_follow_intact() {
    let script = r#"mkdir 'a "b"'; cd 'a "b"'
        export word=$'it\'s "$(touch /dev/null/x)"  * \xff\n;' DISPLAY=:0
        show='printf "[%s]" "$@" "$word" "$given" "$(pwd)" $DISPLAY'
        mpiexec --host me@a -x given="$word" sh -c "$show" sh "$word" '' >far
        printf '[%s]' "$word" '' "$word" "$word" "$PWD" | cmp - far"#;
    run(script).prints(&[]);
}

/// `ferry info` reads the settings as a rank would, and would warn of the unknown name.
#[test]
fn settings_have_the_same_precedence_on_every_host() {
    for (flags, wanted) in [
        ("", "5"),
        ("-env FERRY_EAGER_LIMIT 6", "6"),
        ("-x FERRY_EAGER_LIMIT=6", "6"),
        ("--set eager_limit=7 -env FERRY_TCP_EAGER_LIMIT 6", "7"),
        ("--set tcp_eager_limit=7 -genv FERRY_TCP_EAGER_LIMIT 6 -env FERRY_EAGER_LIMIT 4", "7"),
        ("env FERRY_EAGER_LIMIT=8", "8"),
    ] {
        let script = format!(
            r#"mkdir ferry; echo 'unknown = 1' >ferry/settings.toml; echo 'tcp.eager_limit = 5' >other.toml
            FERRY_SETTINGS_FILE=other.toml FERRY_TRANSPORTS=shm mpiexec --host localhost,me@a {flags} \
                sh -c "ferry info --json | tr -d ' \n' | grep -oP '\d+(?=,.variable.:.FERRY_TCP_EAGER_LIMIT)'""#
        );
        run(&script).prints(&[wanted, wanted]);
    }
}

#[test]
fn a_host_file_may_be_a_pipe_or_in_latin_1_but_must_end() {
    run(r"mpiexec -f <(printf '# n\xe6ste\nlocalhost\n'; sleep 1.2; echo localhost) probe").one_job_of(2);
    run("mpiexec -f /dev/zero probe").status(1).says(&["/dev/zero", "64 MiB"]);
    run("mkfifo pipe; mpiexec -f pipe probe").status(1).says(&["pipe", "nothing writes"]);
    run("mkfifo pipe; FERRY_SETTINGS_FILE=pipe mpiexec probe").status(1).says(&["pipe", "regular file"]);
}

#[test]
fn ferry_may_live_at_a_path_with_spaces_and_quotes() {
    run(r#"mkdir "it's here"; cp -L bin/ferry "it's here"; "./it's here/ferry" run --host me@a,me@b probe"#)
        .one_job_of(2);
}

#[test]
fn hosts_start_at_once_by_the_command_that_the_setting_names() {
    let meet = "#!/bin/sh\ntouch $2.$1; until [ -e me@a.-x -a -e me@b.-x ]; do sleep 0.05; done; shift; exec ssh \"$@\"";
    let job =
        Scratch::new().with_command("meet", meet).start("FERRY_SSH='meet -x' mpiexec --host me@a,me@b probe");
    job.wait().one_job_of(2);
}

#[test]
fn a_host_that_does_not_start_is_named_with_the_cause() {
    for (behaviour, cause) in [
        ("exit 255", "status 255"),
        ("exit 127", "same path"),
        ("exec sleep 600", "FERRY_HOST_TIMEOUT"),
        ("echo 'ferry agent, wire version 999'; exec sleep 600", "wire version 999"),
    ] {
        let script = format!("#!/bin/sh\n[ $1 = me@a ] && exec ssh \"$@\"\n{behaviour}");
        let command = "FERRY_SSH=flaky FERRY_HOST_TIMEOUT=3 mpiexec --host localhost,me@a,me@b:2 probe";
        Scratch::new()
            .with_command("flaky", &script)
            .start(command)
            .wait()
            .status(1)
            .says(&["ranks 2-3 on me@b", cause]);
    }
    run("FERRY_SSH=absent mpiexec --host localhost,me@a probe").status(1).says(&[
        "me@a",
        "absent",
        "FERRY_SSH",
    ]);
    run("mpiexec --host me@a,me@b ./absent").status(127).says(&["./absent"]);
}

#[test]
fn a_stopped_launcher_or_agent_ends_nothing() {
    let mut jobs = [(); 2].map(|()| {
        start("FERRY_HOST_TIMEOUT=2 exec mpiexec --host me@a,localhost -l sh -c 'echo ready $$; read go; probe'")
    });
    let stopped = [jobs[0].pid(), parent_of(jobs[1].ready(2)[0]).unwrap()];
    jobs[0].ready(2);
    stopped.iter().for_each(|&pid| send(pid, Signal::SIGSTOP));
    common::until("the warning", || jobs[1].scratch.path("stderr").metadata().unwrap().len() > 0);
    stopped.iter().for_each(|&pid| send(pid, Signal::SIGCONT));
    jobs.iter_mut().for_each(|job| job.type_line("go"));
    let [launcher, agent] = jobs.map(|job| job.wait().status(0));
    assert_eq!(launcher.stderr, "");
    agent.says(&["warning", "me@a has not answered for 10 s"]);
}

#[test]
fn a_stopped_agent_does_not_hold_up_a_job_that_has_failed() {
    let job = start("FERRY_HOST_TIMEOUT=3 mpiexec -l --host me@a,me@b probe wait");
    let ranks = job.ready(2);
    let agent = parent_of(ranks[1]).unwrap();
    send(agent, Signal::SIGSTOP);
    send(ranks[0], Signal::SIGKILL);
    common::until("the verdict", || job.scratch.path("stderr").metadata().unwrap().len() > 0);
    send(agent, Signal::SIGCONT);
    job.wait().status(137).says(&["rank 1 on me@b", "stopped"]);
}

#[test]
fn ssh_is_told_to_outlast_the_host_timeout() {
    let ssh = "#!/bin/sh\necho \"$@\" >&2; exit 255";
    let job = Scratch::new()
        .with_command("ssh", ssh)
        .start("FERRY_SSH='ssh -p 7' mpiexec --set host_timeout=30 --host me@a probe");
    job.wait().status(1).says(&["-p 7 -oServerAliveInterval=30 -oServerAliveCountMax=3 me@a"]);
}

/// Stands in for ssh, and logs who logs in where. `me@alone` takes logins only from the launcher's host.
const LOGGED: &str = r#"#!/bin/sh
[ "$1$LOGIN" != "${1%alone}alone$LOGIN" -o -z "$LOGIN" ] || exit 255
echo "${LOGIN:-launcher}" >>"${0%/bin/*}/logins"; exec ssh "$@""#;

fn in_tree(script: &str) -> common::Running {
    let setup = "export FERRY_SSH=logged FERRY_FAN_OUT=2; hosts=$(seq -s, -f me@h%g 9)";
    Scratch::new().with_command("logged", LOGGED).start(&format!("{setup}; {script}"))
}

#[test]
fn a_tree_carries_records_input_and_output_with_few_links_for_each_process() {
    in_tree("mpiexec --host $hosts,localhost probe").wait().one_job_of(10);
    let script = "head -c 3000000 /dev/urandom >data; mpiexec --host $hosts --stdin 8 cat <data | cmp - data
        wc -l <logins; sort logins | uniq -c | awk '{print $1}' | sort -n | tail -1";
    in_tree(script).wait().prints(&["2", "9"]);
}

#[test]
fn signals_and_failures_cross_a_tree() {
    let job = in_tree("exec mpiexec --host $hosts probe checkpoint");
    job.ready(9);
    send(job.pid(), Signal::SIGTERM);
    assert_eq!(job.wait().status(0).stdout.matches("saved").count(), 9);
    in_tree("mpiexec --host $hosts probe abort").wait().status(42).says(&["rank 8 on me@h9"]);

    let job = in_tree("exec mpiexec --host $hosts probe wait");
    job.ready(9);
    send(job.pid(), Signal::SIGKILL);
    assert_eq!(job.wait().status, None);

    let job = in_tree("mpiexec -l --host $hosts probe wait");
    let relay = std::iter::successors(Some(job.ready(9)[4]), |&pid| parent_of(pid)).nth(3).unwrap();
    send(relay, Signal::SIGKILL);
    job.wait().status(1).says(&["rank 4 on me@h5", "lost the host"]).says(&["ranks 5-8", "relays"]);
}

#[test]
fn the_launcher_starts_a_host_that_its_relay_cannot() {
    let job = in_tree(
        "echo word | mpiexec --host me@a,me@b,me@c,me@alone --stdin 3 sh -c 'cat; probe >>log' && cat log >&2",
    );
    let outcome =
        job.wait().status(0).says(&["warning", "me@alone", "FERRY_FAN_OUT=0"]).says(&["rank 3 of 4"]);
    assert_eq!(outcome.stdout, "word\n");
}
