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

/// Imports `flows` onto an ns-3 `topology`.
fn attempt_on(topology: &str, flows: &str) -> (Output, String, TempDir) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, topology).unwrap();
    attempt(flows, &["--fabric", file.path().to_str().unwrap()])
}

fn import_on(topology: &str, flows: &str) -> Imported {
    let (output, path, _directory) = attempt_on(topology, flows);
    Imported { summary: Json::of(&output), path, _directory }
}

impl Imported {
    fn totals(&self) -> [u64; 2] {
        ["flows", "bytes"].map(|key| self.summary[key].count())
    }

    fn text(&self) -> String {
        fs::read_to_string(&self.path).unwrap()
    }

    fn flows(&self) -> Vec<String> {
        self.text().lines().filter(|it| it.contains("from = ")).map(|it| it.trim().into()).collect()
    }

    /// The value of `key` in each flow, or `-` if the flow lacks it.
    fn values(&self, key: &str) -> Vec<String> {
        let value = |flow: &str| {
            let (_, rest) = flow.split_once(&format!(" {key} = "))?;
            Some(rest.split([',', ' ']).next()?.trim_matches('"').to_owned())
        };
        self.flows().iter().map(|flow| value(flow).unwrap_or("-".into())).collect()
    }

    fn warned_lines(&self) -> Vec<u64> {
        let remarks = self.summary["unrepresented"].list();
        remarks.iter().flat_map(|it| it["lines"].list().iter().map(Json::count)).collect()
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
        "Our flows,,,\nSource: a cluster,,,\nsrc,dst,bytes,start\n0,2,1048576,0\n3,1,2000,0.0015".into(),
        "h1, h3, 1 MiB, 5s\nh4, h2, 2KB, 5001.5ms".into(),
        "gpu1,gpu10,1048576,0\ngpu11,gpu9,2000,0.0015".into(),
        Vec::from_iter(utf16.flat_map(u16::to_le_bytes)),
    ] {
        assert_eq!(import(&file, &[]).flows(), clean.flows(), "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn hpcc_flows_run_on_an_hpcc_topology_and_what_is_left_out_is_named() {
    let links = "1 0 10Gbps 0.001ms 0\n2 0 10Gbps 1000ns 0\n0 4 40Gbps 2ms 0\n3 4 10Gbps 1us 0
        4 4 40Gbps 100ns 0\n";
    let flows = "2\n1 3 3 100 2000000 2\n2 1 3 100 5000 2.001\n9 1 3 100 5000 3\n";
    let imported = import_on(&format!("5 2 5\n0 4\n{links}"), flows);
    assert!(imported.totals() == [2, 2_005_000] && imported.summary["long_haul_flows"] == 1);
    assert_eq!(imported.warned_lines(), [4, 7]);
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
    // Its 149 data packets carry eight WRITEs of 64 KiB, some of them twice.
    assert_eq!(imported.totals()[1], 8 << 16);
    assert!(imported.text().contains("captured = { packets = 149, resent = 21 }"));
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
        let imported = import(fs::read(path).unwrap(), &[]);
        assert_eq!(imported.totals(), flows_and_bytes, "{name}");
        assert!(imported.text().contains("resent = 0 }"), "{name}");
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
        (htsim("1->2 start 0"), 3, "no bytes"),
        (
            htsim("1->2 trigger 1 size 9\n2->1 start 0 size 0 send_done_trigger 1"),
            3,
            "never starts",
        ),
        (htsim("Connections 2"), 3, "declares 2 flows"),
        ("2\n0 1 3 100 9 0\n0 1 3 9 0\n".into(), 3, "needs 6"),
        ("0 0\n900 60\n800 100\n".into(), 3, "sort"),
        ("src,dst,bytes,start\n\n0,1,9,0\n\n0,1,nine,0\n".into(), 5, "not a size"),
        ("0,1,9,0\n0,1,9,5000\n".into(), 2, "--time-unit"),
        (ring().replacen("\"rcs\"", "\"warp\"", 1), 5, "no step of type"),
        (ring().replacen("type=\"r\"", "type=\"nop\"", 1), 24, "no step receives"),
        ("a,b\n".repeat(200), 101, "heading or a flow"),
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

#[test]
fn each_familys_topology_gives_the_same_fabric() {
    let scenario = |header: &str, rate: &str, ending: &str| {
        let links = ["0 2", "1 3", "2 3"].map(|ends| format!("{ends} {rate} {ending}\n")).concat();
        let imported = import_on(&format!("{header}\n{links}"), "1\n0 1 3 100 9000 0\n");
        imported.text().replace('\n', "")
    };
    let hpcc = scenario("4 2 3\n2 3", "25Gbps", "0.002ms 0");
    assert!(hpcc.contains(r#"ends = ["s2", "s3"], rate = "25000Mbit", delay = "2us" }"#), "{hpcc}");
    assert_eq!(scenario("4 2 2 3\n2 3", "25000000000.0", "2us 0"), hpcc);
    assert_eq!(scenario("4 2 2 3 25000000000 25000000000\n2\n3", "2.5e10", "2us 0"), hpcc);
    assert_eq!(scenario("4 2 3\n2 3", "25Gb/s", "2000ns"), hpcc);
    assert!(scenario("4 2 3\n2 3", "25Gbps", "2us 0.001").contains("loss = 0.001 }"));
}

#[test]
fn a_fault_in_a_topology_is_refused_with_its_own_line() {
    for (link, words) in [
        ("3 4 1Gbps 1us 0", "neither end is a switch"),
        ("3 2 1Gbps 5s 0", "too long"),
        ("1 2 1Gbps 1us 0", "second link"),
    ] {
        let topology = format!("# Ours\n5 1 3\n2\n\n0 2 1Gbps 1us 0\n1 2 1Gbps 1us 0\n\n{link}\n");
        let said = refusal(&attempt(topology, &[]).0);
        assert!(said.contains("line 8: ") && said.contains(words), "{said}");
    }
}

#[test]
fn each_familys_flows_are_read_by_its_own_columns() {
    for (file, flags, format, sizes) in [
        ("2\n0 3 3 10001 7000 2.0\n1 3 3 10002 1 2.00002\n", &[][..], "hpcc", ["7000", "1"]),
        ("2 \n0 3 3 7000 2.000000100\n1 3 3 0 2.0000201\n", &[], "conweave", ["7000", "1"]),
        ("2\n0 3 3 70 2.0 9.5\n1 3 3 1 2.00002 9.5\nNotes", &[], "ns3-rdma", ["70000", "1000"]),
        ("2\n0 3 3 70000 2 9\n1 3 3 1 2.00002 9\n", &["--size=8"], "ns3-rdma", ["560000", "8"]),
        // At 100 Gbit/s, the first flow sends 12.5 MB before it stops.
        ("2\n0 3 3 9999999 0 0.001\n1 3 3 1 0.00002 1\n", &[], "ns3-rdma", ["12500000", "1000"]),
    ] {
        let imported = import(file, flags);
        assert!(imported.summary["format"] == format, "{file}");
        assert_eq!(imported.values("size"), sizes);
        assert_eq!(imported.values("start"), ["-", "20us"]);
    }
    let either = "1\n0 3 3 100 2 9\n";
    assert!(refusal(&attempt(either, &[]).0).contains("--format hpcc or --format ns3-rdma"));
    assert_eq!(import(either, &["--format=hpcc"]).totals(), [1, 2]);
    assert_eq!(import(either, &["--format=ns3-rdma"]).totals(), [1, 100_000]);
}

#[test]
fn htsims_starts_are_in_the_unit_that_spreads_them_out() {
    let starts = |start: &str, flags: &[&str]| {
        let imported = import(format!("0->1 start 0 size 9\n0->1 start {start} size 9"), flags);
        let is_noted = imported.summary["notes"].to_string().contains("--time-unit");
        assert_eq!(is_noted, flags.is_empty());
        imported.values("start").remove(1)
    };
    assert_eq!(starts("75", &[]), "75us");
    assert_eq!(starts("75000000", &[]), "75us");
    assert_eq!(starts("75000", &["--time-unit=ps"]), "0.075us");
    assert_eq!(starts("2000000 id 1 msg", &[]), "2000000us");
}

#[test]
fn messages_of_one_connection_leave_one_after_the_other() {
    // The first 10 packets leave alone, so the 30 that they trigger end after 40 ms.
    let matrix = "Nodes 4\n0->1 id 1 msg 2 start 5 size 81920
        0->1 id 1 msg start 0 size 40960 send_done_trigger 1
        2->3 id 2 msg trigger 1 size 122880\ntrigger id 1 oneshot";
    let imported = import(matrix, &SLOW);
    assert_eq!(imported.totals(), [3, 60 * 4096]);
    assert_within(imported.iteration(), 0.03, 40.0);
}

#[test]
fn an_endless_flow_takes_its_share_until_the_run_ends() {
    let htsim = "Nodes 4\n0->1 start 0 size 0\n0->1 start 0 size 81920";
    let ns3 = "2\n0 1 3 100 1000000000000 0.1\n0 1 3 100 81920 0.1\n3 2 3 100 9 0";
    for file in [htsim, ns3] {
        let imported = import(file, &SLOW);
        assert_eq!(imported.values("endless"), ["true", "-"]);
        let [run] = sim(&[&imported.path, "--variant=ideal"]);
        // The other flow's 20 packets get every second turn on the sender's link.
        assert_within(figure(&run, "fct_ms"), 0.1, 40.0);
        assert_zero(&run, &["unfinished"]);
    }
}

#[test]
fn hosts_that_no_flow_uses_count_against_no_limit() {
    let matrix = "Nodes 100000\n7->99000 start 0 size 9\n49999->7 start 0 size 9";
    for flags in [&[][..], &["--fabric=training"]] {
        let imported = import(matrix, flags);
        assert!(imported.summary["hosts"] == 3 && imported.summary["long_haul_flows"] == 1);
        assert!(imported.text().contains("# h2 is 49999.\n"));
    }
    // A switch of a scenario has at most 120 links.
    let links = String::from_iter((1..=200).map(|host| format!("0 {host} 40Gbps 1us 0\n")));
    let imported = import_on(&format!("201 1 200\n0\n{links}"), "1\n200 7 3 100 9000 0\n");
    assert_eq!([imported.values("from"), imported.values("to")], [["h200"], ["h7"]]);
    assert_eq!(imported.warned_lines().len(), 198);
}

#[test]
fn a_unit_means_the_same_in_a_heading_as_in_a_cell() {
    let flows = |heading: &str, cell: &str| {
        import(format!("src,dst,bytes,{heading}\n0,1,9,\n0,1,9,{cell}"), &[]).flows()
    };
    for (column, units) in
        [("rate", &["GB/s", "Gb/s", "MBps", "Mbps"][..]), ("start", &["min", "µs"])]
    {
        for unit in units {
            let in_cell = flows(column, &format!("5{unit}"));
            assert_eq!(flows(&format!("{column} ({unit})"), "5"), in_cell, "{unit}");
        }
    }
    assert!(flows("rateMBps", "500")[1].contains(r#"rate = "4000Mbit""#));
    assert!(flows("startTimeMs", "2")[1].contains(r#"start = "2000us""#));
}

#[test]
fn a_column_has_one_way_of_writing_numbers() {
    let table = |delimiter: &str, [first, second]: [&str; 2], start: &str| {
        format!("src|dst|Size (MB)|start_ms\n0|2|{first}|0\n1|3|{second}|{start}\n")
            .replace('|', delimiter)
    };
    for (delimiter, sizes, start, flags, bytes) in [
        (";", ["1.5", "1.125"], "0", &[][..], "1125000"),
        ("\t", ["1,5", "1,125"], "0", &[], "1125000"),
        (",", ["\"1,125\"", "\"1,5\""], "0", &[], "1500000"),
        (";", ["1.000,5", "1.125"], "0", &[], "1125000000"),
        (";", ["2", "1.125"], "0.5", &[], "1125000"),
        (";", ["2", "1,125"], "0", &[], "1125000"),
        (",", ["2", "1.125"], "0", &[], "1125000"),
        (";", ["2", "1.125"], "0", &["--decimal=point"], "1125000"),
        (";", ["2", "1.125"], "0", &["--decimal=comma"], "1125000000"),
    ] {
        let file = table(delimiter, sizes, start);
        assert_eq!(import(&file, flags).values("size")[1], bytes, "{file}");
    }
    for (delimiter, sizes, flags, words) in [
        (";", ["2", "1.125"], &[][..], "may mean 1.125 or 1125"),
        ("\t", ["2", "1,125"], &[], "--decimal"),
        (";", ["1.5", "1,5"], &[], "another decimal mark than line 2"),
        (";", ["2", "1.5"], &["--decimal=comma"], "is no number"),
    ] {
        let said = refusal(&attempt(table(delimiter, sizes, "0"), flags).0);
        assert!(said.contains("line 3: ") && said.contains(words), "{said}");
    }
}

#[test]
fn a_very_long_line_is_refused_for_its_length_and_is_not_repeated() {
    for (start, flags) in [("0,1,9,0\n0,1,", &[][..]), ("Nodes 2\n0->1 ", &["--format=htsim"])] {
        let said = refusal(&attempt(start.to_owned() + &"9,".repeat(1 << 20), flags).0);
        assert!(said.contains("line 2: this line is longer than") && said.len() < 200, "{said}");
    }
}
