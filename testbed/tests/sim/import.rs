//! Tests `spill-lab import` on small files of each format.

use crate::support::refusal;
use crate::*;
use std::fs;
use tempfile::TempDir;

/// The default fabric with no long haul. A full frame takes 1 ms on each host's link.
const SLOW: [&str; 2] = ["--set=topology.rate=33.232Mbit", "--set=topology.long_haul_delay=1us"];

struct Imported {
    summary: Json,
    path: String,
    _directory: TempDir,
}

fn attempt(file: impl AsRef<[u8]>, flags: &[&str]) -> (Output, String, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let [input, out] = ["in", "out.toml"].map(|it| directory.path().join(it).display().to_string());
    fs::write(&input, file).unwrap();
    (lab(&[&["import", &input, "--out", &out, "--json"], flags].concat()), out, directory)
}

fn import(file: impl AsRef<[u8]>, flags: &[&str]) -> Imported {
    let (output, path, _directory) = attempt(file, flags);
    Imported { summary: Json::of(&output), path, _directory }
}

impl Imported {
    fn totals(&self) -> [u64; 2] {
        ["flows", "bytes"].map(|key| self.summary[key].count())
    }

    fn flows(&self) -> Vec<String> {
        let text = fs::read_to_string(&self.path).unwrap();
        text.lines().filter(|it| it.contains("from = ")).map(|it| it.trim().into()).collect()
    }

    fn iteration(&self) -> f64 {
        let [run] = sim(&[&self.path, "--variant=ideal", "--set=ack_timeout=1s"]);
        figure(&run, "iteration_ms")
    }
}

#[test]
fn htsims_triggers_give_the_time_that_the_closed_form_does() {
    // Flows of 10 and 20 packets, then 30 after the first of them, then 10 after all three.
    let matrix = "Nodes 8\nConnections 5\nTriggers 2
        0->1 id 1 start 0 size 40960 recv_done_trigger 1 send_done_trigger 2
        2->3 id 2 start 0 size 81920 recv_done_trigger 1 send_done_trigger 2
        0->2 id 3 trigger 1 size 122880 send_done_trigger 2
        1->0 id 4 trigger 2 size 40960
        3->2 id 5 trigger 2 size 4096 prio 7
        trigger id 1 multishot\ntrigger id 2 barrier count 3\n";
    let imported = import(matrix, &SLOW);
    assert_eq!(imported.totals(), [5, 71 * 4096]);
    assert!(imported.summary["unrepresented"][0]["lines"][0] == 8, "{}", imported.summary);
    assert_within(imported.iteration(), 0.005, 10.0 + 30.0 + 10.0);
}

