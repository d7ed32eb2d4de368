//! Tests that no file or pipe that the node reads or writes can keep it from answering or stopping.

use crate::rig::*;
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use spill_node::{Command, ControlAddress, Reply};
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::process::{self, Child, Stdio};
use tempfile::NamedTempFile;

const SWITCH: &str = "version = 2\nport = [{ iface = 'node0', addresses = ['198.18.3.1/24'] }]";
const RUN: [&str; 3] = ["run", "--iface=node0", "--pool=8MiB"];

/// Starts `spill-node` with its log and its output on one pipe, which is full.
fn spawn_unread(cable: &Cable, arguments: &[&str]) -> (Child, PipeReader) {
    let ((reader, writer), mut command) = (full_pipe(), process::Command::new(LAB));
    command.arg("node").args(arguments).arg(CONTROL);
    command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
    (cable.pair.node.namespace.enter(|| Ok(command.spawn().unwrap())).unwrap(), reader)
}

fn request(cable: &Cable, command: Command) -> spillway::Result<Reply> {
    let control: ControlAddress = CONTROL.split_once('=').unwrap().1.parse()?;
    cable.pair.node.namespace.enter(|| control.request(command))
}

fn exit_code(child: &mut Child) -> Option<i32> {
    poll("its end", || child.try_wait().unwrap()).code()
}

fn terminate(child: &mut Child) -> Option<i32> {
    kill_process(Pid::from_child(child), Signal::TERM).unwrap();
    exit_code(child)
}

fn config(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let flag = format!("--config={}", file.path().display());
    (file, flag)
}

#[test]
fn a_node_and_a_forwarder_whose_output_nobody_reads_answer_and_stop() {
    needs_root!();
    let (cable, (_file, flag)) = (Cable::new(1500, 1), config(SWITCH));
    for arguments in [&RUN[..], &["forward", &flag]] {
        let (mut child, _unread) = spawn_unread(&cable, arguments);
        poll("an answer", || request(&cable, Command::Status).ok());
        assert_eq!(terminate(&mut child), Some(0), "{arguments:?}");
    }
    let (mut failing, _unread) = spawn_unread(&cable, &["forward", "--config=/dev/null"]);
    assert_eq!(exit_code(&mut failing), Some(1));
}

#[test]
fn a_blocked_log_reports_the_lines_it_left_out_once_it_is_read_again() {
    needs_root!();
    let (cable, (file, flag)) = (Cable::new(1500, 1), config("version = 2"));
    let (mut node, log) = spawn_unread(&cable, &[&RUN[..], &[&flag]].concat());
    poll("an answer", || request(&cable, Command::Status).ok());
    // Each failed reload is logged, and the node keeps 1,024 lines.
    std::fs::write(&file, "version = 2\nunknown = 1").unwrap();
    (0..1100).for_each(|_| assert!(request(&cable, Command::Reload).is_err()));
    let mut lines = BufReader::new(log).lines().map(Result::unwrap);
    kill_process(Pid::from_child(&node), Signal::TERM).unwrap();
    assert!(lines.any(|it| it.starts_with("warning: ") && it.contains("lines were left out")));
    assert!(
        lines.filter(|it| it.starts_with("stopping") || it.starts_with("stopped")).count() == 2
    );
    assert_eq!(exit_code(&mut node), Some(0));
}

#[test]
fn a_config_may_come_from_a_pipe_at_the_start_but_no_reload_waits_for_one() {
    needs_root!();
    let (cable, (reader, mut writer)) = (Cable::new(1500, 1), std::io::pipe().unwrap());
    writer.write_all(b"version = 2\nrate = '7Mbit'").unwrap();
    drop(writer);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("node.toml");
    std::os::unix::fs::symlink(format!("/proc/{}/fd/{}", process::id(), reader.as_raw_fd()), &path)
        .unwrap();
    let node = cable.start(&["--config", path.to_str().unwrap()]);

    std::fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    node.signal(Signal::HUP).unwrap();
    logged(&node, "is not a regular file");
    let kept = status(&node);
    assert_eq!((kept.rate_bps, kept.reloads.failed), (7_000_000, 1));
}

#[test]
fn every_command_refuses_a_fifo_that_has_no_writer() {
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo.toml");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    let spawn = |words: &str| {
        let mut command = process::Command::new(LAB);
        command.args(words.split(' ')).arg(&fifo);
        command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for mut child in ["node run --config", "node check", "node forward --config", "sim"].map(spawn)
    {
        assert!(matches!(exit_code(&mut child), Some(1 | 78)));
        let said = String::from_utf8(finish(child).stderr).unwrap();
        assert!(said.contains("fifo.toml is a pipe that nothing writes to\n  fix: "), "{said}");
    }
}
