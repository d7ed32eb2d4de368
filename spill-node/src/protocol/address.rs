//! The address of a node's control socket, and how commands find it.

use super::client::TIMEOUT;
use rustix::fs::Access;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use spillway::port::retry_while_busy;
use spillway::{Context, Error, Result};
use std::collections::BTreeSet;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io, str::FromStr};

/// The address of a control socket: a path, or `@NAME` for an abstract socket. An abstract socket
/// belongs to the network namespace, and leaves no file behind.
#[derive(Debug, Clone)]
pub struct ControlAddress(pub(crate) SocketAddr);

impl ControlAddress {
    /// Returns `IF.sock` in `/run/spillway`, or in `$XDG_RUNTIME_DIR/spillway` if this user cannot
    /// write to the first.
    pub(crate) fn default_for(interface: &str) -> Result<Self> {
        let is_usable = |directory: &PathBuf| {
            make_directory(directory).is_ok()
                && rustix::fs::access(directory, Access::WRITE_OK).is_ok()
        };
        match directories().find(is_usable) {
            Some(directory) => Self::at(&directory.join(format!("{interface}.sock"))),
            // An abstract socket needs no directory.
            None => format!("@spillway/{interface}").parse(),
        }
    }

    /// Searches the default locations for the running node on `interface`. Without an interface,
    /// there must be exactly one running node.
    pub(crate) fn discover(interface: Option<&str>) -> Result<Self> {
        let files = directories().flat_map(fs::read_dir).flatten().flatten();
        let files = files.map(|file| file.path().display().to_string());
        let sockets = fs::read_to_string("/proc/net/unix").unwrap_or_default();
        let names = sockets.split_whitespace().filter(|word| word.starts_with("@spillway/"));
        let known: BTreeSet<String> = files.chain(names.map(String::from)).collect();
        let mut live: Vec<Self> = known.iter().flat_map(|text| text.parse()).collect();
        live.retain(|address| address.connect().is_ok());
        if let Some(name) = interface {
            match live.iter().any(|address| address.is_named_after(name)) {
                true => live.retain(|address| address.is_named_after(name)),
                false => live.retain(|address| address.serves(name)),
            }
        }
        if live.len() > 1 {
            let all: Vec<_> = live.iter().map(Self::to_string).collect();
            return Err(Error::new("several nodes are running")
                .fix(format!("pass --control with one of {}", all.join(", "))));
        }
        live.pop().ok_or_else(|| {
            Error::new("found no running node that this user may control")
                .fix("run as root, or in the node's group; if it was started with --control PATH, pass the same")
        })
    }

    fn is_named_after(&self, interface: &str) -> bool {
        self.to_string().trim_end_matches(".sock").rsplit('/').next() == Some(interface)
    }

    fn serves(&self, interface: &str) -> bool {
        let status = self.ask(super::Command::Status);
        status.is_ok_and(|it| it.ports.iter().any(|port| port.iface == interface))
    }

    fn at(path: &Path) -> Result<Self> {
        SocketAddr::from_pathname(path).map(Self).map_err(|_| too_long(path.display()))
    }

    /// Connects with a timeout. A suspended node accepts no connections, and once its listen
    /// backlog is full a plain `connect` would wait for ever.
    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        let address = match self.0.as_pathname() {
            Some(path) => SocketAddrUnix::new(path),
            None => {
                SocketAddrUnix::new_abstract_name(self.0.as_abstract_name().unwrap_or_default())
            }
        };
        let stream = UnixStream::from(net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?);
        stream.set_write_timeout(Some(TIMEOUT))?;
        net::connect(&stream, &address?)?;
        Ok(stream)
    }

    /// Removes the socket file that a killed node left behind. Anything else at the address is an
    /// error.
    pub(crate) fn remove_stale_socket(&self) -> Result<()> {
        let refuse = |why: &str| Error::new(format!("{self} {why}")).fix("pass another --control");
        let has_no_listener =
            || self.connect().map_or(Ok(()), |_| Err(refuse("is in use by another node")));
        retry_while_busy(|_| true, has_no_listener)?;
        let Some(path) = self.0.as_pathname() else { return Ok(()) };
        match fs::symlink_metadata(path) {
            Ok(found) if !found.file_type().is_socket() => {
                Err(refuse("exists, and is not a socket"))
            }
            Ok(_) => fs::remove_file(path).context(format!("cannot replace {self}")),
            Err(_) => (path.parent().map_or(Ok(()), make_directory))
                .map_err(|error| refuse(&format!("has no directory to be in: {error}"))),
        }
    }
}

fn directories() -> impl Iterator<Item = PathBuf> {
    let users_own = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    [Some("/run".into()), users_own].into_iter().flatten().map(|base| base.join("spillway"))
}

fn make_directory(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o755).create(path)
}

fn too_long(address: impl fmt::Display) -> Error {
    Error::new(format!("{address} is too long for a socket")).fix("use 107 bytes or fewer")
}

impl FromStr for ControlAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix('@') {
            Some(name) => {
                SocketAddr::from_abstract_name(name).map(Self).map_err(|_| too_long(text))
            }
            None if text.is_empty() => Err(Error::new("it is empty").fix("give a path")),
            None => Self::at(Path::new(text)),
        }
    }
}

impl fmt::Display for ControlAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.as_pathname(), self.0.as_abstract_name()) {
            (Some(path), _) => path.display().fmt(f),
            (None, name) => write!(f, "@{}", String::from_utf8_lossy(name.unwrap_or_default())),
        }
    }
}
