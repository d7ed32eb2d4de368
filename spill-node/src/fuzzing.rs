//! Exposes the private parsers to the fuzz targets in `fuzz/`.

use crate::protocol::ClientRequest;
use spillway::document::Document;

/// Checks that a request which parses is the same command after it is serialised and parsed again.
pub fn control_request(line: &[u8]) {
    let write = |request| match request {
        ClientRequest::Command(command) => serde_json::to_value(command),
        ClientRequest::Capture(options) => serde_json::to_value(options),
        ClientRequest::Plan(order) => Ok(serde_json::json!({ "command": "plan", "order": order })),
    };
    if let Ok(first) = ClientRequest::parse(line).and_then(write) {
        let second = ClientRequest::parse(first.to_string().as_bytes()).and_then(write);
        assert_eq!(second.expect("the node reads its own requests")["command"], first["command"]);
    }
}

/// Checks that the config file of a node or a forwarder is either accepted, or refused with an
/// error that gives a fix.
pub fn config_file(text: &str) {
    let document = || Document::new("file", text);
    for error in [
        crate::settings::check(&mut document()).err(),
        forwarder::Config::read(&mut document()).err(),
    ] {
        assert!(error.as_ref().is_none_or(|it| it.to_string().contains("fix: ")), "{error:?}");
    }
}
