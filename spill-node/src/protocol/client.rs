//! The client's side of the control socket: sends a request, and reads the reply.

use super::{Command, ControlAddress, Reply};
use crate::protocol::Status;
use forwarder::plan;
use serde::Serialize;
use spillway::{Error, Result};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_LEN: u64 = 64 << 20;

impl ControlAddress {
    /// Sends `command` to the node at this address, and returns its status afterwards.
    pub fn ask(&self, command: Command) -> Result<Status> {
        match self.request(command)? {
            Reply::Status(status) => Ok(*status),
            _ => {
                Err(Error::new(format!("{self} is not a node")).fix("name a node's control socket"))
            }
        }
    }

    /// Sends `command` to the node or the forwarder at this address.
    pub fn request(&self, command: Command) -> Result<Reply> {
        self.reply(self.call(&command)?)
    }

    /// Sends a controller's `order` to the forwarder at this address. Returns a closure that waits
    /// for the answer.
    pub fn order<'a>(
        &'a self,
        order: &plan::PlanRequest,
    ) -> Result<impl FnOnce() -> Result<plan::PlanReply> + use<'a>> {
        let stream = self.call(&serde_json::json!({ "command": "plan", "order": order }))?;
        Ok(move || match self.reply(stream)? {
            Reply::Survey(survey) => Ok(survey),
            other => Err(Error::new(format!("that is no survey: {other:?}"))),
        })
    }

    fn reply(&self, stream: UnixStream) -> Result<Reply> {
        match read_reply(stream).map_err(|error| self.explain(&error))? {
            Reply::Error(error) => Err(Error::new(error)),
            reply => Ok(reply),
        }
    }

    /// Sends a request, and returns the socket that its answer will come on.
    pub(crate) fn call(&self, request: &impl Serialize) -> Result<UnixStream> {
        let call = || {
            let mut stream = self.connect()?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
            Ok(stream)
        };
        call().map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &io::Error) -> Error {
        let (cause, fix) = match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => (
                "no node is listening".into(),
                "start one with `spill-node run` or `forward`, or correct the socket's path",
            ),
            ErrorKind::PermissionDenied => (error.to_string(), "run as the node's user or group"),
            ErrorKind::WouldBlock => {
                (format!("no answer in {TIMEOUT:?}"), "see whether the process is stopped")
            }
            _ => {
                (format!("no usable answer: {error}"), "check that a node of this user runs there")
            }
        };
        Error::new(cause).fix(fix).within(self)
    }
}

fn read_reply(stream: UnixStream) -> io::Result<Reply> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REPLY_LEN)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
