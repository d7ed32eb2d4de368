//! Generic netlink, for the few facts about a NIC that rtnetlink does not have.

use super::netlink::{exchange, request};
use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST, NlasIterator};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// The command, the version and padding, before the attributes.
const COMMAND_LEN: usize = 4;
const CONTROLLER: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;

/// Sends `command` to a netlink family, and returns the answer's attributes. Returns `None` if the
/// kernel has no such family or refuses the command.
pub(super) fn ask(family: &str, command: u8, attributes: &[(u16, &[u8])]) -> Option<Vec<u8>> {
    let found = call(CONTROLLER, GET_FAMILY, &[(FAMILY_NAME, &text(family))])?;
    let id = u16::from_ne_bytes(*find(&found, FAMILY_ID).next()?.first_chunk()?);
    call(id, command, attributes)
}

/// The value of each attribute of this kind.
pub(super) fn find(attributes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let all = NlasIterator::new(attributes).map_while(Result::ok);
    all.filter(move |it| it.kind() == kind).map(|it| {
        let len = usize::from(it.length());
        &it.into_inner()[4..len]
    })
}

pub(super) fn text(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

pub(super) fn encode(attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (kind, value) in attributes {
        out.extend([(4 + value.len() as u16).to_ne_bytes(), kind.to_ne_bytes()].as_flattened());
        out.extend(*value);
        out.resize(out.len().next_multiple_of(4), 0);
    }
    out
}

fn call(family: u16, command: u8, attributes: &[(u16, &[u8])]) -> Option<Vec<u8>> {
    let body = [&[command, 1, 0, 0][..], &encode(attributes)].concat();
    let request = request(family, NLM_F_REQUEST | NLM_F_ACK, &body);
    let protocol = Some(net::netlink::GENERIC);
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol);
    Some(exchange(&socket.ok()?, request).ok()?.first()?.get(COMMAND_LEN..)?.to_vec())
}