/// An all-gather on a ring of four GPUs, in which each sends, passes two chunks on, and receives.
fn ring() -> String {
    let gpu = |id: usize| {
        let step =
            |(s, kind)| format!(r#"<step s="{s}" type="{kind}" cnt="1" depid="-1" deps="-1"/>"#);
        let steps =
            Vec::from_iter(["s", "rcs", "rcs", "r"].into_iter().enumerate().map(step)).join("\n");
        let (send, recv) = ((id + 1) % 4, (id + 3) % 4);
        format!(
            "<gpu id=\"{id}\"><tb id=\"0\" send=\"{send}\" recv=\"{recv}\" chan=\"0\">\n{steps}\n</tb></gpu>\n"
        )
    };
    format!(
        "<!-- ours -->\n<algo nchunksperloop=\"4\">\n{}</algo>",
        String::from_iter((0..4).map(gpu))
    )
}

#[test]
fn an_msccl_ring_takes_the_time_that_the_closed_form_does() {
    let imported = import(ring(), &[SLOW[0], SLOW[1], "--size=1600KiB"]);
    assert_eq!(imported.totals(), [12, 12 * 409_600]);
    // Each of three steps sends 100 packets.
    assert_within(imported.iteration(), 0.005, 3.0 * 100.0);
}

#[test]
fn an_msccl_send_waits_for_the_step_of_another_thread_block_that_it_depends_on() {
    let xml = r#"<algo nchunksperloop="1">
        <gpu id="0"><tb id="0" send="1" recv="-1" chan="0"><step s="0" type="s" cnt="1" depid="-1" deps="-1"/></tb></gpu>
        <gpu id="1">
          <tb id="0" send="2" recv="-1" chan="0"><step s="0" type="s" cnt="2" depid="1" deps="1"/></tb>
          <tb id="1" send="-1" recv="0" chan="0">
            <step s="0" type="r" cnt="1" depid="-1" deps="-1"/><step s="1" type="re" cnt="1" depid="-1" deps="-1"/>
          </tb>
        </gpu>
        <gpu id="2"><tb id="0" send="-1" recv="1" chan="0"><step s="0" type="r" cnt="2" depid="-1" deps="-1"/></tb></gpu>
        </algo>"#;
    assert_within(
        import(xml, &[SLOW[0], SLOW[1], "--size=200KiB"]).iteration(),
        0.01,
        50.0 + 100.0,
    );
}

#[test]
fn a_table_is_the_same_however_a_spreadsheet_saved_it() {
    let clean = import("source,destination,bytes,start\n0,2,1048576,0\n3,1,2000,0.0015\n", &[]);
    assert_eq!(clean.totals(), [2, 1_050_576]);
    assert!(clean.flows()[1].contains(r#"from = "h4", to = "h2", size = 2000, start = "1500us""#));
    let utf16 =
        "\u{feff}src\tdst\tsize\tstart\r\n0\t2\t1048576\t0\r\n3\t1\t2000\t0.0015".encode_utf16();
    for file in [
        "\u{feff}\"Source\",\"Destination\",\"Bytes\",\"Start (ms)\",\r\n0,2,\"1,048,576\",0,\r\n\r\n3,1,2E+03,1.5,\r\n,,,,\r\n".into(),
        "sep=;\nstart_us;to;from;size\n0;2;0;1.048.576\n1500,0;1;3;2.000\n".into(),
        "h1, h3, 1 MiB, 5s\nh4, h2, 2KB, 5001.5ms".into(),
        "gpu1,gpu10,1048576,0\ngpu11,gpu9,2000,0.0015".into(),
        Vec::from_iter(utf16.flat_map(u16::to_le_bytes)),
    ] {
        assert_eq!(import(&file, &[]).flows(), clean.flows(), "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn hpcc_flows_run_on_an_hpcc_topology_and_what_is_left_out_is_named() {
    let topology = tempfile::NamedTempFile::new().unwrap();
    let links =
        "1 0 10Gbps 0.001ms 0\n2 0 10Gbps 1000ns 0\n0 4 40Gbps 2ms 0.01\n3 4 10Gbps 1us 0\n";
    fs::write(&topology, format!("5 2 4\n0 4\n{links}")).unwrap();
    let flows = "2\n1 3 3 100 2000000 2\n2 1 3 100 5000 2.001\n9 1 3 100 5000 3\n";
    let imported = import(flows, &["--fabric", topology.path().to_str().unwrap()]);
    assert!(imported.totals() == [2, 2_005_000] && imported.summary["long_haul_flows"] == 1);
    let lines = imported.summary["unrepresented"].list().iter().map(|it| it["lines"][0].count());
    assert!(lines.eq([4, 5]), "{}", imported.summary);
    let [drop, ..] = sim::<6>(&[&imported.path]);
    assert_within(figure(&drop, "fct_ms"), 0.01, 4.0 + 1.62);
}

#[test]
fn a_distribution_gives_the_load_that_was_asked_for_and_the_same_flows_for_a_seed() {
    let flags = ["--load=40%", "--duration=20ms", "--hosts=8"];
    let imported = import("0 0\n100000 50\n500000 100\n", &flags);
    let [flows, bytes] = imported.totals().map(|it| it as f64);
    assert_within(bytes, 0.05, 0.4 * 8.0 * 12.5e9 * 0.02);
    assert_within(bytes / flows, 0.05, 175_000.0);
    assert_eq!(import("0 0\n1e5 0.5\n5e5 1\n", &flags).flows(), imported.flows());
}

#[test]
fn a_capture_gives_each_byte_of_data_once_and_runs_on_a_named_fabric() {
    let capture =
        fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/traces/go-back-n.pcap")).unwrap();
    let imported = import(capture, &["--fabric=training"]);
    // Its 150 packets carry eight WRITEs of 64 KiB, some of them twice.
    assert_eq!(imported.totals()[1], 8 << 16);
    let [run] = sim(&[&imported.path, "--variant=stock-echo"]);
    assert_zero(&run, &HARM);
}

#[test]
fn a_capture_gives_its_data_whatever_lies_around_its_packets() {
    // These have packets of 64 bytes, except for the three of 1 KiB that a switch cut.
    for (name, flows_and_bytes) in [
        ("nested-tunnel", [1, 128]),
        ("link-shim", [1, 128]),
        ("seen-twice", [1, 128]),
        ("two-tenants", [2, 256]),
        ("switch-cut", [1, 3072]),
    ] {
        let path = format!("{}/../tests/traces/field/{name}.cap", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(import(fs::read(path).unwrap(), &[]).totals(), flows_and_bytes, "{name}");
    }
}

#[test]
fn what_cannot_become_a_flow_is_refused_with_its_line_and_no_scenario_is_written() {
    let htsim = |line: &str| format!("Nodes 4\n0->1 start 0 size 9\n{line}");
    for (file, line, words) in [
        (htsim("1->1 start 0 size 9"), 3, "to itself"),
        (htsim("1->2 start 0 sise 9"), 3, "did you mean `size`?"),
        (htsim("1->2 trigger 1 size 9"), 3, "never starts"),
        (htsim("1->2 trigger 1 size 9 send_done_trigger 1"), 3, "circle"),
        (htsim("1->2 start 0 size 99000000000"), 3, "16GiB"),
        (htsim("Connections 2"), 3, "declares 2 flows"),
        ("2\n0 1 3 100 9 0\n0 1 3 9 0\n".into(), 3, "needs 6"),
        ("0 0\n900 60\n800 100\n".into(), 3, "sort"),
        ("src,dst,bytes,start\n\n0,1,9,0\n\n0,1,nine,0\n".into(), 5, "not a size"),
        ("0,1,9,0\n0,1,9,5000\n".into(), 2, "--time-unit"),
        (ring().replacen("\"rcs\"", "\"warp\"", 1), 5, "no step of type"),
        (ring().replacen("type=\"r\"", "type=\"nop\"", 1), 24, "no step receives"),
        ("hello world again\n".into(), 1, "--format"),
    ] {
        let (output, out, _directory) = attempt(&file, &[]);
        let said = refusal(&output);
        assert!(said.contains(&format!("line {line}: ")) && said.contains(words), "{said}");
        assert!(!fs::exists(out).unwrap());
    }
}

#[test]
fn a_headings_unit_is_read_wherever_it_stands() {
    let flows = |heading: &str, row: &str| {
        import(format!("Our flows\nsrc,dst,{heading}\n0.0,1.0,{row}"), &[]).flows()
    };
    let clean = flows("bytes,rate", "4000000,2Gbit");
    for (heading, row) in [
        ("size (kbytes),rate (Gbps)", "4000,2"),
        ("MB size,rate_mbit/s", "4,2000"),
        ("size_in_megabytes,rate", "4,2e9"),
    ] {
        assert_eq!(flows(heading, row), clean, "{heading}");
    }
    assert!(
        refusal(&attempt("src,dst,size (packets)\n0,1,4", &[]).0).contains("unit in the heading")
    );
    assert!(refusal(&attempt("0,1,4,0", &["--load=0.5"]).0).contains("--load does not apply"));
}

#[test]
fn flows_that_never_meet_do_not_add_to_the_servers_that_are_advised() {
    let mut table = String::from(
        "src,dst,bytes,start,dscp\n0,8,32MB,0ms,10\n9,8,32MB,3ms,40\n14,15,1KB,0ms,40\n",
    );
    table.extend((1..8).map(|host| format!("{host},8,8MB,{}ms,10\n", 50 * host)));
    let first = import(table.replace(",10\n", ",26\n"), &[]);
    // On a named fabric, DSCP 10 has no class yet.
    let advice = json(&["advise", &import(table, &["--fabric", &first.path]).path]);
    assert!(advice["servers"] == 1 && advice["ports"] == 1, "{}", advice["verdict"]);
}
