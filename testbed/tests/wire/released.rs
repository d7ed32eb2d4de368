//! Tests that a node's commands still print every JSON key of the first release.

use crate::rig::*;
use spill_node::{Command, Episodes, Status};

#[test]
fn the_commands_of_a_node_print_every_released_key() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&[]);
    let check = |command, flags: &[&str]| {
        let output = finish(cable.spawn(&[&[command, "--json"], flags].concat()));
        Json::printed(&output).assert_compatible_with(&format!("node-{command}"));
    };
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &flow(1, 5, 64), 5);
    wait_for(&node, |status| status.held == 5);
    check("status", &[CONTROL]);
    node.ask(Command::Resume).unwrap();
    cable.expect(5);
    check("episodes", &[CONTROL]);
    check("drain", &[CONTROL]);
    check("doctor", &["--iface=node0"]);
}

#[test]
fn the_answers_of_a_released_node_can_still_be_read() {
    let status = include_str!("../../../tests/released/json/node-status.json");
    assert!(serde_json::from_str::<Status>(status).unwrap().held > 0);
    let episodes = include_str!("../../../tests/released/json/node-episodes.json");
    assert_eq!(serde_json::from_str::<Episodes>(episodes).unwrap().episodes.len(), 1);
}
