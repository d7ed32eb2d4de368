//! Reads nodes for `status`, `top`, `episodes` and `report`, through control sockets or metrics endpoints.

use crate::protocol::Status;
use crate::protocol::{Command, ControlAddress, Reply};
use clap::Args;
use serde_json::Value;
use spillway::{Error, Result};
use std::time::Duration;
use std::{fmt, panic, thread};
use ureq::http::Uri;

const MAX_NODES: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_LEN: u64 = 16 << 20;

#[derive(Args)]
pub(crate) struct NodeFlags {
    /// A node's control socket; repeat the flag to see several nodes together [default: the socket
    /// of the only running node]
    #[arg(long, value_name = "PATH")]
    control: Vec<ControlAddress>,
    /// Read a node through its --metrics endpoint, like 198.18.3.1:9791; may be repeated, and mixed
    /// with --control
    #[arg(long, value_name = "URL", value_parser = parse_url, value_delimiter = ',')]
    from: Vec<String>,
    /// Select the node by the interface that it serves, instead of by --control
    #[arg(short, long, value_name = "IF", conflicts_with_all = ["control", "from"])]
    iface: Option<String>,
}

#[derive(Clone)]
pub(crate) enum NodeAddress {
    Control(ControlAddress),
    /// The host and port of a metrics endpoint, followed by any path prefix.
    Endpoint(String),
}

impl NodeFlags {
    /// Calls `work` with the nodes that the flags name. There is always at least one.
    pub fn with(self, work: impl FnOnce(&[NodeAddress]) -> Result<()>) -> Result<()> {
        let sockets = self.control.into_iter().map(NodeAddress::Control);
        let mut nodes =
            Vec::from_iter(sockets.chain(self.from.into_iter().map(NodeAddress::Endpoint)));
        if nodes.len() > MAX_NODES {
            return Err(Error::new(format!("more than {MAX_NODES} nodes are named"))
                .fix("look at fewer at a time, or use the metrics"));
        }
        let mut names = foldhash::HashSet::default();
        if let Some(node) = nodes.iter().find(|node| !names.insert(node.to_string())) {
            return Err(Error::new(format!("{node} is named twice, and would count twice"))
                .fix("name each node once"));
        }
        if nodes.is_empty() {
            nodes.push(NodeAddress::Control(ControlAddress::discover(self.iface.as_deref())?));
        }
        work(&nodes)
    }
}

impl NodeAddress {
    /// Sends `command` to the node. A metrics endpoint answers only commands that change nothing.
    pub fn request(&self, command: Command) -> Result<Reply> {
        match self {
            Self::Control(address) => address.request(command),
            Self::Endpoint(endpoint) => {
                let path = format!("{command:?}").to_lowercase();
                get(&format!("http://{endpoint}/{path}")).map_err(|error| error.within(endpoint))
            }
        }
    }

    pub fn status(&self) -> Result<Status> {
        match self.request(Command::Status)? {
            Reply::Status(status) => Ok(*status),
            _ => {
                Err(Error::new(format!("{self} is not a node")).fix("name a node's control socket"))
            }
        }
    }

    /// Describes a failed request on one line, without repeating the node's name.
    pub fn describe_failure(&self, error: &Error) -> String {
        let cause = error.cause().strip_prefix(&format!("{self}: ")).unwrap_or(error.cause());
        let fix = error.remedy().map(|fix| format!("; fix: {fix}")).unwrap_or_default();
        printable(&format!("{cause}{fix}"))
    }
}

impl fmt::Display for NodeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Control(address) => address.fmt(f),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
        }
    }
}

/// Asks all nodes in parallel, so that the timeouts of dead nodes do not add up.
pub(crate) fn ask_all<T: Send>(
    nodes: &[NodeAddress],
    ask: fn(&NodeAddress) -> Result<T>,
) -> Vec<Result<T>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(nodes.iter().map(|node| scope.spawn(move || ask(node))));
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|it| panic::resume_unwind(it)))
            .collect()
    })
}

/// The result of a command that has printed what it could: an error if `silent` of the `all` nodes
/// did not answer.
pub(crate) fn all_answered(silent: usize, all: usize) -> Result<()> {
    match silent {
        0 => Ok(()),
        _ => Err(Error::new(format!("no answer from {silent} of {all} nodes"))
            .fix("see the cause above. The figures leave those nodes out")),
    }
}

fn get(url: &str) -> Result<Reply> {
    let config = ureq::get(url).config().timeout_global(Some(TIMEOUT));
    let answer = config.proxy(None).max_redirects(0).build().call();
    let body =
        answer.and_then(|it| it.into_body().into_with_config().limit(MAX_REPLY_LEN).read_to_vec());
    let reply = serde_json::from_slice(&body.map_err(explain)?)
        .and_then(|value| serde_json::from_value(as_text(value)));
    reply.map_err(|error| {
        Error::new(format!("that is no node's answer: {error}"))
            .fix("give the address of a node's --metrics")
    })
}

