//! Tests the JSON that nodes and forwarders answer with: today's, and that of the first release.

use crate::rig::*;
use spill_node::{Command, Episodes, Status};

#[test]
fn the_commands_of_a_node_print_json() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&[]);
    let ask = |command, flag| Json::printed(&finish(cable.spawn(&[command, "--json", flag])));
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &flow(1, 5, 64), 5);
    wait_for(&node, |status| status.held == 5);
    assert_eq!(ask("status", CONTROL)["held"], 5);
    node.ask(Command::Resume).unwrap();
    cable.expect(5);
    assert_eq!(ask("episodes", CONTROL)["episodes"][0]["packets"], 5);
    assert_eq!(ask("drain", CONTROL)["held"], 0);
    assert_eq!(ask("doctor", "--iface=node0")["iface"], "node0");
}

#[test]
fn the_answers_of_a_released_node_and_forwarder_can_still_be_read() {
    let status = include_str!("../../../tests/released/0650b78/json/node-status.json");
    assert!(serde_json::from_str::<Status>(status).unwrap().held > 0);
    let episodes = include_str!("../../../tests/released/0650b78/json/node-episodes.json");
    assert_eq!(serde_json::from_str::<Episodes>(episodes).unwrap().episodes.len(), 1);
    let switch = include_str!("../../../tests/released/0650b78/json/forwarder-status.json");
    assert_eq!(serde_json::from_str::<forwarder::Status>(switch).unwrap().ports.len(), 1);
}
