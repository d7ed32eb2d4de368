//! Tests `spill-lab hunt`.

use crate::*;

#[test]
fn three_hundred_seeds_break_no_invariant_and_the_worst_case_runs_again_from_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let found = json(&["hunt", "--seeds=300", "--climb=3", "--out", path]);
    let modes = found["modes"].list();
    let counts = modes.iter().map(|mode| ["seeds", "broken"].map(|key| figure(mode, key)));
    assert!(counts.eq([[60.0, 0.0]; 5]), "{found}");
    let [drop, spill, _] = sim(&[path]);
    let worst = &found["worst"];
    assert_eq!([&drop["fct_ms"], &spill["fct_ms"]], [&worst["drop_ms"], &worst["spill_ms"]]);
}

#[test]
fn the_published_worst_cases_still_show_the_harm_that_their_files_describe() {
    for (name, wait_ms) in [("cut", 268.4), ("stall", 150.0)] {
        let path = format!("{}/scenarios/worst/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let [drop, spill, _] = sim(&[&path]).map(|run| figure(&run, "fct_ms"));
        assert!(drop < 1.0, "{name}: {drop}");
        assert_within(spill, 0.02, wait_ms);
    }
}
