//! Tests the episodes that a real node records.

use crate::rig::*;
use spill_node::{Command, Episodes};

#[test]
fn an_episode_records_its_drops_and_overwritten_episodes_are_reported() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let (node, file) =
        start_with_file(&cable, "max_hold = '60s'", &["--episodes=2", "--episode-gap=10ms"]);
    let read = || {
        serde_json::from_str::<Episodes>(&cable.output_of(&["episodes", CONTROL, "--json"]))
            .unwrap()
    };
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &flow(1, 40, 956), 40);
    reload(&node, &file, "max_hold = '100ms'", "reloaded max_hold");
    settle(&node);
    reload(&node, &file, "max_hold = '60s'", "reloaded max_hold");
    let episode = read().episodes.remove(0);
    assert_eq!(
        (&*episode.destination, episode.bytes, episode.dropped["expired"]),
        ("198.18.2.1", 40_000, 40)
    );
    assert!(
        episode.longest_hold_ms >= 100.0 && episode.paused_ms == episode.length_ms,
        "{episode:?}"
    );

    node.ask(Command::Resume).unwrap();
    for to in 2..=5 {
        cable.deflect(&node, &flow(to, 1, 64), 1);
        cable.expect(1);
    }
    let all = read();
    assert_eq!(
        Vec::from_iter(all.episodes.iter().map(|it| &it.destination)),
        ["198.18.2.4", "198.18.2.5"]
    );
    assert!(
        all.overwritten == 3
            && (episode.start..all.episodes[0].start.clone()).contains(&all.complete_since)
    );
    let text = cable.output_of(&["episodes", CONTROL, "--host=198.18.2.5"]);
    assert!(
        text.starts_with("3 episodes up to")
            && text.contains("QP 0x000007")
            && !text.contains("198.18.2.4"),
        "{text}"
    );
}