fn explain(error: ureq::Error) -> Error {
    let (cause, fix) = match error {
        ureq::Error::StatusCode(404) => (
            "it serves no status".into(),
            "give the address of a node's --metrics. If that is it, upgrade the node, or use --control",
        ),
        ureq::Error::StatusCode(503) => ("its workers do not answer".into(), "see the node's log"),
        ureq::Error::Timeout(_) => (
            format!("no answer in {TIMEOUT:?}"),
            "see whether the server is up, and the process not stopped",
        ),
        ureq::Error::BodyExceedsLimit(_) => (
            "its answer is longer than any node's".into(),
            "give the address of a node's --metrics",
        ),
        ureq::Error::Io(error) => {
            (error.to_string(), "check that the node runs, with --metrics on that address")
        }
        other => (printable(&other.to_string()), "give the address of a node's --metrics"),
    };
    Error::new(cause).fix(fix)
}

/// Replaces control characters in the keys and strings of `value`, so that a remote reply cannot
/// send commands to the terminal.
pub(crate) fn as_text(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text).into(),
        Value::Array(items) => items.into_iter().map(as_text).collect(),
        Value::Object(map) => {
            map.into_iter().map(|(key, it)| (printable(&key), as_text(it))).collect()
        }
        other => other,
    }
}

fn printable(text: &str) -> String {
    let turns_text_round = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| match c {
        '\n' | '\t' => ' ',
        _ if c.is_control() || turns_text_round(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(shown).collect()
}

/// Accepts an address as it would be given to Prometheus, with or without `http://` and `/metrics`.
fn parse_url(text: &str) -> Result<String> {
    let endpoint = text
        .trim()
        .trim_start_matches("http://")
        .trim_end_matches('/')
        .trim_end_matches("/metrics");
    let is_plain = |uri: Uri| uri.host().is_some_and(|it| !it.is_empty()) && uri.query().is_none();
    match format!("http://{endpoint}").parse().is_ok_and(is_plain) && !endpoint.contains(['@', '#'])
    {
        _ if endpoint.contains("://") => {
            Err(Error::new("a node serves plain HTTP only")
                .fix("write it like http://198.18.3.1:9791"))
        }
        true => Ok(endpoint.into()),
        false => Err(Error::new("that is no endpoint's address")
            .fix("write it like 198.18.3.1:9791, [2001:db8::1]:9791 or http://node1:9791")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    /// Asks for the status from a server on loopback that gives this one answer.
    fn status_from(head: &str, body: &str) -> Result<Status> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let source = NodeAddress::Endpoint(listener.local_addr().unwrap().to_string());
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut client, _) = listener.accept().unwrap();
                BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
                // The client may hang up first.
                let _ = write!(
                    client,
                    "HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            });
            source.status()
        })
    }

    #[test]
    fn control_characters_in_a_reply_are_replaced() {
        let body = r#"{"status":{"state":"a\u001b[2J","dropped":{"\u009b1m":1},"warnings":["b\nc\u202e"]}}"#;
        let text = status_from("200 OK", body).unwrap().to_string();
        assert!(
            text.starts_with("a\u{fffd}[2J") && text.contains("warning: b c\u{fffd}\n"),
            "{text}"
        );
        assert!(text.chars().all(|c| c == '\n' || !c.is_control()), "{text:?}");
    }

    #[test]
    fn a_server_that_is_no_node_gets_a_cause_and_a_fix() {
        for (head, body, expected) in [
            ("404 Not Found", "", "upgrade the node"),
            ("200 OK", "<html>", "no node's answer"),
            ("200 OK", r#"{"\u001b":1}"#, "no node's answer"),
            ("200 OK", &" ".repeat(17 << 20), "longer than any node's"),
        ] {
            let error = status_from(head, body).unwrap_err().to_string();
            assert!(
                error.contains(expected) && error.contains("fix: ") && !error.contains('\x1b'),
                "{error}"
            );
        }
    }

    #[test]
    fn an_endpoint_may_be_given_with_or_without_scheme_and_path() {
        for text in [
            "[2001:db8::1]:9791",
            "http://[2001:db8::1]:9791/",
            " http://[2001:db8::1]:9791/metrics",
        ] {
            assert_eq!(parse_url(text).as_deref(), Ok("[2001:db8::1]:9791"));
        }
        for text in ["", "https://node1:9791", "node 1", "me@node1:9791", "node1:9791/?a", ":9791"]
        {
            assert!(parse_url(text).is_err(), "{text}");
        }
    }
}
