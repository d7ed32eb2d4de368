//! Obtains the right to create network namespaces, with or without root.

use rustix::process::{Resource, Rlimit, getegid, geteuid, getrlimit, setrlimit};
use spillway::{Error, Result, sys};
use std::fs;
use std::io;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Privilege {
    Root,
    /// Root of a user namespace, which may have packet sockets but not BPF.
    UserNamespace,
}

/// Moves the process, which must still have only one thread, off the machine's network.
pub(crate) fn leave_host_network() -> Result<Privilege> {
    // Each device needs a few file descriptors. If the limit cannot be raised, a small lab still
    // works.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if sys::unshare_network().is_ok() {
        return Ok(Privilege::Root);
    }
    // The sysctls are read now, because a new user namespace shows its own limits instead.
    let blocking_sysctl = blocking_sysctl();
    enter_user_namespace()
        .and_then(|()| sys::unshare_network())
        .map_err(|error| explain(&error, blocking_sysctl))?;
    eprintln!("not root: the lab runs in a user namespace, on packet sockets; use sudo for AF_XDP");
    Ok(Privilege::UserNamespace)
}

/// Moves the process, which must still have only one thread, off the machine's network. Without
/// root this fails, with an error that names `purpose` as the thing that needs root.
pub fn leave_host_network_as_root(purpose: &str) -> Result<()> {
    sys::unshare_network().map_err(|error| {
        Error::new(format!("{purpose} needs root: cannot make a network namespace: {error}"))
            .fix("run it with sudo")
    })
}

fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    sys::unshare_user()?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))
}

/// A sysctl's name, the value that forbids the lab's namespaces, and a value that allows them.
type Sysctl = (&'static str, &'static str, &'static str);

fn blocking_sysctl() -> Option<Sysctl> {
    const SYSCTLS: [Sysctl; 4] = [
        ("user.max_user_namespaces", "0", "1000"),
        ("user.max_net_namespaces", "0", "1000"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ];
    let is_blocking = |(name, bad, _): &Sysctl| {
        fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_ok_and(|it| it.trim() == *bad)
    };
    SYSCTLS.into_iter().find(is_blocking)
}

fn explain(error: &io::Error, blocking_sysctl: Option<Sysctl>) -> Error {
    let refusal = format!("the kernel refuses to make a network namespace: {error}");
    match blocking_sysctl {
        Some((name, bad, good)) => Error::new(format!("{refusal}; {name} is {bad}"))
            .fix(format!("run `sudo sysctl {name}={good}`, or run the lab as root")),
        None => Error::new(refusal).fix(
            "run the lab as root; in a container, start it with --privileged, or with \
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined",
        ),
    }
}
